"""What is kept of all tags on offer: their latest rows, and their lag features at the stored results.

A spare tag may have had no range or scale in training, so nothing here is screened or clipped. A row costs one copy,
and a long window is the mean of a few of its rows, so lag features cost the same however fast the data is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mts_torch.numerics.chunks import spans
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Arrivals, Floats, Times
from mts_torch.sensor.composites import instants
from mts_torch.sensor.inputs.carrying import carry
from mts_torch.sensor.inputs.lag_basis import LagBasis
from mts_torch.sensor.inputs.offer import TagOffer
from mts_torch.sensor.inputs.statistics import FOREVER, SPIKE_WIDTHS

Singles = NDArray[np.float32]
Mark = tuple[Floats, Times, int]  # the latest readings, their times, and the time of the last row

COMPOSITE_INSTANTS = 12
LARGEST_READING = 1e30
BLOCK_VALUES = 2**20


@dataclass
class OfferHistory:
    """Readings are in plant units less the offer's centres, and NaN where a tag has had none for too long.

    Attributes:
        reading, read_at: Each tag's latest, (1, tags).
        times, rows: The first row of each period, with every tag's latest reading.
        sampled, windows: Sample times in order, and the lag features at each.
    """

    reading: Floats = saved("last_reading")
    read_at: Times = saved("read_at")
    times: Times = saved("times")
    rows: Singles = saved("rows")
    sampled: Times = saved("sampled")
    windows: Singles = saved("lag_features")

    @classmethod
    def empty(cls, offer: TagOffer, basis: LagBasis) -> Self:
        tags, never = len(offer.tags), np.empty(0, np.int64)
        rows, windows = np.empty((0, tags), np.float32), np.empty((0, basis.window_count, tags), np.float32)
        return cls(np.full((1, tags), np.nan), np.full((1, tags), -2 * FOREVER), never, rows, never, windows)


class OfferRecorder:
    """Writes and reads an `OfferHistory`. Causal, and one row at a time gives what a batch does."""

    def __init__(self, offer: TagOffer, basis: LagBasis, history: OfferHistory) -> None:
        self.offer, self.basis, self.history = offer, basis, history
        self._dead_times = basis.shifts(offer.tags) * basis.period
        self._room = history.times, history.rows

    def start(self, inputs: Sequence[Arrivals], times: Times, sampled: Times, composite: int) -> None:
        """Begin from a training record, whose rows are at `times` and whose results were `sampled`."""
        history, inputs = self.history, [channel.present() for channel in inputs]
        times = times[times.searchsorted(times[-1] - self.offer.reach - self.basis.span) :]
        history.times = times[np.diff(self.basis.cells(times), prepend=-FOREVER) > 0]
        history.rows, history.sampled = self._held(inputs, history.times), np.unique(sampled)
        history.windows = self._at_samples(partial(self._of_channels, inputs), history.sampled, composite)
        self._room = history.times, history.rows
        for tag, channel in enumerate(inputs):
            if len(channel.times):
                history.reading[0, tag], history.read_at[0, tag] = channel.values[-1], channel.times[-1]

    def add(self, times: Times, raw: Floats) -> None:
        history, read, now = self.history, np.isfinite(raw), times[:, None]
        reading, read_at = carry(raw, read, history.reading), carry(now, read, history.read_at)
        history.reading, history.read_at = reading[-1:], read_at[-1:]
        cells = self.basis.cells(np.concatenate([history.times[-1:] if len(history.times) else [-FOREVER], times]))
        first, start = cells[1:] > cells[:-1], len(history.times)
        if start + len(times) > len(self._room[0]):
            self.trim(room=max(len(times), start // 4, 64))
            start = len(history.times)
        end = start + np.count_nonzero(first)
        self._room[0][start:end], self._room[1][start:end] = times[first], self._stored(reading, now - read_at)[first]
        history.times, history.rows = self._room[0][:end], self._room[1][:end]

    def mark(self) -> Mark:
        history = self.history
        return history.reading, history.read_at, int(history.times[-1]) if len(history.times) else -FOREVER

    def go_back(self, mark: Mark) -> None:
        """Forget the rows that were added since the mark."""
        history = self.history
        history.reading, history.read_at, last = mark
        count = history.times.searchsorted(last, "right")
        history.times, history.rows = history.times[:count], history.rows[:count]

    def fill_in(self, inputs: Sequence[Arrivals]) -> None:
        """Put values that are later than a tag's latest, and were archived late, in the kept rows."""
        history = self.history
        history.reading, history.read_at = history.reading.copy(), history.read_at.copy()
        for tag, channel in enumerate(inputs):
            if len((late := channel.between(int(history.read_at[0, tag]) + 1, None).present()).times):
                rows, tags = slice(history.times.searchsorted(late.times[0]), None), slice(tag, tag + 1)
                history.rows[rows, tags] = self._held([late], history.times[rows], tags)
                history.reading[0, tag], history.read_at[0, tag] = late.values[-1], late.times[-1]

    def trim(self, room: int = 0) -> None:
        """Forget the rows that are out of reach, and make room for new ones."""
        history, kept = self.history, self.offer.reach + self.basis.span + self.basis.period
        first = max(history.times.searchsorted(history.times[-1] - kept) - 1, 0) if len(history.times) else 0
        count = len(history.times) - first
        self._room = np.pad(history.times[first:], (0, room)), np.pad(history.rows[first:], ((0, room), (0, 0)))
        history.times, history.rows = self._room[0][:count], self._room[1][:count]

    def note(self, sampled: Times, known: Times, stored: Times, composite: int) -> None:
        """Keep the lag features for new results that came within reach, and for the sample times still `stored`."""
        history, sampled = self.history, sampled[known - sampled + composite <= self.offer.reach]
        kept, new = np.isin(history.sampled, stored), np.setdiff1d(sampled, stored)
        if len(new) and len(history.times):
            places = history.sampled[kept].searchsorted(new)
            windows = history.windows if kept.all() else history.windows[kept]
            history.windows = np.insert(windows, places, self._at_samples(self._of_rows, new, composite), axis=0)
            history.sampled = np.insert(history.sampled[kept], places, new)

    def readings(self, times: Times, tags: list[str]) -> Floats:
        """In plant units, (times, tags). The earliest row within reach stands in for those before it."""
        earliest = self.history.times[-1] - self.offer.reach - self.basis.span
        columns = self.offer.columns(tags)
        return self._at(np.maximum(times, earliest), columns) + self.offer.statistics.centre[columns]

    def lag_features(self, times: Times) -> Floats:
        """In plant units, (times, windows, tags), for times within reach."""
        return self._of_rows(times) + self.offer.statistics.centre

    def noted(self, times: Times) -> Floats:
        """The same at sample times, however old; NaN at those that were not noted."""
        history = self.history
        features = np.full((len(times), *history.windows.shape[1:]), np.nan)
        noted = np.isin(times, history.sampled)
        features[noted] = history.windows[history.sampled.searchsorted(times[noted])]
        return features + self.offer.statistics.centre

    def _at_samples(self, windows: Callable[[Times], Singles], sampled: Times, composite: int) -> Singles:
        """The mean lag features over the period before each sample time."""
        before = instants(0, composite, self.basis.period, COMPOSITE_INSTANTS)
        return np.divide(sum(windows(sampled + offset) for offset in before), len(before), dtype=np.float32)

    def _of_rows(self, times: Times) -> Singles:
        return self._windows(self._probed(times))

    def _of_channels(self, inputs: Sequence[Arrivals], times: Times) -> Singles:
        probed, places = np.unique(self.basis.probe_times(times), return_inverse=True)
        late = zip(inputs, self._dead_times, strict=True)
        acting = [Arrivals(channel.times + dead, channel.values) if dead else channel for channel, dead in late]
        parts = [
            self._windows(self._held(acting[tags], probed, tags)[places], tags)
            for tags in spans(len(inputs), max(BLOCK_VALUES // places.size, 1))
        ]
        return np.concatenate(parts, 2) if parts else np.empty((len(times), self.basis.window_count, 0), np.float32)

    def _at(self, times: Times, columns: list[int] | slice = slice(None)) -> Singles:
        return self.history.rows[:, columns][np.maximum(self.history.times.searchsorted(times, "right") - 1, 0)]

    def _probed(self, times: Times) -> Singles:
        """The readings that make the windows at some times, (times, probes, tags)."""
        probes = self.basis.probe_times(times)
        readings = self._at(probes)
        for tag in np.flatnonzero(self._dead_times).tolist():
            readings[:, :, tag] = self._at(probes - self._dead_times[tag], slice(tag, tag + 1))[:, :, 0]
        return readings

    def _held(self, inputs: Sequence[Arrivals], times: Times, tags: slice = slice(None)) -> Singles:
        """The rows at some times, from the whole channels of some tags."""
        reading, age = np.full((2, len(inputs), len(times)), np.nan)
        for tag, channel in enumerate(inputs):
            if len(channel.times):
                latest = channel.times.searchsorted(times, "right") - 1
                reading[tag], age[tag] = (
                    np.where(latest < 0, np.nan, channel.values[latest]),
                    times - channel.times[latest],
                )
        return self._stored(reading.T, age.T, tags)

    def _stored(self, reading: Floats, age: Floats | Times, tags: slice = slice(None)) -> Singles:
        statistics = self.offer.statistics
        offset = np.minimum(np.maximum(reading - statistics.centre[tags], -LARGEST_READING), LARGEST_READING)
        return np.where(age > statistics.stale[tags], np.nan, offset).astype(np.float32)

    def _windows(self, probes: Singles, tags: slice = slice(None)) -> Singles:
        """From (times, probes, tags). A gap takes the reading after it, and a lone reading far out its neighbour's."""
        statistics = self.offer.statistics
        if (gaps := np.isnan(probes)).any():
            later = np.maximum.accumulate(np.arange(probes.shape[1])[:, None] * ~gaps, axis=1)
            probes = np.where(gaps[:, :1], np.nan, np.take_along_axis(probes, later, 1))
        inner, newer, older = probes[:, 1:-1], probes[:, :-2], probes[:, 2:]
        if (far := np.abs(inner) > (0.5 + SPIKE_WIDTHS) * (statistics.high - statistics.low)[tags]).any():
            inner[far] = inner.clip(np.minimum(newer, older), np.maximum(newer, older))[far]
        return (self.basis.probe_weights() @ probes).astype(np.float32)
