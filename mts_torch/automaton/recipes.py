"""From a standardised record to visits, laws and guards, by dynamics, by levels or by a clock."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.automaton.alignment import realign
from mts_torch.automaton.dynamics import find_dynamics
from mts_torch.automaton.filtering import Filter
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows, frame, no_past
from mts_torch.automaton.laws import LEAST_VARIANCE, Laws
from mts_torch.automaton.levels import find_levels, settled_visits, telling_channels
from mts_torch.automaton.merging import (
    merge_segments,
    mode_curves,
    segment_residuals,
    wander_cost,
    without_doubtful_cuts,
)
from mts_torch.automaton.regression import persistence, redundancy
from mts_torch.automaton.switches import find_switches
from mts_torch.automaton.valleys import MOST_LEVELS
from mts_torch.automaton.visits import Visits, visits_of
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.spacing import spaced

TRIAL_ROWS = 20_000
MOST_REDUNDANCY = 15.0  # noise that lasts longer than this many rows is wander
WANDER_LAG, WANDER_GROWTH = 16, 3.0  # so is noise whose squared change over this many rows is this many times a row's


class Found(NamedTuple):
    """A fitted automaton. `structure` says what tells its modes apart: "clock", "levels" or "dynamics"."""

    structure: str
    visits: Visits
    laws: Laws
    guards: Guards


def by_dynamics(rows: Rows, columns: int, lags: int | None, mode_count: int | None, seed: int) -> Found:
    return Found("dynamics", *find_dynamics(rows, columns, lags, mode_count, seed))


def by_levels(rows: Rows, columns: int, mode_count: int | None, seed: int) -> Found:
    visits, needed = _level_visits(rows, columns, mode_count, seed)
    laws = _level_laws(rows, visits, needed)
    return Found("levels", visits, laws, Guards(rows.y.device).fit(rows, visits, laws.taps))


@torch.no_grad()
def operating_levels(y: Tensor, seed: int) -> Tensor:
    """Each row's level, for a caller that has no use for modes of the clock, laws or guards. y is (rows, outputs)."""
    z = Scaler(y.device).fit(y)(y)
    rows, _ = frame(z, z.shape[1], no_past(z, 0), torch.zeros_like(z[0], dtype=torch.bool))
    return _level_visits(rows, z.shape[1], None, seed)[0].modes


def wanders_within_modes(rows: Rows, found: Found) -> bool:
    """Whether most outputs stray slowly from their levels, and differently at each visit: no clock explains that."""
    visits = found.visits
    if visits.mode_count < 2 or len(rows.y) < 4 * WANDER_LAG:
        return False
    residuals = found.laws.residuals(rows, visits)
    longest = visits.starts.new_zeros(visits.mode_count).scatter_reduce_(0, visits.labels, visits.lengths, "amax")
    same_ages = (longest.cumsum(0) - longest)[visits.modes] + visits.ages
    totals, counts = (
        part.new_zeros(int(longest.sum()), part.shape[1]).index_add_(0, same_ages, part)
        for part in (residuals.nan_to_num(0), (~residuals.isnan()).double())
    )
    repeated = totals / counts

    def change(lag: int, *, unrepeated: bool = True) -> Tensor:
        at = spaced(len(residuals) - lag, TRIAL_ROWS // 10, residuals.device)
        later, earlier = (residuals[row] - (repeated[same_ages[row]] if unrepeated else 0) for row in (at + lag, at))
        return (later - earlier).square().nanmedian(0).values

    far = change(WANDER_LAG)
    wandering = (far > WANDER_GROWTH * change(1)) & (2 * far > change(WANDER_LAG, unrepeated=False))
    return bool(wandering.double().mean() > 0.5)


def by_clock(rows: Rows) -> Found | None:
    """Cut, merge, and refit; None unless that explains the record better than wandering does."""
    y, device = rows.y, rows.y.device
    if y.shape[1] > 2 or len(y) > 2 * TRIAL_ROWS:
        # Cutting a whole wandering table takes long, and its slowest channels are enough to show that it wanders.
        trial = rows._replace(y=y[:, persistence(y).topk(min(y.shape[1], 2)).indices]).part(slice(TRIAL_ROWS))
        if trial.y.isnan().all() or by_clock(trial) is None:
            return None
    starts = torch.cat([torch.zeros(1, dtype=torch.long, device=device), find_switches(y, device=device)])
    residuals = segment_residuals(y, starts)
    variance, inflation = residuals.square().nanmean(0).clamp_min(LEAST_VARIANCE), redundancy(residuals)
    inflation = inflation.masked_fill(variance <= LEAST_VARIANCE, 1)
    if len(starts) == 1 or inflation.max() > min(MOST_REDUNDANCY, len(y) / len(starts) / 6):
        return None
    visits = merge_segments(y, starts, variance, inflation, loosely=False)
    if visits is None or visits.mode_count > max(len(starts) / 2, 3):
        visits = merge_segments(y, starts, variance, inflation, loosely=True)
    if visits is None:
        return None
    laws, noise = Laws(device), variance * inflation
    visits = _aligned(rows, visits, noise)
    # A misplaced cut leaves a scrap that looks like a mode of its own, until the cut has been moved.
    if (visits.labels.bincount() == 1).any():
        again = merge_segments(y, without_doubtful_cuts(y, visits, noise), variance, inflation, loosely=False)
        if again is not None and again.mode_count < visits.mode_count:
            visits = _aligned(rows, again, noise)
    curves, size = mode_curves(y, visits, noise, kernel=True)
    laws.follow(curves).measure(rows, visits)
    charge = 0.5 * math.log(len(y)) * (size + len(visits.starts) - 1)
    gain = wander_cost(y) - wander_cost(laws.residuals(rows, visits))
    if len(visits.starts) == 1 or gain < charge:
        return None
    clocked = curves.shape[1] > 1
    return Found(
        "clock" if clocked else "levels", visits, laws, Guards(device).fit(rows, visits, laws.taps, clocked=clocked)
    )


def _aligned(rows: Rows, visits: Visits, noise: Tensor) -> Visits:
    """Fit the curves and move the cuts in turn."""
    for _ in range(4):
        laws = Laws(rows.y.device).follow(mode_curves(rows.y, visits, noise)[0]).measure(rows, visits)
        before, visits = visits.starts, realign(rows, visits, laws)
        if before.equal(visits.starts):
            break
    return visits


def _level_visits(rows: Rows, columns: int, mode_count: int | None, seed: int) -> tuple[Visits, Tensor]:
    """The visits, and the channels that the search read."""
    device, filled = rows.y.device, rows.windows[:, -columns:][:, : rows.y.shape[1]]
    if rows.y[0].isnan().any():
        first = (~rows.y.isnan()).byte().argmax(0, keepdim=True)
        filled = filled.where(torch.arange(len(filled), device=device).unsqueeze(1) >= first, rows.y.gather(0, first))
    visits, needed = find_levels(filled, torch.Generator("cpu").manual_seed(seed), mode_count or MOST_LEVELS)
    if visits.mode_count > 1:
        tracker = Filter(_level_laws(rows, visits, needed), Guards(device).count(visits))
        visits = settled_visits(visits_of(tracker.smooth(rows)))
    return visits, needed


def _level_laws(rows: Rows, visits: Visits, needed: Tensor) -> Laws:
    levels = visits.means(rows.y).nan_to_num(0)
    laws = Laws(levels.device).follow(levels.unsqueeze(1))
    residuals = laws.residuals(rows, visits)
    laws.watched = telling_channels(residuals, levels, needed)
    return laws.measure(rows, visits, residuals)
