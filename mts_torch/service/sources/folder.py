"""The new and changed exports in a folder, read as the models' training data was."""

import logging
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mts_torch.errors import InputError
from mts_torch.records.cells.units import same_unit
from mts_torch.records.conform import conform
from mts_torch.records.conventions import Conventions
from mts_torch.records.formats.sources import find_sources, visible
from mts_torch.records.options import NoRowsError, NoTableError
from mts_torch.records.read import DAMAGE, read
from mts_torch.records.record import Record
from mts_torch.service.links import Needs, Outage
from mts_torch.service.settings import SECOND

logger = logging.getLogger(__name__)
TEMPORARY = re.compile(r".*(\.(te?mp|part(ial)?|filepart|crdownload|swp|bak|lock)|~)|.*\.tmp\..*", re.IGNORECASE)
OPTION_ADVICE = re.compile(r"(?<=\. )[^.]* --[a-z].*")  # the reader names options that the service lacks
CLOCK_ERROR = 86400 * SECOND  # of the machine that dates the files
FINISHED = 5 * SECOND  # without a change, after which a last line that has no line break is taken to be whole
LINE_BYTES = 2**20


class Export(NamedTuple):
    """One file as it is now.

    Attributes:
        records: For each way of reading it, the wanted channels that it has, under the models' names.
        is_whole: It does not end in the middle of a line.
    """

    name: str
    modified: int
    records: list[Record]
    is_whole: bool


@dataclass
class _File:
    """`stamp` is its time and size, `noticed` when that was first seen, and `due` how old it must be to be read."""

    stamp: tuple[int, int]
    noticed: int
    due: int | None

    @property
    def age(self) -> int:
        return max(time.time_ns() - self.stamp[0], time.monotonic_ns() - self.noticed)


