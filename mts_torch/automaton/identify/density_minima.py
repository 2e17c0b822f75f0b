"""Splitting rows into levels at the deep minima of a projection's density.

Wandering signals have lumpy histograms too, and any segmenter divides them. So a split must pass in two ways: the
levels have almost no rows between them, and the record crosses those faster or more often than wandering could.

The search is thousands of small steps, each of which decides the next, so it runs in NumPy.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from mts_torch.automaton.least_squares import solve, useful_regressors
from mts_torch.automaton.segments import stays

MOST_LEVELS = 8
SAMPLE_ROWS = 2000
BINS = 60
LEAST_SHARE = 0.02  # of the record, for a mode
SHORTEST_STAY = 8  # rows, for the typical segment
DEEP = 0.25  # the density at a minimum against the lower of its peaks
SEPARATION = 4.5  # standard deviations between neighbouring levels
ABRUPT = 6.0  # the gap, in standard deviations of the wander over the time that crossing it takes
OFTEN = 8  # crossings
STRIDES = 15  # times that a crossing must fit into the record, for each channel that could have been bent into it
TRIALS = 3


class Split(NamedTuple):
    """Each row's level, the channels that show it, and the least separation of neighbouring levels."""

    labels: np.ndarray
    channels: np.ndarray
    separation: float


class DensityProfile(NamedTuple):
    """A direction, and its `_relative_density`."""

    direction: np.ndarray
    depths: np.ndarray
    middles: np.ndarray


