"""What one sensor's part of a scheduled `mts predict` adds to the trail."""

import math
from collections.abc import Iterator
from hashlib import sha256

import numpy as np
import pandas as pd

from mts_torch.records.clock import wall_clock
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Arrivals, Times
from mts_torch.sensor.serving.delivery import deliver
from mts_torch.sensor.serving.exports import Receipt, checked_export
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.links import LabRow, Output
from mts_torch.service.trail.entries import Entries, Event, ResultEntry, Version
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.job_restore import restored
from mts_torch.service.trail.store import Trail


class JobRun:
    """One sensor's part of a run: made before the sensor takes the export, and finished after.

    Attributes:
        sensor: The one to run. After a rollback it is not the one that was given.
        notes: What to tell the user of that.
    """

    def __init__(self, trail: Trail, model: bytes, sensor: SoftSensor, record: Record) -> None:
        self.target, self.notes, self._trail = sensor.fitted_state().config.target, list[str](), trail
        self._model, self._digest = model, sha256(model).hexdigest()
        versions = trail.versions(self.target)
        since = [version for version in versions if version.kind in ("deployed", ROLLED_BACK)]
        self._current = versions[-1] if versions and self._digest in versions[-1].job_files else None
        if since and since[-1].kind == ROLLED_BACK and self._digest in since[-1].job_files:
            self._current = versions[-1]
            self.notes.append(f"Carried on from the rollback to version {since[-1].restores}.")
            sensor = restored(trail, self._current, sensor)
        self.sensor, state = sensor, sensor.fitted_state()
        self._config, self._anchor, self._tunings = state.config, state.now, state.mixture.tunings
        self.tags = list(state.config.offer.measured)
        self._delivery = deliver(state.config, state.labs.columns, checked_export(state, record))
        self._coming = {(own.sampled, own.value): own for own in (*self._delivery.results, *state.labs.waiting)}
        self._stored = set(zip(state.labs.table.sampled.tolist(), state.labs.table.reading.tolist(), strict=True))

    def finish(self, estimates: pd.DataFrame, receipt: Receipt, saved: bytes) -> None:
        """`saved` is the model file of the sensor as it now stands."""
        self.start, self.end, self._saved = receipt.start.value, receipt.end.value, saved
        self._estimates = estimates[estimates["status"] != "training"]
        self.results = self._new(list(self._entries(receipt)))

    @property
    def new_times(self) -> Times:
        return self._delivery.rows(self.start + 1, self.end).times

    def readings(self) -> Iterator[tuple[str, Arrivals]]:
        """Each tag's in the new rows, and its earlier ones that may have come late."""
        deployed = min(self.start, self._anchor if self._current is None else self._current.anchor)
        for tag, delay in self._config.offer.measured.items():
            channel = self._delivery.record.channels[tag]
            first = max(deployed - delay + 1, self.start - self._trail.settings.keep_readings)
            yield tag, Arrivals(channel.times, channel.values).between(first, None).present()

    def entries(self, before: int, after: int) -> Entries:
        """All but the steps. `before` and `after` are the last step without them and with them."""
        issued, table = wall_clock(self._trail.zone or None), self._estimates
        columns = (table.get(name, pd.Series(math.nan, table.index)).tolist() for name in Output._fields[1:])
        outputs = map(Output, table.index.asi8.tolist(), *columns)
        entries, version = Entries(estimates=[(self.target, output, issued) for output in outputs]), self._current
        if version is None:
            file = self._trail.write_model(self.target, self._model)
            version = Version(self.target, self._anchor, "deployed", file, before, self._digest, self._anchor)
            entries.versions.append(version)
            entries.events.append(
                Event(self._anchor, self.target, "deployed", f"Its file's SHA-256 is {self._digest}.")
            )
        kind, text = self._news()
        if kind != "checkpoint":
            entries.events.append(Event(self.end, self.target, kind, text))
        file = self._trail.write_model(self.target, self._saved)
        files = f"{self._digest} {sha256(self._saved).hexdigest()}"
        entries.versions.append(
            Version(self.target, self.end, kind, file, after, version.origin, version.anchor, job_files=files)
        )
        return entries

    def _news(self) -> tuple[str, str]:
        """Without a new result, a tuning is that of an earlier run over the same rows."""
        state, before = self.sensor.fitted_state(), self._config
        tags, earlier = ([own.tags[column] for column in own.candidates] for own in (state.config, before))
        if self.results and (taken := [tag for tag in tags if tag not in earlier]):
            return "fitted anew", f"It now reads {', '.join(taken)}."
        return ("re-tuned" if self.results and state.mixture.tunings > self._tunings else "checkpoint"), ""

    def _entries(self, receipt: Receipt) -> Iterator[ResultEntry]:
        """A result that waits for its time is entered by the run that learns it."""
        labs, times = self.sensor.fitted_state().labs.table, self._delivery.rows(self.start + 1, None).times
        expected = dict(zip(zip(labs.sampled.tolist(), labs.reading.tolist(), strict=True), labs.expected, strict=True))
        times = np.append(times, max(self.end, times.max(initial=self.end)) + self._config.basis.period)
        sampled_times = receipt.results.index.asi8.tolist()
        earlier = self._trail.standing(min(sampled_times)) if sampled_times else []
        standing = self._stored | {(row.sampled, row.value) for row in earlier if row.analysis == self.target}
        for sampled, (value, fate) in zip(sampled_times, receipt.results.itertuples(index=False), strict=True):
            row, known = LabRow(self.target, sampled, value), int(times[0])
            if fate == "withdrawn":
                yield ResultEntry(row, True, known, fate, math.nan)
            elif fate != "waiting":
                if (result := self._coming.get((sampled, value))) is not None:
                    row = row._replace(reported=result.known if result.reported else None, period=result.period)
                    known = int(times[times[:-1].searchsorted(result.known)])
                replaced = {key for key in standing if key[0] == sampled} if fate == "correction" else set()
                for _, old in sorted(replaced - {(sampled, value)}):
                    standing.remove((sampled, old))
                    said = f"withdrawn: corrected to {value:g}"
                    yield ResultEntry(LabRow(self.target, sampled, old), True, known, said, math.nan)
                standing.add((sampled, value))
                yield ResultEntry(row, False, known, fate, expected.get((sampled, value), math.nan))

    def _new(self, entries: list[ResultEntry]) -> list[ResultEntry]:
        """Those of the results that do not end up as the trail has them already."""
        if not entries:
            return []
        known = self._trail.results(self.target, min(entry.row.sampled for entry in entries))
        gone = known["withdrawn"].notna() | (known["fate"] == ROLLED_BACK)
        had = dict(zip(zip(known["sampled"], known["value"], strict=True), gone, strict=True))
        ends = {(entry.row.sampled, entry.row.value): entry.withdrawn for entry in entries}
        return [entry for entry in entries if had.get(key := (entry.row.sampled, entry.row.value)) != ends[key]]