class Folder:
    """Reads each export in a folder when it is new or has changed.

    Attributes:
        problems: By file, why all or part of it is left out.
        refusal: The last problem with a table that does not fit the models, or is damaged.
    """

    def __init__(
        self, path: Path, needs: Needs, zone: str, wanted: Collection[str], needed: Collection[str], quiet: int = 0
    ) -> None:
        """Nothing is read yet.

        Args:
            needed: Those of the `wanted` channels in whose unit a change refuses the file. Others are left out then.
            quiet: For how long a file must have been unchanged.
        """
        self.path, self._zone, self._wanted, self._needed, self._quiet = path, zone, set(wanted), set(needed), quiet
        self._ways = _ways_of_reading(needs)
        self._files: dict[str, _File] | None = None
        self._end_lines: set[bytes] = set()  # the first lines of the kinds of file that end in a line break
        self.problems: dict[str, str] = {}
        self.refusal = ""

    @property
    def names(self) -> Collection[str]:
        return self._files or {}

    def changes(self, floor: int) -> Iterator[Export]:
        """Those since the last call, oldest first. Files that were there at first are skipped if older than `floor`."""
        stamps, earlier, files = self._stamps(), self._files, {}
        for name, stamp in stamps.items():
            known, is_old = (earlier or {}).get(name), earlier is None and stamp[0] < floor - CLOCK_ERROR
            fresh = _File(stamp, time.monotonic_ns(), None if is_old else self._quiet)
            files[name] = known if known and known.stamp == stamp else fresh
        self._files, self.problems = files, {name: why for name, why in self.problems.items() if name in files}
        for name, file in sorted(files.items(), key=lambda item: item[1].stamp[0]):
            if file.due is not None and file.age >= file.due and (export := self._export(name, file)):
                yield export

    def _stamps(self) -> dict[str, tuple[int, int]]:
        def fail(error: OSError) -> None:
            if Path(error.filename) == self.path:
                is_wrong = isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError)
                raise (InputError if is_wrong else Outage)(
                    f"The folder {self.path} cannot be read: {error.strerror}. Check its path and its permissions."
                )

        found = [Path(top, name) for top, _, names in os.walk(self.path, onerror=fail) for name in names]
        stamps = {}
        for name in visible([file.relative_to(self.path).as_posix() for file in found]):
            try:
                state = (self.path / name).stat()
            except OSError:  # it has just gone
                continue
            if state.st_size and not TEMPORARY.fullmatch(name):
                stamps[name] = state.st_mtime_ns, state.st_size
        return stamps

    def _export(self, name: str, file: _File) -> Export | None:
        """It is read from a copy, which cannot change meanwhile and can be cut."""
        path, export, problem, file.due = self.path / name, None, "", None
        with TemporaryDirectory(prefix="mts-") as scratch:
            copy = Path(scratch, path.name)
            try:
                shutil.copyfile(path, copy)
                is_finished = file.age >= FINISHED and copy.stat().st_size == file.stamp[1]
                if not (is_whole := self._drop_cut_line(copy, is_finished)):
                    problem = f"{path} ends in the middle of a line, which is left out. End it with a line break."
                    file.due = None if is_finished else FINISHED
                export = Export(name, file.stamp[0], [self._record(copy, way) for way in self._ways], is_whole)
            except NoRowsError:
                pass
            except OSError as error:  # on Windows, its writer may have locked it
                problem, file.due = f"{path} cannot be read: {error.strerror}. Check its permissions.", self._quiet
            except Exception as error:  # one file must not stop the others, whatever is wrong with it
                problem = OPTION_ADVICE.sub("Export it as the training data was.", str(error))
                problem = problem.replace(str(copy), str(path)) if str(copy) in problem else f"{path}: {problem}"
                self.refusal = self.refusal if isinstance(error, NoTableError) else problem
        if problem and problem != self.problems.get(name):
            logger.log(logging.INFO if file.due == FINISHED else logging.WARNING, "%s", problem)
        self.problems = {own: why for own, why in (self.problems | {name: problem}).items() if why}
        return export

    def _drop_cut_line(self, copy: Path, is_finished: bool) -> bool:
        """Whether a file is whole. Packed and binary files show by themselves that they are not.

        A last line without a line break may lack some digits. It counts only if the file has stopped changing, it has
        all its cells, and no file with this header has ended in a line break.
        """
        try:
            source = next(find_sources(copy), None)
        except DAMAGE:  # the reader will say so
            return True
        if source is None or source.kind != "text" or source.path is None:
            return True
        with copy.open("r+b") as stream:
            header, size = stream.readline(LINE_BYTES), stream.seek(0, os.SEEK_END)
            stream.seek(max(size - LINE_BYTES, 0))
            before, last = [b"", *stream.read().splitlines(keepends=True)][-2:]
            last = last.removeprefix(b"\0") if header.startswith(b"\xff\xfe") else last  # half of UTF-16's line break
            if not last.strip(b"\x1a") or last.endswith((b"\n", b"\r")):
                self._end_lines.add(header)
                return True
            separator = max(b";\t|,", key=header.count)
            if is_finished and header not in self._end_lines and last.count(separator) >= before.count(separator):
                return True
            stream.truncate(size - len(last))
        return False

    def _record(self, path: Path, way: Conventions) -> Record:
        record = read(path, like=way, timezone=way.options.get("timezone") or self._zone)
        needed = [name for name in way.tags if name in self._needed]
        record = conform(record, way, needed, needed)
        channels = {
            name: channel
            for name, channel in record.channels.items()
            if name in self._wanted and len(channel.times) and same_unit(channel.unit, way.tags[name].unit)
        }
        return replace(record, channels=channels)


def _ways_of_reading(needs: Needs) -> list[Conventions]:
    """The sensors' conventions. Those that were fitted on one record share one, in which each has its own target."""
    ways: list[Conventions] = []
    for config in needs.configs:
        own, target = config.conventions, config.target
        alike = [way for way in ways if replace(way, tags={}) == replace(own, tags={})]
        if alike:
            alike[0].tags.update(own.tags | alike[0].tags | {target: own.tags[target]})
        else:
            ways.append(replace(own, tags=dict(own.tags)))
    return ways
