"""Interpolation in time from the nearest sample on each side, with a variance.

A series is taken to have the correlation share * exp(-distance / memory). With a long memory that is linear
interpolation (or, from the past only, holding the last value); with no share it is the mean, zero.
"""

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.training.ranks import ALONE, Ranks

JUDGED_SAMPLES = 1000
CHUNK_NUMBERS, TEMPORARIES = 2**18, 16
EVIDENCE_NEEDED = 3.0  # deviance that a correlation must gain over none, and one with noise over one without


def fit_correlation(series: Tensor, *, causal: bool) -> Tensor:
    """(share, memory, variance) that best predict each sample of `series` from its neighbours. NaN is a gap."""
    times = (~series.isnan()).nonzero().squeeze(1)
    values, times = series[times], times.to(series.dtype)
    variance = values.square().mean().nan_to_num(1)
    if len(times) < 4:
        return torch.stack([0 * variance, 1 + 0 * variance, variance.clamp_min(1)])
    judged = torch.arange(1, len(times) - 1, -(-len(times) // JUDGED_SAMPLES), device=series.device)
    shares = series.new_tensor([0, 0.3, 0.6, 0.8, 0.9, 0.97, 1])
    memories = (times[-1] - times[0]) / len(times) * series.new_tensor([0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30, 300])
    share, memory = torch.cartesian_prod(shares, memories).unsqueeze(-1).unbind(1)
    ahead = (times[judged + 1] - times[judged]) + (torch.inf if causal else 0)
    sides = values[judged - 1], times[judged] - times[judged - 1], values[judged + 1], ahead
    estimate, left = _krige(*sides, share, memory)
    scale = ((values[judged] - estimate).square() / left).mean(1).clamp_min(1e-20)
    deviance = len(judged) * scale.log() + left.log().sum(1)
    deviance += EVIDENCE_NEEDED * (share[:, 0] > 0) * (1 + (share[:, 0] < 1))
    return torch.stack([share[:, 0], memory[:, 0], scale], 1)[deviance.argmin()]


def interpolate(series: Tensor, correlation: Tensor, *, causal: bool, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
    """The series with its gaps filled, and each value's variance: zero at the samples."""
    sampled = ~series.isnan()
    nearest, known = nearest_samples(sampled), series.nan_to_num()
    share, memory, scale = correlation

    def between_samples(rows: Tensor) -> Tensor:
        before, after = (own[rows] for own in nearest)
        behind = torch.where(before >= 0, (rows - before).to(series.dtype), torch.inf)
        ahead = torch.where((after < len(series)) & (not causal), (after - rows).to(series.dtype), torch.inf)
        sides = known[before.clamp_min(0)], behind, known[after.clamp_max(len(series) - 1)], ahead
        return torch.stack(_krige(*sides, share, memory), 1)

    rows, step = torch.arange(len(series), device=series.device), chunk_rows(CHUNK_NUMBERS, TEMPORARIES, series.device)
    estimate, left = ranks.by_chunks(between_samples, rows, step).unbind(1)
    return torch.where(sampled, series, estimate), torch.where(sampled, 0, scale * left)


def nearest_samples(sampled: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the latest sampled row up to it (or -1) and the earliest from it on (or the row count)."""
    rows = torch.arange(len(sampled), device=sampled.device)
    before = torch.where(sampled, rows, -1).cummax(0).values
    after = torch.where(sampled, rows, len(rows)).flip(0).cummin(0).values.flip(0)
    return before, after


def _krige(
    earlier: Tensor, behind: Tensor, later: Tensor, ahead: Tensor, share: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """The best linear estimate from two samples, and the share of the variance that it leaves."""
    fade_behind, fade_ahead = torch.exp(-behind / memory), torch.exp(-ahead / memory)
    to_earlier, to_later, between = share * fade_behind, share * fade_ahead, share * fade_behind * fade_ahead
    determinant = (1 - between.square()).clamp_min(1e-12)
    on_earlier = (to_earlier - between * to_later) / determinant
    on_later = (to_later - between * to_earlier) / determinant
    return on_earlier * earlier + on_later * later, (1 - on_earlier * to_earlier - on_later * to_later).clamp_min(1e-12)
