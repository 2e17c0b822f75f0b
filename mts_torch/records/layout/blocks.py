"""A clock and its columns as blocks of channels, whether the table is wide or long."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.arrays import Integers, Mask
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.dates import DAY, NONE
from mts_torch.records.cells.numbers import normalise, shown_mark
from mts_torch.records.channel import Channel, Collected
from mts_torch.records.context import TableContext
from mts_torch.records.grid import Column, are_whole
from mts_torch.records.layout.groups import Group, groups, one_value
from mts_torch.records.layout.long import find_long
from mts_torch.records.layout.origins import SEPARATOR, Owner
from mts_torch.records.names import fold, named
from mts_torch.records.options import NoTableError, Notes, Options, quote
from mts_torch.records.quality.flags import wide_flags
from mts_torch.records.quality.marks import Marks, read_flags
from mts_torch.records.times.clocks import Clock
from mts_torch.records.times.repeats import past_midnight, spread_coarse_times
from mts_torch.records.times.stamps import Stamps, numeric_stamps
from mts_torch.records.times.zones import stored_times
from mts_torch.records.values.columns import ValueReader

MAX_UNTIMED_SHARE = 0.1
Marked = list[tuple[Column, Marks]]


@dataclass(eq=False)
class Block:
    """Channels that share their rows, in the order of the file.

    Attributes:
        stem: What to call its channels if their own names say nothing.
        known: When each row was reported, or NONE.
        owner: Whose rows these are, in a long table.
        prefix: What the names of its channels start with, to say so.
    """

    stem: str
    times: Integers
    known: Integers | None
    channels: list[Channel]
    owner: Owner | None = None
    prefix: str = ""


def read_blocks(clock: Clock, zone: str | None, options: Options, notes: Notes) -> Iterator[Block]:
    """One block for a wide table, and one for each tag of a long one."""
    grid, context = clock.grid, TableContext.of(clock.grid, clock.all_columns(), options, notes)
    clock.sampled.stamps.wall = past_midnight(clock.sampled.stamps.wall, context)
    started = clock.started.stamps if clock.started else None
    if started is not None:  # a row with no end is a grab sample
        clock.sampled.stamps = clock.sampled.stamps.filled_from(started)
    columns, sampled = clock.columns, clock.sampled.stamps
    reported = clock.reported.stamps if clock.reported else None
    if (rows := _timed_rows(clock, notes)) is not None:
        columns, sampled = [column.take(rows) for column in columns], sampled.take(rows)
        reported, started = reported and reported.take(rows), started and started.take(rows)
    if not len(sampled.wall):
        raise NoTableError(f"{grid.name} has no rows with a time. Export it again, and check the period.")
    if (
        grid.optional
        and len(sampled.wall) < 3
        and all(column.text for column in columns)
        and not any(map(Column.has_numbers, columns))
    ):
        raise NoTableError(f"{grid.name} holds remarks, not values.")
    if grid.mark == ",":
        notes.add("Numbers have a decimal comma", grid.name, routine=True)
    mark = grid.mark or shown_mark(normalise(text) for column in columns for text in column.words[1])
    reader = ValueReader(grid.name, mark, options, notes)

    def block(columns: Marked, group: Group | None = None) -> Block:
        """The channels of a wide table's columns, or of a group's rows of them."""
        rows = group.rows if group else None
        times = stored_times(sampled if rows is None else sampled.take(rows), zone, grid.name, notes)
        channels = [c for column, marks in columns for c in _channels(column, marks, group, times, reader, options)]
        known = None
        if reported is None:
            times = spread_coarse_times(times, [channel.values for channel in channels], grid.name, notes)
        else:
            known = _known(reported if rows is None else reported.take(rows), times, zone, grid.name, notes)
            channels = [_with_known(channel, known, 0 if long and long.values else 0.6) for channel in channels]
        if started is not None:
            periods = _periods(started if rows is None else started.take(rows), times, zone, grid.name, notes)
            channels = [replace(own, collected=(Collected(times, own.values, periods),)) for own in channels]
        return Block(grid.stem, times, known, channels, group and group.owner, group.name if group else "")

    long = find_long(columns, sampled.wall, grid, context)
    if long is None:
        marked = _flagged(columns, context)
        _name([column for column, _ in marked], clock, notes)
        yield block(marked)
    elif long.values:
        value, marks, unit = one_value(long, columns, context)
        for group in groups(long, unit, context):
            units = [] if unit is None else (unit if group.rows is None else unit.take(group.rows)).labels()[1]
            yield block([(replace(value, name="", unit=units[0] if units else value.unit), marks)], group)
    else:
        marked = _flagged([column for column in columns if column not in long.keys], context)
        for group in groups(long, None, context):
            if not group.name:
                _name([column for column, _ in marked], clock, notes)
            yield block(marked, group)


def _flagged(columns: list[Column], context: TableContext) -> Marked:
    """The measurements among columns that each hold one tag, with what their flags mark."""
    flags = wide_flags(columns, context)
    aside = {flag.column for flag in flags}
    others = [column for column in columns if column not in aside]
    marks = dict.fromkeys(_measurements(others, context), Marks())
    for targets, marked in zip(flags.values(), read_flags(list(flags), context), strict=True):
        for column in filter(marks.__contains__, targets):
            marks[column] |= marked
    return list(marks.items())


def _channels(
    column: Column, marks: Marks, group: Group | None, times: Integers, reader: ValueReader, options: Options
) -> list[Channel]:
    """A column's channels, from a group's rows if there is one, without the values that are bad or withdrawn."""
    origin = alias = ""
    if group:
        if any(group.owner.qualifiers) or group.unit:
            origin, alias = group.owner.origin(column.name), group.owner.full_name(column.name)
        if group.rows is not None:
            column, marks = column.take(group.rows), marks.take(group.rows)
        column = replace(column, name=" ".join(filter(None, [group.name, column.name, group.unit])))
    if options.kept(column.name) or (alias and options.kept(alias)):
        marks = Marks()
    channels = reader.channels(marks.blanked(column), times)
    for j, channel in enumerate(channels if origin else []):
        state = channel.name.removeprefix(column.name)  # such as "=hd"
        channels[j] = replace(channel, origin=origin.replace(SEPARATOR, state + SEPARATOR, 1), alias=alias + state)
    return channels if marks.withdrawn is None else [_withdraw(channel, marks.withdrawn) for channel in channels]


def _withdraw(channel: Channel, rows: Mask) -> Channel:
    """Set results apart. A row also takes back the same result further up, as in a log of a sample's statuses."""
    times, values = channel.times, channel.values
    last = {(int(times[row]), float(values[row])): row for row in np.flatnonzero(rows)}
    left = np.where(rows, np.nan, values)
    for row in np.flatnonzero(~rows & np.isin(times, times[rows])):
        if row < last.get((int(times[row]), float(values[row])), -1):
            left[row] = np.nan
    return replace(channel, values=left, withdrawn=tuple(last))


