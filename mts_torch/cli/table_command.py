"""What `mts impute`, `denoise`, `select`, `check` and `modes` share: files to one table, and results to a folder."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import keep_apart, protect, say
from mts_torch.cli.reading import add_reading_arguments, print_notes, read_files
from mts_torch.cli.sensor_options import add_device_argument
from mts_torch.files import replacing
from mts_torch.records.limits import MAX_TABLE_TAGS

if TYPE_CHECKING:
    from mts_torch.records.record import Record
    from mts_torch.records.table import Table

RESULT, REPORT = "result.csv", "report.html"


def add_table_arguments(parser: ArgumentParser, *more_files: str) -> None:
    """Add FILE..., --out, --tags, --recipe, --seed, --device and the reading options."""
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help=f"the folder for {', '.join((RESULT, *more_files, REPORT))}",
    )
    add("--tags", nargs="+", metavar="TAG", help="the tags to work on; by default all but lab columns and states")
    add("--recipe", choices=["default", "paper"], default="default", help="paper: the method as it was published")
    add("--seed", type=int, default=0, help="the seed of every random choice; 0 by default")
    add_device_argument(parser)
    add_reading_arguments(parser)


@contextmanager
def writing(arguments: Namespace, *more_files: str) -> Iterator[dict[str, Path]]:
    """Yield a draft path by name for RESULT, REPORT and `more_files`. All take their places in --out, or none."""
    names = [RESULT, *more_files, REPORT]
    paths = [arguments.out / name for name in names]
    protect(arguments.files, [arguments.out, *paths])
    keep_apart(arguments.files, arguments.out)
    with replacing(*paths) as drafts:
        yield dict(zip(names, drafts, strict=True))


def read_tags(arguments: Namespace, *, named: bool) -> "Record":
    """Read the files. Unless the tags to work on are `named`, too many are refused as soon as that shows."""
    return read_files(arguments, number_rows=True, most_tags=None if named else MAX_TABLE_TAGS)


def read_table(arguments: Namespace, *, every_value: bool = False) -> "Table":
    """The files as one table; see `tabulate`. Files without times are taken in the order of their rows."""
    from mts_torch.records.table import tabulate

    table = tabulate(read_tags(arguments, named=bool(arguments.tags)), arguments.tags, every_value=every_value)
    print_notes(table.notes)
    return table


def name_report(arguments: Namespace) -> None:
    say(f"Report: {arguments.out / REPORT}")
