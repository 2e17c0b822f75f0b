"""Which columns of a table are its times, and which values each of them times."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records import vocabulary as words
from mts_torch.records.clock import to_duration, to_nanoseconds
from mts_torch.records.dates import DAY, HOUR, MINUTE, NONE, SECOND, parse_stamp, parse_time_of_day
from mts_torch.records.grid import Column, Floats, Grid, Integers
from mts_torch.records.options import Notes, NoTableError, Options, quote
from mts_torch.records.stamps import LATEST, Stamps, numeric_stamps, read_stamps, read_times_of_day
from mts_torch.records.vocabulary import fold, key, named

ELAPSED = re.compile(
    r"(?:elapsed(?:time)?|time|t|zeit)?(?:in)?(ms|s|secs?|seconds|min|mins|minutes|h|hrs|hours|d|days)?"
)
ELAPSED_UNITS = {"ms": 10**6, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}


@dataclass(eq=False)
class TimeColumn:
    """A column of times, with those that complete it, such as a time of day beside a date."""

    parts: list[Column]
    stamps: Stamps

    @property
    def name(self) -> str:
        return self.parts[0].name if self.parts else ""


@dataclass
class Clock:
    """The times of some of a table's columns."""

    grid: Grid
    sampled: TimeColumn
    reported: TimeColumn | None = None
    columns: list[Column] = field(default_factory=list)

    def time_columns(self) -> list[TimeColumn]:
        return [self.sampled, self.reported] if self.reported else [self.sampled]


