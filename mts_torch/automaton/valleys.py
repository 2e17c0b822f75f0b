"""Splitting rows into levels at the empty valleys of a projection.

Wandering signals have lumpy histograms too, and any segmenter cuts them. So a split must pass in two ways: the
levels have empty valleys between them, and the record crosses those faster or more often than wandering could.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.automaton.regression import moments, solve, useful_regressors
from mts_torch.automaton.visits import Visits, visits_of, without_flickers
from mts_torch.numerics.order import kth_smallest

MOST_LEVELS = 8
SAMPLE_ROWS = 2000
BINS = 60
LEAST_SHARE = 0.02  # of the record, for a mode
SHORTEST_STAY = 8  # rows, for the typical visit
DEEP = 0.25  # a valley's density against the lower of its peaks
SEPARATION = 4.5  # standard deviations between neighbouring levels
ABRUPT = 6.0  # the gap, in standard deviations of the wander over the time that crossing it takes
OFTEN = 8  # crossings
STRIDES = 15  # times that a crossing must fit into the record, for each channel that could have been bent into it
TRIALS = 3


class Split(NamedTuple):
    """Each row's level, the channels that show it, and the least separation of neighbouring levels."""

    labels: Tensor
    channels: Tensor
    separation: float


def averaged(y: Tensor, width: int) -> Tensor:
    """Centred moving means."""
    sums = torch.cat([y[:1].expand(width // 2 + 1, -1), y, y[-1:].expand(width // 2, -1)]).cumsum_(0)
    return (sums[width:] - sums[:-width]).div_(width)


def split_at_valleys(y: Tensor, rows: Tensor, most: int) -> Split | None:
    """At most `most` levels among the given rows of y, or None if they hold one."""
    least_rows = max(LEAST_SHARE * len(y), SHORTEST_STAY)
    if len(rows) < 2 * least_rows:
        return None
    sample = y[rows[:: math.ceil(len(rows) / SAMPLE_ROWS)]]
    least = least_rows / len(rows)
    directions = _directions(y, rows, sample)
    depths, cuts = _deepest(sample @ directions, least)
    options: list[Tensor] = []
    refined: list[Tensor] = []
    for trial in depths.argsort(stable=True)[:TRIALS].tolist():
        if depths[trial] > 2 * DEEP:
            break
        direction, cut = directions[:, trial], cuts[trial]
        options.append(direction)
        for _ in range(2):
            upper = sample @ direction > cut
            if any((upper == upper[0]).equal(each == each[0]) for each in refined):
                break
            refined.append(upper)
            direction = _discriminant(sample, upper)
            cut = _deepest((sample @ direction).unsqueeze(1), least)[1][0]
        if direction is not options[-1]:
            options.append(direction)
    splits = [_levels_along(y, rows, sample, direction, least, most) for direction in options]
    # A wandering channel can widen a true gap a little by chance, and will not do so in future.
    return max(
        filter(None, splits), key=lambda split: split.separation / int(split.channels.sum()) ** 0.25, default=None
    )


def _directions(y: Tensor, rows: Tensor, sample: Tensor) -> Tensor:
    """Where to look for valleys: each channel, each principal axis, and across each of the largest sudden moves."""
    identity = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
    if y.shape[1] == 1:
        return identity
    covariance = sample.T.cov() + 1e-6 * identity
    moves = y[rows[SHORTEST_STAY // 2 :: 2]]
    moves = moves - y[rows[::2][: len(moves)]]
    sizes = (moves @ torch.linalg.inv(moves.T.cov() + 1e-9 * identity) * moves).sum(1)
    largest = moves[sizes.topk(min(8, len(sizes))).indices]
    return torch.cat(
        [identity, torch.linalg.eigh(covariance).eigenvectors, torch.linalg.solve(covariance, largest.T)], 1
    )


def _discriminant(sample: Tensor, upper: Tensor) -> Tensor:
    """Fisher's direction between two groups of rows, on the channels that matter."""
    sums = moments(torch.cat([sample, upper.unsqueeze(1)], 1), torch.ones_like(sample[:, :1]))
    kept = useful_regressors(sums, 1, torch.full_like(sample[0], 0.03 * len(sample)))
    columns = torch.nn.functional.pad(kept, (1, 1), value=True)
    return torch.zeros_like(sample[0]).masked_scatter(kept, solve(sums[0, columns][:, columns], 1)[0][1:, 0])


def _valleys(projections: Tensor, least: float) -> tuple[Tensor, Tensor, Tensor]:
    """For projections (rows, trials), by trial and bin: the density over the lower of the highest peaks on either
    side (1 where a side has less than the `least` share), the density, and the bin's middle."""
    count, trials = projections.shape
    outside = max(int(count * min(least, LEAST_SHARE) / 2), 1)
    low, high = (kth_smallest(projections.T, k) for k in (outside, count + 1 - outside))
    bins = min(BINS, max(int(2 * math.sqrt(count)), 12))
    width = ((high - low) / (bins - 1)).clamp_min(1e-9)
    places = ((projections - low) / width + 2.5).clamp(0, bins + 3).long()
    offsets = torch.arange(trials, device=places.device) * (bins + 4)
    counts = (places + offsets).flatten().bincount(minlength=trials * (bins + 4)).view(trials, -1).double()
    density = (counts[:, :-2] + 2 * counts[:, 1:-1] + counts[:, 2:]) / 4
    peaks = density.cummax(1).values.minimum(density.flip(1).cummax(1).values.flip(1))
    below = counts.cumsum(1)[:, 1:-1] / count
    depths = ((density + 0.25) / (peaks + 0.25)).masked_fill((below < least) | (below > 1 - least), 1)
    return depths, density, low.unsqueeze(1) + width.unsqueeze(1) * torch.arange(-1, bins + 1, device=places.device)


def _deepest(projections: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """The depth and place of each trial's deepest valley."""
    depths, _, middles = _valleys(projections, least)
    depth, place = depths.min(1, keepdim=True)
    return depth[:, 0], middles.gather(1, place)[:, 0]


def _cuts(projection: Tensor, least: float) -> Tensor:
    """The middle of each deep valley of one projection, with at least the `least` share between neighbours."""
    depths, _, middles = _valleys(projection.unsqueeze(1), least)
    deep = visits_of((depths[0] < DEEP).long())
    cuts: list[float] = []
    for start, length in zip(deep.starts.tolist(), deep.lengths.tolist(), strict=True):
        valley = depths[0, start : start + length]
        if valley[0] < DEEP:
            cut = float(middles[0, start : start + length][valley <= valley.min() + 0.03].mean())
            if cuts and ((projection > cuts[-1]) & (projection <= cut)).double().mean() < least:
                cut = (cuts.pop() + cut) / 2
            cuts.append(cut)
    return projection.new_tensor(cuts)


def _levels_along(y: Tensor, rows: Tensor, sample: Tensor, direction: Tensor, least: float, most: int) -> Split | None:
    projection = sample @ direction
    cuts = _cuts(projection, least)
    if not 0 < len(cuts) < min(most, MOST_LEVELS):
        return None
    sides = torch.bucketize(projection, cuts)
    shares = projection.new_tensor([0.1, 0.5, 0.9])
    low, middle, high = torch.stack([projection[sides == side].quantile(shares) for side in range(len(cuts) + 1)]).T
    std = ((high - middle)[:-1] + (middle - low)[1:]) / 2.56  # on the sides that face each other
    separations = middle.diff() / std.clamp_min(1e-3 * middle.diff())
    real = separations >= SEPARATION
    if not real.any():
        return None
    values = (y @ direction)[rows]
    step = _step_within(values, rows, cuts)
    crossings = []
    for cut in real.nonzero()[:, 0].tolist():
        side = _crossed(values, rows, high[cut], low[cut + 1], int(direction.ne(0).sum()))
        # A set point that takes a new value at each step leaves gaps by chance, but it also steps within the sides.
        if side is not None:
            count = int(side.diff().ne(0).sum())
            if middle[cut + 1] - middle[cut] > step * (0.7 + 2.3 * min(OFTEN / count, 1)):
                crossings.append(side)
    visited = len(without_flickers(visits_of(torch.bucketize(values, cuts)), SHORTEST_STAY // 2).starts)
    if not crossings or (len(cuts) > 2 and visited < 2 * (len(cuts) + 1)):
        return None
    labels = torch.stack(crossings).sum(0).unique(return_inverse=True)[1]
    return Split(labels, direction.ne(0), float(separations[real].min()))


def _step_within(values: Tensor, rows: Tensor, cuts: Tensor) -> Tensor:
    """The largest sudden move that crosses no cut, less what noise reaches."""
    span = SHORTEST_STAY
    means = averaged(values.unsqueeze(1), 5)[:, 0]
    sides = torch.bucketize(means, cuts)
    moves = (means[span:] - means[:-span]).abs()
    breaks = (sides.diff(prepend=sides[:1]).ne(0) | rows.diff(prepend=rows[:1]).gt(1)).double().unsqueeze(1)
    settled = averaged(breaks, 6 * span + 1)[span // 2 : len(values) - span // 2, 0] < 1e-9
    if not settled.any():
        return cuts.new_zeros(())
    return moves[settled].max() - 3 * moves[settled].median()


def _crossed(values: Tensor, rows: Tensor, low: Tensor, high: Tensor, channels: int) -> Tensor | None:
    """Which values lie above the gap from low to high, if the record crosses it as only a switch would."""
    settled = ((values <= low) | (values >= high)).nonzero()[:, 0]
    above = (values[settled] >= high).long()
    stays = without_flickers(visits_of(above), 3)
    if len(stays.starts) < 2:
        return None
    shorter_stay = min(float(stays.lengths[side::2].double().mean()) for side in (0, 1))
    if shorter_stay < SHORTEST_STAY:
        return None
    before, after = settled[stays.starts[1:] - 1], settled[stays.starts[1:]]
    starts = torch.cat([before.new_zeros(1), (before + after + 1) // 2])
    sides = Visits(starts, stays.labels, len(values)).modes
    sides = sides if values[sides == 1].mean() > values[sides == 0].mean() else 1 - sides
    # Rows of another mode may lie between two of these, and hide any amount of wander.
    direct = rows[after] - rows[before] == after - before
    often = direct.sum() >= OFTEN or (channels == 1 and len(direct) >= OFTEN)
    if often and 2 * (after - before).median() <= shorter_stay:
        return sides
    if not direct.any():
        return sides  # the check for drifted copies decides
    lag = int((after - before)[direct].median())
    within = (sides[lag:] == sides[:-lag]) & (rows[lag:] - rows[:-lag] == lag)
    wander = (values[lag:] - values[:-lag])[within].abs()
    if len(wander) < STRIDES * channels * lag:
        return None
    if (moving := wander > 1e-9).sum() >= 5 * lag:  # a held value says nothing of how far the next will be
        wander = wander[moving]
    return sides if high - low > ABRUPT * wander.kthvalue(math.ceil(0.9 * len(wander))).values / 1.645 else None
