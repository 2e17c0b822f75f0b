"""Which channel of a record is the target, an input or another of the lab's, and how late each is known."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.channel import Channel
from mts_torch.records.clock import to_duration, to_nanoseconds
from mts_torch.records.options import quote
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Arrivals, Times, arrivals, between, lab_results, sensor_times
from mts_torch.sensor.formulas import Formulas
from mts_torch.sensor.inputs.calculated import Calculations
from mts_torch.sensor.inputs.condition import Comparison, parse_condition
from mts_torch.sensor.leaks import Leak, find_leaks, with_report_times


@dataclass(frozen=True)
class TagRoles:
    """The options, with the record's own names and clock.

    Attributes:
        record: With only the results in the lab columns that the user named, and with the leaks' report times.
        unreported: The sensors in a table whose reported times are those of its lab columns.
        lab_tags: The target, then the channels on its clock.
        candidates: The tags that may be inputs.
        named: Those of them that the user gave by name, states aside.
        delays: The delay of each candidate, and of the running condition's tags. A calculated one has none of its own.
        leaks: Those of them that show the target's results early.
    """

    record: Record
    unreported: list[str]
    lab_tags: list[str]
    lab_delay: int | None
    candidates: list[str]
    named: list[str]
    delays: dict[str, int]
    signs: dict[str, int]
    condition: list[Comparison]
    excluded: Times
    leaks: list[Leak]
    longest_lag: int | None
    calculations: Calculations

    def measured_delays(self) -> dict[str, int]:
        """Of every tag that is read from the record."""
        return self.calculations.measured_delays(self.delays)

    def arrivals(self) -> dict[str, Arrivals]:
        """Those tags, and the calculated ones, as they became known."""
        measured = {tag: arrivals(self.record.channel(tag), delay) for tag, delay in self.measured_delays().items()}
        calculated = self.calculations.arrivals(measured)
        for name in (name for name, channel in calculated.items() if np.isnan(channel.values).all()):
            warnings.warn(f"The calculated {name!r} has no value on any row. Check its expression.", stacklevel=1)
        return measured | calculated


def assign_roles(options: Mapping[str, Any], record: Record, until: int | None) -> TagRoles:
    """Resolve `SoftSensor.config()` against a record."""
    target, formulas = record.find(options["target"]), Formulas(options["calculated"], record)
    catalogue = formulas.catalogue
    formulas.refuse(target, "the target")

    def select(given: Sequence[str]) -> list[str]:
        """A pattern passes over the target."""
        return [t for t in catalogue.select(given) if t != target or t in named_tags(catalogue, given)]

    def by_channel(given: Mapping[str, Any]) -> dict[str, Any]:
        """A name counts for more than a pattern that fits it too."""
        names = sorted(given, key=lambda name: not catalogue.is_pattern(name))
        return {tag: given[name] for name in names for tag in select([name])}

    lab_delay = None if options["lab_delay"] is None else to_duration(options["lab_delay"])
    given_delays = {tag: to_duration(delay) for tag, delay in by_channel(options["delays"]).items()}
    if derived := [tag for tag in named_tags(catalogue, options["delays"]) if tag in formulas]:
        raise InputError(f"{derived[0]!r} is calculated, so it is as late as its parts. Give the delay for those.")
    given_delays = {tag: delay for tag, delay in given_delays.items() if tag not in formulas}
    companions, undecided = lab_companions(record, target, until)
    held = record.held_with(target, until)
    named = [tag for tag in record.select(options["lab_columns"] or []) if tag != target]
    lab_tags = [target, *(tag for tag in dict.fromkeys(companions + held + named) if given_delays.get(tag) != 0)]
    condition = [] if options["running"] is None else parse_condition(options["running"])
    condition = [Comparison(catalogue.find(c.tag), c.operator, c.number, c.starts_group) for c in condition]
    chosen = [tag for tag in catalogue if tag != target] if options["inputs"] is None else select(options["inputs"])
    wanted = named_tags(catalogue, options["inputs"])
    if both := [tag for tag in named_tags(catalogue, options["exclude_tags"]) if tag in wanted]:
        raise InputError(f"{both[0]!r} is both an input and excluded. Leave it out of one of the two.")
    barred = set(select(options["exclude_tags"])).difference(wanted)
    if options["compare"] is not None:
        if (rival := record.find(options["compare"])) in (target, *wanted):
            role = "the target" if rival == target else "an input"
            raise InputError(f"{rival!r} is {role}, so it cannot be the rival too. Give --compare another tag.")
        formulas.refuse(rival, "the rival of --compare, and so never an input")
        barred.add(rival)
    candidates = [tag for tag in chosen if tag not in barred]
    watched = list(dict.fromkeys(candidates + [comparison.tag for comparison in condition]))
    if target in watched or target in given_delays:
        raise InputError(
            f"{target!r} is the target, so it cannot be an input, be delayed apart or say if the unit runs."
        )
    measured = formulas.measured(watched)
    if options["lab_columns"] is None and not given_delays:
        _ask_for_lab_columns(record, target, [tag for tag in undecided if tag in measured], lab_delay)
    unreported = [tag for tag in undecided if tag not in lab_tags and record.channels[tag].known is not None]
    settled = {*given_delays, *named, *(tag for tag in companions if not record.channels[tag].recovered)}
    results, times = lab_results(record, target, lab_delay), sensor_times(record, lab_tags, target)
    leaks = find_leaks([record.channel(tag) for tag in measured if tag not in settled], times, results, until)
    own_delays = given_delays | {leak.tag: leak.delay for leak in leaks}
    if lab_delay is None:  # such a channel could be as late as the target, and nothing says how late
        unknown = [
            t for t in lab_tags[1:] if t in measured and t not in own_delays and record.channels[t].known is None
        ]
        if unknown and record.channels[target].known is not None:
            raise InputError(f"{unknown[0]!r} is sampled with the target but has no reported time. Give --lab-delay.")
    # Even with no delay, an analysis must not explain its own sample: between samples it says far less.
    lab_lateness = max(lab_delay or 0, len(lab_tags) < len(record))
    delays = {tag: own_delays.get(tag, int(lab_lateness) if tag in lab_tags else 0) for tag in measured}
    signs = {tag: sign for tag, sign in by_channel(options["gain_signs"]).items() if tag in candidates}
    if stray := [tag for tag in named_tags(catalogue, options["gain_signs"]) if tag not in candidates]:
        raise InputError(f"{stray[0]!r} has a gain sign but is not an input. Add it to the inputs, or drop its sign.")
    ends = [[to_nanoseconds(time, record.zone) for time in period] for period in options["exclude_periods"]]
    if backwards := [period for period, (a, b) in zip(options["exclude_periods"], ends, strict=True) if a > b]:
        raise InputError(f"The excluded period {' to '.join(backwards[0])} ends before it starts. Swap the two.")
    record = record.with_lab_columns([tag for tag in named if tag in lab_tags])
    if unreported:
        record = replace(
            record, channels=record.channels | {t: replace(record.channels[t], known=None) for t in unreported}
        )
    record, excluded = with_report_times(record, leaks, results), np.array(ends, np.int64).reshape(-1, 2)
    return TagRoles(
        record=record,
        unreported=unreported,
        lab_tags=lab_tags,
        lab_delay=lab_delay,
        candidates=candidates,
        named=[tag for tag in wanted if not catalogue.channel(tag).state_of],
        delays={tag: delays.get(tag, 0) for tag in watched},
        signs=signs,
        condition=condition,
        excluded=excluded,
        leaks=leaks,
        longest_lag=None if options["longest_lag"] is None else to_duration(options["longest_lag"]),
        calculations=formulas.fitted(watched, record, delays, times, until),
    )


def named_tags(record: Record, given: Iterable[str] | None) -> list[str]:
    """The channels that are given by name, and not by a pattern."""
    return record.select(name for name in given or () if not record.is_pattern(name))


def _ask_for_lab_columns(record: Record, target: str, undecided: list[str], lab_delay: int | None) -> None:
    """Taking a sensor for a lab's column costs accuracy, and the reverse looks into the future."""
    if undecided and (lab_delay != 0 or record.channels[target].known is not None):
        raise InputError(
            f"{target!r} has a result on nearly every row, so nothing shows which of {quote(undecided)} come from the "
            "lab too, and are as late. Name those with --lab-columns (lab_columns= in Python), or give "
            "--lab-columns none."
        )


