"""Modes as curves of the dwell time: find the change points, merge like segments, and refit."""

import math

import torch
from torch import Tensor

from mts_torch.automaton.guards import Guards
from mts_torch.automaton.identify.alignment import realign
from mts_torch.automaton.identify.curves import mode_curves, segment_residuals
from mts_torch.automaton.identify.identified import Identified
from mts_torch.automaton.identify.merging import merge_segments, without_doubtful_switches
from mts_torch.automaton.least_squares import autocorrelation, moments, solve, variance_inflation
from mts_torch.automaton.mode_models import LEAST_VARIANCE, ModeModels
from mts_torch.automaton.regressors import LaggedRows
from mts_torch.automaton.segments import Segments, segments_of
from mts_torch.changepoints.detect import find_switches

TRIAL_ROWS = 20_000
MOST_INFLATION = 15.0  # noise that lasts longer than this many rows is wandering


def by_clock(rows: LaggedRows, levels: Tensor) -> Identified | None:
    """Segment, merge, and refit; None unless that explains the record better than wandering does.

    Args:
        levels: Each row's operating level, about which it may wander.
    """
    y, device = rows.y, rows.y.device
    if y.shape[1] > 2 or len(y) > 2 * TRIAL_ROWS:
        # Segmenting a whole wandering table takes long, and its slowest channels are enough to show that it wanders.
        trial = rows._replace(y=y[:, autocorrelation(y).topk(min(y.shape[1], 2)).indices]).part(slice(TRIAL_ROWS))
        if trial.y.isnan().all() or by_clock(trial, levels[:TRIAL_ROWS]) is None:
            return None
    starts = torch.cat([torch.zeros(1, dtype=torch.long, device=device), find_switches(y, device=device)])
    residuals = segment_residuals(y, starts)
    variance, inflation = residuals.square().nanmean(0).clamp_min(LEAST_VARIANCE), variance_inflation(residuals)
    inflation = inflation.masked_fill(variance <= LEAST_VARIANCE, 1)
    if len(starts) == 1 or inflation.max() > min(MOST_INFLATION, len(y) / len(starts) / 6):
        return None
    segments = merge_segments(y, starts, variance, inflation, loosely=False)
    if segments is None or segments.mode_count > max(len(starts) / 2, 3):
        segments = merge_segments(y, starts, variance, inflation, loosely=True)
    if segments is None:
        return None
    models, noise = ModeModels(device), variance * inflation
    segments = _aligned(rows, segments, noise)
    # A misplaced switch leaves a scrap that looks like a mode of its own, until the switch has been moved.
    if (segments.labels.bincount() == 1).any():
        again = merge_segments(y, without_doubtful_switches(y, segments, noise), variance, inflation, loosely=False)
        if again is not None and again.mode_count < segments.mode_count:
            segments = _aligned(rows, again, noise)
    curves, size = mode_curves(y, segments, noise, kernel=True)
    models.set_means(curves).fit_noise(rows, segments)
    cost = _information(models.residuals(rows, segments), segments, size)
    if len(segments.starts) == 1 or cost > min(autoregressive_cost(y), _about_levels(y, segments_of(levels))):
        return None
    clocked = curves.shape[1] > 1
    return Identified(
        "clock" if clocked else "levels",
        segments,
        models,
        Guards(device).fit(rows, segments, models.regressors, clocked=clocked),
    )


def _aligned(rows: LaggedRows, segments: Segments, noise: Tensor) -> Segments:
    """Fit the curves and move the switches in turn."""
    for _ in range(4):
        models = ModeModels(rows.y.device).set_means(mode_curves(rows.y, segments, noise)[0]).fit_noise(rows, segments)
        before, segments = segments.starts, realign(rows, segments, models)
        if before.equal(segments.starts):
            break
    return segments


def _about_levels(y: Tensor, levels: Segments) -> float:
    return _information(y - levels.means(y)[levels.modes], levels, levels.mode_count * y.shape[1])


def _information(residuals: Tensor, segments: Segments, parameters: float) -> float:
    """Half of the Bayesian information criterion, in which each switch is a parameter too."""
    return autoregressive_cost(residuals) + 0.5 * math.log(len(residuals)) * (parameters + len(segments.starts) - 1)


def autoregressive_cost(y: Tensor) -> float:
    """The negative log-likelihood of each column given its own recent values and means, as for a wandering signal."""
    cost, rows = 0.0, torch.arange(1, len(y), device=y.device)
    for column in y.T:
        seen = ~column.isnan()
        sums, counts = (torch.nn.functional.pad(part.cumsum(0), (1, 0)) for part in (column.nan_to_num(0), seen))
        firsts = (rows.unsqueeze(1) - rows.new_tensor([1, 2, 4, 12, 36, 108])).clamp_min(0)
        means = (sums[rows, None] - sums[firsts]) / (counts[rows, None] - counts[firsts]).clamp_min(1)
        table = torch.cat([means, column[1:, None]], 1)[seen[1:] & seen[:-1]]
        cost += 0.5 * len(table) * math.log(float(solve(moments(table, torch.ones_like(table[:, :1])), 1)[1]))
    return cost
