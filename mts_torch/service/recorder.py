"""Writing the trail without waiting for it, and keeping what it cannot take yet."""

import logging
import time
from functools import partial

from mts_torch.service.trail.entries import Entries
from mts_torch.service.trail.store import Trail
from mts_torch.service.worker import Worker

MOST_BYTES, ENTRY_BYTES = 200 * 2**20, 400
PRUNE_SECONDS = 60
log = logging.getLogger(__name__)


class Recorder:
    """Entries reach the trail in order, so that it always holds a true beginning of what happened."""

    def __init__(self, trail: Trail) -> None:
        self._trail, self._worker = trail, Worker[int]("trail")
        self._kept: list[Entries] = []
        self._bytes, self._prune_at = 0, time.monotonic() + PRUNE_SECONDS

    @property
    def fault(self) -> str:
        return self._worker.fault

    @property
    def full(self) -> bool:
        """So much waits that nothing more may be estimated."""
        return self._bytes > MOST_BYTES

    def record(self, entries: Entries, deadline: float) -> None:
        """Returns once they are committed, or at this `time.monotonic()`. A trail that is down is not waited for."""
        if size := _size(entries):
            self._kept.append(entries)
            self._bytes += size
        deadline = 0 if self.fault else deadline
        self._collect(deadline)
        if self._kept and not self._worker.busy:
            self._worker.start(partial(self._write, list(self._kept)))
            self._collect(deadline)

    def prune(self, now: int) -> None:
        if time.monotonic() > self._prune_at and not (self._worker.busy or self._kept):
            self._prune_at = time.monotonic() + PRUNE_SECONDS
            self._worker.start(partial(self._write, [], now))

    def close(self, entries: Entries, deadline: float) -> None:
        self.record(entries, deadline)
        self._collect(deadline)
        self.record(Entries(), deadline)
        self._collect(deadline)
        if self._kept:
            log.error("The audit trail lacks the last cycles. %s", self.fault or "It did not answer in time.")
        self._worker.close(lambda: None, deadline)

    def _collect(self, deadline: float) -> None:
        if count := self._worker.collect(deadline):
            self._bytes -= sum(map(_size, self._kept[:count]))
            del self._kept[:count]

    def _write(self, entries: list[Entries], prune_at: int | None = None) -> int:
        if prune_at is None:
            self._trail.record(entries)
        else:
            self._trail.prune(prune_at)
        return len(entries)


def _size(entries: Entries) -> int:
    count = len(entries.steps) + len(entries.estimates) + len(entries.events) + len(entries.versions)
    return count * ENTRY_BYTES + sum(step.readings.values.nbytes for step in entries.steps)
