"""Fill the gaps of a plant export: each rate on its own clock, and each fill with its standard deviation."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from mts_torch.cleaning.imputer import GaussianImputer
from mts_torch.cleaning.schedule import Places, Schedule, schedules
from mts_torch.cleaning.series import NORMAL_90
from mts_torch.cleaning.trimming import GROSS_STDS
from mts_torch.numerics.column_groups import related_groups
from mts_torch.numerics.robust import trimmed_rms_of

Values = NDArray[np.float64]

MOST_LEVELS, SAMPLES_A_LEVEL = 4, 20
SPREAD_ROWS = 10_000
GROUP_TAGS = 64


class Fills(NamedTuple):
    """One tag's fills, in time order.

    Attributes:
        rows: Where they go.
        values: What goes there.
        std: Their standard deviations; NaN if the tag had one sample.
        gaps: Each one's gap, counted from 0.
        spread: The standard deviation of the tag's samples, which is how sure its mere average would be.
        least: 0 if the tag is never negative, and otherwise minus infinity.
    """

    rows: Places
    values: Values
    std: Values
    gaps: Places
    spread: float
    least: float

    def interval(self) -> tuple[Values, Values]:
        """The lower and upper ends of the 90% intervals."""
        return (self.values - NORMAL_90 * self.std).clip(self.least), self.values + NORMAL_90 * self.std


class _GroupImputer(GaussianImputer):
    """Leaves neighbouring rows to the refiner, as any imputer of over 42 tags does."""

    _widest_window = 0


def repair(
    times: Places, x: Values, *, every_row: bool = False, recipe: str = "default", **options: Any
) -> list[Fills]:
    """The fills of each column of x, (rows, tags), all of which have samples. They read later rows too.

    Args:
        times: The rows' times, in order.
        x: NaN where empty.
        every_row: Fill slower tags between their samples too.
        recipe: As for `GaussianImputer`, like the other `options`.
    """
    fills, options = {}, {"lags": 0 if recipe == "paper" else "auto", "recipe": recipe, **options}
    for schedule in schedules(times, ~np.isnan(x), every_row):
        table = _on_clock(x, schedule)
        _blank_gross_errors(table)
        values, std = _filled(table, np.flatnonzero(schedule.due.any(0)), options)
        for place, tag in enumerate(schedule.tags):
            rows, seen = np.flatnonzero(schedule.due[:, place]), ~np.isnan(x[:, tag])
            slots, gaps = schedule.slots[rows], np.unique(seen.cumsum()[rows], return_inverse=True)[1]
            least = 0.0 if x[seen, tag].min() >= 0 else -np.inf
            possible = _on_levels(values[slots, place], x[seen, tag]).clip(least)
            fills[tag] = Fills(rows, possible, std[slots, place], gaps, float(np.nanstd(table[:, place])), least)
    return [fills[tag] for tag in range(x.shape[1])]


def _filled(table: Values, wanted: Places, options: dict[str, Any]) -> tuple[Values, Values]:
    """The table with at least the `wanted` columns filled, each from its group of related ones, and the fills' std."""
    if not len(wanted):
        return table, table
    groups = [group.numpy() for group in related_groups(torch.from_numpy(table), GROUP_TAGS)]
    if len(groups) == 1:
        whole = GaussianImputer(**options).fit(table).fill(table)
        return whole.values.cpu().numpy(), whole.std.cpu().numpy()
    values, std = table.copy(), np.zeros_like(table)
    imputer = _GroupImputer(gaussians=1, **options)
    for group in groups:
        if np.isin(group, wanted).any():
            own = table[:, group]
            values[:, group], std[:, group] = (part.cpu().numpy() for part in imputer.fit(own).fill(own))
    return values, std


def _on_clock(x: Values, schedule: Schedule) -> Values:
    """(steps, tags and helpers), each tag by its last value in a step."""
    columns = [*schedule.tags, *schedule.helpers]
    table = np.full((schedule.slots.max() + 1, len(columns)), np.nan)
    for place, column in enumerate(columns):
        rows = np.flatnonzero(~np.isnan(x[:, column]))
        if place >= len(schedule.tags):
            rows = _beside(rows, schedule, ~np.isnan(x[:, schedule.tags[0]]) | schedule.due[:, 0])
        table[schedule.slots[rows], place] = x[rows, column]
    rows, places = schedule.due.nonzero()
    table[schedule.slots[rows], places] = np.nan
    return table


def _beside(rows: Places, schedule: Schedule, beats: NDArray[np.bool_]) -> Places:
    """Of a faster tag's rows, the one in each step that is nearest to the row of the slower tags' beat."""
    beat_rows = np.zeros(schedule.slots.max() + 1, np.int64)
    beat_rows[schedule.slots[beats]] = np.flatnonzero(beats)
    slots = schedule.slots[rows]
    order = np.lexsort((np.abs(rows - beat_rows[slots]), slots))
    return rows[order[np.unique(slots[order], return_index=True)[1]]]


def _blank_gross_errors(table: Values) -> None:
    """Take out readings far outside a tag's range, even a whole row of them, which the imputer would take as real.

    A run of them stays, but for its ends, where it may be the plant's: other tags share it, or it spans a gap.
    """
    columns = (column[~np.isnan(column)] for column in table.T)
    samples = [own[:: len(own) // SPREAD_ROWS + 1].copy() for own in columns]
    medians = [np.median(own) for own in samples]
    spreads = trimmed_rms_of([torch.from_numpy(own - median) for own, median in zip(samples, medians, strict=True)])
    gross = np.zeros(table.shape, bool)
    for place, (median, spread) in enumerate(zip(medians, spreads.tolist(), strict=True)):
        gross[:, place] = np.abs(table[:, place] - median) > GROSS_STDS * (spread or np.inf)
    shared = gross.sum(1) > 1
    for place in np.flatnonzero(gross.any(0)).tolist():
        rows = np.flatnonzero(~np.isnan(table[:, place]))
        edges = np.flatnonzero(np.diff(gross[rows, place], prepend=False, append=False))
        for first, end in edges.reshape(-1, 2):
            run = rows[first:end]
            may_be_real = shared[run].mean() > 0.5 or run[-1] - run[0] >= len(run)
            table[run[[0, -1]] if may_be_real else run, place] = np.nan


def _on_levels(values: Values, samples: Values) -> Values:
    """The nearest of a switch's own levels. Other tags' values stay as they are."""
    if len(np.unique(samples[:SPREAD_ROWS])) <= MOST_LEVELS:
        levels = np.unique(samples)
        if len(levels) <= min(MOST_LEVELS, len(samples) / SAMPLES_A_LEVEL):
            return levels[np.abs(values[:, None] - levels).argmin(1)]
    return values
