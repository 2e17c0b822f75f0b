"""Filling a gap in the tags from the server's history."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from asyncua import ua

from mts_torch.records.arrays import Floats, Times
from mts_torch.service.opcua.columns import Column
from mts_torch.service.opcua.session import Session, to_moment, to_time
from mts_torch.service.settings import SECOND

log = logging.getLogger(__name__)

PAGE = 1000  # entries of one node in one answer
MOST_PAGES = 1000  # for one node
BATCH = 25  # nodes in one request, so that a full answer stays under a megabyte
START_UP = 60 * SECOND  # a server may stamp its first values this long before the start that it states
LACKING = {"BadHistoryOperationUnsupported", "BadHistoryOperationInvalid", "BadServiceUnsupported", "BadNotSupported"}
LACKING |= {"BadNotImplemented", "BadNotReadable", "BadUserAccessDenied"}
CROWDED = "BadNoContinuationPoints"  # a server has few, so such a node is asked again alone
NO_TIME = to_time(ua.get_win_epoch())
NEVER = np.iinfo(np.int64).max


@dataclass
class Trace:
    """A node's entries, in the order of time.

    Attributes:
        whole: Whether the server has no later ones for the gap.
    """

    column: Column
    node: ua.NodeId
    stamps: list[int] = field(default_factory=list)
    numbers: list[list[float]] = field(default_factory=list)
    whole: bool = False

    def extend(self, entries: Sequence[ua.DataValue]) -> None:
        """Pages may overlap. An entry without a time can only end the one before it."""
        for entry in entries:
            if entry.SourceTimestamp is None:
                if self.stamps:
                    self.stamps.append(self.stamps[-1] + 1)
                    self.numbers.append([np.nan] * len(self.column.tags))
            elif not self.stamps or to_time(entry.SourceTimestamp) >= self.stamps[-1]:
                self.stamps.append(to_time(entry.SourceTimestamp))
                self.numbers.append(self.column.numbers(entry))

    def at(self, times: Times, last_alive: int | None) -> Floats:
        """(times, tags). Each entry holds until the next, its `max_age`, or the server's going down."""
        values = np.full((len(times), len(self.column.tags)), np.nan)
        if self.stamps:
            stamps = np.array(self.stamps)
            ends = np.full(len(stamps), NEVER) if self.column.max_age is None else stamps + self.column.max_age
            if last_alive is not None:
                ends = np.where(stamps <= last_alive, np.minimum(ends, last_alive), ends)
            if not self.whole:
                ends[-1] = stamps[-1]
            latest = np.searchsorted(stamps, times, side="right") - 1
            valid = (latest >= 0) & (times <= ends[latest])
            values[valid] = np.array(self.numbers)[latest[valid]]
        return values


