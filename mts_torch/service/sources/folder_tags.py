"""Tags from a folder of exports."""

import time
from pathlib import Path

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.arrays import Times
from mts_torch.records.clock import to_index
from mts_torch.records.record import Record
from mts_torch.service.links import Needs, Readings
from mts_torch.service.settings import SECOND
from mts_torch.service.sources.folder import Export, Folder
from mts_torch.service.sources.handout import Handout, after, check_size, overlaid

CLOCK_ERROR = 600 * SECOND


class FolderTags:
    polled = False

    def __init__(self, folder: Path, needs: Needs, zone: str) -> None:
        self._handout, self._path, self._needs, self._zone = Handout(needs, zone), folder, needs, zone
        self._folder, self._floor = self._watch(), 0
        self._rows: dict[str, Readings] = {}  # by file, oldest first: those that are yet to be given

    def check(self) -> list[str]:
        now, recent, seen = time.time_ns(), overlaid(self._handout.tags, []), set[str]()
        for floor in (now - self._handout.overlap, 0):  # the old files too, if a tag is in no other
            for export in (folder := self._watch()).changes(floor):
                seen.update(name for record in export.records for name in record)
                recent = overlaid(recent.tags, [recent, self._readings(export, now)])
                recent = after(recent, int(recent.times.max(initial=0)) - self._handout.overlap)
            if seen.issuperset(self._needs.required):
                break
        problems, place = list(folder.problems.values()), f"The folder {self._path}"
        if folder.refusal and not seen.issuperset(self._needs.required):
            raise InputError(folder.refusal)
        if not seen:
            return [f"{place} has no exports yet of any tag that the sensors read.", *problems]
        return self._handout.findings(recent, place, seen) + problems

    def read(self, since: int, now: int) -> Readings:
        floor = self._handout.floor(since, now)
        if floor < self._floor - CLOCK_ERROR:  # sensors that were rolled back need rows that were let go
            self._folder = self._watch()
        self._floor, cells = floor, 0
        try:
            for export in self._folder.changes(floor):
                self._rows.pop(export.name, None)
                self._rows[export.name] = rows = overlaid(
                    self._handout.tags, [after(self._readings(export, now), floor)]
                )
                check_size(cells := cells + rows.values.size)
        except InputError:
            if cells:
                self._folder, self._rows = self._watch(), {}
            raise
        readings = self._handout.take(list(self._rows.values()), since, now)
        floor, names = self._handout.latest(since), self._folder.names
        self._rows = {
            name: own for name, rows in self._rows.items() if name in names and len(own := after(rows, floor))
        }
        return readings

    def faults(self) -> dict[str, str]:
        return self._handout.faults() | self._folder.problems

    def close(self) -> None:
        """No file is kept open."""

    def _watch(self) -> Folder:
        return Folder(self._path, self._needs, self._zone, self._handout.tags, self._needs.required)

    def _readings(self, export: Export, now: int) -> Readings:
        parts = []
        for record in export.records:
            for name, channel in record.channels.items():
                times = _in_their_autumn_hour(record, channel.times, min(now, export.modified))
                valid = ~np.isnan(channel.values)
                parts.append(Readings((name,), times[~valid], channel.values[~valid, None]))
                parts.append(Readings((name,), times[valid], channel.values[valid, None]))
        return overlaid(tuple(dict.fromkeys(part.tags[0] for part in parts)), parts)


def _in_their_autumn_hour(record: Record, times: Times, written: int) -> Times:
    """Times that were guessed to be in the repeated hour's second run are in its first, if the file is older."""
    if not record.provenance.guessed_autumn_hour:
        return times
    first = to_index(times, record.zone).tz_localize(None).tz_localize(record.zone, np.ones(len(times), bool)).asi8
    return first if times[first != times].max(initial=0) > written + CLOCK_ERROR else times
