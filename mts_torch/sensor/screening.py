"""How far to believe each lab result.

Doubts are rounded to a coarse grid, so that rounding errors in a factor cannot reach the next tuning and grow.
"""

import numpy as np

from mts_torch.sensor.feed import Flags, Floats

DOUBTFUL = 4.0  # standard deviations beyond which a result loses weight
WILD = 8.0  # and beyond which it is held back
LEAST_WILD = 0.5  # of the target's deviation; a smaller error of a very precise model is likely the model's own
SHIFT_SURPRISE, SHIFT_RESULTS = 3.0, 3
HELD_BACK = 1e4  # the least doubt of a result that is held back
FARTHEST = 1e4  # in standard deviations of the target; a larger doubt would swamp the variance beside it
NORMAL_90 = 1.645


def coarse(variance: Floats) -> Floats:
    """Variances rounded to quarter powers of two; zero stays zero."""
    return np.where(variance > 0, np.exp2(np.round(4 * np.log2(np.maximum(variance, 1e-12))) / 4), 0)


def doubts(errors: Floats, std: Floats) -> Floats:
    """The extra noise that brings each error down to DOUBTFUL deviations, or silences a wild one."""
    softened = np.minimum((errors / DOUBTFUL) ** 2 - std**2, HELD_BACK / 2)
    return coarse(
        np.where(
            np.abs(errors) > np.maximum(WILD * std, LEAST_WILD), 2 * HELD_BACK * np.maximum(np.abs(errors), 1), softened
        )
    )


def doubts_from_others(errors: Floats, variance: Floats) -> Floats:
    """Doubts from leave-one-out errors, on a scale that wild results cannot stretch."""
    std = np.sqrt(np.maximum(variance, 1e-12))
    stretch = np.quantile(np.abs(errors) / std, 0.9) / NORMAL_90
    return doubts(errors, std * max(stretch, 0.5))


def gross_errors(values: Floats) -> Flags:
    """Results in time order that lie far from their neighbours, before there is any model to ask."""
    neighbours = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "reflect"), 5), axis=1)
    low, high = np.quantile(values, [0.1, 0.9])
    return (np.abs(values - neighbours) > 3 * (high - low)) & (high > low)


def is_shift(surprises: Floats) -> bool:
    """Whether the latest results all lie far out on one side, and so show a real change."""
    latest = surprises[-SHIFT_RESULTS:]
    return len(latest) == SHIFT_RESULTS and bool((latest > SHIFT_SURPRISE).all() or (latest < -SHIFT_SURPRISE).all())
