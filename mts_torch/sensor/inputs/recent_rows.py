"""The latest rows as they came, so that values which a historian archives late can still be put in their places."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Arrivals, Floats, Times
from mts_torch.sensor.inputs.screen import ScreenMemory

KEPT_ROWS, STRETCH_ROWS = 10_000, 2_000
GAP = 1.5  # a tag's usual periods between two readings, from which one is lacking


@dataclass
class Stretch:
    """Rows in the pieces that they came in, and the screen's memory before the first."""

    screen: ScreenMemory = saved("screen")
    rows: int = saved("rows", default=0)
    times: list[Times] = saved("times", default_factory=list)
    raw: list[Floats] = saved("readings", default_factory=list)

    def join(self) -> None:
        self.times, self.raw = [np.concatenate(self.times)], [np.concatenate(self.raw)]


@dataclass
class RecentRows:
    """At least the last KEPT_ROWS rows of raw readings."""

    stretches: list[Stretch] = saved("stretches", default_factory=list)

    def add(self, screen: ScreenMemory, times: Times, raw: Floats) -> None:
        """Keep rows that the screen is about to screen."""
        stretches = self.stretches
        if not stretches or stretches[-1].rows >= STRETCH_ROWS:
            self.join()
            while sum(stretch.rows for stretch in stretches[1:]) >= KEPT_ROWS:
                del stretches[0]
            stretches.append(Stretch(copy(screen)))
        stretches[-1].rows += len(times)
        stretches[-1].times.append(times)
        stretches[-1].raw.append(raw)

    def join(self) -> None:
        if self.stretches:
            self.stretches[-1].join()

    def take_back(self, inputs: Sequence[Arrivals], periods: Times) -> tuple[Stretch, Times, Floats] | None:
        """Fill what the rows lack from `inputs`, and give up the rows that must be screened again; None if none must.

        No value that is there changes, so a misdated export cannot spoil one.

        Returns:
            The first stretch that is given up, with the count of all such rows; then their times and readings.
        """
        if not self.stretches:
            return None
        self.join()
        times = np.concatenate([stretch.times[0] for stretch in self.stretches])
        raw = np.concatenate([stretch.raw[0] for stretch in self.stretches])
        fills = [_lacking(times, *own) for own in zip(raw.T, inputs, periods, strict=True)]
        filled = np.concatenate([times[:0], *(fill.times for fill in fills)])
        if not len(filled):
            return None
        first = sum(stretch.times[0][0] < filled.min() for stretch in self.stretches[1:])
        undone = Stretch(self.stretches[first].screen, sum(stretch.rows for stretch in self.stretches[first:]))
        del self.stretches[first:]
        times, raw, new = times[-undone.rows :], raw[-undone.rows :], np.setdiff1d(filled, times)
        places = times.searchsorted(new)
        times, raw = np.insert(times, places, new), np.insert(raw, places, np.nan, axis=0)
        for column, fill in enumerate(fills):
            raw[times.searchsorted(fill.times), column] = fill.values
        return undone, times, raw


def _lacking(times: Times, readings: Floats, offered: Arrivals, period: int) -> Arrivals:
    """The offered values that fill an empty cell or a gap. Those of the same readings on another grid do neither."""
    offered, read = offered.between(int(times[0]), None).present(), times[np.isfinite(readings)]
    if np.array_equal(offered.times, read):  # an export that only repeats them
        return Arrivals.none()
    edges, places = np.concatenate([[-np.inf], read, [np.inf]]), read.searchsorted(offered.times)
    in_gap = edges[places + 1] - edges[places] > GAP * period
    wanted = (in_gap | np.isin(offered.times, times)) & ~np.isin(offered.times, read)
    return Arrivals(offered.times[wanted], offered.values[wanted])
