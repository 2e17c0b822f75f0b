"""A record as the sensor meets it: every value at the time when it became known."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mts_torch.errors import InputError
from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.saved_keys import saved

Times = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

CHUNK_VALUES = 100_000


@dataclass(frozen=True)
class Arrivals:
    """One input's values (NaN for none) by the time when they became known, in order."""

    times: Times = saved("known")
    values: Floats = saved("values")

    @classmethod
    def none(cls) -> "Arrivals":
        return cls(np.empty(0, np.int64), np.empty(0))

    def between(self, start: int | None, end: int | None) -> "Arrivals":
        """Those known from `start` to `end`, both included."""
        span = between(self.times, start, end)
        return Arrivals(self.times[span], self.values[span])

    def present(self) -> "Arrivals":
        keep = np.isfinite(self.values)
        return self if keep.all() else Arrivals(self.times[keep], self.values[keep])

    def merged(self, other: "Arrivals") -> "Arrivals":
        return _in_order(np.concatenate([self.times, other.times]), np.concatenate([self.values, other.values]))


@dataclass(frozen=True)
class LabResult:
    """One lab result.

    Attributes:
        reported: Whether `known` is a reported time, so that a later one marks a correction.
        replaces: Whether it corrects the earlier results for its sample time, whatever their reported times.
        period: For how long before `sampled` it was collected, if that is stated; 0 for a grab sample.
    """

    sampled: int = saved("sampled")
    known: int = saved("known")
    value: float = saved("value")
    reported: bool = saved("has_reported_time", default=False)
    replaces: bool = saved("replaces", default=False)
    period: int | None = saved("period", default=None)


def between(times: Times, start: int | None, end: int | None) -> slice:
    """The positions of sorted times from `start` to `end`, both included."""
    return slice(
        None if start is None else times.searchsorted(start), None if end is None else times.searchsorted(end, "right")
    )


def union(clocks: Iterable[Times]) -> Times:
    """Each time once, in order. Clocks that view the same memory are read once."""
    distinct = list({(clock.ctypes.data, len(clock)): clock for clock in clocks if len(clock)}.values())
    if (
        distinct
        and all(np.array_equal(clock, distinct[0]) for clock in distinct[1:])
        and (distinct[0][1:] > distinct[0][:-1]).all()
    ):
        return distinct[0]
    times = np.sort(np.concatenate([np.empty(0, np.int64), *distinct]), kind="stable")
    return times[np.diff(times, prepend=times[:1] - 1) > 0]


def arrivals(channel: Channel, delay: int) -> Arrivals:
    """A channel by its reported times if it has them, else by its sample times plus `delay`."""
    if channel.known is not None:
        return _in_order(np.maximum(channel.known, channel.times), channel.values)
    if delay:
        channel = channel.sampled()
        return Arrivals(channel.times + delay, channel.values)
    return Arrivals(channel.times, channel.values)


def lab_results(record: Record, target: str, delay: int | None) -> list[LabResult]:
    """The target's results in the order in which they became known."""
    channel = record.results(target)
    if channel.known is not None:
        known = np.maximum(channel.known, channel.times)
    elif delay is not None:
        known = channel.times + delay
    else:
        raise InputError(
            f"How long after sampling is {channel.name!r} known? A guess would flatter the backtest. "
            "Give --lab-delay (lab_delay= in Python), such as 2h or 0, or add a reported-time column."
        )
    order = np.argsort(known, kind="stable")
    columns = (channel.times[order].tolist(), known[order].tolist(), channel.values[order].tolist())
    reported, periods = channel.known is not None, channel.stated_periods()
    return [
        LabResult(sampled, known, value, reported, period=periods.get((sampled, value)))
        for sampled, known, value in zip(*columns, strict=True)
    ]


def sensor_channels(record: Record, lab_tags: list[str], target: str) -> list[Channel]:
    """Every channel but the lab's, if there are any such."""
    sensors = [channel for name, channel in record.channels.items() if name not in lab_tags]
    return sensors or [channel for name, channel in record.channels.items() if name != target]


def sensor_times(record: Record, lab_tags: list[str], target: str) -> Times:
    """The times that get an estimate."""
    return union(channel.times for channel in sensor_channels(record, lab_tags, target))


def last_reading(channels: Iterable[Channel], otherwise: int) -> int:
    """The last time at which any of the channels has a value."""
    last = otherwise
    for channel in channels:
        later = between(channel.times, last + 1, None)
        last = int(channel.times[later][~np.isnan(channel.values[later])].max(initial=last))
    return last


def known_after(inputs: Mapping[str, Arrivals], time: int) -> dict[str, Arrivals]:
    """The values that become known only after `time`, for the inputs that have any."""
    later = {tag: channel.between(time + 1, None).present() for tag, channel in inputs.items()}
    return {tag: channel for tag, channel in later.items() if len(channel.times)}


def row_pieces(inputs: Mapping[str, Arrivals], wanted: Times) -> Iterator[tuple[Times, Floats, Flags]]:
    """The one walk through time: a row for each `wanted` time and each arrival, in pieces of bounded size.

    Yields:
        The rows' times, their readings (NaN where an input has no new one), and which of them are wanted.
    """
    times = union([wanted, *(channel.times for channel in inputs.values())])
    size = max(CHUNK_VALUES // max(len(inputs), 25), 16)
    for start in range(0, len(times), size):
        piece = times[start : start + size]
        table = np.full((len(piece), len(inputs)), np.nan)
        for column, channel in enumerate(inputs.values()):
            part = channel.between(piece[0], piece[-1])
            if np.array_equal(part.times, piece):
                table[:, column] = part.values
            else:
                part = part.present()
                table[piece.searchsorted(part.times), column] = part.values
        yield piece, table, wanted.searchsorted(piece, "right") > wanted.searchsorted(piece)


def _in_order(times: Times, values: Floats) -> Arrivals:
    order = np.argsort(times, kind="stable")
    return Arrivals(times[order], values[order])
