"""A Record as one table of rows and tags, for the methods that work on whole rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.errors import InputError
from mts_torch.records.arrays import Times
from mts_torch.records.cells.dates import SECOND
from mts_torch.records.channel import Channel
from mts_torch.records.clock import to_index
from mts_torch.records.limits import MAX_TABLE_CELLS, MAX_TABLE_TAGS, check_tags
from mts_torch.records.names import with_unit
from mts_torch.records.options import quote
from mts_torch.records.record import Record
from mts_torch.records.scans import scan_times

LEAST_SHARE = 0.25  # of the fullest tag's rows, below which a column is a lab's and not an instrument's
HELD_PERIODS = 1.5
MOST_BLOCKS = 90
STAGGERED_TAGS, STAGGERED_CELLS = 100, 10**8  # above either, staggered tags are put on the clock of their scans
STAGGERED_ROWS = 1.5  # times the rows that the scans need


@dataclass(frozen=True, eq=False)
class Table:
    """Every channel on one clock.

    Attributes:
        frame: Rows x channels in time order, NaN for gaps. Its index is `time`, or `row` (from 1) without times.
        sensors: The columns to work on: those that were named, else all but lab columns and states.
        units: Each column's unit, or "".
        notes: The decisions made in reading and aligning.
    """

    frame: pd.DataFrame
    sensors: list[str]
    units: dict[str, str]
    notes: list[str]

    def label(self, tag: str) -> str:
        """The tag with its unit."""
        return with_unit(tag, self.units[tag])


def tabulate(record: Record, tags: Sequence[str] | None = None, *, every_value: bool = False) -> Table:
    """Put a record's channels on one clock.

    Args:
        record: What `mts.read` returned.
        tags: The columns to work on.
        every_value: Give each value a row at its own time, and repeat none; many tags with staggered stamps share a
            row for each scan. Otherwise the rows are those of the clock with most values, and a channel on another
            clock shows its latest value while that is fresh.
    """
    named = record.select(tags or ())
    channels, notes = list(record.channels.values()), list(record.notes)
    check_tags(len(named or channels), MAX_TABLE_TAGS)
    clocks = _by_clock(channels)
    counts = {name: int(np.count_nonzero(~np.isnan(record.channels[name].values))) for name in named or record}
    main = max(clocks, key=lambda clock: sum(counts.get(channel.name, 0) for channel in clock))[0].times
    stamps = [clock[0].times for clock in clocks]
    times = _all_times(stamps) if every_value else main
    is_large = len(channels) > STAGGERED_TAGS or len(times) * len(channels) > STAGGERED_CELLS
    if every_value and len(clocks) > 1 and is_large:
        scans = scan_times(stamps)
        if STAGGERED_ROWS * len(shared := _all_times(scans)) < len(times):
            stamps, times = scans, shared
            notes.append("The tags' stamps are staggered, so each value is put at the start of its scan.")
    if len(times) * len(channels) > MAX_TABLE_CELLS:
        raise InputError(
            f"{len(times):,} times of {len(channels):,} tags are over the limit of {MAX_TABLE_CELLS:,} cells. "
            "Export fewer tags, a shorter period, or all tags at the same times."
        )
    columns: dict[str, NDArray[np.float64]] = {}
    for clock, own in zip(clocks, stamps, strict=True):
        aligned = _same(own, times)
        rows = _own_rows(own, times) if every_value and not aligned else None
        for channel in clock:
            if aligned:
                columns[channel.name] = channel.values
            else:
                columns[channel.name] = _latest(channel, times) if rows is None else _placed(channel, rows, len(times))
    index = pd.Index(times // SECOND, name="row") if record.numbered else to_index(times, record.zone)
    # A copy joins the columns in one block; with one for each, pandas is slow on a wide table.
    frame = pd.DataFrame({name: columns[name] for name in record}, index, copy=len(columns) >= MOST_BLOCKS)
    sensors = named or _sensors(channels, counts, len(times), main)
    if not named and (aside := frame.columns.difference(sensors, sort=False).tolist()):
        notes.append(f"Left as they are, being empty, seldom sampled or states (see --tags): {quote(aside, 12)}.")
    return Table(frame, sensors, {channel.name: channel.unit for channel in channels}, notes)


def _same(times: Times, others: Times) -> bool:
    return times is others or np.array_equal(times, others)


def _by_clock(channels: list[Channel]) -> list[list[Channel]]:
    clocks: list[list[Channel]] = []
    by_sample: dict[bytes, list[list[Channel]]] = {}
    for channel in channels:
        alike = by_sample.setdefault(channel.times[:: len(channel.times) // 16 + 1].tobytes(), [])
        if clock := next((clock for clock in alike if _same(clock[0].times, channel.times)), None):
            clock.append(channel)
        else:
            clocks.append([channel])
            alike.append(clocks[-1])
    return clocks


def _all_times(clocks: list[Times]) -> Times:
    """Every time of every clock, as often as any one clock repeats it."""
    if len(clocks) == 1:
        return clocks[0]
    ordered = np.sort(np.concatenate(clocks))
    distinct = ordered[np.diff(ordered, prepend=ordered[:1] - 1) > 0]
    repeats = np.ones(len(distinct), np.int64)
    for times in clocks:
        again = times[1:][np.diff(times) == 0]
        places, counts = np.unique(distinct.searchsorted(again), return_counts=True)
        repeats[places] = np.maximum(repeats[places], counts + 1)
    return distinct.repeat(repeats)


def _own_rows(own: Times, times: Times) -> NDArray[np.intp]:
    return times.searchsorted(own) + np.arange(len(own)) - own.searchsorted(own)


def _placed(channel: Channel, rows: NDArray[np.intp], length: int) -> NDArray[np.float64]:
    values = np.full(length, np.nan)
    values[rows] = channel.values
    return values


def _latest(channel: Channel, times: Times) -> NDArray[np.float64]:
    channel = channel.sampled()
    if not len(channel.times):
        return np.full(len(times), np.nan)
    period = np.median(np.diff(channel.times)) if len(channel.times) > 1 else 0
    rows = channel.times.searchsorted(times, "right") - 1
    fresh = (rows >= 0) & (times - channel.times[rows] <= HELD_PERIODS * period)
    return np.where(fresh, channel.values[rows], np.nan)


def _sensors(channels: list[Channel], counts: dict[str, int], rows: int, main: Times) -> list[str]:
    numeric = [channel for channel in channels if not channel.state_of] or channels
    least = LEAST_SHARE * min(max(counts[channel.name] for channel in numeric), rows)
    return [channel.name for channel in numeric if counts[channel.name] >= least and not _is_lab(channel, main)]


def _is_lab(channel: Channel, main: Times) -> bool:
    """Whether it comes now and then, beside tags that keep a beat."""
    return len(channel.times) < 0.75 * len(main) and _keeps_a_beat(main) and not _keeps_a_beat(channel.times)


def _keeps_a_beat(times: Times) -> bool:
    gaps = np.diff(times[:10_000])
    return len(gaps) < 10 or np.mean(np.abs(gaps - np.median(gaps)) <= 0.2 * np.median(gaps)) > 0.7
