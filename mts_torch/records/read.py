"""Files and DataFrames as one Record."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from mts_torch.errors import InputError, out_of_memory
from mts_torch.records.channel import Channel
from mts_torch.records.clock import named_zone, to_duration
from mts_torch.records.conventions import Conventions
from mts_torch.records.formats.delimited import read_delimited
from mts_torch.records.formats.frames import read_frame, read_parquet
from mts_torch.records.formats.sections import sections, stacked, upright
from mts_torch.records.formats.sources import Source, find_sources
from mts_torch.records.formats.workbook import read_workbook
from mts_torch.records.grid import Grid
from mts_torch.records.labs.columns import recover_lab_columns
from mts_torch.records.layout.blocks import Block, read_blocks
from mts_torch.records.layout.merge import merge
from mts_torch.records.layout.survey import survey
from mts_torch.records.limits import check_tags
from mts_torch.records.names import fold
from mts_torch.records.options import NoRowsError, NoTableError, Notes, NoTimesError, Options, quote
from mts_torch.records.provenance import Provenance, file_stamps, held_on_to
from mts_torch.records.record import Record
from mts_torch.records.times.clocks import Clock, find_clocks
from mts_torch.records.times.day_order import settle_day_and_month
from mts_torch.records.times.undated import UndatedTimer
from mts_torch.records.times.zones import checked_zone, common_zone
from mts_torch.records.values.sentinels import blank_sentinels

Readable: TypeAlias = str | PathLike[str] | pd.DataFrame | pd.Series
# The options that say something of the plant, and so hold for its later exports. Other choices are kept as decisions.
LASTING = ("timezone", "time_column", "reported_column", "tag_column", "encoding", "missing", "keep", "held_delay")
DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    NotImplementedError,
    CalamineError,
    pa.ArrowException,
)


def read(*sources: Readable, like: Any = None, **options: Any) -> Record:
    """Read plant exports as they come: text, Excel, Parquet, archives, folders and DataFrames.

    Args:
        sources: Tags and lab results, together or apart, in any order.
        like: A fitted sensor, stream or group. The sources are read as its training data was, which a short export
            cannot show by itself. `options` overrule it.
        options: The attributes of `mts_torch.records.options.Options`, such as `timezone` and `day_first`.

    Returns:
        Every channel at its own times. `notes` lists each decision that was made.

    Raises:
        InputError: A source cannot be read, or can be read in two ways. The message names the remedy.
    """
    if not sources:
        raise InputError("There is nothing to read. Name at least one file.")
    given, conventions = Options(**options), _conventions(like)
    stated = {name: value for name, value in options.items() if not _is_unset(value)}
    settings = Options(**conventions.options | stated, decisions=conventions.decisions) if conventions else given
    settings = replace(settings, timezone=settings.timezone and checked_zone(settings.timezone))
    kept = tuple(map(held_on_to, sources))
    stamps, reader = file_stamps(kept), _Reader(settings, given)
    channels, zone = reader.channels(sources)
    notes, found = reader.notes, Record(channels)
    verbatim = found.select(given.keep) if given.keep else [name for name in channels if settings.kept(name)]
    for name in verbatim:
        channels[name] = replace(channels[name], verbatim=True)
    for name, codes in blank_sentinels(list(channels.values()), settings, notes).items():
        channels[name] = replace(channels[name], sentinels=tuple(map(float, codes)))
    recover_lab_columns(channels, found.select(settings.lab), notes)
    lasting, stated = _lasting(replace(settings, keep=verbatim), zone), stated | {"like": conventions}
    provenance = Provenance(
        kept, stamps, stated, lasting, notes.decisions, frozenset(reader.columns), notes.guessed_autumn_hour
    )
    return Record(
        channels, zone, notes.lines(), to_duration(settings.held_delay or 0), bool(reader.untimed), provenance
    )


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


def _conventions(like: Any) -> Conventions | None:
    conventions = getattr(like, "conventions", like)
    if not isinstance(conventions, Conventions | None):
        raise InputError(f"like is a {type(like).__name__}. Give a fitted soft sensor, or its stream or group.")
    return conventions


def _lasting(options: Options, zone: str | None) -> dict[str, Any]:
    """The LASTING options that are set, as plain data."""
    values = {name: getattr(options, name) for name in LASTING}
    values["timezone"] = options.timezone or named_zone(zone)
    values["missing"] = [float(number) for number in options.missing]
    values["held_delay"] = (delay := to_duration(options.held_delay or 0)) and f"{delay}ns"
    return {name: value for name, value in values.items() if value}


@dataclass
class _Reader:
    options: Options
    given: Options  # without what `like` adds
    columns: set[str] = field(default_factory=set)
    notes: Notes = field(default_factory=Notes)
    untimed: list[NoTimesError] = field(default_factory=list)  # of the sources whose rows were numbered
    timed: bool = False  # some source has times

    def channels(self, sources: tuple[Readable, ...]) -> tuple[dict[str, Channel], str | None]:
        """All sources' channels, and their zone."""
        timer = UndatedTimer(self.options, self.notes)
        clocks = []
        for number, source in enumerate(sources, 1):
            try:
                clocks += self._clocks(source, f"table {number}", timer)
            except NoRowsError as error:
                if not self.options.skip_empty or (number == len(sources) and not clocks):
                    raise
                self._skip(error)
        if self.untimed and self.timed:
            raise self.untimed[0]  # nothing says how the two line up
        if self.untimed:
            self.notes.add("No times, so the rows are taken as evenly spaced and in order", "--period gives them times")
        self._check_chosen_columns(clocks)
        self.columns = {fold(column.name) for clock in clocks for column in clock.grid.columns}
        settle_day_and_month(clocks, self.options, self.notes)
        self.options = survey(clocks, self.options)
        stamps = [(clock.grid.name, time.stamps) for clock in clocks for time in clock.time_columns()]
        zone = None if self.untimed else self.options.timezone or common_zone(stamps, self.notes)
        first, blocks = clocks[0].grid.name, []
        del stamps
        while clocks:  # each table's cells are let go once they are channels
            blocks += self._blocks(clocks.pop(0), zone)
        if not any(block.channels for block in blocks):
            raise InputError(f"{first} has times but no values. Export it again, and check the tags.")
        return merge(blocks, self.notes), zone

    def _clocks(self, source: Readable, frame_name: str, timer: UndatedTimer) -> list[Clock]:
        """One source's clocks. Its files and sheets without timed values are skipped, unless that is all of them."""
        clocks, skipped, untimed = [], [], []
        for grid in self._grids(source, frame_name):
            try:
                if isinstance(grid, NoTableError):
                    raise grid
                if not len(grid):
                    raise NoRowsError(f"{grid.name} has no rows of data. Export it again, and check the period.")
                for section in sections(upright(grid, self.notes), self.notes):
                    table = stacked(section, self.notes)
                    if self.options.most_tags:  # the first column may be the time, as a number
                        check_tags(sum(column.has_numbers() for column in table.columns[1:]), self.options.most_tags)
                    try:
                        clocks += find_clocks(table, timer, self.options, self.notes)
                    except NoTimesError as error:
                        untimed.append((table, error))
            except NoTableError as error:
                skipped.append(error)
        self.timed |= bool(clocks)
        numbering = self.options.number_rows and not clocks
        for table, no_times in untimed:
            (self.untimed if numbering else skipped).append(no_times)
            clocks += find_clocks(table, timer.number, self.options, self.notes) if numbering else []
        if not clocks:
            most_telling = max(skipped, key=lambda error: "--period" in str(error), default=None)
            raise most_telling or InputError(f"{source} holds no files or sheets. Check the path.")
        for problem in skipped:
            self._skip(problem)
        return clocks

    def _skip(self, problem: NoTableError) -> None:
        self.notes.add("Skipped", str(problem).partition(". ")[0].rstrip("."))

    def _grids(self, source: Readable, frame_name: str) -> Iterator[Grid | NoTableError]:
        if isinstance(source, pd.DataFrame | pd.Series):
            yield read_frame(source, frame_name, self.options)
            return
        if not isinstance(source, str | PathLike):
            raise InputError(f"A {type(source).__name__} cannot be read. Give paths or DataFrames, one an argument.")
        name = str(source)
        try:
            for file in find_sources(Path(source).expanduser()):
                name = file.name
                yield from self._file_grids(file)
        except (*DAMAGE, OSError) as error:
            if out_of_memory(error):
                raise
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"{name} cannot be read: {error.strerror}. Check it and its permissions.") from error
            raise InputError(f"{name} is damaged or cut short ({error}). Copy or export it again.") from error

    def _file_grids(self, file: Source) -> Iterator[Grid | NoTableError]:
        try:
            if file.name.endswith(".mts"):
                raise NoTableError(f"{file.name} is a model, not an export. Give the files of tags and lab results.")
            if file.kind == "workbook":
                yield from read_workbook(file, self.options, self.notes)
            else:
                yield (read_parquet if file.kind == "parquet" else read_delimited)(file, self.options, self.notes)
        except NoTableError as error:
            yield error

    def _blocks(self, clock: Clock, zone: str | None) -> list[Block]:
        try:
            return list(read_blocks(clock, zone, self.options, self.notes))
        except NoTableError as error:
            if not clock.grid.optional:
                raise
            self._skip(error)
            return []

    def _check_chosen_columns(self, clocks: list[Clock]) -> None:
        times = [part.name for clock in clocks for time in clock.time_columns() for part in time.parts]
        others = [column.name for clock in clocks for column in clock.columns]
        for option, name, names in (
            ("--time-column", self.given.time_column, times),
            ("--reported-column", self.given.reported_column, times),
            ("--tag-column", self.given.tag_column, others),
        ):
            if name and fold(name) not in map(fold, names):
                known = quote(list(dict.fromkeys(column.name for clock in clocks for column in clock.grid.columns)), 12)
                raise InputError(f"No file has a column {name!r} that fits {option}. The columns are {known}.")
