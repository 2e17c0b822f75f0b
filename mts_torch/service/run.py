"""Running and checking the service."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from threading import Event, current_thread, main_thread

import torch

from mts_torch.records.clock import describe_duration, describe_time
from mts_torch.sensor.model.network_member import Factories
from mts_torch.service.deployment import load_models
from mts_torch.service.page import server as page
from mts_torch.service.plant import plant_of
from mts_torch.service.site import Site
from mts_torch.service.start import alone_in, in_section, started
from mts_torch.service.trail.store import Trail

SWITCH_SECONDS = 0.0005  # for how long the learner or the page may keep the interpreter from the cycle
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
        held.enter_context(alone_in(site.state))
        if (start := started(site, trail, stop, networks)) is None:
            return
        service, clock = start
        held.enter_context(_stopping_on_signals(stop))
        held.callback(service.close)
        line = f"Running {', '.join(service.view.sensors)} every {describe_duration(site.period)}."
        if site.page is not None:
            line += f" The page is at {held.enter_context(page.serving(site.page, service))}"
        say(line)
        clock.start()
        try:
            while (tick := clock.wait(stop)) is not None:
                service.cycle(tick)
        except Exception:  # a lack of memory too, which `mts` would end with the status of a refused start
            log.exception("A cycle ended in an error:")
            raise RuntimeError("The service has failed, and may be started again. The log has the cause.") from None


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
        with closing(link), in_section(name):
            yield from link.check()
    if site.lab is None:
        yield "There is no lab section, so the sensors will learn nothing."
    if site.publish is not None and site.publish.heartbeat is None:
        yield "There is no publish.heartbeat, so the control system cannot tell when the service has died."
    if site.page is not None:
        yield from page.check(site.page)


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
