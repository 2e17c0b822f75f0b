"""The trail of a scheduled `mts predict`.

The job's model file stays the truth, and the trail is written just before it. A run that is killed between the two is
run again from the old file, and adds nothing that the trail has.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.clock import wall_clock
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import union
from mts_torch.sensor.serving.exports import checked_export
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.links import Readings, joined
from mts_torch.service.trail.connection import read_note
from mts_torch.service.trail.entries import Entries, Step
from mts_torch.service.trail.frames import as_frame, merged
from mts_torch.service.trail.job_run import JobRun
from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.store import PRUNED_SPAN, Trail

STEP_VALUES = 2**16  # so that a long export is read back, and pruned, in parts


class JobTrail:
    """Nothing else may be writing the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._runs = folder, dict[str, JobRun]()
        self._trail: Trail | None = None

    def begin(self, model: bytes, sensor: SoftSensor, record: Record) -> JobRun:
        """`model` is the file that the sensor was loaded from."""
        state = sensor.fitted_state()
        if (target := state.config.target) in self._runs:
            raise InputError(f"Two models estimate {target!r}, and a trail goes by target. Give each its own --trail.")
        note, zone = read_note(self._folder), checked_export(state, record).zone or ""
        if note and note.zone and zone:  # an export's offset changes with the season
            zone = note.zone
        if self._trail is None or self._trail.zone != zone:
            trail = Trail(self._folder, note.settings if note else TrailSettings(), zone)
            trail.open()
            self._trail = trail
        return JobRun(self._trail, model, sensor, record)

    def add(self, run: JobRun) -> None:
        """Once it has finished."""
        self._runs[run.target] = run

    def commit(self) -> None:
        """Record the runs together, and prune somewhat more than they added."""
        trail, runs = self._trail, list(self._runs.values())
        if trail is None:
            return
        before, results = trail.last_step(), [entry for run in runs for entry in run.results]
        rows = _not_in(trail, _rows(runs))
        readings = Readings(tuple(rows.columns), rows.index.to_numpy(np.int64), rows.to_numpy(float))
        size = max(STEP_VALUES // (len(readings.tags) + 1), 1)
        steps = [
            Step(number, readings[first : first + size], True, [] if first else results)
            for number, first in enumerate(range(0, max(len(readings), bool(results)), size), before + 1)
        ]
        trail.record([Entries(steps), *(run.entries(before, before + len(steps)) for run in runs)])
        added = int(len(rows) * np.median(np.diff(readings.times))) if len(rows) > 1 else 0
        now = min(wall_clock(trail.zone or None), *(run.end for run in runs))  # either may be wrong
        trail.prune(now, max(PRUNED_SPAN, 2 * added))

    def close(self) -> None:
        if self._trail is not None:
            self._trail.close()


def _rows(runs: list[JobRun]) -> pd.DataFrame:
    """The readings of all. Of a tag that several read, the longest."""
    tags = dict(sorted((pair for run in runs for pair in run.readings()), key=lambda pair: len(pair[1].times)))
    names = list(dict.fromkeys(tag for run in runs for tag in run.tags))
    times = union([*(run.new_times for run in runs), *(own.times for own in tags.values())])
    table = np.full((len(times), len(names)), np.nan)
    for column, name in enumerate(names):
        table[times.searchsorted(tags[name].times), column] = tags[name].values
    return pd.DataFrame(table, times, names)


def _not_in(trail: Trail, rows: pd.DataFrame) -> pd.DataFrame:
    """Exports overlap: only the rows and the values that the trail lacks."""
    if rows.index.empty:
        return rows
    steps = trail.steps_after(trail.last_step(int(rows.index[0]) - 1))
    had = merged(map(as_frame, joined([step.readings for step in steps])))
    rows = rows.where(had.reindex(index=rows.index, columns=rows.columns).isna())
    return rows[rows.notna().any(axis=1) | ~rows.index.isin(had.index)]
