"""The audit database and the model files of a state folder."""

import json
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pandas as pd
from sqlalchemy import Select, func, select

from mts_torch.errors import InputError
from mts_torch.files import distinct_names, replacing
from mts_torch.service.links import LabRow, Outage
from mts_torch.service.settings import SECOND
from mts_torch.service.trail import journal, retention, tables, versions
from mts_torch.service.trail.connection import AuditDatabase, read_note
from mts_torch.service.trail.entries import Entries, Event, Step, Version
from mts_torch.service.trail.fates import Result, follow, result_table
from mts_torch.service.trail.settings import TrailSettings

MODELS = "models"
OWN_FILE = re.compile(r".+-[0-9a-f]{12}\.mts|\..+\.(tmp|lock)")  # a model, or what a killed write left of one
FRAME_ROWS = 50_000  # that are Python objects at once
PRUNED_SPAN = 300 * SECOND
ESTIMATE_TYPES = {"time": "int64", "estimate": float, "lower": float, "upper": float, "status": str, "reason": str}
ESTIMATE_TYPES |= {"off_spec": float, "issued": "int64"}


class Trail:
    """One thread at a time may write, and any may read. A database or disk that fails raises `Outage`.

    Until it is opened it only reads.

    Attributes:
        zone: That in which its times are shown; "" for a job whose times have none, and are kept as they are.
        database: Its `transaction()` serves other queries on `tables`.
    """

    def __init__(self, folder: Path, settings: TrailSettings, zone: str) -> None:
        self.folder, self.settings, self.zone = folder, settings, zone
        self.database = AuditDatabase(folder, settings)

    @classmethod
    def at(cls, folder: Path) -> Self:
        """The trail that a service or job has kept in a state folder."""
        if (note := read_note(folder)) is None:
            raise InputError(
                f"{folder} holds no audit trail. Name the `state` of a site file, or the --trail of `mts predict`."
            )
        trail = cls(folder, note.settings, note.zone)
        if trail.database.identity() is None:
            raise InputError(f"The audit trail of {folder} is not in {trail.database.name}. Restore that database.")
        return trail

    def check(self) -> list[str]:
        """Try the database and the folder without writing."""
        nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"The state folder {self.folder} cannot be written. Check {nearest}, or choose another.")
        if (file := self.database.file) and file.parent != self.folder.absolute() and not file.parent.is_dir():
            raise Outage(f"There is no folder {file.parent} for the audit trail. Make it, or mend trail.url.")
        if (note := read_note(self.folder)) and (note.zone == "") != (self.zone == ""):
            raise InputError(
                f"The audit trail in {self.folder} is one of times {'with' if note.zone else 'without'} a zone, "
                "and these differ. Choose another folder."
            )
        if self.database.identity() is not None:
            return [f"The audit trail in {self.database.name} has {self.last_step():,} steps."]
        if self._model_files():
            raise InputError(
                f"{self.folder} has running models, but their audit trail is not in {self.database.name}. "
                "Restore that database, or move the folder away to start again."
            )
        return [f"The audit trail will be made in {self.database.name}."]

    def open(self) -> None:
        """Make the folder and the tables if need be, and remove model files that no version names."""
        self.check()
        self.database.create(self.zone)
        self._remove(self._model_files() - {version.file for version in self.versions(kept=True)})

    def close(self) -> None:
        self.database.close()

    def record(self, entries: Sequence[Entries]) -> None:
        """All or nothing, and harmless to repeat. An estimate for a target and time that it has stays as it is."""
        steps = [step for own in entries for step in own.steps]
        rows = {
            tables.tag_lists: [journal.tag_list_row(tags) for tags in {step.readings.tags for step in steps}],
            tables.steps: [journal.step_row(step) for step in steps],
            tables.results: [row for step in steps for row in journal.result_rows(step)],
            tables.estimates: [
                {"target": target, **output._asdict(), "issued": issued}
                for own in entries
                for target, output, issued in own.estimates
            ],
            tables.events: [
                {**event._asdict(), "digest": journal.digest(ascii((int(event.time), *event[1:])))}
                for own in entries
                for event in own.events
            ],
        }
        new, dropped = defaultdict(list), []
        for version in (version for own in entries for version in own.versions):
            new[version.target].append(version)
        with self.database.transaction() as connection:
            for table in (table for table in rows if rows[table]):
                connection.execute(self.database.insert_new(table), rows[table])
            for target in new:
                dropped += versions.add(connection, self.folder, target, new[target])
        self._remove(dropped)

    def write_model(self, target: str, contents: bytes) -> str:
        """Put a model file on disk under a new name, for a `Version`. Any thread may call it."""
        file = f"{MODELS}/{distinct_names([target])[0]}-{secrets.token_hex(6)}.mts"
        with self.database.failing():
            (self.folder / MODELS).mkdir(exist_ok=True)
            with replacing(self.folder / file) as (draft,):
                draft.write_bytes(contents)
        return file

    def prune(self, now: int, span: int = PRUNED_SPAN) -> None:
        """Delete a little of what is past its retention: at most the oldest `span` of it."""
        targets = self.targets()
        with self.database.transaction() as connection:
            retention.prune(connection, self.settings, now, span, targets)

    def last_step(self, until: int | None = None) -> int:
        """The number of the last step, or of the last one before any row later than `until`; 0 for none."""
        steps = tables.steps.c
        if until is not None and (later := self._scalar(select(func.min(steps.number)).where(steps.last_time > until))):
            return later - 1
        return self._scalar(select(func.max(steps.number))) or 0

    def steps_after(self, number: int) -> Iterator[Step]:
        """Of a step that is pruned, only the results are left. No transaction stays open between steps."""
        while True:
            with self.database.transaction() as connection:
                page = journal.read_page(connection, number)
            if not page:
                return
            yield from page
            number = page[-1].number

    def has_steps_for(self, target: str, after: int) -> bool:
        """Whether the readings are kept that the target's results since a step were learnt with."""
        steps, results = tables.steps.c, tables.results.c
        last = self._scalar(select(func.max(results.step)).where(results.analysis == target)) or 0
        kept = self._scalar(select(func.count(steps.number)).where(steps.number.between(after + 1, last)))
        return kept >= last - after

    def tags(self) -> list[str]:
        """All that it has had readings of."""
        with self.database.transaction() as connection:
            lists = sorted(map(json.loads, connection.scalars(select(tables.tag_lists.c.names))), key=len)
        return list(dict.fromkeys(chain.from_iterable(reversed(lists))))

    def standing(self, since: int) -> list[LabRow]:
        """The results sampled at or after `since` that were entered, whatever their fate, and not withdrawn."""
        return [result.row for result in self._results(tables.results.c.sampled >= since) if result.withdrawn is None]

    def targets(self) -> list[str]:
        """All that have estimates or versions."""
        target = tables.estimates.c.target
        with self.database.transaction() as connection:
            found = set(connection.scalars(select(tables.versions.c.target).distinct()))
            last = ""  # from one to the next along the index, since DISTINCT would read every estimate
            while (last := connection.scalar(select(func.min(target)).where(target > last))) is not None:
                found.add(last)
        return sorted(found)

    def versions(self, target: str | None = None, *, kept: bool = False) -> list[Version]:
        """By target, oldest first; with `kept`, only those whose files are kept."""
        with self.database.transaction() as connection:
            return versions.listed(connection, target, kept=kept)

    def restorable(self, target: str) -> list[Version]:
        """Those that a rollback can go back to."""
        return [version for version in self.versions(target, kept=True) if version.kind != "checkpoint"]

    def current(self, target: str) -> Version | None:
        """The version to carry on from: the last one recorded."""
        return next(reversed(self.versions(target, kept=True)), None)

    def estimates(self, target: str, start: int | None = None, end: int | None = None) -> pd.DataFrame:
        """The fields of `Output` and `issued` as columns, in time order. Times are integers, and both ends count."""
        table = tables.estimates.c
        query = select(*(table[name] for name in ESTIMATE_TYPES)).where(table.target == target).order_by(table.time)
        return self._frame(query.where(*_within(table.time, start, end)), ESTIMATE_TYPES)

    def results(self, target: str, start: int | None = None) -> pd.DataFrame:
        """By sample time, a row for each result: sampled, value, text, reported, known, expected, fate, withdrawn.

        `fate` is its latest, and `withdrawn` the time at which it was taken back, if it was. The times that may be
        missing are of the type Int64. The row's `key` and `period` follow, and `own_fate`, which ignores rollbacks.
        """
        table = tables.results.c
        results = self._results(table.analysis == target, *_within(table.sampled, start))
        return result_table(results, versions.skipped_steps(self.versions(target)))

    def events(self, target: str | None = None, start: int | None = None) -> pd.DataFrame:
        """The fields of `Event`, in the order recorded; for a target, its own and the site's."""
        table = tables.events.c
        query = select(*(table[name] for name in Event._fields)).where(*_within(table.time, start))
        if target is not None:
            query = query.where(table.target.in_([target, ""]))
        return self._frame(query.order_by(table.number), dict.fromkeys(Event._fields, str) | {"time": "int64"})

    def _results(self, *conditions: Any) -> list[Result]:
        with self.database.transaction() as connection:
            rows = connection.execute(select(tables.results).where(*conditions)).all()
        rows = sorted(rows, key=lambda row: (row.step, row.position))  # ORDER BY would tempt SQLite to read them all
        return follow((row.step, journal.result_entry(row)) for row in rows)

    def _scalar(self, query: Select[Any]) -> Any:
        with self.database.transaction() as connection:
            return connection.scalar(query)

    def _frame(self, query: Select[Any], types: dict[str, Any]) -> pd.DataFrame:
        with self.database.transaction() as connection:
            parts = connection.execute(query.execution_options(yield_per=FRAME_ROWS)).partitions()
            frames = [pd.DataFrame(rows, columns=list(types)).astype(types) for rows in chain([[]], parts)]
        return pd.concat(frames, ignore_index=True)

    def _model_files(self) -> set[str]:
        return {f"{MODELS}/{path.name}" for path in (self.folder / MODELS).glob("*") if OWN_FILE.fullmatch(path.name)}

    def _remove(self, files: Iterable[str]) -> None:
        for file in files:
            with suppress(OSError):  # the next start tries again
                (self.folder / file).unlink()


def _within(time: Any, start: int | None, end: int | None = None) -> list[Any]:
    return ([] if start is None else [time >= start]) + ([] if end is None else [time <= end])
