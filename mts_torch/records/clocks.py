"""Which of a table's times say when its values were sampled and reported, and which values each of them times."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records import vocabulary as words
from mts_torch.records.dates import NONE
from mts_torch.records.grid import Column, Grid
from mts_torch.records.options import Notes, Options
from mts_torch.records.time_columns import TimeColumn, dated_columns, describe, has_time_of_day
from mts_torch.records.vocabulary import fold, key, named


@dataclass
class Clock:
    """The times of some of a table's columns."""

    grid: Grid
    sampled: TimeColumn
    reported: TimeColumn | None = None
    columns: list[Column] = field(default_factory=list)

    def time_columns(self) -> list[TimeColumn]:
        return [self.sampled, self.reported] if self.reported else [self.sampled]


def find_clocks(grid: Grid, timer: Callable[[Grid], TimeColumn], options: Options, notes: Notes) -> list[Clock]:
    """One clock, or one for each tag that has its own column of times."""
    times = dated_columns(grid, options, notes) or [timer(grid)]
    values = [column for column in grid.columns if not any(column in time.parts for time in times)]
    candidates, reported = _roles(times, grid, options)
    if len(candidates) == 1:
        clocks = [Clock(grid, candidates[0], reported, values)]
    else:
        clocks = _side_by_side(grid, candidates, reported, values)
    if len(clocks) > 1:
        notes.add("Each column of times has its own tags", grid.name, routine=True)
    for time in times:
        if time is reported:
            notes.add("Results count as known from their reported time", describe(time.parts[0], grid))
        elif not any(time is clock.sampled for clock in clocks):
            where = f"{describe(time.parts[0], grid)}, in favour of {clocks[0].sampled.name!r}"
            notes.add("Left out further times (see --time-column and --reported-column)", where)
    return clocks


def _roles(times: list[TimeColumn], grid: Grid, options: Options) -> tuple[list[TimeColumn], TimeColumn | None]:
    """The columns that may say when values were sampled, and the one that says when they were reported."""
    chosen, reported = (_called(times, name) for name in (options.time_column, options.reported_column))
    rest = [time for time in times if time is not reported]
    moving = [time for time in rest if time is chosen or not _stands_still(time)]
    rest = moving or rest
    if not rest:
        raise InputError(f"{grid.name} has no times besides the reported ones. Leave out --reported-column.")
    reports = [time for time in rest if time is not chosen and named(words.REPORTED, time.name)]
    reports = [time for time in reports if not named(words.SAMPLED, time.name) or "report" in key(time.name)]
    rest = [time for time in rest if time not in reports] or [min(reports, key=_typical_time)]
    reported = reported or max((time for time in reports if time not in rest), key=_typical_time, default=None)
    return [chosen] if chosen else [time for time in rest if not named(words.CLERICAL, time.name)] or rest[:1], reported


def _side_by_side(
    grid: Grid, times: list[TimeColumn], reported: TimeColumn | None, values: list[Column]
) -> list[Clock]:
    """Each column of times takes the values after it, or before it if the table starts with values and ends with times.

    Of those with no values between them, one is chosen.
    """
    owners = {time.parts[0]: time for time in times}
    filled = [column for column in grid.columns if column in owners or (column in values and _is_value(column))]
    times_last = filled[0] not in owners and filled[-1] in owners and filled[0].name != ""
    clocks: list[Clock] = []
    own: list[Column] = []
    for column in grid.columns[:: -1 if times_last else 1]:
        if column in owners and not clocks:
            clocks.append(Clock(grid, owners[column], columns=own))
        elif column in owners and any(map(_is_value, own)):
            own = []
            clocks.append(Clock(grid, owners[column], columns=own))
        elif column in owners:
            clocks[-1].sampled = max(clocks[-1].sampled, owners[column], key=_preference)
        elif column in values:
            own.append(column)
        elif reported and column is reported.parts[0] and clocks:
            clocks[-1].reported = reported
    if len(clocks) > 1 and not any(map(_is_value, own)):
        last = clocks.pop()
        clocks[-1].sampled = max(clocks[-1].sampled, last.sampled, key=_preference)
        clocks[-1].columns += own
    if reported and not any(clock.reported for clock in clocks):
        clocks[-1].reported = reported
    return clocks


def _called(times: list[TimeColumn], name: str | None) -> TimeColumn | None:
    return next((time for time in times for part in time.parts if name and fold(part.name) == fold(name)), None)


def _stands_still(time: TimeColumn) -> bool:
    """Whether every row has the same time, as that of the export or of its query's start."""
    wall = time.stamps.wall
    return all((part[part != NONE] == part.max()).all() for part in (wall[:64], wall)) and (wall != NONE).sum() > 3


def _typical_time(time: TimeColumn) -> float:
    wall = time.stamps.wall[time.stamps.wall != NONE]
    return float(np.median(wall)) if len(wall) else -np.inf


def _preference(time: TimeColumn) -> tuple[bool, ...]:
    """An average over an interval is known only at its end."""
    ends = named(words.INTERVAL_END, time.name)
    return has_time_of_day(time.stamps), named(words.SAMPLED, time.name), ends, time.stamps.offsets is not None


def _is_value(column: Column) -> bool:
    return bool(column.name or column.text or column.has_numbers()) and not named(words.REMARK, column.name)
