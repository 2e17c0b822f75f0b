"""`mts backtest`: files to estimates, metrics and a report."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import describe_failures, describe_fit, keep_apart, progress_bars, protect, say, target_paths
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_sensor_arguments, make_group, sensor_options
from mts_torch.errors import PartialFailure
from mts_torch.files import replacing

if TYPE_CHECKING:
    from mts_torch.records.record import Record
    from mts_torch.sensor.backtest import Backtest

BACKTEST_FILES = ("estimates.csv", "metrics.json", "report.html")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=f"for {', '.join(BACKTEST_FILES)}")
    parser.add_argument(
        "--split", "--until", metavar="TIME", help="where training ends; by default after 60%% of the lab results"
    )
    add_sensor_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> int:
    options = sensor_options(arguments)
    folders = target_paths(arguments.out, list(options))
    paths = [folder / name for folder in folders for name in BACKTEST_FILES]
    protect([*arguments.files, arguments.config, arguments.reference], [*folders, *paths])
    keep_apart(arguments.files, arguments.out)
    with replacing(*paths) as drafts:
        record = read_record(arguments, targets=options)
        group, reference = make_group(options, arguments.reference)
        try:
            with progress_bars() as progress:
                results, failures = group.backtest(record, arguments.split, reference=reference, progress=progress), {}
        except PartialFailure as error:
            results, failures = error.results, error.failures
        for place, target in enumerate(options):
            own = drafts[place * len(BACKTEST_FILES) :][: len(BACKTEST_FILES)]
            if target in results:
                write_backtest(results[target], record, own)
            for draft in own if target in failures else []:
                draft.unlink()
    for target, folder in zip(options, folders, strict=True):
        if target in results:
            describe_backtest(results[target], folder)
    return describe_failures(failures)


def write_backtest(result: "Backtest", record: "Record", drafts: list[Path], credit: str = "") -> None:
    """Write the three files of BACKTEST_FILES."""
    from mts_torch.report.backtest_page import render
    from mts_torch.report.csv_file import write_csv

    estimates, metrics, page = drafts
    write_csv(result.estimates, estimates)
    metrics.write_text(json.dumps(result.metrics, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    page.write_text(render(result, record.notes, credit), encoding="utf-8")


def describe_backtest(result: "Backtest", folder: Path) -> None:
    from mts_torch.report.backtest_text import summary

    describe_fit(result.sensor)
    for line in summary(result):
        say(line)
    say(f"Report: {folder / 'report.html'}")
