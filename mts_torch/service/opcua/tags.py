"""Tags from an OPC UA server.

They are polled, and each row gets the service's time. A subscription is silent while a value is steady, and a source
time says when the value last changed, so neither tells a steady tag from a lost one.
"""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from asyncua import ua

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Times
from mts_torch.records.clock import describe_duration
from mts_torch.service.links import Needs, Readings
from mts_torch.service.logins import Logins
from mts_torch.service.opcua.columns import Column, columns
from mts_torch.service.opcua.connection import Connection
from mts_torch.service.opcua.history import History
from mts_torch.service.opcua.session import REQUEST_WAIT, Session, status_of, to_time
from mts_torch.service.opcua.settings import OpcUaTags
from mts_torch.service.settings import SECOND

log = logging.getLogger(__name__)

MOST_ROWS = 10_000  # of a longer gap, only the end is filled
HISTORY_WAIT = 20.0  # seconds
HISTORY_REST = 600.0  # seconds without history, after a server failed to answer for it
CLOCK_TOLERANCE = 2 * SECOND  # servers state their time to about a second
UNKNOWN = ("BadNodeIdUnknown", "BadNodeIdInvalid")
UNREADABLE = {
    **dict.fromkeys(UNKNOWN, "does not exist. Check its spelling and its namespace"),
    "BadAttributeIdInvalid": "is not a variable. Name the variable below it",
    **dict.fromkeys(["BadNotReadable", "BadUserAccessDenied"], "may not be read. Give the service's user that right"),
}


class Poll(NamedTuple):
    """One reading of all nodes.

    Attributes:
        time, started: By the server's clock.
        ahead: By how much that is ahead of this machine's.
    """

    readings: list[ua.DataValue]
    time: int
    started: int | None
    ahead: int


class OpcUaSource:
    """A `TagSource`."""

    polled = True

    def __init__(
        self, settings: OpcUaTags, needs: Needs, period: int, state: Path, logins: Logins | None = None
    ) -> None:
        self._named = columns(settings, needs)
        self._columns = [column for column in self._named if column.tags]
        self._tags = tuple(tag for column in self._columns for tag in column.tags)
        self._period, self._url = period, settings.url
        self._connection = Connection(settings, period, state, logins)
        self._faults: dict[str, str] = {}
        self._history: History | None = None
        self._history_rests_until = -math.inf
        self._slow_gap = math.inf  # the rows of the last read's gap, if filling it took over a period

    def check(self) -> list[str]:
        return self._connection.check(self._check)

    def read(self, since: int, now: int) -> Readings:
        self._faults = dict.fromkeys(self._tags, "the server is not available")
        poll = self._connection.call(lambda session: _poll(session, self._columns))
        row: list[float] = []
        faults: dict[str, str] = {}
        for column, reading in zip(self._columns, poll.readings, strict=True):
            if fault := _fault(column, reading, poll.time):
                faults |= dict.fromkeys(column.tags, fault)
            row += [math.nan] * len(column.tags) if fault else column.numbers(reading)
        self._faults = faults
        times = self._gap(since, now)
        filled = self._fill(times, poll)
        if filled is None or np.isnan(filled).all():
            return Readings(self._tags, np.array([now], np.int64), np.array([row]))
        return Readings(self._tags, np.append(times, now), np.vstack([filled, row]))

    def faults(self) -> Mapping[str, str]:
        return self._faults

    def close(self) -> None:
        self._connection.close()

    def _gap(self, since: int, now: int) -> Times:
        if now - since < 1.5 * self._period:  # a cycle that began a little late has missed nothing
            return np.empty(0, np.int64)
        last = (now - 1) // self._period
        return np.arange(max(since // self._period, last - MOST_ROWS) + 1, last + 1, dtype=np.int64) * self._period

    def _fill(self, times: Times, poll: Poll) -> Floats | None:
        """A slow fill leaves a gap of its own. Unless that is shorter, filling it too would never catch up."""
        began, slow_gap, self._slow_gap = time.monotonic(), self._slow_gap, math.inf
        if not 0 < len(times) < slow_gap or began < self._history_rests_until or not self._columns:
            return None

        async def read(session: Session) -> Floats:
            if self._history is None or self._history.session is not session:
                self._history = History(session, self._columns)
            return await self._history.read(times + poll.ahead, poll.started, HISTORY_WAIT)

        try:
            values = self._connection.call(read, HISTORY_WAIT + REQUEST_WAIT)
        except InputError as error:
            log.warning("A gap of %d rows stays unfilled, since its history could not be read. %s", len(times), error)
            self._history_rests_until = time.monotonic() + HISTORY_REST
            return None
        if time.monotonic() - began > self._period / SECOND:
            self._slow_gap = len(times)
        return values

    async def _check(self, session: Session) -> list[str]:
        poll, lines, owners = await _poll(session, self._named), [], dict[ua.NodeId, str]()
        for column, reading in zip(self._named, poll.readings, strict=True):
            name, status = f"The node {column.spelling} of the tag {column.name!r}", status_of(reading).name
            if status in UNREADABLE:
                raise InputError(f"{name} on {self._url} {UNREADABLE[status]}.")
            if (owner := owners.setdefault(session.resolve(column.node), column.name)) != column.name:
                lines.append(f"{name} is also that of the tag {owner!r}.")
            if not column.tags:
                lines.append(f"No sensor reads the tag {column.name!r} now.")
            elif misfit := column.misfit(reading):
                raise InputError(f"{name} on {self._url} cannot be used: {misfit}. Name another node.")
            elif fault := _fault(column, reading, poll.time):
                lines.append(f"{name} has no valid reading now: {fault}.")
        if poll.ahead:
            side = "ahead of" if poll.ahead > 0 else "behind"
            lines.append(f"The server's clock is {describe_duration(abs(poll.ahead))} {side} this machine's.")
        try:
            kept = await asyncio.wait_for(History(session, self._columns).available(poll.time), REQUEST_WAIT)
            history = f"{kept} of them have history to fill a gap from"
        except TimeoutError:  # the service can run without
            history = "the server is too slow to say which have history"
        return [f"Read {len(self._columns)} nodes of tags; {history}.", *lines]


async def _poll(session: Session, columns: list[Column]) -> Poll:
    asked, (clock, started), answered = time.time_ns(), await session.clock(), time.time_ns()
    readings = await session.read([session.resolve(column.node) for column in columns])
    if any(status_of(reading).name in UNKNOWN for reading in readings):
        await session.read_namespaces()  # a server that has just started may still be adding them
    clock = clock or answered
    ahead = clock - min(max(clock, asked), answered)
    return Poll(readings, clock, started, ahead if abs(ahead) > CLOCK_TOLERANCE else 0)


def _fault(column: Column, reading: ua.DataValue, now: int) -> str | None:
    if (fault := column.fault(reading)) or column.max_age is None:
        return fault
    if reading.SourceTimestamp is None:
        return "it has no source time, which max_age needs"
    too_old = now - to_time(reading.SourceTimestamp) > column.max_age
    return f"it is older than its max_age of {describe_duration(column.max_age)}" if too_old else None
