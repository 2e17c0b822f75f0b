"""How far to believe each lab result.

Extra variances are rounded to a coarse grid, so that rounding errors in a factor cannot reach the next tuning and grow.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mts_torch.numerics.robust import SHIFT_RUN, extend_run
from mts_torch.sensor.arrivals import Flags, Floats, Times

DOUBTFUL = 4.0  # standard deviations beyond which a result loses weight
OUTLIER = 8.0  # and beyond which it is held back
SMALLEST_OUTLIER = 0.5  # of the target's deviation; a smaller error of a very precise model is likely the model's own
SHIFT_INNOVATION = 3.0
SHIFT_SPREAD = 3.0  # the most by which the errors of a shift differ, as a ratio
TIED_SHARE, EXCURSION_SHARE, LARGEST_FLOOR = 0.3, 0.25, 4.0
IMPOSSIBLE_STEPS = 5  # between neighbouring values of the lab
FEW_PLACEHOLDERS, PLACEHOLDER_SHARE = 5, 0.03
HELD_BACK = 1e4  # the least outlier variance of a result that is held back
FARTHEST = 1e4  # in standard deviations of the target; a larger outlier variance would swamp the variance beside it
NORMAL_90 = 1.645


def coarse(variance: Floats) -> Floats:
    """Variances rounded to quarter powers of two; zero stays zero."""
    if not np.count_nonzero(variance > 0):
        return np.zeros(variance.shape)
    return np.where(variance > 0, np.exp2(np.round(4 * np.log2(np.maximum(variance, 1e-12))) / 4), 0)


def at_rank(ordered: Floats, rank: float) -> float:
    """Interpolated among sorted values, counting from 0. `np.quantile` would cost more than the rest of a result."""
    whole, part = divmod(min(max(rank, 0), len(ordered) - 1), 1)
    below = ordered.item(int(whole))
    return below + part * (ordered.item(int(whole) + 1) - below) if part else below


def outlier_variances(errors: Floats, std: Floats | float) -> Floats:
    """The extra noise that brings each error down to DOUBTFUL deviations, or silences an outlier."""
    if not np.count_nonzero(np.abs(errors) > DOUBTFUL * std):
        return np.zeros(errors.shape)
    softened = np.minimum((errors / DOUBTFUL) ** 2 - std**2, HELD_BACK / 2)
    return np.where(np.abs(errors) > np.maximum(OUTLIER * std, SMALLEST_OUTLIER), silencing(errors), coarse(softened))


def silencing(errors: Floats) -> Floats:
    """The extra noise of results that are held back."""
    return coarse(2 * HELD_BACK * np.maximum(np.abs(errors), 1))


def placeholders(values: Floats, doubted: Flags) -> Flags:
    """The results with an impossible value that comes twice in a row, such as a 0 that stands for no result.

    A value is impossible if it is `doubted` wherever it occurs, and lies well outside all that are not. Real results
    out there would differ, unless the lab rounds them coarsely.
    """
    repeated = values[1:][(values[1:] == values[:-1]) & doubted[1:]]
    if not len(repeated) or len(levels := np.unique(values[~doubted])) < 2:
        return np.zeros(len(values), bool)
    margin = IMPOSSIBLE_STEPS * np.median(np.diff(levels))
    return np.isin(values, repeated[(repeated < levels[0] - margin) | (repeated > levels[-1] + margin)])


def least_std(values: Floats, expected: Floats | float) -> Floats:
    """A floor under the model's deviation, so that a real excursion is not taken for a wrong result.

    Errors grow with the excursion that the model expects. Where many results tie, as at a detection limit, their
    tiny errors say nothing about the others, whose usual distance from the tie then sets the floor.
    """
    ordered, floor, tied = np.sort(values), 0.0, int(TIED_SHARE * len(values))
    if (ordered[tied:] == ordered[: len(values) - tied]).any() and ordered[0] < ordered[-1]:
        levels, counts = np.unique(values, return_counts=True)
        untied = np.abs(values - levels[counts.argmax()])
        floor = float(np.median(untied[untied > 0]))
    low, high = (at_rank(ordered, share * (len(values) - 1)) for share in (0.1, 0.9))
    return np.maximum(EXCURSION_SHARE * np.maximum(expected - high, low - expected), min(floor, LARGEST_FLOOR))


def outlier_variances_from_others(values: Floats, errors: Floats, variance: Floats) -> Floats:
    """From leave-one-out errors, on a scale that outliers cannot stretch."""
    std = np.sqrt(np.maximum(variance, 1e-12)) * stretch(errors, variance)
    found = outlier_variances(errors, np.maximum(std, least_std(values, values - errors)))
    return np.where(placeholders(values, np.abs(errors) > SHIFT_INNOVATION * std), silencing(errors), found)


def stretch(errors: Floats, variance: Floats) -> float:
    """How much larger the usual error is than the model thinks; at least half."""
    return max(float(np.quantile(np.abs(errors) / np.sqrt(np.maximum(variance, 1e-12)), 0.9)) / NORMAL_90, 0.5)


def gross_errors(sampled: Times, values: Floats) -> Flags:
    """Results in time order that lie far from the neighbouring samples, before there is any model to ask."""
    _, first, sample = np.unique(sampled, return_index=True, return_inverse=True)  # replicates cannot vouch
    neighbours = np.median(sliding_window_view(np.pad(values[first], 2, "reflect"), 5), axis=1)[sample]
    width = max(np.ptp(np.quantile(some, [0.1, 0.9])) for some in (values, _untied(values)))
    low, middle, high = np.quantile(np.unique(values), [0.1, 0.5, 0.9])
    impossible = placeholders(values, np.abs(values - middle) > 2 * (high - low))
    # A value that comes often may be a grade's, below the detection limit, which only a model can tell.
    rare = impossible.sum() <= max(FEW_PLACEHOLDERS, PLACEHOLDER_SHARE * len(values))
    return (np.abs(values - neighbours) > 3 * width) | (impossible & rare)


def _untied(values: Floats) -> Floats:
    levels, counts = np.unique(values, return_counts=True)
    return levels if counts.max() > TIED_SHARE * len(values) else values


def shift_start(sampled: Times, innovations: Floats, errors: Floats) -> int | None:
    """Where the latest results begin to show a real change: three samples far out on one side, by a like amount."""
    samples: set[int] = set()
    run = 0
    for row in range(len(sampled) - 1, -1, -1):
        run = extend_run(run, innovations.item(row), SHIFT_INNOVATION)
        if abs(run) < len(sampled) - row:
            return None
        samples.add(int(sampled[row]))
        if len(samples) == SHIFT_RUN:
            sizes = np.abs(errors[row:])
            return row if sizes.max() <= SHIFT_SPREAD * sizes.min() else None
    return None
