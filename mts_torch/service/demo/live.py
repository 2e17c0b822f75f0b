"""`mts demo --live`: the service on the simulated reactor, at a pace to watch."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import yaml

from mts_torch.errors import InputError
from mts_torch.files import InUseError, locked
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.demo.plant import LivePlant
from mts_torch.service.demo.playback import Playback
from mts_torch.service.page import server
from mts_torch.service.page.settings import Page
from mts_torch.service.run import serve
from mts_torch.service.settings import SECOND
from mts_torch.service.site import Site, read_site
from mts_torch.simulate.reactor import reactor
from mts_torch.storage.model_file import save

PERIOD, PLANT_PERIOD = SECOND // 2, "15min"
TRAINING_ROWS, DAYS = 2000, 365
HEADING = "# Written by `mts demo --live`, whose next run replaces this folder.\n"


def watch(
    folder: Path, page: Page, seconds: float | None, say: Callable[[str], None], device: str | None = None
) -> None:
    """Fit a sensor, and serve it for `seconds` or until it is stopped. Everything is kept in `folder`."""
    stop = threading.Event()
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder, wait=0))
        except InUseError:
            raise InputError(f"Another demo is running in {folder}. Stop it, or give another --out.") from None
        _check_port(page)
        _clear(folder)
        say("A simulated reactor runs two hours in four seconds, and its lab reports about every eight seconds.")
        say("Watch for a wild result, a corrected one, a voided one, and a thermometer that fails for a while.")
        site = held.enter_context(_reactor_site(folder, page, device))
        say(f"The site file is {folder / 'site.yaml'}. Ctrl-C stops the plant and the service.")
        if seconds is not None:
            timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), stop.set)
            held.callback(timer.cancel)
            timer.start()
        serve(site, stop, say)
    say(f"What it issued and learnt: mts history {folder / 'state'} --out DIR")


def _check_port(page: Page) -> None:
    try:
        server.check(page)
    except InputError as error:
        raise InputError(str(error).replace("page.port", "--port")) from None


def _clear(folder: Path) -> None:
    """Each run is a new plant, which the last run's sensor would not follow."""
    site = folder / "site.yaml"
    if folder.exists() and any(folder.iterdir()):
        if not (site.is_file() and site.read_bytes().startswith(HEADING.strip().encode())):
            raise InputError(f"{folder} was not made by the demo, which would replace it. Give another --out.")
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    site.write_text(HEADING, encoding="utf-8")


@contextmanager
def _reactor_site(folder: Path, page: Page, device: str | None) -> Iterator[Site]:
    plant = reactor(DAYS, period=PLANT_PERIOD)
    playback = Playback(plant, TRAINING_ROWS, PERIOD, failing_tag="reactor_temperature", lab_errors=True)
    sensor = SoftSensor(plant.target, pd.Timedelta(playback.delay_rows * PERIOD), spec=(None, 9), device=device)
    with LivePlant(playback, folder / "lims.db") as live:
        save(sensor.fit(playback.training_record()), folder / "sensor.mts")
        tree = {"state": "state", "sensors": ["sensor.mts"], **live.sections(folder), "page": {"port": page.port}}
        (folder / "site.yaml").write_text(HEADING + yaml.dump(tree, sort_keys=False, width=120), encoding="utf-8")
        yield read_site(folder / "site.yaml")