def averaged(y: np.ndarray, width: int) -> np.ndarray:
    """Centred moving means along the last axis."""
    sums = np.concatenate([y[..., :1].repeat(width // 2 + 1, -1), y, y[..., -1:].repeat(width // 2, -1)], -1)
    torch.from_numpy(sums).cumsum_(-1)  # three times as fast as NumPy's
    means = sums[..., width:] - sums[..., :-width]
    return np.divide(means, width, out=means)


def split_at_minima(y: np.ndarray, rows: np.ndarray, most: int, searched: int) -> Split | None:
    """At most `most` levels among the given rows of y, (channels, rows), or None if they hold one.

    Args:
        searched: How many channels the whole search reads. The more there are, the more gaps it finds by chance.
    """
    least_rows = max(LEAST_SHARE * y.shape[1], SHORTEST_STAY)
    if len(rows) < 2 * least_rows:
        return None
    sample = y.take(rows[:: math.ceil(len(rows) / SAMPLE_ROWS)], 1)
    least = least_rows / len(rows)
    directions = _directions(y, rows, sample)
    depths, middles = _relative_density(np.sort(directions @ sample), least)
    options: list[DensityProfile] = []
    refined: set[bytes] = set()
    for trial in depths.min(1).argsort(stable=True)[:TRIALS]:
        if depths[trial].min() > 2 * DEEP:
            break
        options.append(latest := DensityProfile(directions[trial], depths[trial], middles[trial]))
        for _ in range(2):
            upper = latest.direction @ sample > latest.middles[latest.depths.argmin()]
            if (sides := (upper == upper[0]).tobytes()) in refined:
                break
            refined.add(sides)
            direction = _discriminant(sample, upper)
            latest = DensityProfile(
                direction, *(part[0] for part in _relative_density(np.sort(direction @ sample)[None], least))
            )
        if latest is not options[-1]:
            options.append(latest)
    deep = [option for option in options if option.depths.min() < DEEP]
    return best_of(_levels_along(y, rows, sample, option, least, most, searched) for option in deep)


def best_of(splits: Iterable[Split | None]) -> Split | None:
    """The widest split on the fewest channels: a wandering one widens a true gap by chance, and not in future."""
    return max(filter(None, splits), key=lambda split: split.separation / split.channels.sum() ** 0.25, default=None)


def _directions(y: np.ndarray, rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The directions to try: each channel, each principal axis, and across each of the largest sudden moves."""
    identity = np.eye(len(y))
    if len(y) == 1:
        return identity
    covariance, lag = np.cov(sample) + 1e-6 * identity, SHORTEST_STAY // 4
    halved = y.take(rows[::2], 1)
    moves = halved[:, lag:] - halved[:, :-lag]
    spread = moves[:, :: math.ceil(moves.shape[1] / (2 * SAMPLE_ROWS))]
    sizes = np.einsum("ct,ct->t", np.linalg.inv(np.cov(spread) + 1e-9 * identity) @ moves, moves)
    largest = np.argpartition(-sizes, min(8, len(sizes)) - 1)[:8]
    across = np.linalg.solve(covariance, moves[:, largest[np.argsort(-sizes[largest])]])
    return np.concatenate([identity, np.linalg.eigh(covariance).eigenvectors.T, across.T])


def _discriminant(sample: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Fisher's direction between two groups of rows, on the channels that matter."""
    table = np.vstack([np.ones_like(upper), sample, upper])
    sums, direction = table @ table.T, np.zeros(len(sample))
    kept = useful_regressors(torch.from_numpy(sums[None]), 1, torch.from_numpy(direction + 0.03 * len(upper))).numpy()
    columns = np.concatenate([[True], kept, [True]])
    direction[kept] = solve(torch.from_numpy(sums[columns][:, columns]), 1)[0].numpy()[1:, 0]
    return direction


def _relative_density(ordered: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """For sorted projections (trials, rows), by trial and bin: the density over the lower of the highest peaks on
    either side (1 where a side has less than the `least` share), and the bin's middle."""
    count = ordered.shape[1]
    outside = max(int(count * min(least, LEAST_SHARE) / 2), 1)
    low, high = ordered[:, outside - 1, None], ordered[:, -outside, None]
    bins = min(BINS, max(int(2 * math.sqrt(count)), 12))
    width = np.maximum((high - low) / (bins - 1), 1e-9)
    edges = low + width * np.arange(-1.5, bins + 1)
    below = np.array([row.searchsorted(own) for row, own in zip(ordered, edges, strict=True)])
    counts = np.concatenate([below[:, :1], below[:, 1:] - below[:, :-1], count - below[:, -1:]], 1)
    density = (counts[:, :-2] + 2 * counts[:, 1:-1] + counts[:, 2:]) / 4
    peaks = np.minimum(np.maximum.accumulate(density, 1), np.maximum.accumulate(density[:, ::-1], 1)[:, ::-1])
    shares = below[:, 1:] / count
    depths = np.where((shares < least) | (shares > 1 - least), 1, (density + 0.25) / (peaks + 0.25))
    return depths, low + width * np.arange(-1, bins + 1)


def _thresholds(ordered: np.ndarray, profile: DensityProfile, least: float) -> np.ndarray:
    """The middle of each deep density minimum, with at least the `least` share between neighbours."""
    _, depths, middles = profile
    deep = np.concatenate([[False], depths < DEEP, [False]])
    thresholds: list[float] = []
    for start, end in np.flatnonzero(deep[1:] != deep[:-1]).reshape(-1, 2):
        trough = depths[start:end]
        threshold = middles[start:end][trough <= trough.min() + 0.03].mean()
        if thresholds and np.diff(ordered.searchsorted([thresholds[-1], threshold], "right"))[0] / len(ordered) < least:
            threshold = (thresholds.pop() + threshold) / 2
        thresholds.append(threshold)
    return np.array(thresholds)


def _levels_along(
    y: np.ndarray, rows: np.ndarray, sample: np.ndarray, profile: DensityProfile, least: float, most: int, searched: int
) -> Split | None:
    direction = profile.direction
    ordered = np.sort(direction @ sample)
    thresholds = _thresholds(ordered, profile, least)
    if len(thresholds) >= min(most, MOST_LEVELS):
        return None
    ends = np.concatenate([[0], ordered.searchsorted(thresholds, "right"), [len(ordered)]])
    places = ends[:-1] + (np.diff(ends) - 1) * np.array([[0.1], [0.5], [0.9]])
    low, middle, high = np.interp(places, np.arange(len(ordered)), ordered)
    std, gaps = ((high - middle)[:-1] + (middle - low)[1:]) / 2.56, np.diff(middle)  # on the sides that face each other
    separations = gaps / np.maximum(std, 1e-3 * gaps + 1e-300)
    real = np.flatnonzero(separations >= SEPARATION)
    if not len(real):
        return None
    values, channels = (direction @ y).take(rows), direction != 0
    # Crossings are evidence, more so of a wide gap, and must also pay for the choice of these channels among all.
    enough = np.maximum((OFTEN + channels.sum() * math.log(searched)) * (SEPARATION / separations[real]) ** 2, OFTEN)
    sides = {
        threshold: _crossed(values, rows, high[threshold], low[threshold + 1], channels.sum(), crossings)
        for threshold, crossings in zip(real, enough, strict=True)
    }
    crossed = {threshold: side for threshold, side in sides.items() if side is not None}
    if not crossed or (
        len(thresholds) > 2 and len(stays(thresholds.searchsorted(values), SHORTEST_STAY // 2)[0]) < 2 * len(middle)
    ):
        return None
    # A set point that takes a new value at each step leaves gaps by chance, but it also steps within the sides.
    step = _step_within(values, rows, thresholds)
    crossings = [
        side
        for threshold, side in crossed.items()
        if gaps[threshold] > step * (0.7 + 2.3 * min(OFTEN / np.count_nonzero(side[1:] != side[:-1]), 1))
    ]
    if not crossings:
        return None
    heights = np.sum(crossings, 0)
    return Split((np.cumsum(np.bincount(heights) > 0) - 1)[heights], channels, separations[real].min())


def _step_within(values: np.ndarray, rows: np.ndarray, thresholds: np.ndarray) -> float:
    """The largest sudden move that crosses no threshold, less what noise reaches."""
    span, means = SHORTEST_STAY, averaged(values, 5)
    sides = np.add.reduce(means > thresholds[:, None], 0, np.int8)
    breaks = np.concatenate([[0.0], (sides[1:] != sides[:-1]) | (np.diff(rows) > 1)])
    settled = averaged(breaks, 6 * span + 1)[span // 2 : len(values) - span // 2] < 1e-9
    moves = np.abs(means[span:] - means[:-span])[settled]
    return moves.max() - 3 * _share_below(moves, 0.5) if len(moves) else 0.0


def _crossed(
    values: np.ndarray, rows: np.ndarray, low: float, high: float, channels: int, enough: float
) -> np.ndarray | None:
    """Which values lie above the gap from low to high, if the record crosses it as only a switch would.

    That is `enough` times, or else abruptly.
    """
    settled = np.flatnonzero((values <= low) | (values >= high))
    firsts, above = stays(values.take(settled) >= high, 3)
    if len(firsts) < 2:
        return None
    lengths = np.diff(firsts, append=len(settled))
    shorter_stay = min(lengths[::2].mean(), lengths[1::2].mean())
    if shorter_stay < SHORTEST_STAY:
        return None
    before, after = settled[firsts[1:] - 1], settled[firsts[1:]]
    sides = above.repeat(np.diff(np.concatenate([[0], (before + after + 1) // 2, [len(values)]])))
    # Rows of another mode may lie between two of these, and hide any amount of wander.
    direct = rows[after] - rows[before] == after - before
    often = (len(direct) if channels == 1 else direct.sum()) >= enough
    if often and 2 * _share_below(after - before, 0.5) <= shorter_stay:
        return sides
    if not direct.any():
        return sides  # the check for drifted copies decides
    lag = int(_share_below((after - before)[direct], 0.5))
    within = (sides[lag:] == sides[:-lag]) & (rows[lag:] - rows[:-lag] == lag)
    wander = np.abs(values[lag:] - values[:-lag])[within]
    if len(wander) < STRIDES * channels * lag:
        return None
    if (moving := wander > 1e-9).sum() >= 5 * lag:  # a held value says nothing of how far the next will be
        wander = wander[moving]
    return sides if high - low > ABRUPT * _share_below(wander, 0.9) / 1.645 else None


def _share_below(values: np.ndarray, share: float) -> float:
    """The least of the values that this share of them does not exceed."""
    place = math.ceil(share * len(values)) - 1
    return np.partition(values, place)[place]
