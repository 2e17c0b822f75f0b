"""`mts demo`: a simulated plant, its backtest and the report; or the service on that plant."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.backtest import BACKTEST_FILES, describe_backtest, write_backtest
from mts_torch.cli.output import progress_bars, say
from mts_torch.cli.sensor_options import add_device_argument
from mts_torch.cli.serve import log_to_the_terminal, say_now
from mts_torch.errors import InputError
from mts_torch.extras import needing_serve
from mts_torch.files import replacing

CREDIT = "A simulated reactor with 30 minutes of dead time, a fouling catalyst, and a lab that reports 2 hours late."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("mts-demo"), metavar="DIR", help="default: mts-demo")
    add_device_argument(parser)
    parser.add_argument("--live", action="store_true", help="run the plant as an OPC UA server, and the service on it")
    parser.add_argument("--port", type=int, help="of the live page; default: 8750, and 0 takes a free one")
    parser.add_argument("--seconds", type=float, help="stop the live demo after so long; default: at Ctrl-C")


def run(arguments: Namespace) -> None:
    if arguments.live:
        _serve(arguments)
    elif arguments.port is not None or arguments.seconds is not None:
        raise InputError("--port and --seconds belong to the live demo. Add --live.")
    else:
        _backtest(arguments)


def _serve(arguments: Namespace) -> None:
    if not 0 <= (arguments.port or 0) < 2**16:
        raise InputError(f"--port is {arguments.port}. Give a number from 0 to 65535.")
    if arguments.seconds is not None and not arguments.seconds > 0:
        raise InputError(f"--seconds is {arguments.seconds:g}. Give a number above 0.")
    with needing_serve("mts demo --live"):
        from mts_torch.service.demo.live import watch
        from mts_torch.service.page.settings import Page

    log_to_the_terminal()
    page = Page() if arguments.port is None else Page(port=arguments.port)
    watch(arguments.out / "demo_live", page, arguments.seconds, say_now, arguments.device)


def _backtest(arguments: Namespace) -> None:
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
