"""Modes as operating levels: where the signals stay, apart from each other, in a record that also wanders."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mts_torch.automaton.filtering import ModeFilter
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.identify.density_minima import (
    ABRUPT,
    MOST_LEVELS,
    OFTEN,
    SAMPLE_ROWS,
    SHORTEST_STAY,
    Split,
    averaged,
    best_of,
    split_at_minima,
)
from mts_torch.automaton.identify.identified import Identified
from mts_torch.automaton.least_squares import RIDGE, autocorrelation, variance_inflation
from mts_torch.automaton.mode_models import ModeModels
from mts_torch.automaton.regressors import LaggedRows, lagged_rows, no_past
from mts_torch.automaton.segments import Segments, segments_of, without_chatter
from mts_torch.numerics.column_groups import related_groups
from mts_torch.numerics.gaps import forward_fill
from mts_torch.numerics.order import median
from mts_torch.numerics.ridge import ridged
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.spacing import spaced
from mts_torch.numerics.threads import numpy_on_one_thread

DRIFT = 3.5  # standard deviations
SPARE = 4  # levels beyond the most wanted, since some turn out to be copies
PASSAGE = 0.1  # of a mode's usual segment
FEW = 4  # modes; more must recur
MOST_WATCHED = 12
MOST_MOVES = 10_000
GROUP_TAGS = 48


def by_levels(rows: LaggedRows, mode_count: int | None, seed: int) -> Identified:
    segments, needed = _level_segments(rows, mode_count, seed)
    models = _level_models(rows, segments, needed)
    return Identified("levels", segments, models, Guards(rows.y.device).fit(rows, segments, models.regressors))


@torch.no_grad()
def operating_levels(y: Tensor, seed: int) -> Tensor:
    """Each row's level, for a caller that needs no mode models or guards. y is (rows, outputs)."""
    z = Scaler(y.device).fit(y)(y)
    rows, _ = lagged_rows(z, z.shape[1], no_past(z, 0), torch.zeros_like(z[0], dtype=torch.bool))
    return _level_segments(rows, None, seed)[0].modes


def _level_segments(rows: LaggedRows, mode_count: int | None, seed: int) -> tuple[Segments, Tensor]:
    """The segments, and the channels that the search read."""
    device, filled = rows.y.device, forward_fill(rows.y, backfill=True)
    segments, needed = find_levels(filled, torch.Generator("cpu").manual_seed(seed), mode_count or MOST_LEVELS)
    if segments.mode_count > 1:
        mode_filter = ModeFilter(_level_models(rows, segments, needed), Guards(device).count(segments))
        segments = settled_segments(segments_of(mode_filter.smooth(rows)))
    return segments, needed


def _level_models(rows: LaggedRows, segments: Segments, needed: Tensor) -> ModeModels:
    levels = segments.means(rows.y).nan_to_num(0)
    models = ModeModels(levels.device).set_means(levels.unsqueeze(1))
    residuals = models.residuals(rows, segments)
    models.watched = telling_channels(residuals, levels, needed)
    return models.fit_noise(rows, segments, residuals)


def find_levels(y: Tensor, generator: torch.Generator, most: int = MOST_LEVELS) -> tuple[Segments, Tensor]:
    """Split the rows of y, standardised and without gaps, until no group has levels within it.

    Returns:
        The segments, and the channels that the splits read.
    """
    series = _cleaned(y, generator)
    segments, channels = _split(series, [slice(None)], most, y.device)
    y = torch.from_numpy(series).to(y.device).T
    return _without_drifted_copies(y, segments, most), channels


@torch.no_grad()
def telling_outputs(y: Tensor, seed: int) -> Tensor:
    """The few columns of a wide y, (rows, outputs) with gaps, that an automaton needs to find its levels; or all.

    Levels are sought in each group of related columns. The choice is the columns that the splits read, and those
    whose levels differ most; without levels, the slowest columns, in which curves would show.
    """
    groups = related_groups(y, GROUP_TAGS)
    if len(groups) == 1:
        return groups[0]
    z = forward_fill(Scaler(y.device).fit(y)(y), backfill=True)
    series = _cleaned(z, torch.Generator("cpu").manual_seed(seed))
    segments, needed = _split(series, [group.cpu().numpy() for group in groups], MOST_LEVELS, y.device)
    explained = segments.means(z)[segments.modes].var(0) if segments.mode_count > 1 else autocorrelation(z)
    return torch.cat([needed.nonzero()[:, 0], explained.topk(MOST_WATCHED).indices]).unique()


def _cleaned(y: Tensor, generator: torch.Generator) -> np.ndarray:
    """As (channels, rows), without spikes and coarse rounding."""
    series = np.array(y.cpu().numpy().T, order="C")
    draws = torch.rand(len(y), generator=generator, dtype=y.dtype, device="cpu").numpy() - 0.5
    for channel in series:  # one at a time, which stays in the cache
        _despike(channel)
        _dither(channel, draws)
    return series


@numpy_on_one_thread()
def _split(
    series: np.ndarray, subsets: Sequence[np.ndarray | slice], most: int, device: torch.device
) -> tuple[Segments, Tensor]:
    """The segments, and the channels read. Each split is the best that one of the `subsets` of channels offers."""
    views = [series] + [averaged(series, width) for width in (9, 81) if series.shape[1] > 30 * width]
    labels, channels = np.zeros(series.shape[1], np.int64), np.zeros(len(series), bool)
    waiting, count = [0], 1
    while waiting and count < most + SPARE:
        group = waiting.pop(0)
        rows = np.flatnonzero(labels == group)
        split = next(filter(None, (_best_split(view, subsets, rows, most + SPARE - count + 1) for view in views)), None)
        if split is not None:
            added = int(split.labels.max())
            labels[rows] = np.where(split.labels > 0, split.labels + count - 1, group)
            waiting += [group, *range(count, count + added)]
            channels, count = channels | split.channels, count + added
    segments = settled_segments(segments_of(torch.as_tensor(labels, device=device)))
    return segments, torch.as_tensor(channels, device=device)


