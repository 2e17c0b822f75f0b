"""The options and the step that every command that reads files shares."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from mts_torch.records.record import Record

BRIEF_NOTES = 8
BRIEF_WIDTH = 200


def add_reading_arguments(parser: ArgumentParser, *, required: bool = True, first_row: str = "--start") -> None:
    """Add FILE... and the options that settle what a file leaves open. `first_row` frees --start for another use."""
    count = "+" if required else "*"
    parser.add_argument("files", nargs=count, metavar="FILE", help="CSV, text, Excel, Parquet, gzip, zip, or a folder")
    group = parser.add_argument_group("reading (needed only where a message asks)")
    add = group.add_argument
    add("--timezone", metavar="ZONE", help="the zone of times without an offset, and of the output: Europe/Berlin")
    order = group.add_mutually_exclusive_group().add_argument
    order("--day-first", action="store_const", const=True, help="01/02/2024 is 1 February")
    order("--month-first", action="store_const", const=False, dest="day_first", help="01/02/2024 is 2 January")
    add("--period", metavar="DURATION", help="the time between rows, for files with no time column: 1min")
    add(first_row, dest="start", default="2000-01-01", metavar="TIME", help="the time of the first row of such files")
    add("--time-column", metavar="NAME", help="the column that says when each value was sampled")
    add("--reported-column", metavar="NAME", help="the column that says when each lab result was reported")
    add("--tag-column", metavar="NAME", help="in a table with one value a row, the column that names the tag")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where 1,234 could be read both ways")
    add("--encoding", metavar="NAME", help="the encoding of text files, if names come out garbled: cp1251")
    add(
        "--quality",
        metavar="CONVENTION",
        help="what quality codes mean: opc-da, opc-ua, zero-good, one-good or good=3,7",
    )
    add("--missing", type=float, action="append", default=[], metavar="NUMBER", help="a number that means no value")
    add("--keep", action="append", default=[], metavar="TAG", help="take this tag's numbers exactly as they stand")
    add("--lab", action="append", default=[], metavar="TAG", help="this tag is a held or interpolated lab column")
    add("--held-delay", metavar="DURATION", help="such columns show each result this long after sampling")


def read_files(arguments: Namespace, **options: Any) -> "Record":
    """Read the files that a command names."""
    from mts_torch.records.read import read

    return read(
        *arguments.files,
        timezone=arguments.timezone,
        day_first=arguments.day_first,
        period=arguments.period,
        start=arguments.start,
        tag_column=arguments.tag_column,
        time_column=arguments.time_column,
        reported_column=arguments.reported_column,
        decimal=arguments.decimal,
        encoding=arguments.encoding,
        quality=arguments.quality,
        missing=arguments.missing,
        keep=arguments.keep,
        lab=arguments.lab,
        held_delay=arguments.held_delay,
        **options,
    )


def read_record(arguments: Namespace, *, targets: Iterable[str] = (), **options: Any) -> "Record":
    """`read_files`, with the reader's decisions printed briefly to stderr."""
    record = read_files(arguments, **options)
    print_notes(record.notes)
    for target in (channel.name for channel in map(record.get, targets) if channel):
        values, results = len(record[target]), len(record.results(target).values)
        if results < values:
            others = "the others are held or interpolated between them (unless --keep TAG)"
            print_notes([f"Of the {values:,} values of {target}, {results:,} are lab results; {others}."])
    return record


def print_notes(notes: list[str]) -> None:
    """The first few notes, shortened, on stderr."""
    notes = [note if len(note) <= BRIEF_WIDTH else f"{note[: BRIEF_WIDTH - 3]}..." for note in notes]
    if len(notes) > BRIEF_NOTES:
        notes[BRIEF_NOTES:] = [f"{len(notes) - BRIEF_NOTES} more; `mts inspect` lists them all."]
    for note in notes:
        print(printable(f"note: {note}", sys.stderr), file=sys.stderr)


def printable(text: str, stream: TextIO) -> str:
    """Text from a user's file, with escapes for control characters and for what the stream cannot encode."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
