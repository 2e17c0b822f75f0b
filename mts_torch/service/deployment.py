"""From the site's model files and the trail to sensors that stand where they stood at the last cycle."""

import hashlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mts_torch.errors import InputError
from mts_torch.records.clock import describe_duration, describe_time
from mts_torch.sensor.cycled import CycledSensor
from mts_torch.sensor.loading import load_sensor
from mts_torch.sensor.model.network_member import Factories
from mts_torch.sensor.periods import longest_hold
from mts_torch.service.model_clock import ModelClock
from mts_torch.service.running import RunningSensor
from mts_torch.service.site import Site
from mts_torch.service.trail.entries import Entries, Event, Version
from mts_torch.service.trail.store import Trail
from mts_torch.service.worker import passing_over_errors
from mts_torch.storage.model_file import to_bytes

STEPS_AT_ONCE = 2000


class Deployed(NamedTuple):
    """A model as it was saved, with its version. That has no `file` if the site's model is new to the trail."""

    model: CycledSensor
    version: Version


def load_models(site: Site, trail: Trail, now: int, networks: Factories | None) -> list[Deployed]:
    """For each of the site's files, the latest version that descends from it; else the file itself. Writes nothing."""
    latest = {version.target: version for version in trail.versions(kept=True)} if trail.database.identity() else {}
    by_origin, found = {version.origin: version for version in latest.values()}, dict[str, tuple[Path, Deployed]]()
    for path in site.sensors:
        with path.open("rb") as file:
            origin = hashlib.file_digest(file, "sha256").hexdigest()
        if (version := by_origin.get(origin)) is not None:
            model = CycledSensor(load_sensor(site.state / version.file, networks=networks))
        else:
            model = CycledSensor(load_sensor(path, networks=networks))
            version = Version(model.config.target, now, "deployed", "", 0, origin, model.now)
            _refuse_future(path, model, site, now)
        if version.target in found:
            raise InputError(f"{found[version.target][0]} and {path} both estimate {version.target!r}. Keep one.")
        found[version.target] = path, Deployed(model, version)
    return [deployed for _, deployed in found.values()]


def resume(site: Site, trail: Trail, models: Sequence[Deployed], now: int) -> list[RunningSensor]:
    """Record the start and any new model, and take each model through the steps that came after it."""
    sensors, entries = [], Entries(events=[_start_event(trail, now)])
    for model, version in models:
        if not version.file:
            step = trail.last_step(until=_present(model, site))
            version = version._replace(file=trail.write_model(version.target, to_bytes(model.sensor)), step=step)
            entries.versions.append(version)
            entries.events.append(Event(now, version.target, "deployed", f"Its file's SHA-256 is {version.origin}."))
        sensors.append(RunningSensor(model, version, site.timezone))
    trail.record([entries])
    steps = trail.steps_after(min(sensor.version.step for sensor in sensors))
    while batch := list(islice(steps, STEPS_AT_ONCE)):
        for sensor in sensors:
            sensor.catch_up(batch)
    for sensor in sensors:
        with passing_over_errors():
            sensor.model.warm()
    return sensors


def _present(model: CycledSensor, site: Site) -> int:
    return ModelClock(None if model.config.zone else site.timezone, model.now).to_utc(model.now)


def _refuse_future(path: Path, model: CycledSensor, site: Site, now: int) -> None:
    if (ahead := _present(model, site) - now) > max(longest_hold(model.config), site.period):
        end = describe_time(now + ahead, site.timezone)
        raise InputError(
            f"The data of {path} ends {describe_duration(ahead)} from now, at {end}. "
            "Check the site's timezone, and this machine's clock."
        )


def _start_event(trail: Trail, now: int) -> Event:
    kinds = [kind for kind in trail.events("")["kind"] if kind in ("started", "restarted", "stopped")]
    if not kinds:
        return Event(now, "", "started", "")
    return Event(now, "", "restarted", "" if kinds[-1] == "stopped" else "The last run ended without a stop.")
