"""One export as a fitted sensor takes it: read by the fit's conventions, and joined to the exports before it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.cells.units import same_unit
from mts_torch.records.channel import Channel, Filling
from mts_torch.records.clock import describe_duration, named_zone, to_index, wall_clock
from mts_torch.records.conform import conform
from mts_torch.records.labs.filling import ColumnHistory, filling_now, results_in
from mts_torch.records.labs.interpolated import filled_rows
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Arrivals, LabResult, Times, arrivals, between, lab_results, last_reading, union
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.statistics import FOREVER
from mts_torch.sensor.leaks import with_report_times

FEWEST_ROWS = 4  # to judge an export's period by


class Export(NamedTuple):
    """A record under the model's names, with its lab columns as they were exported.

    Attributes:
        times: Those that get an estimate.
        present: The last of them with any value; the rows after it are blank.
        zone: That of the estimates.
    """

    record: Record
    times: Times
    present: int
    zone: str | None


class FilledColumn(NamedTuple):
    """A lab column that is held or interpolated, or may turn out to be, and the results in it if it is."""

    filling: Filling
    exported: Channel
    results: Channel


@dataclass(frozen=True)
class Delivery:
    """What a replay takes from an export.

    Attributes:
        record: With only the results in its lab columns, and with the calculated inputs as they became known.
        inputs: Every tag on offer, and the parts of the calculated ones.
        withdrawn: The sample time and value of each result that the lab has taken back; NaN for any value.
    """

    record: Record
    times: Times
    inputs: dict[str, Arrivals]
    results: list[LabResult]
    withdrawn: list[tuple[int, float]]
    filled: dict[str, FilledColumn]

    def before(self, time: int) -> "Delivery":
        """All that is dated earlier."""
        inputs = {tag: channel.between(None, time - 1) for tag, channel in self.inputs.items()}
        results = [result for result in self.results if result.sampled < time]
        return replace(self.rows(None, time - 1), inputs=inputs, results=results)

    def rows(self, start: int | None, end: int | None) -> "Delivery":
        """The same with only the times from `start` to `end`."""
        return replace(self, times=self.times[between(self.times, start, end)])

    def histories(self, earlier: Mapping[str, ColumnHistory], end: int) -> dict[str, ColumnHistory]:
        """Those of the filled columns, carried on to `end`."""
        return {
            name: earlier.get(name, ColumnHistory.empty()).continued(
                filling, (exported.times, exported.values), (results.times, results.values), end
            )
            for name, (filling, exported, results) in self.filled.items()
        }


def check_record(record: object) -> None:
    if not isinstance(record, Record):
        raise InputError(f"Expected a Record, not a {type(record).__name__}. Pass the data through mts.read first.")


def as_export(config: FittedConfig, record: Record) -> Export:
    """The record as the training record was read. It must have rows of some tag that the model knows."""
    check_record(record)
    watched = config.measured
    record = conform(record, config.conventions, [config.target, *watched], config.lab_tags)
    record = _with_spare_tags(config, record)
    if (config.zone is None) != (record.zone is None):
        have, lack = ("model", "data") if record.zone is None else ("data", "model")
        raise InputError(
            f"The {have}'s times have a zone and the {lack}'s have none. Read both with the same --timezone."
        )
    one_table = set(config.conventions.tags) <= set(config.lab_tags)
    sensors = [c for c in record.channels.values() if c.name not in ([config.target] if one_table else config.lab_tags)]
    times = union(channel.times for channel in sensors)
    if not len(times):
        named = ", ".join(map(repr, watched[:3]))
        raise InputError(
            f"The data has no rows to estimate for{f': the model reads tags such as {named}' if named else ''}. "
            "Give the file of tags too."
        )
    present = last_reading(sensors, int(times[0]) - 1)
    times = times[: times.searchsorted(max(present, wall_clock(record.zone)), "right")]  # blank rows yet to come
    if not len(times):
        raise InputError("The data has only blank rows, and they are dated in the future. Export the past hours.")
    return Export(record, times, present, named_zone(config.zone) or record.zone)


def _with_spare_tags(config: FittedConfig, record: Record) -> Record:
    """The sensor does not need them: one that the record lacks, or has in another unit, has no readings."""
    channels = dict(record.channels)
    for name in config.offer.measured:
        unit = config.conventions.tags[name].unit
        if name not in channels:
            channels[name] = Channel(name, np.empty(0, np.int64), np.empty(0), unit=unit)
        elif not same_unit(channels[name].unit, unit):
            channels[name] = replace(channels[name], values=np.full(len(channels[name].values), np.nan), filling=None)
    return replace(record, channels=channels)


def in_its_autumn_hour(export: Export, now: int) -> Export:
    """An export that lies within the hour that clocks repeat, in that hour's first run until the sensor is past it."""
    record, times = export.record, export.times
    if not record.provenance.guessed_autumn_hour:
        return export
    wall = to_index(times, record.zone).tz_localize(None)
    shifts = times - wall.tz_localize(record.zone, ambiguous=np.ones(len(times), bool)).asi8
    if shifts.min() <= 0 or export.present - (shift := int(shifts[0])) <= now:
        return export
    # A lab's own file is read alike each time, so that its results do not come twice.
    tables = {channel.table for channel in record.channels.values() if np.array_equal(np.unique(channel.times), times)}
    channels = {
        name: replace(channel, times=channel.times - shift) if channel.table in tables else channel
        for name, channel in record.channels.items()
    }
    return (
        Export(replace(record, channels=channels), times - shift, export.present - shift, export.zone)
        if tables
        else export
    )


