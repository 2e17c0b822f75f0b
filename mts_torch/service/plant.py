"""A site's links to the plant, made for what its sensors need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from mts_torch.errors import InputError
from mts_torch.records.clock import describe_duration
from mts_torch.sensor.periods import longest_hold
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.links import LabSource, Needs, Publisher, TagSource
from mts_torch.service.logins import Logins
from mts_torch.service.opcua.publisher import OpcUaPublisher
from mts_torch.service.opcua.tags import OpcUaSource
from mts_torch.service.site import Site
from mts_torch.service.sources.sql_lab import SqlLab


@dataclass(frozen=True)
class Plant:
    """`lab_inputs` has the delay of each of the lab's analyses that some sensor reads as a tag."""

    tags: TagSource
    lab: LabSource | None
    publisher: Publisher | None
    lab_inputs: Mapping[str, int]

    def links(self) -> dict[str, TagSource | LabSource | Publisher]:
        """By their sections in the site file."""
        named = {"tags": self.tags, "lab": self.lab, "publish": self.publisher}
        return {name: link for name, link in named.items() if link is not None}


def plant_of(site: Site, sensors: Sequence[SoftSensor]) -> Plant:
    """It connects to nothing yet."""
    configs = [sensor.fitted_state().config for sensor in sensors]
    lab_inputs = {
        tag: delay
        for config in configs
        for tag, delay in config.offer.measured.items()
        if site.lab is not None and tag in config.lab_tags
    }
    required = {tag: config.target for config in configs for tag in config.measured if tag not in lab_inputs}
    offered = {tag: config.conventions.tags[tag] for config in configs for tag in config.offer.measured}
    needs = Needs(
        required=required,
        optional=[tag for tag in offered if tag not in required],
        states={tag: settled.state_of for tag, settled in offered.items() if settled.state_of},
        analyses=list(dict.fromkeys([*(config.target for config in configs), *lab_inputs])),
        configs=configs,
    )
    logins = Logins()  # to the OPC UA server of the tags
    return Plant(_tags(site, needs, logins), _lab(site, needs), _publisher(site, sensors, logins), lab_inputs)


def _tags(site: Site, needs: Needs, logins: Logins) -> TagSource:
    if site.tags.sql is not None:
        from mts_torch.service.sources.sql_tags import SqlTags

        return SqlTags(site.tags.sql, needs, site.timezone)
    if site.tags.folder is not None:
        from mts_torch.service.sources.folder_tags import FolderTags

        return FolderTags(site.tags.folder, needs, site.timezone)
    assert site.tags.opcua is not None
    if site.tags.max_age is not None:
        raise InputError("tags.max_age is for sql and folder. With opcua, give max_age to a node that must move.")
    for config in needs.configs:
        if site.period > (longest := longest_hold(config)):
            raise InputError(
                f"The period is {describe_duration(site.period)}, and {config.target!r} needs a row at least every "
                f"{describe_duration(longest)}. Shorten the period, or fit the sensor on slower rows."
            )
    return OpcUaSource(site.tags.opcua, needs, site.period, site.state, logins)


def _lab(site: Site, needs: Needs) -> LabSource | None:
    if site.lab is None:
        return None
    if site.lab.folder is not None:
        from mts_torch.service.sources.folder_lab import FolderLab

        return FolderLab(site.lab.folder, needs, site.timezone)
    assert site.lab.sql is not None
    return SqlLab(site.lab.sql, needs, site.timezone)


def _publisher(site: Site, sensors: Sequence[SoftSensor], logins: Logins) -> Publisher | None:
    if site.publish is None:
        return None
    specs = {sensor.fitted_state().config.target: sensor.spec for sensor in sensors}
    for target, nodes in site.publish.targets.items():
        if target not in specs:
            nearest = get_close_matches(target, specs, 1, 0)[0]
            raise InputError(f"publish.{target}: no sensor has this target. Did you mean {nearest!r}?")
        if nodes.off_spec is not None and specs[target] is None:
            raise InputError(f"publish.{target}.off_spec: the sensor has no specification. Fit it with --spec.")
    server = site.publish.opcua or site.tags.opcua
    assert server is not None
    nodes_by_target, heartbeat = site.publish.targets, site.publish.heartbeat
    shared = None if site.publish.opcua else logins
    return OpcUaPublisher(server, nodes_by_target, heartbeat, site.period, site.state, site.tags.opcua, shared)