def _best_split(view: np.ndarray, subsets: Sequence[np.ndarray | slice], rows: np.ndarray, most: int) -> Split | None:
    splits = []
    for subset in subsets:
        if split := split_at_minima(view[subset], rows, most, len(view)):
            channels = np.zeros(len(view), bool)
            channels[subset] = split.channels
            splits.append(split._replace(channels=channels))
    return best_of(splits)


def settled_segments(segments: Segments) -> Segments:
    """Without chatter, and without brief passages through one level on the way between two others."""
    segments = without_chatter(segments, SHORTEST_STAY // 2)
    labels, lengths = segments.labels, segments.lengths.double()
    usual = labels.bincount(lengths.square()) / labels.bincount(lengths)
    passing = torch.zeros_like(labels, dtype=torch.bool)
    passing[1:-1] = (labels[:-2] != labels[2:]) & (lengths < PASSAGE * usual[labels])[1:-1]
    return segments_of(Segments(segments.starts[~passing], labels[~passing], segments.rows).modes)


def telling_channels(residuals: Tensor, levels: Tensor, needed: Tensor) -> Tensor:
    """The `needed` channels, and those whose levels differ by more than their wander could make them."""
    average = torch.nanmean if residuals.sum().isnan() else torch.mean  # the first is several times slower
    spread = (levels.amax(0) - levels.amin(0)) / average(residuals.square(), 0).sqrt().clamp_min(1e-6)
    blocks = residuals[: len(residuals) // 9 * 9].unflatten(0, (-1, 9)).nansum(1)
    independent = len(residuals) / variance_inflation(blocks) / 9
    telling = (spread > 2) & (spread * independent.sqrt() > 20)
    ranks = (spread * telling).masked_fill(needed, math.inf)
    count = max(int(needed.sum()), min(int((telling | needed).sum()), MOST_WATCHED), 1)
    return ranks.topk(count).indices.sort().values


def _without_drifted_copies(y: Tensor, segments: Segments, most: int) -> Segments:
    """Join two modes that seldom alternate and never by a jump, if they lie no further apart than the record drifts."""
    while segments.mode_count > min(most, 2):
        modes, count, labels, dwell_times = segments.modes, segments.mode_count, segments.labels, segments.dwell_times
        levels, times = segments.means(y), segments.means(torch.arange(len(y), dtype=y.dtype, device=y.device)[:, None])
        lag = max(int(segments.lengths.median()) // 2, 2)
        near, far, brief = (_moves(y, dwell_times, step) for step in (lag // 4 + 1, lag, SHORTEST_STAY))
        near, far = (median(moves.square().T) / 0.455 if len(moves) else y[0] * torch.nan for moves in (near, far))
        # Twice the measured exponent, since a few segments measure it badly.
        growth = (far / near).log2().nan_to_num(0).clamp(0, 1)
        covariance = ridged(brief.T @ brief / max(len(brief), 1), RIDGE, share=0.01)
        switches = segments.starts[1:]
        jumps = (
            y[(switches + SHORTEST_STAY // 2).clamp_max(len(y) - 1)] - y[(switches - SHORTEST_STAY // 2).clamp_min(0)]
        )
        best, pair = (DRIFT if count <= min(most, max(len(labels) // 2, FEW)) else math.inf), None
        for one, other in itertools.combinations(range(count), 2):
            own, apart = (labels == one) | (labels == other), levels[one] - levels[other]
            direction = torch.linalg.solve(covariance, apart)
            sizes = (jumps[own[1:] & own[:-1]] @ direction).abs() / (direction @ apart).sqrt()
            distinct = sizes.median() > ABRUPT or len(labels[own].unique_consecutive()) > OFTEN
            drift = (far * ((times[one] - times[other]).abs() / lag).clamp_min(4) ** growth).sqrt()
            scores = apart.abs() / (drift + 1e-6)
            if (distance := float(scores.max().maximum(2 * scores.square().mean().sqrt()) + DRIFT * distinct)) < best:
                best, pair = distance, (one, other)
        if pair is None:
            break
        segments = segments_of(modes.masked_fill(modes == pair[1], pair[0]))
    return segments


def _moves(y: Tensor, dwell_times: Tensor, step: int) -> Tensor:
    """A sample of the changes over `step` rows within a segment."""
    ends = (dwell_times >= step).nonzero()[:, 0]
    ends = ends[spaced(len(ends), MOST_MOVES, y.device)]
    return y[ends] - y[ends - step]


def _despike(channel: np.ndarray) -> None:
    """The median of each three rows, in place."""
    if len(channel) > 1:
        padded = np.concatenate([channel[1:2], channel, channel[-2:-1]])
        channel.clip(np.minimum(padded[:-2], padded[2:]), np.maximum(padded[:-2], padded[2:]), out=channel)


def _dither(channel: np.ndarray, draws: np.ndarray) -> None:
    """Fill the steps of a coarsely rounded channel, which would pass for levels. One of few values is a state."""
    steps = np.diff(np.sort(channel[:: math.ceil(len(channel) / SAMPLE_ROWS)]))
    if len(steps := steps[steps > 0]) >= 4:
        changes = np.concatenate([[False], channel[1:] != channel[:-1]]).cumsum()  # a held value stays held
        channel += steps.min() * draws.take(changes)
