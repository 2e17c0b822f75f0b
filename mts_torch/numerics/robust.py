"""Scales that outliers do not inflate, and the tests for an outlier, a spike and a shift of the level."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from mts_torch.numerics.order import kth_smallest, neighbourhood_max
from mts_torch.numerics.quantiles import column_quantiles

NORMAL_MEDIAN, UPPER_QUARTILE = 0.6745, 1.1503  # of |N(0, 1)|
CLIP = 3.0  # standard deviations at which a value stops adding to a spread
LOCAL_BLOCK = 32
LOCAL_SHARE = 0.8  # the largest of three blocks' spreads is too large by about this much
OUTLIER_SIZE = 5.0  # local spreads
SHIFT_RUN = 3  # outliers in a row on one side that show a real shift of the level


def mad_std(residuals: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """The standard deviation that the median absolute residual implies, ignoring NaN. Up to half may be outliers."""
    return residuals.abs().nanmedian(dim, keepdim).values / NORMAL_MEDIAN


def rms_within(residuals: Tensor, fence: Tensor | float) -> Tensor:
    """The root mean square of each column of (rows, columns), without NaN and sizes beyond the fence."""
    sizes = residuals.abs()
    inside = sizes <= fence
    return (sizes.where(inside, 0).square_().sum(0) / inside.sum(0, dtype=torch.int32)).sqrt()


def trimmed_rms(residuals: Tensor) -> Tensor:
    """`rms_within` a fence far beyond nearly all residuals. Unlike `mad_std` it keeps a plant's own heavy tails."""
    fences = column_quantiles(residuals.abs(), [0.88, 0.95]) * residuals.new_tensor([[30], [10]])
    # A column that mostly holds one value has no bulk to measure from.
    return rms_within(residuals, fences.masked_fill(fences == 0, torch.inf).amin(0))


def trimmed_rms_of(residuals: list[Tensor]) -> Tensor:
    """The `trimmed_rms` of each of several series, whose lengths may differ."""
    return trimmed_rms(pad_sequence(residuals, padding_value=torch.nan))


def robust_std(values: Tensor) -> float:
    """The spread about zero of values, (n,), of which up to a fifth may be outliers."""
    sizes = values.abs()
    std = kth_smallest(sizes, math.ceil(0.75 * len(sizes))) / UPPER_QUARTILE
    return float(sizes.clamp_max_(CLIP * std).square_().mean().sqrt())


def local_std(values: Tensor, least: float) -> Tensor:
    """Around each value, the spread about zero on its noisier side; never below `least` or that of all values."""
    least = max(least, robust_std(values))
    blocks = len(values) // LOCAL_BLOCK
    if blocks < 2:
        return torch.full_like(values, least)
    quartiles = kth_smallest(values[: blocks * LOCAL_BLOCK].abs().view(blocks, -1), 3 * LOCAL_BLOCK // 4)
    spreads = (neighbourhood_max(quartiles) * (LOCAL_SHARE / UPPER_QUARTILE)).clamp_min(least)
    return torch.cat([spreads, spreads[-1:]]).repeat_interleave(LOCAL_BLOCK)[: len(values)]


def local_outliers(errors: Tensor, least: float) -> Tensor:
    """Which of errors, (n,), lie far beyond their `local_std`."""
    return errors.abs() > OUTLIER_SIZE * local_std(errors, least)


def beyond_fences(values: Any, low: Any, high: Any, widths: float) -> Any:
    """Which values lie more than `widths` of a central range outside it (Tukey's fences); arrays or tensors.

    A range of no width says nothing of what is far, so it marks none.
    """
    reach = widths * (high - low)
    return ((values < low - reach) | (values > high + reach)) & (high > low)


def far_from_median(series: Tensor, limits: Tensor, half: int) -> Tensor:
    """Which values of (..., rows) are beyond their limit from the median of the 2 half + 1 around them.

    This is Hampel's test, which a step passes. The ends are mirrored. Counting neighbours beyond the limit tells on
    which side of it the median lies, with no sorting.
    """
    rows = series.shape[-1]
    windows = pad(series.unsqueeze(0), (half, half), "reflect")[0].unfold(-1, rows, 1).movedim(-2, 0)
    above, below = windows > series + limits, windows < series - limits
    return torch.maximum(*(reduce(torch.add, side.view(torch.int8)) for side in (above, below))) > half


def lone_outliers(errors: Tensor, least: Tensor) -> Tensor:
    """Which of errors, (rows, outputs) in time order, are beyond their output's `least` and dwarf those around them.

    A shift of the level, or a stretch of larger errors, passes once it has SHIFT_RUN errors. NaN is skipped.
    """
    sizes = errors.abs()
    lone = sizes > least
    for output in lone.any(0).nonzero()[:, 0].tolist():
        sampled = ~sizes[:, output].isnan()
        own = sizes[sampled, output]
        around = pad(own, (SHIFT_RUN, SHIFT_RUN)).unfold(0, 2 * SHIFT_RUN + 1, 1).topk(SHIFT_RUN).values[:, -1]
        lone[sampled, output] &= own > OUTLIER_SIZE * around
    return lone


def extend_run(run: Any, error: Any, limit: Any) -> Any:
    """How many errors in a row lie beyond `limit` on one side, with that side's sign, after one more error.

    For numbers, arrays or tensors. An error within the limit gives 0, and one on the other side starts anew.
    """
    side = 1 * (error > limit) - 1 * (error < -limit)
    return side + run * (side * run > 0)
