"""`mts demo`: a simulated plant, its backtest and the report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.backtest import BACKTEST_FILES, describe_backtest, write_backtest
from mts_torch.cli.output import progress_bars, say
from mts_torch.cli.sensor_options import add_device_argument
from mts_torch.files import replacing

CREDIT = "A simulated reactor with 30 minutes of dead time, a fouling catalyst, and a lab that reports 2 hours late."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("mts-demo"), metavar="DIR", help="default: mts-demo")
    add_device_argument(parser)


def run(arguments: Namespace) -> None:
    import mts_torch as mts
    from mts_torch.simulate.reactor import reactor

    plant = reactor()
    sensor = mts.SoftSensor(plant.target, plant.lab_delay, device=arguments.device)
    # Not sensors.csv and lab.csv, which could be the user's own.
    sensors, lab = arguments.out / "demo_sensors.csv", arguments.out / "demo_lab.csv"
    with replacing(sensors, lab, *(arguments.out / name for name in BACKTEST_FILES)) as drafts:
        plant.sensors.to_csv(drafts[0])
        plant.lab.to_csv(drafts[1])
        record = mts.read(plant.sensors, plant.lab)
        with progress_bars() as progress:
            result = mts.backtest(sensor, record, progress=progress)
        write_backtest(result, record, drafts[2:], CREDIT)
    say(CREDIT)
    describe_backtest(result, arguments.out)
    say(f"The same from files: mts backtest {sensors} {lab} --target {plant.target} --lab-delay 2h --out DIR")
