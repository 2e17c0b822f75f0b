"""Which of a table's times say when its values were sampled and reported, and which values each of them times."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.dates import NONE
from mts_torch.records.context import TableContext, headings
from mts_torch.records.grid import Column, Grid
from mts_torch.records.names import fold, key, named
from mts_torch.records.options import Notes, Options
from mts_torch.records.times.columns import TimeColumn, dated_columns, describe, has_time_of_day


@dataclass
class Clock:
    """The times of some of a table's columns. With `started`, each value is a mean from then until `sampled`."""

    grid: Grid
    sampled: TimeColumn
    reported: TimeColumn | None = None
    columns: list[Column] = field(default_factory=list)
    started: TimeColumn | None = None

    def time_columns(self) -> list[TimeColumn]:
        return [time for time in (self.sampled, self.reported, self.started) if time]

    def all_columns(self) -> list[Column]:
        return [part for time in self.time_columns() for part in time.parts] + self.columns


def find_clocks(grid: Grid, timer: Callable[[Grid], TimeColumn], options: Options, notes: Notes) -> list[Clock]:
    """One clock, or one for each tag that has its own column of times."""
    context = TableContext.of(grid, grid.columns, options, notes)
    times = dated_columns(grid, context) or [timer(grid)]
    values = [column for column in grid.columns if not any(column in time.parts for time in times)]
    candidates, reported = _roles(times, grid, context)
    starts = {end: start for end in candidates for start in times if _begins(start, end, options)}
    candidates = [time for time in candidates if time not in starts.values()]
    if len(candidates) == 1:
        clocks = [Clock(grid, candidates[0], reported, values)]
    elif _is_one_list(values):
        clocks = [Clock(grid, max(candidates, key=_preference), reported, values)]
    else:
        clocks = _by_name(grid, candidates, values) or _side_by_side(grid, candidates, reported, values)
    for clock in clocks:
        clock.started = starts.get(clock.sampled)
    if len(clocks) == 1 and times[0].parts:
        name = _time_headings(times, grid)
        roles = {"sampled": name[clocks[0].sampled], "reported": name[reported] if reported else None}
        context.settle("times", roles | {"all": sorted({*name.values(), *context.earlier("times").get("all", ())})})
    if len(clocks) > 1:
        notes.add("Each column of times has its own tags", grid.name, routine=True)
    for time in times:
        if time is reported:
            notes.add("Results count as known from their reported time", describe(time.parts[0], grid))
        elif any(time is clock.started for clock in clocks):
            notes.add("Lab results count as means over a period, from its start", describe(time.parts[0], grid))
        elif not any(time is clock.sampled for clock in clocks):
            where = f"{describe(time.parts[0], grid)}, in favour of {clocks[0].sampled.name!r}"
            notes.add("Left out further times (see --time-column and --reported-column)", where)
    return clocks


def _time_headings(times: list[TimeColumn], grid: Grid) -> dict[TimeColumn, str]:
    heading = headings(grid.columns)
    return {time: heading[time.parts[0]] for time in times if time.parts}


def _roles(times: list[TimeColumn], grid: Grid, context: TableContext) -> tuple[list[TimeColumn], TimeColumn | None]:
    """The columns that may say when values were sampled, and the one that says when they were reported."""
    options, earlier = context.options, context.earlier("times")
    chosen, reported = (_called(times, name) for name in (options.time_column, options.reported_column))
    by_heading = {heading: time for time, heading in _time_headings(times, grid).items()}
    is_same = len(by_heading) == len(times) and set(by_heading) <= set(earlier.get("all", ()))
    if is_same and not chosen and not reported and earlier["sampled"] in by_heading:
        return [by_heading[earlier["sampled"]]], by_heading.get(earlier["reported"])
    rest = [time for time in times if time is not reported]
    moving = [time for time in rest if time is chosen or named(words.SAMPLED, time.name) or not _stands_still(time)]
    rest = moving or rest
    if not rest:
        raise InputError(f"{grid.name} has no times besides the reported ones. Leave out --reported-column.")
    reports = [time for time in rest if time is not chosen and named(words.REPORTED, time.name)]
    reports = [time for time in reports if not named(words.SAMPLED, time.name) or "report" in key(time.name)]
    rest = [time for time in rest if time not in reports] or [min(reports, key=_typical_time)]
    reported = reported or max((time for time in reports if time not in rest), key=_typical_time, default=None)
    return [chosen] if chosen else [time for time in rest if not named(words.CLERICAL, time.name)] or rest[:1], reported


def _begins(start: TimeColumn, end: TimeColumn, options: Options) -> bool:
    """Whether two times bound a period: "Batch start" and "Batch end" do, and so do "Start" and "Sample time"."""
    first, last = (words.WHEN.sub("", key(time.name)) for time in (start, end))
    if not words.STARTS.search(first) or words.STARTS.search(last) or _stands_still(start):
        return False
    subjects = [words.ENDS.sub("", words.STARTS.sub("", name)) for name in (first, last)]
    if not words.ENDS.search(last):
        return not options.time_column and all(map(words.SAMPLING.fullmatch, subjects))
    return subjects[0] == subjects[1] or all(map(words.SAMPLING.fullmatch, subjects))


def _is_one_list(values: list[Column]) -> bool:
    """Whether each row is one tag's value, so that all its times belong to that value, wherever they stand."""
    names = [key(column.name) for column in values]
    has_tags = any(named(words.TAG, name) or named(words.WEAK_TAG, name) for name in names)
    return has_tags and any(named(words.VALUE, name) for name in names) and len(set(names)) == len(names)


def _by_name(grid: Grid, times: list[TimeColumn], values: list[Column]) -> list[Clock]:
    """A clock for each of FI1_TIMESTAMP and TI2_TIMESTAMP, if every other column starts as one of them does."""
    clocks = {re.sub("(source)?(time(stamp)?|date(time)?)$", "", key(time.name)): Clock(grid, time) for time in times}
    if len(clocks) < len(times) or "" in clocks:
        return []
    for column in filter(_is_value, values):
        stems = [stem for stem in clocks if key(column.name).startswith(stem)]
        if not stems:
            return []
        clocks[max(stems, key=len)].columns.append(column)
    return list(clocks.values()) if all(clock.columns for clock in clocks.values()) else []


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
    if named(words.PLACE, column.name) and not column.has_numbers():
        return False
    return bool(column.name or column.text or column.has_numbers()) and not named(words.REMARK, column.name)
