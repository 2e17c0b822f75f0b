"""A whole column as times: text, epochs, Excel serials or timestamps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Integers, Mask
from mts_torch.records.cells.dates import DAY, FIRST_YEAR, HOUR, LAST_YEAR, MINUTE, NONE, SECOND, Stamp, parse_stamp
from mts_torch.records.cells.numbers import is_number
from mts_torch.records.grid import Column, encode, split_numbers
from mts_torch.records.options import Notes

TIME, HALF_DAY, OFFSET = map(Stamp._fields.index, ("time", "half_day", "offset"))
EARLIEST, LATEST = (pd.Timestamp(year, 1, 1).as_unit("ns").value for year in (FIRST_YEAR, LAST_YEAR + 1))
EXCEL_1970 = 25569
EPOCH_UNITS = {"seconds": SECOND, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
COMPACT_FORMS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass
class Stamps:
    """A column's times as written.

    Attributes:
        wall: Nanoseconds on the writer's clock; NONE in rows without a time.
        offsets: Each row's offset from UTC, or NONE; None if no row has one.
        zone: The zone that the column names. Where there are no offsets, `wall` is on its clocks.
        day_first: The order of day and month, if the column shows it.
        if_month_first: The other reading, if the column fits both orders. `wall` is then the day-first one.
        example: A cell that shows the doubt.
        year_first: Whether dates such as 24-03-09 were read with the year first; None if only one order fits.
    """

    wall: Integers
    offsets: Integers | None = None
    zone: str | None = None
    day_first: bool | None = None
    if_month_first: Integers | None = None
    example: str = ""
    year_first: bool | None = None

    def take(self, rows: Integers | slice) -> "Stamps":
        return replace(self, wall=self.wall[rows], offsets=None if self.offsets is None else self.offsets[rows])

    def filled_from(self, other: "Stamps") -> "Stamps":
        """With another column's times in the rows that have none."""
        empty, offsets = self.wall == NONE, self.offsets
        if offsets is not None and other.offsets is not None:
            offsets = np.where(empty, other.offsets, offsets)
        return replace(self, wall=np.where(empty, other.wall, self.wall), offsets=offsets)

    def as_utc(self) -> "Stamps":
        return self.at_offset(0)

    def at_offset(self, offset: int) -> "Stamps":
        return replace(self, offsets=np.broadcast_to(np.int64(offset), self.wall.shape))

    def plus(self, lengths: Integers) -> "Stamps":
        other = None if self.if_month_first is None else add(self.if_month_first, lengths)
        return replace(self, wall=add(self.wall, lengths), if_month_first=other)


def add(times: Integers, lengths: Integers) -> Integers:
    return np.where((times == NONE) | (lengths == NONE), NONE, times + lengths)


def read_stamps(column: Column, place: str, notes: Notes, year_first: bool | None = None) -> Stamps:
    """The times in a column that holds dates. `year_first` is what a longer export showed of dates such as 24-03-09."""
    if column.moments is not None:
        return _typed(column.moments)
    from_numbers = numeric_stamps(any_numbers(column))
    if from_numbers:
        notes.add(f"Times are {from_numbers[1]}", place, routine=True)
    if column.text is None:
        return from_numbers[0] if from_numbers else Stamps(np.full(len(column.numbers), NONE))
    stamps = _from_text(column.text, place, notes, year_first)
    if from_numbers:
        if (stamps.wall == NONE).all():
            return from_numbers[0]
        for wall in (stamps.wall, stamps.if_month_first):
            if wall is not None:
                np.copyto(wall, from_numbers[0].wall, where=wall == NONE)
    return stamps


def any_numbers(column: Column) -> Floats:
    """A column's numbers, also if they have another decimal mark than their table."""
    if column.text is None or not any(cell and is_number(cell) for cell in column.text[:16].to_pylist()):
        return column.numbers
    typed, _ = split_numbers(pc.replace_substring(column.text.combine_chunks(), ",", "."), ".")
    return np.where(np.isnan(column.numbers), typed, column.numbers)


def read_times_of_day(text: pa.ChunkedArray, parse: Callable[[str], Stamp]) -> tuple[Integers, Integers]:
    """Each row's time since midnight and its offset."""
    codes, distinct = encode(text)
    parts = _parse_each(distinct, parse)
    return _since_midnight(parts)[codes], parts[codes, OFFSET]


