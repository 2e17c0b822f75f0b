"""`mts backtest`: files to estimates, metrics and a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import BACKTEST_FILES, describe_backtest, progress_bars, protect, write_backtest
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_sensor_arguments, make_sensor
from mts_torch.files import replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=f"for {', '.join(BACKTEST_FILES)}")
    parser.add_argument(
        "--split", "--until", metavar="TIME", help="where training ends; by default after 60%% of the lab results"
    )
    add_sensor_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    paths = [arguments.out / name for name in BACKTEST_FILES]
    protect([*arguments.files, arguments.config, arguments.reference], [arguments.out, *paths])
    with replacing(*paths) as drafts:
        record = read_record(arguments)
        sensor, reference = make_sensor(arguments)

        from mts_torch.sensor.backtest import backtest

        with progress_bars() as progress:
            result = backtest(sensor, record, arguments.split, reference=reference, progress=progress)
        write_backtest(result, record, drafts)
    describe_backtest(result, arguments.out)