def _timed_rows(clock: Clock, notes: Notes) -> Integers | None:
    """The rows that have a time, oldest first if the file is newest first; None if that is all, as they stand."""
    wall, grid = clock.sampled.stamps.wall, clock.grid
    timed = wall != NONE
    if timed.all() and (wall[1:] >= wall[:-1]).all():
        return None
    if len(untimed := np.flatnonzero(~timed)):
        cells = [column.take(untimed) for column in clock.sampled.parts + clock.columns]
        lost = untimed[np.any([column.filled() for column in cells], axis=0)]
        numeric = untimed[np.any([~np.isnan(column.numbers) for column in cells], axis=0)]
        shown = (numeric if len(numeric) else lost)[:3]
        examples = quote(
            [" ".join(c.cell(row) for c in clock.sampled.parts + clock.columns[:2]).strip() for row in shown], 2
        )
        if len(numeric) > max(10, MAX_UNTIMED_SHARE * len(wall)):
            raise InputError(
                f"{len(numeric):,} rows of {grid.name} have values but no time that can be read, such as {examples}. "
                "Write times as 2024-03-09 20:00, or name their column with --time-column."
            )
        if len(lost):
            notes.add("Left out rows without a time", f"{len(lost):,} in {grid.name} ({examples})")
    rows = np.flatnonzero(timed)
    steps = np.diff(wall[rows])
    if (steps < 0).sum() > 4 * (steps > 0).sum():
        notes.add("Rows were newest first", grid.name, routine=True)
        return rows[::-1].copy()
    return rows if len(untimed) else None


