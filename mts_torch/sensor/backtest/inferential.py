"""The plant's present inferential as a rival: the value that its tag showed when each lab sample was taken."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.cells.units import factor, surely_differ
from mts_torch.records.clock import to_duration
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Arrivals, Floats, Times, arrivals, lab_results
from mts_torch.sensor.leaks import find_leaks
from mts_torch.sensor.soft_sensor import SoftSensor

STALE_GAPS = 3  # of its own long gaps: a value that is older is no estimate


@dataclass(frozen=True)
class Inferential:
    """The tag that `SoftSensor.compare` names.

    Attributes:
        shown: Its values in the target's unit, by the time when they were known.
        hold: For how long a value stands.
        lead: How long before its sample time it starts to show a result, as a bias update does that is dated back;
            None if it does not. Nobody saw such a value then, so the one before it counts.
    """

    tag: str
    shown: Arrivals
    hold: int
    lead: int | None

    @classmethod
    def of(cls, sensor: SoftSensor, record: Record) -> "Inferential | None":
        """None if the sensor names no such tag."""
        if sensor.compare is None:
            return None
        channel, lab = record.channels[record.find(sensor.compare)], record.channel(sensor.target)
        if surely_differ(channel.unit, lab.unit):
            raise InputError(
                f"{channel.name!r} is in {channel.unit} and {lab.name!r} in {lab.unit}, so they cannot be compared. "
                f"Export it in {lab.unit}."
            )
        scale = (factor(channel.unit, lab.unit) if channel.unit and lab.unit else None) or 1.0
        # A table that has both columns has one reported time, which is the lab's.
        if channel.known is not None and lab.known is not None and np.array_equal(channel.known, lab.known):
            channel = replace(channel, known=None)
        named = sorted(filter(partial(_names, record, channel.name), sensor.delays), key=record.is_pattern)
        delays = [sensor.delays[name] for name in named]
        shown = arrivals(channel, to_duration(delays[0]) if delays else 0).present()
        if len(shown.times) < 2:
            raise InputError(f"{channel.name!r} has next to no values, so it cannot be compared. Check --compare.")
        shown, sampled = Arrivals(shown.times, shown.values * scale), np.unique(record.results(lab.name).times)
        if np.isin(shown.times, sampled).all():  # noted beside each sample: an empty cell is not the one above it
            return cls(channel.name, shown, 0, None)
        hold = STALE_GAPS * int(np.quantile(np.diff(shown.times), 0.9))
        results = lab_results(record, lab.name, to_duration(sensor.lab_delay or 0))
        leaks = [] if delays else find_leaks([channel], np.unique(channel.times), results, None)
        return cls(channel.name, shown, hold, leaks[0].lead if leaks else None)

    @property
    def dated_back(self) -> bool:
        return self.lead is not None

    def at(self, sampled: Times) -> Floats:
        """Its value at each time; NaN where it had none."""
        sampled = sampled - (self.lead or 0)
        rows = self.shown.times.searchsorted(sampled, "left" if self.dated_back else "right") - 1
        return np.where((rows >= 0) & (sampled - self.shown.times[rows] <= self.hold), self.shown.values[rows], np.nan)


def _names(record: Record, tag: str, name: str) -> bool:
    """Whether a name or a pattern stands for the tag."""
    return tag in record.select([name]) if record.is_pattern(name) else record.get(name) is record.channels[tag]
