"""Reading the tags, and keeping the rows that the sensors have yet to take."""

import time
from collections import deque
from collections.abc import Mapping
from functools import partial

from mts_torch.service.links import Readings, TagSource
from mts_torch.service.worker import Worker

LATE_CYCLES, LATE_SECONDS = 3, 35  # on end, after which a polled source is down; filling a gap takes less
MOST_ROWS, MOST_VALUES = 2000, 10**6  # of a step, which must not hold up a cycle


class TagFeed:
    """Only the cycle's thread calls it.

    Args:
        since: The latest row that every sensor has.

    Attributes:
        tag_faults: From `TagSource.faults`.
        read_at: The `time.monotonic()` at which the oldest waiting row had been read.
    """

    def __init__(self, source: TagSource, since: int) -> None:
        self.polled, self._source, self._since = source.polled, source, since
        self.tag_faults: Mapping[str, str] = {}
        self._worker = Worker[tuple[Readings, Mapping[str, str]]]("tags")
        self._waiting = deque[tuple[Readings, float]]()
        self._late_cycles, self._in_time_at = 0, time.monotonic()

    @property
    def fault(self) -> str:
        return self._worker.fault

    @property
    def link_fault(self) -> str:
        """A polled source that stays too late for its cycles is of no more use than one that is down."""
        stays_late = self._late_cycles >= LATE_CYCLES and time.monotonic() > self._in_time_at + LATE_SECONDS
        if self.fault or not (self.polled and stays_late):
            return self.fault
        return "The tags keep coming too late for their cycle. Check the server, or lengthen the period."

    @property
    def late(self) -> bool:
        return self._worker.busy

    @property
    def upcoming(self) -> int | None:
        """The time of the first row that waits."""
        return int(self._waiting[0][0].times[0]) if self._waiting else None

    @property
    def read_at(self) -> float:
        return self._waiting[0][1]

    def read(self, now: int, deadline: float) -> None:
        """Read up to `now`. An answer that is not there by this `time.monotonic()` is taken in a later call."""
        self._collect(deadline)
        if not self._worker.busy:
            self._worker.start(partial(self._read, min(self._since, now), now))
            self._collect(deadline)
        self._late_cycles += 1
        if not self.late:
            self._late_cycles, self._in_time_at = 0, time.monotonic()

    def take(self, before: int | None = None) -> Readings:
        """The next rows that wait: at least one, and then those that are earlier than `before`."""
        rows, read_at = self._waiting.popleft()
        count = len(rows) if before is None else int(rows.times.searchsorted(before))
        count = max(min(count, MOST_ROWS, MOST_VALUES // max(len(rows.tags), 1)), 1)
        if count < len(rows):
            self._waiting.appendleft((rows[count:], read_at))
        return rows[:count]

    def close(self, deadline: float) -> None:
        self._worker.close(self._source.close, deadline)

    def _read(self, since: int, now: int) -> tuple[Readings, Mapping[str, str]]:
        return self._source.read(since, now), dict(self._source.faults())

    def _collect(self, deadline: float) -> None:
        if (answer := self._worker.collect(deadline)) is None:
            return
        rows, self.tag_faults = answer
        if len(rows):
            self._waiting.append((rows, time.monotonic()))
            # A polled source follows the clock, also when that has been set back.
            self._since = int(rows.times[-1]) if self.polled else max(self._since, int(rows.times[-1]))
