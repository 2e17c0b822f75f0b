"""Which node gives which of the sensors' tags, and how its values become numbers."""

import math
from dataclasses import dataclass
from difflib import get_close_matches

from asyncua import ua

from mts_torch.errors import InputError
from mts_torch.records.names import fold
from mts_torch.service.links import Needs
from mts_torch.service.opcua.session import parse_node, status_of, type_of
from mts_torch.service.opcua.settings import OpcUaTags


@dataclass(frozen=True, eq=False)
class Column:
    """One entry of `nodes`.

    Attributes:
        spelling: The node as the user wrote it.
        tags: The name itself, or each state of a column of states; none if no sensor reads it.
    """

    name: str
    node: ua.NodeId
    spelling: str
    max_age: int | None
    tags: tuple[str, ...]

    @property
    def has_states(self) -> bool:
        return self.tags != (self.name,)

    def misfit(self, reading: ua.DataValue) -> str | None:
        """Why the type of its value will not do."""
        value = reading.to_python()
        if value is None or isinstance(value, (str, ua.LocalizedText) if self.has_states else (int, float)):
            return None
        given = "an array" if isinstance(value, list) else f"of the type {type_of(reading)}"
        return f"its value is {given}, not {'the name of a state' if self.has_states else 'a number'}"

    def fault(self, reading: ua.DataValue) -> str | None:
        """Why it is no valid reading, its age aside."""
        if not (status := status_of(reading)).is_good():
            return f"its status is {status.name}"
        if misfit := self.misfit(reading):
            return misfit
        if (value := reading.to_python()) is None or (self.has_states and not _text(reading)):
            return "it has no value"
        return None if self.has_states or math.isfinite(value) else f"its value is {value}"

    def numbers(self, reading: ua.DataValue) -> list[float]:
        """One for each of its tags."""
        if self.fault(reading):
            return [math.nan] * len(self.tags)
        if not self.has_states:
            return [float(reading.to_python())]
        state = f"{self.name}={_text(reading)}".casefold()
        return [float(tag.casefold() == state) for tag in self.tags]


def columns(settings: OpcUaTags, needs: Needs) -> list[Column]:
    nodes, wanted = settings.full_nodes, dict.fromkeys([*needs.required, *needs.optional])
    key_of = {tag: tag if tag in nodes else needs.states.get(tag, tag) for tag in wanted}
    recorded = [own for config in needs.configs for own in config.conventions.tags.items()]
    known = {*wanted, *needs.states.values(), *(name for tag, own in recorded for name in (tag, own.state_of) if name)}
    for name in nodes:
        if name not in known:
            by_fold = {fold(own): own for own in sorted(known - set(nodes))}
            nearest = get_close_matches(fold(name), by_fold, 1)
            remedy = f"Did you mean {by_fold[nearest[0]]!r}?" if nearest else "Remove it."
            raise InputError(f"tags.opcua.nodes names {name!r}, which is no tag of any sensor. {remedy}")
    if missing := {key_of[tag]: target for tag, target in needs.required.items() if key_of[tag] not in nodes}:
        listed = ", ".join(f"{name!r} (for {target!r})" for name, target in missing.items())
        raise InputError(f"tags.opcua.nodes has no node for {listed}. Add one for each tag that a sensor reads.")
    tags = {name: tuple(tag for tag in wanted if key_of[tag] == name) for name in nodes}
    return [
        Column(name, parse_node(own.node, f"the tag {name!r}"), own.node, own.max_age, tags[name])
        for name, own in nodes.items()
    ]


def _text(reading: ua.DataValue) -> str:
    value = reading.to_python()
    return ((value.Text if isinstance(value, ua.LocalizedText) else value) or "").strip()
