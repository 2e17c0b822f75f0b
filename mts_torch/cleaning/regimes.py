"""Where ordinary rows end, and which groups beyond that are operating regimes rather than noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.neighbours import nearest_neighbours

LIMIT_SIGMAS = 3.0
LEAST_LIMIT = 9.0  # no row within three standard deviations is odd, even where most rows are equal
UPPER_SHARE, UPPER_SIGMAS = 0.8, 0.8416  # the quantile that measures the scores' spread, and its normal deviate
TAG_FACTOR, LEAST_TAG_LIMIT = (5 / 1.96) ** 2, 20.0
COMMON_SHARE = 0.1  # of the rows; a smaller regime must be tight, or far away
TIGHT_RADIUS, FAR_RADII = 1.6, 3.0
SEARCHED_ROWS, MOST_SEARCHES = 1500, 16


class Regimes(NamedTuple):
    """Centres (regimes, columns), with the median and the limit of their rows' squared distances, and their shares."""

    centres: Tensor
    medians: Tensor
    limits: Tensor
    shares: Tensor


def limit_of(squares: Tensor) -> Tensor:
    """The squared distance that about one in a thousand of a normal cloud's rows passes, whatever the top fifth holds.

    Cube roots of sums of squares are nearly normal (Wilson & Hilferty 1931). Few rows place it less surely, so higher.
    """
    middle, upper = squares.pow(1 / 3).quantile(squares.new_tensor([0.5, UPPER_SHARE]))
    return (middle + (upper - middle) * LIMIT_SIGMAS * (1 + 1.5 / len(squares) ** 0.5) / UPPER_SIGMAS) ** 3


def describe(squares: Tensor, centres: Tensor, mean_rule: bool = False) -> Regimes:
    """Give each row to its nearest centre, by squares (centres, rows), and drop the centres that get none.

    Regimes share the largest one's limit, unless they are wider. The paper's `mean_rule` uses each mean distance.
    """
    least, nearest = squares.min(0)
    used, counts = nearest.unique(return_counts=True)
    groups = [least[nearest == place] for place in used]
    if mean_rule:
        limits = torch.stack([group.sqrt().mean().square() for group in groups])
    else:
        limits = torch.stack([limit_of(group) for group in groups]).clamp_min(LEAST_LIMIT)
        limits = limits.clamp_min(limits[counts.argmax()])
    return Regimes(
        centres[used], torch.stack([group.median() for group in groups]), limits, counts.double() / len(least)
    )


def tag_limits(surprises: Tensor, nearest: Tensor, regimes: Regimes) -> Tensor:
    """For each regime and tag, the surprise that makes a row odd by itself. Among many tags, a sum would hide it.

    It is five standard deviations for a normal tag, and more for one with heavy tails or in a wide regime.
    """
    overall = surprises.nanquantile(0.95, dim=0)
    own = [surprises[nearest == place].nanquantile(0.9, dim=0) for place in range(len(regimes.centres))]
    return (TAG_FACTOR * torch.fmax(overall, torch.stack(own))).clamp_min(LEAST_TAG_LIMIT)


def further_centres(z: Tensor, known: Regimes, covariance: Tensor) -> Tensor:
    """Centres of the groups of rows beyond the known limits that hang together as a regime does, densest first.

    Args:
        z: (rows, columns), complete, in their original order.
        known: The regimes so far.
        covariance: Their metric.
    """
    whitening = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
    white, centres = z @ whitening, known.centres @ whitening
    rows = (squared_distances(centres, white) > known.limits.unsqueeze(1)).all(0).nonzero()[:, 0]
    fewest = int(max(len(z) / 100, min(21, len(z) / 25), 8))
    found = [known.centres]
    for _ in range(MOST_SEARCHES):
        if len(rows) < fewest:
            break
        inside = _densest_group(white[rows], fewest)
        group, rows = rows[inside], rows[~inside]
        centre = white[group].mean(0, keepdim=True)
        radius = squared_distances(centre, white[group]).median()
        apart, nearest = squared_distances(centre, centres)[0].min(0)
        far = FAR_RADII if len(group) < COMMON_SHARE * len(z) else 1.0
        is_tight = radius <= TIGHT_RADIUS**2 * known.medians.max()
        hangs_together = len(group) >= fewest and (is_tight or apart >= far**2 * radius)
        if hangs_together and not _is_one_bad_tag(z, group, torch.cat(found)[nearest], covariance, known):
            found.append(z[group].mean(0, keepdim=True))
            centres = torch.cat([centres, centre])
    return torch.cat(found)[len(known.centres) :]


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
    """Whether one tag alone sets the group apart, and behaves as a faulty sensor would.

    That is: it comes and goes from row to row, or is frozen, or has left tags that it otherwise follows.
    """
    precision, offset = torch.linalg.inv(covariance), z[group].mean(0) - home
    pull = precision @ offset
    explained, tag = (pull.square() / precision.diagonal()).max(0)
    if z.shape[1] < 3 or offset @ pull - explained > torch.maximum(0.5 * known.medians.max(), 0.1 * explained):
        return False
    is_scattered = (group.diff() == 1).double().mean() < 0.5
    is_frozen = z[group, tag].std() < 1e-9
    return bool(is_scattered | is_frozen | (precision[tag, tag] * covariance[tag, tag] > 1.5))