@dataclass
class ClockFinder:
    """Finds the clocks of one table after another; tables timed by `period` carry on from the last like them."""

    options: Options
    notes: Notes
    _rows_so_far: dict[tuple[str, ...], int] = field(default_factory=dict)

    def __call__(self, grid: Grid) -> list[Clock]:
        times = self._calendar(grid) if not (dated := self._dated(grid)) else dated
        times = times or [self._undated(grid)]
        used = {part for time in times for part in time.parts}
        values = [column for column in grid.columns if column not in used]
        sampled, reported = self._roles(times, grid, values)
        clocks = [Clock(grid, time) for time in sampled]
        if len(clocks) == 1:
            clocks[0].columns, clocks[0].reported = values, reported
            return clocks
        self.notes.add("Each column of times has its own tags", grid.name, routine=True)
        owners = {clock.sampled.parts[0]: clock for clock in clocks}
        filled = [column for column in grid.columns if column in used or column.has_numbers()]
        times_last = filled[0] not in used and filled[-1] in used
        clock = clocks[-1 if times_last else 0]
        for column in grid.columns[:: -1 if times_last else 1]:
            clock = owners.get(column, clock)
            if column not in used:
                clock.columns.append(column)
            elif reported and column is reported.parts[0]:
                clock.reported = reported
        return clocks

    def _dated(self, grid: Grid) -> list[TimeColumn]:
        """The columns that hold dates, each with its time of day."""
        chosen = [name for name in (self.options.time_column, self.options.reported_column) if name]
        dates = [column for column in grid.columns if _holds_dates(column)]
        for column in grid.columns:
            is_chosen = fold(column.name) in map(fold, chosen)
            as_others = not dates or any(key(column.name) == key(other.name) != "" for other in dates)
            is_likely = named(words.TIME, column.name) and (as_others or named(words.REPORTED, column.name))
            is_first = column is grid.columns[0] and not dates and self.options.period is None and _is_index(column)
            if column not in dates and (is_chosen or is_likely or is_first) and numeric_stamps(column.numbers):
                dates.append(column)
        found: list[TimeColumn] = []
        for j, column in enumerate(grid.columns):
            taken = [part for time in found for part in time.parts]
            if column not in dates or column in taken:
                continue
            time = TimeColumn([column], read_stamps(column, _place(column, grid), self.notes))
            beside = grid.columns[j + 1 : j + 2] + grid.columns[max(0, j - 1) : j]
            apart = [other for other in grid.columns if key(other.name) in ("time", "hour") and len(dates) == 1]
            for other in beside + apart:
                if other not in taken and len(time.parts) == 1 and not _has_time_of_day(time.stamps):
                    time = self._with_time_of_day(time, other, grid)
            for other in grid.columns[j + 1 : j + 3]:
                if named(words.MILLISECONDS, other.name):
                    time = TimeColumn([*time.parts, other], time.stamps.plus(_lengths(other.numbers, 10**6, 0)))
            if time.stamps.offsets is None and any(re.search(r"(utc|gmt)(?![+-]\d)", fold(p.name)) for p in time.parts):
                self.notes.add("Times are in UTC, as their column's name says", _place(column, grid), routine=True)
                time.stamps = time.stamps.as_utc()
            found.append(time)
        return found

    def _with_time_of_day(self, date: TimeColumn, column: Column, grid: Grid) -> TimeColumn:
        stamps = date.stamps
        if column.text is not None and _holds_times_of_day(column):
            lengths, offsets = read_times_of_day(column.text, parse_time_of_day)
            stamps = replace(stamps, offsets=offsets) if (offsets != NONE).any() else stamps
        elif (numeric := _numeric_times_of_day(column)) is not None:
            lengths = numeric
        else:
            return date
        self.notes.add("Joined the date and the time of day", grid.name, routine=True)
        if (undated := ~date.parts[0].filled() & (lengths != NONE)).any() and date.parts[0].moments is None:
            self.notes.add("Rows with a time of day but no date take the date above", f"{grid.name}, {undated.sum()}")
            above = np.maximum.accumulate(np.where(undated, 0, np.arange(len(undated))))
            other = None if stamps.if_month_first is None else stamps.if_month_first[above]
            stamps = replace(stamps, wall=stamps.wall[above], if_month_first=other)
        return TimeColumn([*date.parts, column], stamps.plus(lengths))

    def _calendar(self, grid: Grid) -> list[TimeColumn]:
        """Times from columns of years, months and days."""
        found = [next((column for column in grid.columns if named(p, column.name)), None) for p in words.CALENDAR]
        parts = [column for column in found[: [*found, None].index(None)] if column]
        if len(parts) < 3:
            return []
        year, month, day = (part.numbers for part in parts[:3])
        dates = pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")
        stamps = Stamps(pd.DatetimeIndex(dates.where(dates.dt.year.between(1700, 2200))).as_unit("ns").asi8)
        for part, size in zip(parts[3:], (HOUR, MINUTE, SECOND), strict=False):
            stamps = stamps.plus(_lengths(part.numbers, size))
        self.notes.add(f"Joined {', '.join(part.name for part in parts)} into times", grid.name, routine=True)
        return [TimeColumn(parts, stamps)]

    def _undated(self, grid: Grid) -> TimeColumn:
        """Times counted from `start`: by a column of elapsed time or of times of day, or by the period."""
        parts, lengths, source = self._elapsed(grid)
        start = to_nanoseconds(self.options.start, self.options.timezone)
        if len(lengths) and int(lengths.max()) > LATEST - start:
            raise InputError(f"The times of {grid.name} would run past the year 2200. Check --period and --start.")
        self.notes.add(f"No dates, so times count from {self.options.start} (--start) by {source}", grid.name)
        stamps = Stamps(np.full(len(grid), start)).plus(lengths)
        return TimeColumn(parts, stamps.as_utc() if self.options.timezone else stamps)

    def _elapsed(self, grid: Grid) -> tuple[list[Column], Integers, str]:
        period = None if self.options.period is None else to_duration(self.options.period)
        if period == 0:
            raise InputError("--period must be more than 0, such as 1min.")
        for j, column in enumerate(grid.columns):
            match = (
                ELAPSED.fullmatch(key(column.name + column.unit)) if len(key(column.name + column.unit)) > 1 else None
            )
            numbers = column.numbers[~np.isnan(column.numbers)] if match else np.empty(0)
            if match and len(numbers) and (np.diff(numbers) >= 0).all():
                if match[1]:
                    size = ELAPSED_UNITS.get(match[1]) or ELAPSED_UNITS[match[1][0]]
                    return [column], _lengths(column.numbers, size), f"the column {column.name!r}"
                if period and j <= 1:
                    return [column], self._count(grid, period), "the period"
            if column.text is not None and _holds_times_of_day(column):
                if period:
                    return [column], self._count(grid, period), "the period"
                lengths, _ = read_times_of_day(column.text, parse_time_of_day)
                valid = lengths != NONE
                lengths[valid] += np.cumsum(np.diff(lengths[valid], prepend=0) < -DAY // 2) * DAY
                return [column], lengths, f"the times of day in {column.name!r}"
        if period:
            return [], self._count(grid, period), "the period"
        column = next((column for column in grid.columns if named(words.TIME, column.name)), grid.columns[0])
        raise NoTableError(
            f"{grid.name} has no column of times: {column.name or 'the first'!r} starts with {quote([column.cell(0)])}. "
            "Write times as 2024-03-09 20:00, or give the time between rows with --period."
        )

    def _count(self, grid: Grid, period: int) -> Integers:
        """The period times each row's number. Empty rows at the end do not count."""
        filled = np.flatnonzero(np.any([column.filled() for column in grid.columns], axis=0))
        names = tuple(fold(column.name) for column in grid.columns)
        first, count = self._rows_so_far.get(names, 0), int(filled[-1]) + 1 if len(filled) else 0
        if (first + count) * period > LATEST:
            raise InputError(f"The times of {grid.name} would run past the year 2200. Check --period.")
        self._rows_so_far[names] = first + count
        lengths = np.full(len(grid), NONE)
        lengths[filled] = (first + filled) * period
        return lengths

    def _roles(
        self, times: list[TimeColumn], grid: Grid, values: list[Column]
    ) -> tuple[list[TimeColumn], TimeColumn | None]:
        """The columns that say when values were sampled, and the one that says when they were reported."""
        chosen, reported = (_called(times, name) for name in (self.options.time_column, self.options.reported_column))
        rest = [time for time in times if time is not reported]
        if not rest:
            raise InputError(f"{grid.name} has no times besides the reported ones. Leave out --reported-column.")
        reports = [time for time in rest if time is not chosen and named(words.REPORTED, time.name)]
        reports = [time for time in reports if not named(words.SAMPLED, time.name) or "report" in key(time.name)]
        rest = [time for time in rest if time not in reports] or [min(reports, key=_typical_time)]
        reported = reported or max((time for time in reports if time not in rest), key=_typical_time, default=None)
        rest = [chosen] if chosen else [time for time in rest if not named(words.CLERICAL, time.name)] or rest[:1]
        runs = [[rest[0]]]  # time columns with no numbers between them time the same values
        for time in rest[1:]:
            between = grid.columns[grid.columns.index(runs[-1][-1].parts[0]) : grid.columns.index(time.parts[0])]
            if any(column in values and _is_value(column) for column in between):
                runs.append([])
            runs[-1].append(time)
        sampled = [max(run, key=_preference) for run in runs]
        for time in times:
            if time is reported:
                self.notes.add("Results count as known from their reported time", _place(time.parts[0], grid))
            elif time not in sampled:
                where = f"{_place(time.parts[0], grid)}, in favour of {sampled[0].name!r}"
                self.notes.add("Left out further times (see --time-column and --reported-column)", where)
        return sampled, reported


def _place(column: Column, grid: Grid) -> str:
    return f"{column.name!r} in {grid.name}" if column.name else grid.name


def _called(times: list[TimeColumn], name: str | None) -> TimeColumn | None:
    return next((time for time in times for part in time.parts if name and fold(part.name) == fold(name)), None)


def _typical_time(time: TimeColumn) -> float:
    wall = time.stamps.wall[time.stamps.wall != NONE]
    return float(np.median(wall)) if len(wall) else -np.inf


def _preference(time: TimeColumn) -> tuple[bool, ...]:
    """An average over an interval is known only at its end."""
    ends = named(words.INTERVAL_END, time.name)
    return _has_time_of_day(time.stamps), named(words.SAMPLED, time.name), ends, time.stamps.offsets is not None


def _is_value(column: Column) -> bool:
    return bool(column.has_numbers() or column.text) and not named(words.REMARK, column.name)


def _has_time_of_day(stamps: Stamps) -> bool:
    return any(((wall != NONE) & (wall % DAY != 0)).any() for wall in (stamps.wall[:64], stamps.wall))


def _probes(column: Column) -> list[str]:
    """Some of a column's texts, unless it is mostly numbers."""
    if column.text is None:
        return []
    count = len(column.text) - column.text.null_count
    if not count or (not named(words.TIME, column.name) and count < np.isfinite(column.numbers).sum()):
        return []
    text = column.text.drop_null() if column.text.null_count else column.text
    return [text[row].as_py() for row in range(0, count, max(1, count // 24) | 1)]


def _holds_dates(column: Column) -> bool:
    probes = _probes(column)
    dates = sum(parse_stamp(cell).has_date for cell in probes)
    return column.moments is not None or (
        2 * dates >= len(probes) > 0 and (dates == len(probes) or not _holds_times_of_day(column))
    )


def _holds_times_of_day(column: Column) -> bool:
    stamps = [parse_time_of_day(cell) for cell in _probes(column)]
    return sum(stamp.time != NONE and not stamp.has_date for stamp in stamps) > 0.7 * len(stamps)


def _is_index(column: Column) -> bool:
    """Whether a column of numbers runs as times do: always forward."""
    numbers = column.numbers[:1000][~np.isnan(column.numbers[:1000])]
    return len(numbers) > 2 and (np.diff(numbers) > 0).all() and (numbers[0] > 1e7 or (numbers % 1 != 0).any())


def _lengths(numbers: Floats, size: int, absent: int = NONE) -> Integers:
    valid = np.abs(numbers) < LATEST / size
    return np.where(valid, np.rint(np.where(valid, numbers, 0) * (size / 1000)).astype(np.int64) * 1000, absent)


def _numeric_times_of_day(column: Column) -> Integers | None:
    """Times of day as fractions of a day, hours, or digits such as 830 and 83000."""
    name, numbers = key(column.name), column.numbers
    is_hour = named(words.CALENDAR[3], name) or name == "hora"
    if not (is_hour or re.fullmatch("(sampl.*)?time|(uhr)?zeit|heure", name)) or not column.has_numbers():
        return None
    top, whole = np.nanmax(numbers), not np.nansum(numbers % 1)
    if np.nanmin(numbers) < 0 or top > 240_000 or (top > 24 and not whole):
        return None
    if top <= 1 and not is_hour:
        return _lengths(np.round(numbers * 86400), SECOND)
    if top <= 24:
        return _lengths(numbers, HOUR) if whole or is_hour else _lengths(numbers // 1 * 60 + numbers % 1 * 100, MINUTE)
    digits = numbers * (100 if top <= 2400 else 1)
    return _lengths(digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100, SECOND)