class History:
    """That of one session. A node that turns out to have none is not asked again."""

    def __init__(self, session: Session, columns: Sequence[Column]) -> None:
        self.session, self._columns = session, columns
        self._without: set[Column] = set()

    async def read(self, times: Times, started: int | None, wait: float) -> Floats:
        """(times, tags), as far as it could be read in about `wait` seconds. Times are by the server's clock."""
        deadline, start, end = time.monotonic() + wait, int(times[0]), int(times[-1])
        restarted = started is not None and started > start
        if started is not None and restarted:
            end = max(end, started)  # an entry after the gap shows that the server outlived it
        traces = [Trace(column, self.session.resolve(column.node)) for column in self._columns]
        for batch in self.session.batches(self._askable(traces), "HistoryReadData", BATCH):
            if time.monotonic() < deadline:
                await self._read_entry_before(batch, start)
                await self._read_span(self._askable(batch), start, end, deadline)
        if cut := [trace.column.name for trace in self._askable(traces) if not trace.whole]:
            log.warning("The history of %d tags, such as %r, was not read to its end.", len(cut), cut[0])
        last_alive = _last_alive(traces, start, started) if started is not None and restarted else None
        return np.hstack([trace.at(times, last_alive) for trace in traces])

    async def available(self, now: int) -> int:
        """How many nodes have history."""
        traces = [Trace(column, self.session.resolve(column.node)) for column in self._columns]
        for batch in self.session.batches(traces, "HistoryReadData", BATCH):
            await self._read_entry_before(batch, now)
        return len(self._askable(traces))

    def _askable(self, traces: Sequence[Trace]) -> list[Trace]:
        return [trace for trace in traces if trace.column not in self._without]

    async def _read_entry_before(self, traces: list[Trace], start: int, open_ended: bool = False) -> None:
        """History may hold changes only, so the value at the gap's start can be of any age.

        The standard has two ways to read backwards, and servers get one or the other wrong. Two entries show whether
        an answer does run backwards from `start`.
        """
        backwards = _details(NO_TIME, start, 2) if open_ended else _details(start, 0, 2)
        results = await self._ask(backwards, [(trace, None) for trace in traces])
        await self._release(backwards, traces, results)
        disordered = []
        for trace, result in zip(traces, results, strict=True):
            entries = [own for own in _entries(result) if own.SourceTimestamp]
            stamps = [start, *(to_time(own.SourceTimestamp) for own in entries if own.SourceTimestamp)]
            if result.StatusCode.name in LACKING and not open_ended:
                self._without.add(trace.column)
            elif result.StatusCode.name == CROWDED and len(traces) > 1:
                await self._read_entry_before([trace], start, open_ended)
            elif stamps == sorted(stamps, reverse=True):
                trace.extend(entries[:1])
            else:
                disordered.append(trace)
        if not open_ended:
            await self._read_entry_before(disordered, start, open_ended=True)

    async def _read_span(self, traces: list[Trace], start: int, end: int, deadline: float) -> None:
        details = _details(start, end + 1000, PAGE)  # the end itself is left out
        results = await self._ask(details, [(trace, None) for trace in traces])
        for trace, result in zip(traces, results, strict=True):
            await self._read_pages(trace, details, result, deadline)

    async def _read_pages(
        self, trace: Trace, details: ua.ReadRawModifiedDetails, result: ua.HistoryReadResult, deadline: float
    ) -> None:
        """asyncua's own loop stops at a point that repeats, and some servers use one point for every page."""
        if result.StatusCode.name == CROWDED:
            [result] = await self._ask(details, [(trace, None)])
        for _ in range(MOST_PAGES):
            trace.extend(entries := _entries(result))
            if result.StatusCode.is_bad() or time.monotonic() > deadline:
                break
            if not result.ContinuationPoint:
                if len(entries) < PAGE:
                    trace.whole = True
                    return
                # Others cut the answer at the page's size, and give no point.
                details = _details(trace.stamps[-1], to_time(details.EndTime), PAGE)
            [result] = await self._ask(details, [(trace, result.ContinuationPoint)])
        await self._release(details, [trace], [result])

    async def _release(
        self, details: ua.ReadRawModifiedDetails, traces: Sequence[Trace], results: Sequence[ua.HistoryReadResult]
    ) -> None:
        held = [(trace, own.ContinuationPoint) for trace, own in zip(traces, results, strict=True)]
        await self._ask(details, [(trace, point) for trace, point in held if point], release=True)

    async def _ask(
        self, details: ua.ReadRawModifiedDetails, points: Sequence[tuple[Trace, bytes | None]], release: bool = False
    ) -> list[ua.HistoryReadResult]:
        if not points:
            return []
        nodes = [ua.HistoryReadValueId(NodeId=trace.node, ContinuationPoint=point or None) for trace, point in points]
        request = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, nodes)
        try:
            return await self.session.client.uaclient.history_read(request)
        except ua.UaStatusCodeError as error:  # the service as a whole may be missing or forbidden
            return [ua.HistoryReadResult(ua.StatusCode(error.code)) for _ in nodes]


def _details(start: int, end: int, most: int) -> ua.ReadRawModifiedDetails:
    return ua.ReadRawModifiedDetails(
        IsReadModified=False,
        StartTime=to_moment(start),
        EndTime=to_moment(end),
        NumValuesPerNode=most,
        ReturnBounds=False,
    )


def _entries(result: ua.HistoryReadResult) -> list[ua.DataValue]:
    return [] if result.StatusCode.is_bad() else getattr(result.HistoryData, "DataValues", None) or []


def _last_alive(traces: Sequence[Trace], start: int, started: int) -> int:
    """When a server that was restarted went down: at the start of all nodes' longest silence just before."""
    stamps = np.unique(
        [start - 1, started, *(own for trace in traces for own in trace.stamps if start <= own < started)]
    )
    silences = np.where(stamps[1:] >= started - START_UP, np.diff(stamps), 0)
    return int(stamps[silences.argmax()])
