"""Starting the service: which faults stop it, and which it waits out.

While a server boots it may refuse a login or lack its nodes, and a share that is not mounted looks like a wrong path.
No answer tells these from a slip in the site file. That the same settings have started before does.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event

from mts_torch.errors import InputError
from mts_torch.files import InUseError, locked, replacing
from mts_torch.sensor.model.network_member import Factories
from mts_torch.service.clock import Clock
from mts_torch.service.cycle import Service, no_estimate
from mts_torch.service.deployment import Deployed, load_models, resume
from mts_torch.service.links import Outage
from mts_torch.service.opcua.certificates import make_certificate
from mts_torch.service.page import server as page
from mts_torch.service.plant import Plant, plant_of
from mts_torch.service.settings import password
from mts_torch.service.site import Site
from mts_torch.service.trail.store import Trail

LAST_SITE = "site.sha256"  # in the state folder: of the settings of the last start
RETRY_SECONDS = 5
log = logging.getLogger(__name__)


@contextmanager
def alone_in(state: Path) -> Iterator[None]:
    with ExitStack() as held:
        try:
            held.enter_context(locked(state / "service", wait=0))
        except InUseError:
            raise InputError(f"Another service or job is using {state}. Stop it, or give another state.") from None
        yield


def started(site: Site, trail: Trail, stop: Event, networks: Factories | None) -> tuple[Service, Clock] | None:
    """All that can be wrong with the site is found before anything is written, a first certificate aside.

    It waits for a trail that fails, since the sensors' state is in it. None if `stop` comes first.
    """
    _require_passwords(site)
    last, digest = site.state / LAST_SITE, hashlib.sha256(repr(site).encode()).hexdigest().encode()
    unchanged, plant, told = last.is_file() and last.read_bytes() == digest, None, ""
    with ExitStack() as links:
        while True:
            clock = Clock(site.period)  # anew, since the machine's may be set during the wait
            try:
                with in_section("trail", has_run=unchanged):
                    trail.database.reach()
                trail.check()
                models = load_models(site, trail, clock.now(), networks)
                if plant is None:  # only once, since each try is a login
                    plant = plant_of(site, [own.model.sensor for own in models])
                    for link in plant.links().values():
                        links.callback(link.close)
                    _try_links(site, plant, has_run=unchanged and all(own.version.file for own in models))
                    _say_bad(plant, models, clock.now())
                trail.open()
                service = Service(site, plant, trail, resume(site, trail, models, clock.now()), clock)
                break
            except Outage as error:
                if str(error) != told:
                    log.warning("%s The service starts once the audit trail works.", told := str(error))
            if stop.wait(RETRY_SECONDS):
                return None
        links.pop_all()
    if not unchanged:
        with suppress(OSError, InputError), replacing(last) as (draft,):  # without it the next start is only stricter
            draft.write_bytes(digest)
    return service, clock


@contextmanager
def in_section(name: str, *, has_run: bool = False) -> Iterator[None]:
    """Names the section of the site file in an error. With settings that have run, any refusal is an `Outage`."""
    try:
        yield
    except InputError as error:
        raise (Outage if has_run or isinstance(error, Outage) else InputError)(f"{name}: {error}") from None


def _require_passwords(site: Site) -> None:
    """Waiting would not bring one that the environment lacks."""
    sections: dict[str, object] = {"tags": site.tags.opcua or site.tags.sql, "trail": site.trail}
    sections |= {"lab": site.lab and site.lab.sql, "publish": site.publish and site.publish.opcua}
    for name, section in sections.items():
        with in_section(name):
            password(getattr(section, "password_env", None))


def _try_links(site: Site, plant: Plant, *, has_run: bool) -> None:
    for server in site.tags.opcua, site.publish.opcua if site.publish else None:
        if server is not None:
            make_certificate(server, site.state)
    if site.page is not None:
        page.check(site.page)
    for name, link in plant.links().items():
        try:
            with in_section(name, has_run=has_run):
                link.check()
        except Outage as error:
            log.warning("%s The service starts, and keeps trying.", error)


def _say_bad(plant: Plant, models: Sequence[Deployed], now: int) -> None:
    """A run that was killed has left its last status standing."""
    if plant.publisher is not None:
        with suppress(InputError):
            plant.publisher.write({own.version.target: no_estimate(now, "") for own in models}, None)
