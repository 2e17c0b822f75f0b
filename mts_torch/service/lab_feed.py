"""Polling the lab, and sharing its results out to the sensors."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from mts_torch.service.lab_changes import LabChanges
from mts_torch.service.links import LabRow, LabSource, Listing, Readings
from mts_torch.service.running import RunningSensor
from mts_torch.service.worker import Worker

REST, LONGEST_REST = 10, 60.0  # between polls: in times the last one's length, and in seconds
SUSPECT_LOSS = 3  # a listing that is empty where so many results stood is of a table that is being reloaded


class LabFeed:
    """Only the cycle's thread calls it.

    Args:
        standing: The results that the trail has.
        inputs: The delay of each of the lab's analyses that some sensor reads as a tag.
    """

    def __init__(
        self,
        source: LabSource | None,
        lookback: int,
        sensors: Sequence[RunningSensor],
        standing: Sequence[LabRow],
        inputs: Mapping[str, int],
    ) -> None:
        self._source, self._lookback, self._sensors, self._inputs = source, lookback, sensors, inputs
        by_target = _by_analysis(standing)
        self.changes = {
            own.target: LabChanges(by_target[own.target], own.model.config.lab_delay or 0) for own in sensors
        }
        self._worker, self._trouble = Worker[tuple[Listing, Mapping[str, str]]]("lab"), ""
        self._since, self._started, self._answered = 0, -math.inf, -math.inf
        self._input_rows: list[tuple[int, LabRow]] = []  # by the time at which each is due
        self._given: dict[str, LabRow] = {}
        self._start = min(sensor.now for sensor in sensors)

    @property
    def fault(self) -> str:
        return self._worker.fault or self._trouble

    def poll(self, now: int, deadline: float = 0, fresher_than: float | None = None) -> bool:
        """Take the answer to the last poll, and start the next when that is due.

        Args:
            fresher_than: Wait until `deadline` for a poll that started after this. Both are `time.monotonic()`.

        Returns:
            Whether there has been such a poll, answered or failed.
        """
        if self._source is None:
            return True
        self._collect(now, deadline)
        wanted = fresher_than is not None and self._answered < fresher_than
        rested = time.monotonic() > self._started + min(REST * self._worker.seconds, LONGEST_REST)
        if not self._worker.busy and (wanted or (rested and fresher_than is None)):
            # From the sensors' own time, so that what was sampled during a long stop is read too.
            self._since = min(now, *(sensor.now for sensor in self._sensors)) - self._lookback
            self._started = time.monotonic()
            self._worker.start(partial(_read, self._source, self._since))
            self._collect(now, deadline)
        return fresher_than is None or self._answered >= fresher_than

    def next_due(self, after: int) -> int | None:
        """The first time later than `after` at which a row should know something more."""
        moments = [own.next_due(after) for own in self.changes.values()]
        moments.append(next((due for due, _ in self._input_rows if due > after), None))
        return min(filter(None, moments), default=None)

    def input_row(self, upcoming: int, besides: Collection[str]) -> Readings | None:
        """The latest values of the analyses that are tags, if they are new, as a row just before `upcoming`."""
        due = [row for moment, row in self._input_rows if moment <= upcoming and row.analysis not in besides]
        latest = {row.analysis: row for row in sorted(due, key=lambda row: row.sampled)}
        if not (new := {name: row for name, row in latest.items() if row != self._given.get(name)}):
            return None
        self._given |= new
        return Readings(tuple(new), np.array([upcoming - 1]), np.array([[row.value for row in new.values()]]))

    def close(self, deadline: float) -> None:
        self._worker.close(self._source.close if self._source else lambda: None, deadline)

    def _collect(self, now: int, deadline: float) -> None:
        if self._worker.busy:
            answer = self._worker.collect(deadline)
            self._answered = self._answered if self._worker.busy else self._started
            if answer is not None:
                self._follow(*answer, now)

    def _follow(self, listing: Listing, faults: Mapping[str, str], now: int) -> None:
        self._trouble = next(iter(faults.values()), "")
        if listing.of_table and not listing.rows:
            lost = sum(own.expected_in(listing, self._since) for own in self.changes.values())
            if lost >= SUSPECT_LOSS:
                self._trouble = f"The lab lists none of the {lost} results that it had."
                return
        rows = _by_analysis(listing.rows)
        for sensor in self._sensors:
            self.changes[sensor.target].follow(rows[sensor.target], listing, self._since, now, sensor.now)
        dated = [
            (max(row.sampled, row.reported or min(row.sampled + delay, now)), row)
            for name, delay in self._inputs.items()
            for row in rows[name]
            if math.isfinite(row.value)
        ]
        self._input_rows = sorted((own for own in dated if own[0] > self._start), key=lambda own: own[0])


def _read(source: LabSource, since: int) -> tuple[Listing, Mapping[str, str]]:
    return source.read(since), source.faults()


def _by_analysis(rows: Sequence[LabRow]) -> dict[str, list[LabRow]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.analysis].append(row)
    return grouped
