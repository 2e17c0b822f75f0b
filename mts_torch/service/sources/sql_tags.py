"""Tags from a SQL query."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Times
from mts_torch.service.links import Needs, Readings
from mts_torch.service.settings import SECOND
from mts_torch.service.sources.cells import at, moments, to_datetime
from mts_torch.service.sources.handout import Handout, check_size
from mts_torch.service.sources.queries import WESTMOST, Runner, safely_before
from mts_torch.service.sources.settings import Query
from mts_torch.service.sources.tag_columns import TagColumns

HOUR = 3600 * SECOND
NO_TIME = np.iinfo(np.int64).min
CHEAP_ROWS = 5000  # what a poll may fetch again, on average
CHECKED_ROWS = 100_000
RECENT_PERIODS = 10  # are fetched again at every poll


class SqlTags:
    """Reads an overlap again, since a watermark would miss the rows of a slow transaction."""

    polled = False

    def __init__(self, query: Query, needs: Needs, zone: str) -> None:
        self._runner, self._zone, self._handout = Runner(query, "tags"), ZoneInfo(zone), Handout(needs, zone)
        self._columns, self._since = TagColumns(self._handout.tags, needs), _Since(self._zone)
        self._first_run: dict[tuple[str, int], float] = {}  # of the repeated autumn hour
        self._unreadable: list[Any] = []
        self._required, self._fetched = needs.required, 0
        self._debt = 0  # rows of the last whole overlap that later polls have yet to make up for

    def check(self) -> list[str]:
        now, span, seen = time.time_ns(), self._handout.overlap, self._columns.seen
        table = self._fetch(now - span, now)
        while not seen.issuperset(self._required) and span < now and self._fetched < CHECKED_ROWS:
            span *= 4
            table = self._fetch(max(now - span, 0), now)
        if not self._fetched:
            return [f"{self._runner.name} has no rows yet."]
        # A tag that has been dead for as far back as was searched must not keep the service from starting.
        may_have = self._required if seen and span < now and self._columns.is_long else seen
        lines = self._handout.findings(table, self._runner.name, may_have)
        lines += ["It has no :since, so all of it is fetched in every cycle."] * (not self._runner.has_since)
        return lines + list(self._left_out().values())

    def read(self, since: int, now: int) -> Readings:
        handout, self._debt = self._handout, self._debt - CHEAP_ROWS
        if self._debt <= 0:
            table = self._fetch(handout.floor(since, now), now)
            self._debt = round(self._fetched * np.mean(table.times <= handout.latest(since))) if len(table) else 0
        else:
            table = self._fetch(min(handout.latest(since), now) - RECENT_PERIODS * handout.period, now)
        return handout.take([table], since, now)

    def faults(self) -> dict[str, str]:
        return self._handout.faults() | self._left_out()

    def close(self) -> None:
        self._runner.close()

    def _left_out(self) -> dict[str, str]:
        return {"time": self._runner.unreadable("time", self._unreadable)} if self._unreadable else {}

    def _fetch(self, floor: int, now: int) -> Readings:
        """The rows after `floor`."""
        found: dict[str, list[tuple[Times, Floats]]] = {}
        self._fetched, self._unreadable, useless, count = 0, [], 0, 0
        with self._runner.run(*self._since.bound(floor, self._runner.reads_offsets)) as result:
            names, spelt = self._runner.columns(result, ["time"]), list(result.keys())
            for rows in result.partitions(CHEAP_ROWS):
                table = np.fromiter((cell for row in rows for cell in row), object).reshape(len(rows), -1)
                times = self._times(table[:, names.index("time")])
                kept = times[:, 1] > floor
                useless, self._fetched = useless + int((~kept).sum()), self._fetched + int(kept.sum())
                if useless >= CHEAP_ROWS and self._runner.has_since and not self._since.is_close:
                    self._since.is_close = True
                    return self._fetch(floor, now)
                columns = {name: table[kept, j] for j, name in enumerate(spelt) if names[j] != "time"}
                for tag, places, values in self._columns.values(columns):
                    found.setdefault(tag, []).append((times[kept][places], values))
                    check_size(count := count + 3 * len(values))  # each with two times
        if self._unreadable and not self._fetched and len(self._unreadable) == useless:
            raise InputError(self._runner.unreadable("time", self._unreadable))
        self._first_run = {own: value for own, value in self._first_run.items() if own[1] > floor - 2 * HOUR}
        series = {tag: self._series(tag, own, now) for tag, own in found.items()}
        clock = np.unique(np.concatenate([np.empty(0, np.int64), *(times for times, _ in series.values())]))
        check_size(len(clock) * len(series))
        values = np.full((len(clock), len(series)), np.nan)
        for column, (times, own) in zip(values.T, series.values(), strict=True):
            column[clock.searchsorted(times[~np.isnan(own)])] = own[~np.isnan(own)]
        return Readings(tuple(series), clock, values)

    def _times(self, cells: np.ndarray) -> Times:
        """The earliest and the latest that each cell can mean, (rows, 2)."""
        # Times of one zone are equal if they look alike, even in the two runs of the autumn hour.
        rows, distinct = pd.factorize(cells) if not getattr(cells[0], "tzinfo", None) else (slice(None, -1), cells)
        written = list(map(to_datetime, distinct))
        self._since.learn(distinct, written)
        times = np.array([moments(own, self._zone) if own else (NO_TIME,) * 2 for own in [*written, None]])[rows]
        self._unreadable += cells[times[:, 0] == NO_TIME].tolist()
        return times

    def _series(self, tag: str, parts: list[tuple[Times, Floats]], now: int) -> tuple[Times, Floats]:
        """A tag's values, each at one time.

        In the repeated autumn hour, a value is of the first run if it was there before the second came. If that is not
        known, the first of two is. Any other is of the second run, which cannot make it known too early.
        """
        times, values = map(np.concatenate, zip(*parts, strict=True))
        chosen, doubled = times[:, 1].copy(), np.flatnonzero(times[:, 0] != times[:, 1])
        for first in np.unique(times[doubled, 0]).tolist():
            rows = doubled[times[doubled, 0] == first]
            if now < times[rows[0], 1] - HOUR // 6 or ((tag, first) not in self._first_run and len(rows) > 1):
                self._first_run[tag, first] = values[rows[0]]
            if (earlier := self._first_run.get((tag, first))) is not None:
                chosen[rows[np.isclose(values[rows], earlier, rtol=0, atol=0, equal_nan=True)][:1]] = first
        return chosen, values


class _Since:
    """The value for `:since`. It is half a day early, until that fetches too much and it is spelt as the rows are."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.is_close, self._zone = False, zone
        self._offsets: set[timedelta] = set()
        self._separators: set[str] = set()
        self._is_typed = False

    def learn(self, cells: np.ndarray, written: Sequence[datetime | None]) -> None:
        for cell, own in zip(cells, written, strict=True):
            if own and isinstance(cell, str):
                self._separators.add(cell[10:11])
                if (offset := own.utcoffset()) is not None and offset != own.astimezone(self._zone).utcoffset():
                    self._offsets.add(offset and offset - timedelta(hours=1))  # its summer time may end
            elif own and own.tzinfo:
                self._offsets.add(timedelta())  # the column that is compared may be in UTC, without saying so
                self._is_typed = True

    def bound(self, floor: int, reads_offsets: bool) -> tuple[datetime, str]:
        if not self.is_close or (self._is_typed and not reads_offsets):
            return safely_before(floor), " "
        local = [at(floor + hours * HOUR, self._zone).utcoffset() or timedelta() for hours in (0, 24)]
        offset = max(min(*local, *self._offsets), WESTMOST.utcoffset(None))
        return at(floor - SECOND, timezone(offset)), "T" if self._separators == {"T"} else " "