def numeric_stamps(numbers: Floats) -> tuple[Stamps, str] | None:
    """Numbers as times, and the name of their form, if their size is that of one."""
    finite = numbers[np.isfinite(numbers)]
    typical = float(np.median(finite[:: max(1, len(finite) // 1000)])) if len(finite) else 0.0
    digits = len(f"{typical:.0f}")
    if digits in COMPACT_FORMS and 1.95 <= typical / 10 ** (digits - 1) < 2.1:
        texts = pd.Series(np.where(np.abs(numbers) < 1e15, numbers, 0).astype(np.int64)).astype(str)
        times = pd.to_datetime(texts, format=COMPACT_FORMS[digits], errors="coerce")
        if times.count() >= 0.9 * len(finite):
            return _typed(pa.chunked_array([pa.array(times)])), "digits in the order year, month, day"
    if 20_000 < typical < 80_000:
        return Stamps(_from_serials(numbers)), "Excel serial numbers"
    if 1.2e17 < typical < 1.5e17:
        return Stamps(_scaled(numbers - 116444736e9, 100, 10**6)).as_utc(), "Windows file times, in UTC"
    if 6.3e17 < typical < 6.5e17:
        return Stamps(_scaled(numbers - 621355968e9, 100, 10**6)), ".NET ticks"
    if 3.1e9 < typical < 4.2e9:  # counted from 1970, they would lie after 2068
        return Stamps(_scaled(numbers - 2082844800, SECOND, 1000)).as_utc(), "seconds since 1904 (LabVIEW), in UTC"
    for unit, size in EPOCH_UNITS.items():
        if 3e17 < typical * size < 4.2e18:  # 1979 to 2103
            wall = _scaled(np.where(numbers > 0, numbers, np.nan), size, 1000)
            return Stamps(wall).as_utc(), f"{unit} since 1970, in UTC"
    return None


def _scaled(numbers: Floats, size: int, grain: int) -> Integers:
    """`numbers * size` to the nearest `grain`, which float64 still resolves."""
    valid = (numbers > EARLIEST / size) & (numbers < LATEST / size)
    return np.where(valid, np.rint(np.where(valid, numbers, 0) * (size / grain)).astype(np.int64) * grain, NONE)


def _from_serials(days: Floats) -> Integers:
    """Serials are rounded when saved as text, so times snap to the coarsest unit that explains all of them."""
    wall = _scaled(days - EXCEL_1970, DAY, 10**6)
    valid = wall != NONE
    decimals = next((d for d in range(4, 8) if (np.abs(days[valid] - days[valid].round(d)) < 1e-10).all()), 8)
    for unit in (MINUTE, SECOND):
        snapped = (wall[valid] + unit // 2) // unit * unit
        if (np.abs(snapped - wall[valid]) <= 0.5 * DAY / 10**decimals + 5e6).all():
            wall[valid] = snapped
            break
    return wall


def _typed(moments: pa.ChunkedArray) -> Stamps:
    size = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}[moments.type.unit]
    ticks = moments.cast(pa.int64()).fill_null(NONE).to_numpy()
    stamps = Stamps(ticks * size)
    stamps.wall[(ticks < EARLIEST // size) | (ticks >= LATEST // size)] = NONE
    return replace(stamps.as_utc(), zone=moments.type.tz) if moments.type.tz else stamps


def _from_text(text: pa.ChunkedArray, place: str, notes: Notes, was_year_first: bool | None) -> Stamps:
    try:
        text[:16].cast(pa.timestamp("ns"))  # a cast that fails is slow, so try a few cells first
        return _typed(text.cast(pa.timestamp("ns")))
    except pa.ArrowInvalid:
        codes, distinct = encode(text)
    parts = _parse_in_halves(distinct)
    time = _since_midnight(parts)
    day_first, month_first, year_first = (add(parts[:, j], np.maximum(time, 0)) for j in range(3))
    offsets = parts[codes, OFFSET] if (parts[:, OFFSET] != NONE).any() else None
    as_day, as_month, as_year = day_first != NONE, month_first != NONE, year_first != NONE

    def cell(rows: Mask) -> str:
        return distinct[int(rows.argmax())].as_py()

    if (day_first == month_first).all() and (year_first == day_first).all():
        return Stamps(day_first[codes], offsets)
    spans = [_span(reading) for reading in (day_first, month_first) if (reading != NONE).sum() >= as_year.sum()]
    is_shortest = all(2 * _span(year_first) < span for span in spans)
    if as_year.sum() >= max(as_day.sum(), as_month.sum()) and (
        was_year_first or (is_shortest and (was_year_first is None or not spans))
    ):
        notes.add("Dates are year first", place, routine=True)
        return Stamps(year_first[codes], offsets, year_first=True)
    if (as_day & ~as_month).any() and (as_month & ~as_day).any():
        raise InputError(
            f"{place} has dates with the day first, as {cell(as_day & ~as_month)!r}, and with the month first, as "
            f"{cell(as_month & ~as_day)!r}. Write them all one way."
        )
    if (as_day == as_month).all():
        other = None if (day_first == month_first).all() else month_first[codes]
        return Stamps(
            day_first[codes], offsets, if_month_first=other, example=cell(day_first != month_first), year_first=False
        )
    is_day_first = bool(as_day.sum() > as_month.sum())
    notes.add(f"Dates are {'day' if is_day_first else 'month'} first", place, routine=True)
    wall = (day_first if is_day_first else month_first)[codes]
    if (day_first == month_first)[as_day & as_month].all():
        wall = _unswapped(wall, (as_day & as_month)[codes], place, notes)
    return Stamps(wall, offsets, day_first=is_day_first, year_first=False)


def _span(times: Integers) -> int:
    return int(np.ptp(times[times != NONE] // DAY)) if (times != NONE).any() else 0


def _unswapped(wall: Integers, converted: Mask, place: str, notes: Notes) -> Integers:
    """Undo what Excel does to dates in the other order: it swaps those up to the 12th and leaves the rest as text."""
    dates = pd.DatetimeIndex(wall[converted].view("datetime64[ns]"))
    if not len(dates) or dates.day.max() > 12:
        return wall
    months = np.asarray((dates.year - 1970) * 12 + dates.day - 1).astype("datetime64[M]").astype("datetime64[ns]")
    swapped = wall.copy()
    swapped[converted] = months.view(np.int64) + (np.asarray(dates.month, np.int64) - 1) * DAY + wall[converted] % DAY
    travel, swapped_travel = (np.abs(np.diff(times[wall != NONE] // HOUR)).sum() for times in (wall, swapped))
    if 2 * swapped_travel >= travel:
        return wall
    notes.add("A spreadsheet had swapped day and month in dates up to the 12th; swapped them back", place)
    return swapped


def _parse_each(texts: pa.Array, parse: Callable[[str], Stamp]) -> Integers:
    """A row of Stamp's fields for each text, and an empty one last, which the code -1 picks."""
    return np.array([*map(parse, texts.to_pylist()), Stamp()], dtype=np.int64)


def _parse_in_halves(texts: pa.Array) -> Integers:
    """As `_parse_each`. Split at the first colon, a million times have a few thousand distinct halves."""
    halves = pc.split_pattern(texts, ":", max_splits=1)
    starts = halves.offsets.to_numpy()
    rows = np.flatnonzero(np.diff(starts) == 2)
    hour_codes, hours = encode(halves.values.take(starts[rows]))
    rest_codes, rests = encode(halves.values.take(starts[rows] + 1))
    hour = _parse_each(hours, lambda text: parse_stamp(f"{text}:00")).take(hour_codes, 0)
    rest = _parse_each(rests, lambda text: parse_stamp(f"0:{text}")).take(rest_codes, 0)
    hour[:, TIME] = add(hour[:, TIME], rest[:, TIME])
    hour[:, HALF_DAY:] = np.maximum(hour[:, HALF_DAY:], rest[:, HALF_DAY:])
    parts = np.tile(np.array(Stamp(), dtype=np.int64), (len(texts) + 1, 1))
    parts[rows] = hour
    whole = np.flatnonzero((parts[:-1, TIME] == NONE) | (reduce(np.maximum, parts[:-1, :TIME].T) == NONE))
    parts[whole] = _parse_each(texts.take(whole), parse_stamp)[:-1]
    return parts


def _since_midnight(parts: Integers) -> Integers:
    time, half_day = parts[:, TIME], parts[:, HALF_DAY]
    on_dial = (half_day > 0) & (time != NONE) & (time < 13 * HOUR)
    return np.where(on_dial, time % (12 * HOUR) + (half_day - 1) * 12 * HOUR, time)