def _known(reported: Stamps, times: Integers, zone: str | None, table: str, notes: Notes) -> Integers:
    stated = reported.wall != NONE
    if stated.any() and not (reported.wall[stated] % DAY).any():
        notes.add("Results reported by date alone count as known at the end of that day", table)
        reported = reported.plus(np.full(len(times), DAY))
    known = reported.wall if zone is None else stored_times(reported, zone, table, notes)
    return np.where(known < times, NONE, known)


def _periods(started: Stamps, ends: Integers, zone: str | None, table: str, notes: Notes) -> Integers:
    """Negative where a row has no start, or one after its end."""
    starts = started.wall if zone is None else stored_times(started, zone, table, notes)
    if backwards := np.count_nonzero((started.wall != NONE) & (starts > ends)):
        notes.add("Left out starts that are after their ends", f"{backwards:,} in {table}")
    return np.where(started.wall == NONE, -1, ends - starts)


def _with_known(channel: Channel, known: Integers, least_share: float) -> Channel:
    """Tags that share a table with lab results have values in rows that nobody reported."""
    reported = known[~np.isnan(channel.values)] != NONE
    return replace(channel, known=known) if reported.sum() > least_share * len(reported) else channel


def _measurements(columns: list[Column], context: TableContext) -> list[Column]:
    """The columns without empty ones, row numbers and remarks."""
    kept, counters = [], dict(context.earlier("row numbers"))
    for column in columns:
        if not column.name and not column.filled().any():
            continue
        is_counter = len(columns) > 1 and _numbers_rows(column)
        if column.name and named(words.ROW_NUMBER, column.name):  # two results may well be 5 and 6
            is_counter = counters.setdefault(fold(column.name), is_counter)
        is_usgs_code = column.name.endswith("_cd") and not column.has_numbers()
        is_time = column.moments is not None or _holds_epochs(column)
        if named(words.REMARK, column.name) or is_usgs_code or is_time or is_counter:
            where = f"{column.name or 'an unnamed column'!r} in {context.table}"
            context.notes.add("Left out row numbers and remarks", where, routine=True)
        else:
            kept.append(column)
    context.settle("row numbers", counters)
    return kept


def _holds_epochs(column: Column) -> bool:
    """Whether a column gives the rows' times once more, as numbers."""
    first = column.numbers[:64]
    return bool(named(words.TIME, column.name) and (first > 1e9).all() and numeric_stamps(first))


def _numbers_rows(column: Column) -> bool:
    if not named(words.ROW_NUMBER, column.name) or column.text is not None:
        return False
    steps = np.diff(np.sort(column.numbers))
    is_chemical = fold(column.name) in ("", "n", "no")  # nitrogen and its oxide are not counted one by one
    return bool(
        len(steps) and (steps >= 1).all() and are_whole(column.numbers) and (not is_chemical or np.median(steps) == 1)
    )


def _name(columns: list[Column], clock: Clock, notes: Notes) -> None:
    """Give the columns a name each, and no name twice."""
    time_name = clock.sampled.name
    names: set[str] = set()
    for column in columns:
        if len(columns) == 1 and (not column.name or named(words.VALUE, column.name)):
            column.name = (
                time_name
                if time_name and not named(words.TIME, time_name) and not column.name
                else column.name or "value"
            )
        elif not column.name:
            column.name = f"column {columns.index(column) + 1}"
        stem = re.sub(r"(?i)[ ._-]*(time(stamp)?|date(time)?)$", "", time_name)
        if stem and re.fullmatch(rf"{re.escape(stem)}[ ._-]*(?i:valuey?)", column.name):  # FI101 Time, FI101 ValueY
            column.name = stem
        if column.name in names:
            copy = next(f"{column.name} ({n})" for n in range(2, len(names) + 2) if f"{column.name} ({n})" not in names)
            notes.add("Columns with one name are numbered", f"{copy} in {clock.grid.name}")
            column.name = copy
        names.add(column.name)
