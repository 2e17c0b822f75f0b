"""A playback as a plant's systems show it: an OPC UA server on 127.0.0.1, and a LIMS in SQLite."""

import asyncio
import math
import sqlite3
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any, Self

from asyncua import Node, Server, ua

from mts_torch.service.demo.playback import LabChange, Playback
from mts_torch.service.opcua.session import to_moment
from mts_torch.service.settings import SECOND

HISTORY = timedelta(minutes=10)
OUTPUTS = {"estimate": 0.0, "lower": 0.0, "upper": 0.0, "off_spec": 0.0, "status": 2}
TABLE = """create table if not exists results
    (id integer primary key, analysis text, sampled text, reported text, value real, unique (analysis, sampled))"""
ENTER = """insert into results (analysis, sampled, reported, value) values (:analysis, :sampled, :reported, :value)
    on conflict (analysis, sampled) do update set reported = :reported, value = :value"""
VOID = "delete from results where analysis = :analysis and sampled = :sampled"
QUERY = "select id, sampled, reported, analysis, value from results where sampled >= :since"


def node(name: str) -> str:
    return f"ns=2;s={name}"


class LivePlant:
    """A context manager that runs in a thread. It first catches up on the rows since the training record's end.

    Each tag is a node with history. Each target has the writable nodes of `OUTPUTS`, and the site a heartbeat.

    Args:
        lims: The SQLite file to make. It also has the training results.
    """

    def __init__(self, playback: Playback, lims: Path) -> None:
        self.playback, self.lims, self.url = playback, lims, ""
        self._started, self._stop = Future[None](), threading.Event()
        self._thread = threading.Thread(target=self._run, name="plant", daemon=True)
        self._coming: list[LabChange] = []

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def sections(self, folder: Path) -> dict[str, Any]:
        """The parts of a site file in `folder` that lead to this plant."""
        lims = self.lims.relative_to(folder) if self.lims.is_relative_to(folder) else self.lims.absolute()
        nodes = {tag: node(tag) for tag in self.playback.tags}
        outputs = {target: {name: node(f"{target}.{name}") for name in OUTPUTS} for target in self.playback.targets}
        return {
            "period": f"{self.playback.period / 10**6:g}ms",
            "timezone": "UTC",
            "tags": {"opcua": {"url": self.url, "security": "none", "nodes": nodes}},
            "lab": {"sql": {"url": f"sqlite:///{lims.as_posix()}", "query": QUERY}, "lookback": "10min"},
            "publish": {"heartbeat": node("heartbeat"), **outputs},
        }

    def _run(self) -> None:
        try:
            with closing(sqlite3.connect(self.lims)) as lims:
                asyncio.run(self._play(lims))
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _play(self, lims: sqlite3.Connection) -> None:
        playback, server = self.playback, Server()
        tags = await self._build(server)
        lims.execute(TABLE)
        for row in range(playback.training_rows - 1):
            self._work_lab(lims, row)
        async with server:
            self.url = f"opc.tcp://127.0.0.1:{server.bserver.port}"  # type: ignore[union-attr]
            for row in count(playback.training_rows - 1):
                # Half a period early, so that a cycle at the row's time finds all of it.
                stamp = playback.time_of(row) - playback.period // 2
                if (wait := (stamp - time.time_ns()) / SECOND) > 0:
                    lims.commit()
                    if not self._started.done():
                        self._started.set_result(None)
                if await asyncio.to_thread(self._stop.wait, wait):
                    return
                await self._set_tags(server, tags, row, stamp)
                self._work_lab(lims, row)

    async def _build(self, server: Server) -> list[Node]:
        await server.init()
        server.set_endpoint("opc.tcp://127.0.0.1:0")
        server.set_server_name("Simulated plant")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        await server.register_namespace("urn:mts_torch:plant")

        async def add(values: Mapping[str, Any]) -> list[Node]:
            return [await server.nodes.objects.add_variable(node(own), f"2:{own}", values[own]) for own in values]

        outputs = {f"{target}.{name}": first for target in self.playback.targets for name, first in OUTPUTS.items()}
        for output in await add({"heartbeat": 0, **outputs}):
            await output.set_writable()
        tags = await add(dict.fromkeys(self.playback.tags, 0.0))
        for tag in tags:
            for access in (ua.AttributeIds.AccessLevel, ua.AttributeIds.UserAccessLevel):
                await tag.set_attr_bit(access, ua.AccessLevel.HistoryRead)
            await server.iserver.history_manager.storage.new_historized_node(tag.nodeid, HISTORY)
        return tags

    async def _set_tags(self, server: Server, tags: list[Node], row: int, stamp: int) -> None:
        """The server's own historizing would miss the rows of a catching up."""
        for tag, value in zip(tags, self.playback.readings(row).tolist(), strict=True):
            status = ua.StatusCode("BadSensorFailure" if math.isnan(value) else "Good")
            reading = ua.DataValue(ua.Variant(value), status, to_moment(stamp))  # type: ignore[arg-type]
            await server.write_attribute_value(tag.nodeid, reading)
            await server.iserver.history_manager.storage.save_node_value(tag.nodeid, reading)

    def _work_lab(self, lims: sqlite3.Connection, row: int) -> None:
        self._coming += self.playback.lab_changes(row)
        for change in (own for own in self._coming if own.due == row):
            times = {"sampled": change.sampled, "reported": self.playback.time_of(row)}
            texts = {name: to_moment(own).strftime("%Y-%m-%d %H:%M:%S.%f") for name, own in times.items()}
            lims.execute(VOID if change.value is None else ENTER, change._asdict() | texts)
        self._coming = [own for own in self._coming if own.due > row]
