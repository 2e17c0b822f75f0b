"""`mts fit`: files to a saved soft sensor for each target."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import (
    check_endings,
    describe_failures,
    describe_fit,
    progress_bars,
    protect,
    say,
    target_paths,
)
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_sensor_arguments, make_group, sensor_options
from mts_torch.errors import PartialFailure
from mts_torch.files import locked, replacing

if TYPE_CHECKING:
    from mts_torch.sensor.soft_sensor import SoftSensor


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="the model file to write; a folder for several targets"
    )
    parser.add_argument("--until", metavar="TIME", help="use only what was known by then")
    add_sensor_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> int:
    options = sensor_options(arguments)
    paths = dict(zip(options, target_paths(arguments.out, list(options), ".mts"), strict=True))
    protect([*arguments.files, arguments.config, arguments.reference], paths.values())
    check_endings(paths.values(), ".mts")
    with ExitStack() as locks, replacing(*paths.values()) as drafts:
        record = read_record(arguments, targets=options)
        group, reference = make_group(options, arguments.reference)
        failures = {}
        try:
            with progress_bars() as progress:
                group.fit(record, arguments.until, reference=reference, progress=progress)
        except PartialFailure as error:
            failures = error.failures

        from mts_torch.storage.model_file import to_bytes

        for target, draft in zip(options, drafts, strict=True):
            if target in failures:
                draft.unlink()
            else:
                draft.write_bytes(to_bytes(group.sensors[target]))
        locks.enter_context(locked(*paths.values()))  # or a running job would save the old model over the new
    for target in (target for target in options if target not in failures):
        describe_fit(group.sensors[target])
        _describe_cautions(group.sensors[target])
        say(f"Model: {paths[target]}")
    return describe_failures(failures)


def _describe_cautions(sensor: "SoftSensor") -> None:
    from mts_torch.sensor.backtest.explanation import explain
    from mts_torch.sensor.backtest.timing import timing_cautions

    mixture = sensor.snapshot().mixture
    for sentence in timing_cautions(mixture.config, explain(mixture, by_period=False)):
        say(f"  ! {sentence}")