def refuse_slower(config: FittedConfig, export: Export) -> None:
    """Refuse rows so far apart that each would count as the end of a gap, and no result would be learnt."""
    known = config.statistics.stale < FOREVER
    if len(export.times) >= FEWEST_ROWS and known.any():
        period, longest = float(np.median(np.diff(export.times))), float(np.median(config.statistics.stale[known]))
        if period > longest:
            raise InputError(
                f"The rows have a period of {describe_duration(period)}, and the model was fitted on a period of "
                f"{describe_duration(np.median(config.statistics.period[known]))}. Export rows at most "
                f"{describe_duration(longest)} apart, or fit again on such slower ones."
            )


def deliver(
    config: FittedConfig, columns: Mapping[str, ColumnHistory], export: Export, *, as_known: bool = False
) -> Delivery:
    """The export's values and results, given what earlier ones showed of its lab columns.

    Args:
        as_known: Its tags are dated when they became known, as live readings are, so that no delay applies.
    """
    channels, filled = dict(export.record.channels), {}
    for name in (config.target, *config.offer.measured):
        channel, history = channels[name], columns.get(name, ColumnHistory.empty())
        if channel.filling is None:
            channels[name] = replace(channel, verbatim=True)
        elif (filling := filling_now(channel.filling, channel.times, channel.values, history)).kind == "listed":
            filled[name] = FilledColumn(filling, channel, channel.take(np.empty(0, np.intp)))
            channel = channel.sampled()
            channel = channel.take(~filled_rows(channel.times, channel.values)) if filling.bridged else channel
            channels[name] = replace(channel, verbatim=True)
        else:
            channels[name] = _reduced(channel, filling, history)
            filled[name] = FilledColumn(filling, channel, channels[name])
    record = replace(export.record, channels=channels)
    target = channels[config.target]
    results = lab_results(record, config.target, config.lab_delay) if len(target.times) else []
    if target.recovered and config.target in columns:
        results = _with_corrections(results, columns[config.target], record.held_delay)
    record = record if as_known else with_report_times(record, config.leaks, results)
    delays = dict.fromkeys(config.offer.measured, 0) if as_known else config.offer.measured
    inputs = {tag: arrivals(record.channels[tag], delay) for tag, delay in delays.items()}
    if calculated := config.calculations.arrivals(inputs):
        made = {name: Channel(name, own.times, own.values, verbatim=True) for name, own in calculated.items()}
        record, inputs = replace(record, channels=record.channels | made), inputs | calculated
    return Delivery(record, export.times, inputs, results, list(target.withdrawn), filled)


def _reduced(channel: Channel, filling: Filling, history: ColumnHistory) -> Channel:
    times, values = results_in(filling, channel.times, channel.values, history)
    known = None if channel.known is None else channel.known[channel.times.searchsorted(times)]
    return replace(channel, times=times, values=values, known=known, filling=filling, exported=values)


def _with_corrections(results: list[LabResult], history: ColumnHistory, held_delay: int) -> list[LabResult]:
    """A filled column has room for one result at a time, so another value there is a correction."""
    shown = dict(zip((history.times - held_delay).tolist(), history.values.tolist(), strict=True))
    return [r if shown.get(r.sampled, r.value) == r.value else replace(r, replaces=True) for r in results]
