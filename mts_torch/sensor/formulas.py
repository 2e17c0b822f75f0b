"""The option `calculated` on a training record: what its names mean, and how long each part's readings stand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Arrivals, Times, arrivals, union
from mts_torch.sensor.expression import QUOTING, parse_expression
from mts_torch.sensor.inputs.calculated import Calculation, Calculations, Part
from mts_torch.sensor.inputs.running_ranges import tag_statistics
from mts_torch.sensor.inputs.statistics import FOREVER

MOST_ROWS = 2 / 3  # a part that is read on so many of an input's rows is not slower than it: an empty cell is a gap
WITHIN_PERIOD = 0.9  # so long its reading stands, for a live source that gives one tag at a time


class Formulas:
    """The calculated inputs, with the record's own names.

    Attributes:
        catalogue: The record with an empty channel for each of them, in which the other options look up names.
    """

    def __init__(self, texts: Mapping[str, str], record: Record) -> None:
        for name in texts:
            if (clash := record.get(name)) is not None or record.states(name):
                tag = name if clash is None else clash.name
                raise InputError(f"The data has a tag {tag!r} already. Give the calculated {name!r} another name.")
        blanks = {name: Channel(name, np.empty(0, np.int64), np.empty(0)) for name in texts}
        names = replace(record, channels=record.channels | blanks) if texts else record
        spellings = {name: _spellings(name, text, names) for name, text in texts.items()}
        self._all = Calculations()
        for name in _in_order({name: own.values() for name, own in spellings.items()}):
            holds = dict.fromkeys(self._all.measured(spellings[name].values()), 0)
            self._all = Calculations([*self._all.inputs, Calculation(name, texts[name], spellings[name], holds)])
        # Each stands where its column would: at the end of its first part's table.
        places = {name: place for place, name in enumerate(record)}
        ends = {channel.table: places[name] for name, channel in record.channels.items()}
        places |= {name: ends[record.channels[self._all.measured([name])[0]].table] for name in texts}
        ordered = {name: names.channels[name] for name in sorted(places, key=places.__getitem__)}
        self.catalogue = replace(record, channels=ordered) if texts else record

    def __contains__(self, name: str) -> bool:
        return name in self._all.by_name

    def measured(self, tags: Iterable[str]) -> list[str]:
        """See `Calculations.measured`."""
        return self._all.measured(tags)

    def refuse(self, tag: str, role: str) -> None:
        """An error if any of them is calculated from this tag."""
        for own in self._all.inputs:
            if tag in own.holds:
                raise InputError(f"{own.name!r} is calculated from {tag!r}, which is {role}. Leave it out.")

    def fitted(
        self, tags: list[str], record: Record, delays: Mapping[str, int], times: Times, until: int | None
    ) -> Calculations:
        """Those that it takes to have `tags`, with their parts' statistics up to `until`. `times` are the rows'."""
        if not (needed := self._all.behind(tags)):
            return Calculations()
        parts = self.measured(own.name for own in needed)
        known = {tag: arrivals(record.channel(tag), delays[tag]).between(None, until).present() for tag in parts}
        times = times if until is None else times[: max(int(times.searchsorted(until, "right")), 1)]
        statistics = tag_statistics(known, times, times[:0], [], np.empty((0, 2), np.int64))

        def part(column: int, tag: str) -> Part:
            centre, scale = float(statistics.centre[column]), float(statistics.scale[column])
            if np.isinf(scale) or record.channel(tag).state_of:
                return Part(delays[tag], FOREVER, centre, 0.0)
            # A spare pump's flow in a sum rests for days, and must not take the sum with it.
            frozen = max(int(statistics.frozen[column]), 2 * _longest_standstill(known[tag]))
            return Part(delays[tag], frozen, centre, scale)

        def hold(tag: str, rows: int) -> int:
            period, stale = (int(own[parts.index(tag)]) for own in (statistics.period, statistics.stale))
            return int(WITHIN_PERIOD * period) if len(known[tag].times) > MOST_ROWS * rows else stale

        def with_holds(own: Calculation) -> Calculation:
            rows = len(union(known[tag].times for tag in own.holds))
            return replace(own, holds={tag: hold(tag, rows) for tag in own.holds})

        return Calculations(list(map(with_holds, needed)), {tag: part(c, tag) for c, tag in enumerate(parts)})


def _spellings(name: str, text: str, names: Record) -> dict[str, str]:
    try:
        return {tag: names.find(tag) for tag in parse_expression(name, text).tags}
    except InputError as error:
        raise InputError(f"Cannot calculate {name!r} as {text!r}. {error} {QUOTING}") from error


def _in_order(uses: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        return [name for name in TopologicalSorter(uses).static_order() if name in uses]
    except CycleError as error:
        raise InputError(f"{error.args[1][0]!r} is calculated from itself. Calculate it from other tags.") from error


def _longest_standstill(channel: Arrivals) -> int:
    changes = channel.times[1:][np.diff(channel.values) != 0]
    return int(np.diff(changes, prepend=channel.times[0], append=channel.times[-1]).max())
