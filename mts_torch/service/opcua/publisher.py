"""Writing estimates to an OPC UA server."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from asyncua import ua
from asyncua.common.ua_utils import data_type_to_variant_type

from mts_torch.errors import InputError
from mts_torch.service.links import Output
from mts_torch.service.logins import Logins
from mts_torch.service.opcua.connection import Connection
from mts_torch.service.opcua.session import Session, parse_node, status_of, type_of
from mts_torch.service.opcua.settings import OpcUaTags, OutputNodes, Server

GOOD, UNCERTAIN, BAD = 0, 1, 2
CODES = {"good": GOOD, "uncertain": UNCERTAIN}
NUMBERS = ("estimate", "lower", "upper", "off_spec")
LARGEST = {"Float": float(np.finfo(np.float32).max), "Double": math.inf}
# By type, the bits in which it counts exactly without turning negative.
BITS = {"SByte": 7, "Byte": 8, "Int16": 15, "UInt16": 16, "Int32": 31, "UInt32": 32, "Int64": 63, "UInt64": 64}
BITS |= {"Float": 24, "Double": 53}


class Slot(NamedTuple):
    """One value that is published."""

    target: str
    part: str

    def __str__(self) -> str:
        return f"publish.{self.target}.{self.part}" if self.target else f"publish.{self.part}"


HEARTBEAT = Slot("", "heartbeat")


class OpcUaPublisher:
    """A `Publisher`. A target without an output, or with a number that the server did not take, gets the status bad.

    Args:
        tags: Where the tags are read. If that is this server, none of their nodes may be an output.
    """

    def __init__(
        self,
        server: Server,
        nodes: Mapping[str, OutputNodes],
        heartbeat: str | None,
        period: int,
        state: Path,
        tags: OpcUaTags | None = None,
        logins: Logins | None = None,
    ) -> None:
        named = {Slot(target, part): node for target, own in nodes.items() for part, node in own}
        self._spellings = {slot: node for slot, node in (named | {HEARTBEAT: heartbeat}).items() if node is not None}
        self._nodes = {slot: parse_node(node, str(slot)) for slot, node in self._spellings.items()}
        read = tags.full_nodes if tags and tags.address == server.address else {}
        self._tags = {f"the tag {name!r}": parse_node(own.node, f"the tag {name!r}") for name, own in read.items()}
        self._refuse_shared_nodes(lambda node: node)
        self._targets, self._url = list(nodes), server.url
        self._connection = Connection(server, period, state, logins)
        self._types: dict[Slot, str] = {}
        self._typed_in: Session | None = None

    def check(self) -> list[str]:
        async def check(session: Session) -> list[str]:
            self._refuse(await self._read_types(session))
            return [f"All {len(self._nodes)} nodes of outputs can be written."]

        return self._connection.check(check)

    def write(self, outputs: Mapping[str, Output], heartbeat: int | None) -> None:
        self._connection.call(lambda session: self._write(session, outputs, heartbeat))

    def close(self) -> None:
        self._connection.close()

    async def _write(self, session: Session, outputs: Mapping[str, Output], heartbeat: int | None) -> None:
        """A request has no order within it, so a status gets worse before the numbers, and better only after them."""
        refusals = await self._read_types(session)
        statuses = {Slot(target, "status"): _code(outputs.get(target)) for target in self._targets}
        # Reading first also keeps writes out of the buffer of a hung server, which would take them when it wakes.
        standing = await self._read_values(session, [*statuses, *self._nodes.keys() & {HEARTBEAT}])
        worse = {slot: code for slot, code in statuses.items() if code > (standing[slot] or GOOD)}
        refusals |= await self._send(session, worse)
        numbers = {
            slot: value
            for slot in self._nodes
            if slot.part in NUMBERS and slot.target in outputs and Slot(slot.target, "status") not in refusals
            if math.isfinite(value := float(getattr(outputs[slot.target], slot.part)))
        }
        refusals |= await self._send(session, numbers)
        statuses |= {Slot(slot.target, "status"): BAD for slot in refusals if slot != HEARTBEAT}
        refusals |= await self._send(session, {slot: own for slot, own in statuses.items() if worse.get(slot) != own})
        if heartbeat is not None and HEARTBEAT in self._nodes and not refusals:
            refusals |= await self._send(session, {HEARTBEAT: self._beat(heartbeat, standing[HEARTBEAT])})
        self._refuse(refusals)

    def _beat(self, count: int, standing: float | None) -> float:
        if (kind := self._types[HEARTBEAT]) != "Boolean":
            return count % 2 ** BITS[kind]
        return count % 2 if standing is None else not standing

    async def _send(self, session: Session, values: Mapping[Slot, float]) -> dict[Slot, str]:
        """Returns why, for each that was not taken."""
        refusals, variants = {}, {}
        for slot, value in values.items():
            if (kind := self._types.get(slot)) is None:
                continue
            if abs(value) > LARGEST.get(kind, math.inf):
                refusals[slot] = f"is a {kind}, which cannot hold {value:g}. Make it a Double"
            else:
                cast = float if kind in LARGEST else bool if kind == "Boolean" else int
                variants[slot] = ua.Variant(cast(value), ua.VariantType[kind])
        results = await session.write([(session.resolve(self._nodes[slot]), own) for slot, own in variants.items()])
        for slot, result in zip(variants, results, strict=True):
            if not result.is_good() or result.name == "GoodClamped":
                refusals[slot] = f"did not take its value ({result.name}). Check its type, range and write access"
        return refusals

    async def _read_values(self, session: Session, slots: list[Slot]) -> dict[Slot, float | None]:
        readings = await session.read([session.resolve(self._nodes[slot]) for slot in slots])
        values = [own.to_python() if status_of(own).is_good() else None for own in readings]
        return {slot: own if isinstance(own, int | float) else None for slot, own in zip(slots, values, strict=True)}

    async def _read_types(self, session: Session) -> dict[Slot, str]:
        """Find each node's type, once a session and after a refusal. Returns why, for each that cannot be written."""
        if self._typed_in is session:
            return {}
        await session.read_namespaces()
        self._refuse_shared_nodes(session.resolve)
        nodes, ids = [session.resolve(node) for node in self._nodes.values()], ua.AttributeIds
        wanted = (ids.DataType, ids.ValueRank, ids.AccessLevel, ids.UserAccessLevel, ids.Value)
        attributes = [await session.read(nodes, attribute) for attribute in wanted]
        kinds = {
            own: (await data_type_to_variant_type(session.client.get_node(own))).name
            for own in {reading.to_python() for reading in attributes[0]} - {None}
        }
        self._types, refusals = {}, {}
        for slot, data_type, rank, access, own_access, value in zip(self._nodes, *attributes, strict=True):
            allowed = _allowed_types(slot)
            kind = kinds.get(data_type.to_python())
            if kind == "Variant":  # such as Number: the type is that of its value
                kind = "Double" if value.to_python() is None else type_of(value)
            if kind is None:
                refusals[slot] = (
                    f"does not exist or is not a variable ({status_of(data_type).name}). Check its spelling"
                )
            elif kind not in allowed or (rank.to_python() is not None and rank.to_python() >= 0):
                given = f"has the type {kind}" if kind not in allowed else "is an array"
                refusals[slot] = f"{given}. Name a node with one value of the type {' or '.join(allowed)}"
            elif any(not (own.to_python() or 0) & 1 << ua.AccessLevel.CurrentWrite for own in (access, own_access)):
                refusals[slot] = "may not be written. Give the service's user that right"
            else:
                self._types[slot] = kind
        self._typed_in = session
        return refusals

    def _refuse(self, refusals: Mapping[Slot, str]) -> None:
        if refusals:
            self._typed_in = None
            slot, cause = next(iter(refusals.items()))
            others = f" {len(refusals) - 1} more cannot be written either." if len(refusals) > 1 else ""
            raise InputError(f"The node {self._spellings[slot]} of {slot} on {self._url} {cause}.{others}")

    def _refuse_shared_nodes(self, resolve: Callable[[ua.NodeId], ua.NodeId]) -> None:
        owners = {resolve(node).to_string(): name for name, node in self._tags.items()}
        for slot, node in self._nodes.items():
            own = resolve(node)
            if not own.is_null() and (owner := owners.setdefault(own.to_string(), str(slot))) != str(slot):
                raise InputError(
                    f"{self._spellings[slot]} is the node of both {owner} and {slot}. Give each output its own."
                )


def _code(output: Output | None) -> int:
    return CODES.get(output.status, BAD) if output and math.isfinite(output.estimate) else BAD


def _allowed_types(slot: Slot) -> list[str]:
    """An integer node would round an estimate without a word."""
    return list(LARGEST) if slot.part in NUMBERS else [*BITS, "Boolean"] if slot == HEARTBEAT else list(BITS)