def lab_companions(record: Record, target: str, until: int | None) -> tuple[list[str], list[str]]:
    """The other channels that come from the lab too, and are as late; then those of which only the user can say.

    A channel comes from the lab if it is in the target's table and the sensors are in another, or if it is slower than
    the sensors and sampled together with the target. Nothing shows it where one table holds all, with the target on
    nearly every row.
    """

    def sample_times(channel: Channel) -> Times:
        span = between(channel.times, None, until)
        return channel.times[span][~np.isnan(channel.values[span])]

    lab = record.channels[target]
    lab_times = sample_times(record.results(target))
    others = [channel for name, channel in record.channels.items() if name != target]
    counts = {c.name: int(np.isfinite(c.values[between(c.times, None, until)]).sum()) for c in others}
    most = max(counts.values(), default=0)
    most_apart = max((counts[c.name] for c in others if c.table != lab.table), default=0)
    sensors_apart = most_apart >= max(most / 2, len(lab_times), 1)
    one_table = most <= 1.1 * len(lab_times) and 2 * most_apart < most
    companions, undecided = [], []
    for channel in others:
        count, same_table = counts[channel.name], channel.table == lab.table
        if same_table and one_table:
            undecided.append(channel.name)
        elif same_table and sensors_apart and count <= max(most / 2, 1.1 * len(lab_times)):
            companions.append(channel.name)
        elif count <= most / 2 or (same_table and count <= 1.1 * len(lab_times)):
            together = np.isin(lab_times, sample_times(channel)).sum()
            if together > 0.8 * count or (together > 0.8 * len(lab_times) and count <= most / 10):
                companions.append(channel.name)
    return companions, undecided
