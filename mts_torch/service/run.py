"""Starting, checking and stopping the service."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from threading import Event, current_thread, main_thread

import torch

from mts_torch.errors import InputError
from mts_torch.files import InUseError, locked
from mts_torch.records.clock import describe_duration, describe_time
from mts_torch.sensor.model.network_member import Factories
from mts_torch.service.clock import Clock
from mts_torch.service.cycle import Service, no_estimate
from mts_torch.service.deployment import load_models, resume
from mts_torch.service.links import Outage
from mts_torch.service.opcua.certificates import make_certificate
from mts_torch.service.page import server as page
from mts_torch.service.plant import Plant, plant_of
from mts_torch.service.site import Site
from mts_torch.service.trail.store import Trail

SWITCH_SECONDS = 0.0005  # for how long the learner or the page may keep the interpreter from the cycle
TRAIL_RETRY_SECONDS = 5
log = logging.getLogger(__name__)


def serve(
    site: Site, stop: Event | None = None, say: Callable[[str], None] = print, *, networks: Factories | None = None
) -> None:
    """Run a site's sensors until `stop` is set; in the main thread, also until Ctrl-C or SIGTERM.

    Args:
        say: Is told what runs, and the page's address.
        networks: As in `mts.load`.
    """
    stop = stop or Event()
    with ExitStack() as held:
        held.enter_context(_sharing_the_interpreter())
        trail = held.enter_context(closing(Trail(site.state, site.trail, site.timezone)))
        if not _wait_for(trail, stop):
            return
        service, clock = _start(site, trail, networks, held)
        held.enter_context(_stopping_on_signals(stop))
        held.callback(service.close)
        line = f"Running {', '.join(service.view.sensors)} every {describe_duration(site.period)}."
        if site.page is not None:
            line += f" The page is at {held.enter_context(page.serving(site.page, service))}"
        say(line)
        clock.start()
        while (tick := clock.wait(stop)) is not None:
            service.cycle(tick)


def check(site: Site, *, networks: Factories | None = None) -> Iterator[str]:
    """Try the models, every connection, node and query, the trail and the page's port. Writes nothing."""
    with closing(Trail(site.state, site.trail, site.timezone)) as trail:
        yield from trail.check()
        models = load_models(site, trail, time.time_ns(), networks)
    for model, version in models:
        present = describe_time(model.now, model.config.zone)
        yield f"{version.target} {'carries on' if version.file else 'starts'} from {present}."
    plant = plant_of(site, [own.model.sensor for own in models])
    for name, link in plant.links().items():
        with closing(link), _in_section(name):
            yield from link.check()
    if site.lab is None:
        yield "There is no lab section, so the sensors will learn nothing."
    if site.page is not None:
        yield from page.check(site.page)


def _wait_for(trail: Trail, stop: Event) -> bool:
    """The sensors' state is in it, and after a power cut its server may come up last. False if `stop` comes first."""
    for attempt in count():
        try:
            with _in_section("trail"):
                trail.database.reach()
            break
        except Outage as error:
            if not attempt:
                log.warning("%s The service starts once it answers.", error)
        if stop.wait(TRAIL_RETRY_SECONDS):
            return False
    return True


def _start(site: Site, trail: Trail, networks: Factories | None, held: ExitStack) -> tuple[Service, Clock]:
    """All that can be wrong with the site is found before anything is written, a first certificate aside."""
    clock = Clock(site.period)
    try:
        held.enter_context(locked(site.state / "service", wait=0))
    except InUseError:
        raise InputError(f"Another service or job is using {site.state}. Stop it, or give another state.") from None
    trail.check()
    models = load_models(site, trail, clock.now(), networks)
    plant = plant_of(site, [own.model.sensor for own in models])
    with ExitStack() as links:
        for link in plant.links().values():
            links.callback(link.close)
        _try_links(site, plant)
        if plant.publisher is not None:  # a run that was killed has left its last status standing
            with suppress(InputError):
                plant.publisher.write({own.version.target: no_estimate(clock.now(), "") for own in models}, None)
        trail.open()
        service = Service(site, plant, trail, resume(site, trail, models, clock.now()), clock)
        links.pop_all()
    return service, clock


def _try_links(site: Site, plant: Plant) -> None:
    for server in site.tags.opcua, site.publish.opcua if site.publish else None:
        if server is not None:
            make_certificate(server, site.state)
    if site.page is not None:
        page.check(site.page)
    for name, link in plant.links().items():
        try:
            with _in_section(name):
                link.check()
        except Outage as error:
            log.warning("%s The service starts, and keeps trying.", error)


@contextmanager
def _in_section(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (Outage if isinstance(error, Outage) else InputError)(f"{name}: {error}") from None


@contextmanager
def _sharing_the_interpreter() -> Iterator[None]:
    """The cycle and the learner each get one core, and the cycle never waits long for its turn."""
    threads, interval = torch.get_num_threads(), sys.getswitchinterval()
    torch.set_num_threads(1)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # or each full collection would walk through all of torch
    try:
        yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(threads)
        sys.setswitchinterval(interval)


@contextmanager
def _stopping_on_signals(stop: Event) -> Iterator[None]:
    """So that the cycle under way is finished."""
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ():
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield
