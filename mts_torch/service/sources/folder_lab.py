"""Lab results from a folder of exports."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mts_torch.errors import InputError
from mts_torch.records.channel import Channel
from mts_torch.records.labs.filling import ColumnHistory, filling_now, results_in
from mts_torch.records.labs.interpolated import filled_rows
from mts_torch.service.links import LabRow, Listing, Needs
from mts_torch.service.settings import SECOND
from mts_torch.service.sources.folder import Export, Folder
from mts_torch.service.sources.results import checked_windows, findings, uncorrected

QUIET = SECOND  # a file that is half written would void the results that it has yet to list
Sample = tuple[str, int]  # an analysis and a sample time


@dataclass
class _Listed:
    """What one file says.

    Attributes:
        withdrawn: By sample, the values that it marks as cancelled; NaN for any.
        span: From its first sample to its last. It is empty if the file is cut short, or holds results between samples.
        earlier: The samples that it has listed, now or before it was written again.
    """

    modified: int
    rows: list[LabRow] = field(default_factory=list)
    withdrawn: dict[Sample, list[float]] = field(default_factory=dict)
    span: range = range(0)
    earlier: set[Sample] = field(default_factory=set)


class FolderLab:
    """A result's key starts with its file's name, so that its removal from that file shows after a restart too."""

    def __init__(self, folder: Path, needs: Needs, zone: str) -> None:
        self._needs, self._zone = needs, zone
        self._folder = Folder(folder, needs, zone, needs.analyses, needs.analyses, QUIET)
        self._files: dict[str, _Listed] = {}  # also those that are gone, whose corrections still hold
        self._histories: dict[str, ColumnHistory] = {}
        self._standing: list[LabRow] = []

    def check(self) -> list[str]:
        for since in checked_windows():
            trial = FolderLab(self._folder.path, self._needs, self._zone)
            if rows := trial.read(since).rows:
                break
        if trial._folder.refusal and not rows:
            raise InputError(trial._folder.refusal)
        problems = list(trial.faults().values())
        return findings(rows, self._needs.analyses, f"The folder {self._folder.path}", self._zone) + problems

    def read(self, since: int) -> Listing:
        # A held column goes on from one file to the next, in whichever order they were copied.
        if exports := sorted(self._folder.changes(since), key=lambda export: _span(export).start):
            for export in exports:
                self._take(export, since)
            self._files = {
                name: file for name, file in self._files.items() if any(time >= since for _, time in file.earlier)
            }
            self._standing = _standing(self._files.values())
        files, rows = dict(self._files), [row for row in self._standing if row.sampled >= since]
        listed = {row[:2] for row in rows}

        def covers(row: LabRow) -> bool:
            own = row.key.rpartition("#")[0]
            return row.sampled >= since and (
                row[:2] in listed
                or any(
                    _is_among(row.value, file.withdrawn.get(row[:2], []))
                    or (row.sampled in file.span and (name == own or row[:2] in file.earlier))
                    for name, file in files.items()
                )
            )

        return Listing(rows, covers)

    def faults(self) -> dict[str, str]:
        """By file, why all or part of it is left out."""
        return dict(self._folder.problems)

    def close(self) -> None:
        """No file is kept open."""

    def _take(self, export: Export, since: int) -> None:
        before = self._files.get(export.name, _Listed(0))
        file, is_listed = _Listed(export.modified), True
        channels = {name: (own, record) for record in export.records for name, own in record.channels.items()}
        for name, (channel, record) in channels.items():
            results = self._results(channel)
            is_listed &= not results.recovered
            delay, periods = record.held_delay * results.recovered, channel.stated_periods()
            known = results.times if results.known is None and delay else results.known
            for row, (time, value) in enumerate(zip(results.times.tolist(), results.values.tolist(), strict=True)):
                reported = None if known is None else int(known[row])
                key = f"{export.name}#{time}:{row - results.times.searchsorted(time)}:{name.replace('#', '')}"
                file.rows.append(LabRow(name, time - delay, value, reported, key, periods.get((time, value))))
            for time, value in channel.withdrawn:
                file.withdrawn.setdefault((name, time), []).append(value)
        file.span = _span(export) if export.is_whole and is_listed else range(0)
        # What has only left the file's span stands as it stood, cancelled or not.
        now = {row[:2] for row in file.rows} | file.withdrawn.keys()
        file.rows += [row for row in before.rows if row.sampled not in file.span and row[:2] not in now]
        file.rows = [row for row in file.rows if row.sampled >= since]
        file.withdrawn |= {
            own: values for own, values in before.withdrawn.items() if own not in now and own[1] >= since
        }
        file.earlier = {own for own in before.earlier | now if own[1] >= since}
        self._files[export.name] = file

    def _results(self, channel: Channel) -> Channel:
        """The results in a column, which a historian may have held or interpolated."""
        if channel.filling is None:
            return channel.sampled()
        column, history = (channel.times, channel.values), self._histories.get(channel.name, ColumnHistory.empty())
        filling = filling_now(channel.filling, *column, history)
        if filling.kind == "listed":
            results, found = channel.sampled(), (channel.times[:0], channel.values[:0])
            results = results.take(~filled_rows(results.times, results.values)) if filling.bridged else results
        else:
            found = results_in(filling, *column, history)
            results = replace(channel, times=found[0], values=found[1], known=None, exported=found[1])
        self._histories[channel.name] = history.continued(filling, column, found, int(channel.times[-1]))
        return results


def _span(export: Export) -> range:
    channels = [channel for record in export.records for channel in record.channels.values()]
    times = [int(time) for own in channels for time in (own.times[0], own.times[-1])]
    return range(min(times), max(times) + 1) if times else range(0)


def _is_among(value: float, withdrawn: list[float]) -> bool:
    return any(own == value or math.isnan(own) for own in withdrawn)


def _standing(files: Iterable[_Listed]) -> list[LabRow]:
    """For each sample, the results of the latest export that has it, unless an earlier one's were reported later."""
    samples: dict[Sample, list[LabRow]] = {}
    for file in sorted(files, key=lambda file: file.modified):
        for sample, values in file.withdrawn.items():
            samples[sample] = [row for row in samples.get(sample, []) if not _is_among(row.value, values)]
        own: dict[Sample, list[LabRow]] = {}
        for row in uncorrected(file.rows):
            own.setdefault(row[:2], []).append(row)
        for sample, rows in own.items():
            before = samples.get(sample)
            if not before or (before[0].reported or 0) <= (rows[0].reported or math.inf):
                samples[sample] = rows
    return sorted((row for rows in samples.values() for row in rows), key=lambda row: row.sampled)
