"""A record's lab columns, reduced to their results. An interpolated one shows each before its sample was taken."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mts_torch.records.arrays import Floats, Rows, Times
from mts_torch.records.channel import Channel, Filling
from mts_torch.records.labs.filling import usual_spacing
from mts_torch.records.labs.held import held_results, looks_held
from mts_torch.records.labs.interpolated import Interpolation, filled_rows, interpolated_results, pace
from mts_torch.records.labs.series import ENOUGH, SLOWER_THAN_SENSORS, keep_to_a_clock, run_starts
from mts_torch.records.options import Notes

FIRST_RESULTS = 10  # tell two schedules apart
SLOWER = 8  # times the tags' period, from which a column on an exact clock is a lab's and not an analyser's


def recover_lab_columns(channels: dict[str, Channel], declared: Sequence[str], notes: Notes) -> None:
    """Leave only the real results in interpolated lab columns, and in those that the user declared to be a lab's.

    Other held columns stay whole: nothing tells them from set points, and holding does not look ahead. So do
    tags that were interpolated to a finer grid: a lab is slower than something else in its record.
    """
    reduce_declared(channels, declared, notes)
    inputs = [c for c in channels.values() if not (c.verbatim or c.state_of or c.recovered)]
    lined = {c: found for c in inputs if (found := interpolated_results(c.times, c.values, surely_lab=False))}
    resampled = _resampled_pace(inputs) if lined else 0.0
    for channel, (rows, values, step, by_row) in lined.items():
        waits = np.diff(channel.times[rows[:ENOUGH]])
        is_slow = np.median(waits) >= min(SLOWER_THAN_SENSORS, SLOWER * resampled)
        if is_slow or not (keep_to_a_clock(channel.times[rows]) or _is_archive(channel, inputs, lined)):
            filling = Filling("interpolated", usual_spacing(channel.times[rows]), step=step, by_row=by_row)
            _keep_only(channels, channel.name, rows, values, filling, notes)
        else:
            notes.add(
                "Interpolated, as the quickest tags are, so not taken for lab results (unless --lab TAG)", channel.name
            )


def reduce_declared(channels: dict[str, Channel], names: Sequence[str], notes: Notes) -> None:
    """Leave only the real results in the columns that the user declared to be a lab's."""
    for name in names:
        results, filling = as_results(channels[name], channels.values())
        channels[name] = replace(channels[name], declared=True)
        if filling.kind != "listed" and not channels[name].recovered:
            rows = np.searchsorted(channels[name].times, results.times)
            _keep_only(channels, name, rows, results.values, filling, notes)


def as_results(whole: Channel, channels: Iterable[Channel]) -> tuple[Channel, Filling]:
    """One of a record's `channels` with one row a lab result, and what it held between them."""
    channel = whole.sampled()
    if whole.verbatim or whole.recovered:
        return channel, whole.filling or Filling("listed", 0)
    if found := interpolated_results(whole.times, whole.values, surely_lab=True):
        channel = replace(whole.take(found.rows), values=found.values)
        return channel, Filling("interpolated", usual_spacing(channel.times), step=found.step, by_row=found.by_row)
    keeps_pace = _period(channel) < 1.5 * min(map(_period, channels))
    if keeps_pace:  # a slower channel lists real samples, and no gap in it was filled
        channel = channel.take(~filled_rows(channel.times, channel.values))
    latest = channel.take(np.diff(channel.times, append=channel.times[-1:] + 1) > 0)  # where exports overlap
    rows = held_results(
        latest.times,
        latest.values,
        starts_with_table=len(channel.times) > 0 and channel.times[0] == whole.times[0],
        is_slow=not keeps_pace or _period(channel) >= SLOWER_THAN_SENSORS,
    )
    channel = channel if rows is None else latest.take(rows)
    return channel, Filling("listed" if rows is None else "held", usual_spacing(channel.times), keeps_pace)


def changes_with(whole: Channel, result_times: Times, until: int | None) -> bool:
    """Whether a channel is held, and up to `until` changes only when another column shows a new result."""
    if whole.verbatim or not looks_held(whole.times, whole.values):
        return False
    channel = whole.sampled()
    times = channel.times[: None if until is None else channel.times.searchsorted(until, "right")]
    together, changes = np.isin(times, result_times), run_starts(channel.values[: len(times)])[1:]
    return bool(len(changes) > 3 and together[changes].mean() > 0.9 and together.mean() < 0.7)


def _period(channel: Channel) -> float:
    return float(np.median(np.diff(channel.times[:ENOUGH]))) if len(channel.times) > 1 else np.inf


def _resampled_pace(inputs: list[Channel]) -> float:
    """The time between the readings of the quickest tags, if even they are interpolated; else 0."""
    paces = [pace(channel.times, channel.values) for channel in inputs]
    quickest_lined = min((wait for wait, is_lined in paces if is_lined), default=np.inf)
    return quickest_lined if quickest_lined < 1.5 * min(wait for wait, _ in paces) else 0.0


def _is_archive(channel: Channel, inputs: list[Channel], lined: dict[Channel, Interpolation]) -> bool:
    """Whether most tags of a channel's table run in lines, each with its own corners, as a compressed archive's do."""
    schedules = {rows[1:FIRST_RESULTS].tobytes() for other, (rows, *_) in lined.items() if other.table == channel.table}
    return len(schedules) >= 3 and 2 * len(schedules) > sum(other.table == channel.table for other in inputs)


def _keep_only(
    channels: dict[str, Channel], name: str, rows: Rows, results: Floats, filling: Filling, notes: Notes
) -> None:
    values = np.full(len(channels[name].values), np.nan)
    values[rows] = results
    channels[name] = replace(channels[name], values=values, filling=filling, exported=channels[name].values)
    notes.add(
        "Interpolated or held between lab results, so only those are kept (unless --keep TAG)",
        f"{len(rows):,} of {name}",
    )
