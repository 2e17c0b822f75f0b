"""Which groups of rows beyond the known limits are operating regimes rather than noise."""

import torch
from torch import Tensor

from mts_torch.cleaning.regimes import Regimes, limit_of
from mts_torch.numerics.cholesky import whitening_matrix
from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.neighbours import nearest_neighbours

COMMON_SHARE = 0.1  # of the rows; a smaller regime must be tight, or far away
TIGHT_RADIUS, FAR_RADII = 1.6, 3.0
WIDE_RADIUS, VALLEY_SIGMAS = 2.4, 10.0
SCATTERED_SHARE = 0.04  # of the rows; a larger group is no fault merely for being scattered among the others
SEARCHED_ROWS, MOST_GROUPS = 1500, 16


def further_centres(z: Tensor, known: Regimes, covariance: Tensor) -> Tensor:
    """Centres of the groups of rows beyond the known limits that hang together as a regime does, densest first.

    Args:
        z: (rows, columns), complete, in their original order.
        known: The regimes so far.
        covariance: Their metric.
    """
    fewest, handful = int(max(len(z) / 100, min(21, len(z) / 25), 8)), max(len(z) // 100, 5)
    groups = _groups(z, known, covariance, fewest, only_tight=False)
    if not groups and handful < fewest:
        # One handful of like rows is noise, but several are a table of many small regimes.
        handfuls = _groups(z, known, covariance, handful, only_tight=True)
        groups = handfuls if sum(map(len, handfuls)) >= fewest else []
    return torch.cat([z[:0], *(z[group].mean(0, keepdim=True) for group in groups)])


def _groups(z: Tensor, known: Regimes, covariance: Tensor, fewest: int, only_tight: bool) -> list[Tensor]:
    """The rows of each group of at least `fewest` that is a regime."""
    whitening = whitening_matrix(covariance)
    white, centres = z @ whitening, known.centres
    rows = (squared_distances(centres @ whitening, white) > known.limits.unsqueeze(1)).all(0).nonzero()[:, 0]
    groups = []
    for _ in range(MOST_GROUPS):
        if len(rows) < fewest:
            break
        inside = _densest_group(white[rows], fewest)
        group, rows = rows[inside], rows[~inside]
        if len(group) < fewest:
            continue
        home = centres[squared_distances(white[group].mean(0, keepdim=True), centres @ whitening).argmin()]
        is_tight, is_apart = _judge_group(white[group] - home @ whitening, len(group) / len(z), known)
        if (is_tight or (is_apart and not only_tight)) and not _is_one_bad_tag(z, group, home, covariance, known):
            groups.append(group)
            centres = torch.cat([centres, z[group].mean(0, keepdim=True)])
    return groups


def _judge_group(group: Tensor, share: float, known: Regimes) -> tuple[bool, bool]:
    """Whether whitened rows, measured from the nearest centre, are tight, and whether they are well apart from it."""
    # Rare regimes set no standard, or each diffuse one would admit a more diffuse one.
    offset, usual = group.mean(0), known.medians[known.shares >= COMMON_SHARE * known.shares.max()].max()
    radius, apart = (group - offset).square().sum(1).median(), offset.square().sum()
    # With many columns a radius says little, since only the spread along the line between the centres fills a valley.
    has_valley = radius <= WIDE_RADIUS**2 * usual and apart >= VALLEY_SIGMAS * (group @ offset).std()
    is_far = apart >= (FAR_RADII if share < COMMON_SHARE else 1) ** 2 * radius
    return bool(radius <= TIGHT_RADIUS**2 * usual), bool(has_valley or is_far)


def _densest_group(white: Tensor, fewest: int) -> Tensor:
    """Grow a group from the row with the nearest neighbours, until its own limit takes in no more."""
    stride = len(white) // SEARCHED_ROWS + 1
    near = nearest_neighbours(white[::stride], max(fewest // stride - 1, 4), ordered=False)
    seed = white[::stride][near.distances.amax(1).argmin()].unsqueeze(0)
    squares = squared_distances(seed, white)[0]
    inside = squares <= squares.kthvalue(fewest).values
    for _ in range(20):
        squares = squared_distances(white[inside].mean(0, keepdim=True), white)[0]
        previous, inside = inside, squares <= limit_of(squares[inside]) + 1e-9
        if torch.equal(previous, inside):
            break
    return inside


def _is_one_bad_tag(z: Tensor, group: Tensor, home: Tensor, covariance: Tensor, known: Regimes) -> bool:
    """Whether one tag alone sets the group apart, and behaves as a faulty instrument would.

    That is: it is rare and comes and goes from row to row, or is frozen, or has left tags that it otherwise follows.
    """
    precision, offset = torch.linalg.inv(covariance), z[group].mean(0) - home
    weighted = precision @ offset
    explained, tag = (weighted.square() / precision.diagonal()).max(0)
    if z.shape[1] < 3 or offset @ weighted - explained > torch.maximum(0.5 * known.medians.max(), 0.1 * explained):
        return False
    is_scattered = ((group.diff() == 1).double().mean() < 0.5) & (len(group) < SCATTERED_SHARE * len(z))
    is_frozen = z[group, tag].std() < 1e-9
    return bool(is_scattered | is_frozen | (precision[tag, tag] * covariance[tag, tag] > 1.5))
