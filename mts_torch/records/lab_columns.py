"""Lab columns among the inputs. An interpolated one knows each result before its sample was taken."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mts_torch.records.corners import Floats, Rows
from mts_torch.records.options import Notes
from mts_torch.records.record import Channel, Record
from mts_torch.records.results import interpolated_results, looks_held

FIRST_RESULTS = 10  # tell two schedules apart


def recover_lab_columns(channels: dict[str, Channel], declared: Sequence[str], notes: Notes) -> None:
    """Leave only the real results in interpolated lab columns, and in those that the user declared to be a lab's.

    Other held columns stay whole: nothing tells them from set points, and holding does not look ahead.
    """
    record = Record(channels)
    for name in map(record.find, declared):
        results = record.results(name)
        if len(results.values) < len(channels[name].sampled().values):
            _keep_only(channels, name, np.searchsorted(channels[name].times, results.times), results.values, notes)
    tables = defaultdict(list)
    for channel in channels.values():
        if not (channel.verbatim or channel.state_of or channel.recovered):
            tables[channel.table].append(channel)
    for table, members in tables.items():
        lined = {}
        for channel in members:
            if found := interpolated_results(channel.times, channel.values, surely_lab=False):
                lined[channel.name] = found
            elif looks_held(channel.times, channel.values):
                notes.add("Held between changes; as a target, each change is one result", channel.name, routine=True)
        schedules = {rows[1:FIRST_RESULTS].tobytes() for rows, _ in lined.values()}
        if len(schedules) >= 3 and 2 * len(schedules) > len(members):
            notes.add(
                "Most tags run in straight lines, as a compressed archive's do; left so (unless --lab TAG)", table
            )
            continue
        for name, (rows, values) in lined.items():
            _keep_only(channels, name, rows, values, notes)


def _keep_only(channels: dict[str, Channel], name: str, rows: Rows, results: Floats, notes: Notes) -> None:
    values = np.full(len(channels[name].values), np.nan)
    values[rows] = results
    channels[name] = replace(channels[name], values=values, recovered=True)
    notes.add(
        "Interpolated or held between lab results, so only those are kept (unless --keep TAG)",
        f"{len(rows):,} of {name}",
    )
