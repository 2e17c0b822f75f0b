"""Which values of a table or folder to give now: each once, and no row before its time or while it is being written."""

from collections.abc import Collection, Sequence

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.clock import describe_time
from mts_torch.records.options import quote
from mts_torch.service.links import Needs, Readings
from mts_torch.service.settings import SECOND

OVERLAP_ROWS, LEAST_OVERLAP = 200, 600 * SECOND
LONGEST_WAIT = 10 * SECOND  # for the rest of a row
MOST_CELLS = 20_000_000
OVERDUE = 3  # of a tag's usual steps


def check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"There are over {MOST_CELLS:,} values of tags since the sensors' last row, too many to catch up on. "
            "Leave the older ones out of the query or the folder, or start from a newer model."
        )


def overlaid(tags: tuple[str, ...], parts: Sequence[Readings]) -> Readings:
    """The rows of all parts. Where several have a value, that of the last counts."""
    times = np.unique(np.concatenate([np.empty(0, np.int64), *(part.times for part in parts)]))
    check_size(len(times) * len(tags))
    values, places = np.full((len(times), len(tags)), np.nan), {tag: place for place, tag in enumerate(tags)}
    for part in filter(len, parts):
        cells = np.ix_(times.searchsorted(part.times), np.array([places[tag] for tag in part.tags], np.intp))
        values[cells] = np.where(np.isnan(part.values), values[cells], part.values)
    return Readings(tags, times, values)


def after(readings: Readings, time: int) -> Readings:
    return readings[readings.times.searchsorted(time, "right") :]


class Handout:
    """Remembers what a source has given, so that each value is given once.

    Attributes:
        period: Between the rows that the quickest sensor was fitted on.
        overlap: How much older than the latest row a value may be when it comes.
    """

    def __init__(self, needs: Needs, zone: str) -> None:
        self.tags = tuple(dict.fromkeys([*needs.required, *needs.optional]))
        self._required, self._zone = needs.required, zone
        periods = [config.basis.period for config in needs.configs] or [60 * SECOND]
        delays = [2 * delay for config in needs.configs for delay in config.offer.measured.values()]
        self.period, self.overlap = min(periods), max(LEAST_OVERLAP, OVERLAP_ROWS * max(periods), *delays)
        self._since = self._latest = np.iinfo(np.int64).max
        self._given = self._waiting = overlaid(self.tags, [])
        self._awaited = self._awaited_from = 0

    def latest(self, since: int) -> int:
        """The latest row that was given, or that the sensors have."""
        return since if since < self._since else max(self._latest, since)

    def floor(self, since: int, now: int) -> int:
        """Rows up to this time are of no more use."""
        return min(self.latest(since), now) - self.overlap

    def take(self, found: Sequence[Readings], since: int, now: int) -> Readings:
        """What is to be given of the rows that were `found`, and of those that had to wait."""
        latest, floor = self.latest(since), self.floor(since, now)
        if since < self._since:  # a first read, or sensors that were rolled back
            self._given = overlaid(self.tags, [])
        given = after(self._given, floor)
        table = overlaid(self.tags, [*(after(part, floor) for part in (self._waiting, *found)), given])
        times, new = table.times, table.values.copy()
        rows = times.searchsorted(given.times)
        new[rows] = np.where(np.isnan(given.values), new[rows], np.nan)
        has_news = ~np.isnan(new).all(axis=1)
        end = int(times[has_news & (times <= self._complete(table, latest, now))].max(initial=min(latest, now)))
        count = times.searchsorted(end, "right")
        self._since, self._latest, self._given = since, max(latest, end), table[:count]
        self._waiting = table[count : times.searchsorted(now + LEAST_OVERLAP, "right")]  # their file may be replaced
        chosen = (has_news | (times > latest)) & (times <= end)
        return Readings(self.tags, times[chosen], new[chosen])

    def faults(self) -> dict[str, str]:
        """The required tags that have fallen silent beside the others."""
        faults = {}
        for tag, (last, step) in self._rhythms(self._given).items():
            if last is None:
                faults[tag] = "no valid value in the recent rows"
            elif step and self._latest - last > OVERDUE * step:
                faults[tag] = f"no valid value since {describe_time(last, self._zone)}"
        return faults

    def findings(self, table: Readings, place: str, names: Collection[str]) -> list[str]:
        """What a check says of the latest rows of a source, which has columns or rows for `names`.

        Raises:
            InputError: A required tag is not among them.
        """
        if lacking := [tag for tag in self._required if tag not in names]:
            raise InputError(
                f"{place} has no tag {quote(lacking)}, which {self._required[lacking[0]]} needs. "
                "Add it, under the name that the model has for it."
            )
        table = overlaid(self.tags, [table])
        valid = ~np.isnan(table.values)
        if not valid.any():
            return [f"{place} has no valid values yet."]
        last = describe_time(int(table.times[valid.any(axis=1)][-1]), self._zone)
        lines = [f"{place} has {len(table):,} recent rows of {valid.any(axis=0).sum()} tags, the latest at {last}."]
        silent = [tag for tag, (last, _) in self._rhythms(table).items() if last is None]
        return lines + [f"There is no valid value of {quote(silent, 12)} in them."] * bool(silent)

    def _complete(self, table: Readings, latest: int, now: int) -> int:
        """The time up to which no required tag is awaited. One is from when it is due, and only for a short while."""
        table = table[: table.times.searchsorted(now, "right")]
        dues = [(last + step * 9 // 10 + 1, step) for last, step in self._rhythms(table).values() if last is not None]
        due, step = min((own for own in dues if latest < own[0] <= table.times[-1]), default=(0, 0))
        if due != self._awaited or now < self._awaited_from:
            self._awaited, self._awaited_from = due, now
        return due - 1 if due and now - self._awaited_from < min(LONGEST_WAIT, 2 * step or LONGEST_WAIT) else now

    def _rhythms(self, table: Readings) -> dict[str, tuple[int | None, int]]:
        """For each required tag, the time of its last value, and its usual step before that; 0 if it has none."""
        rhythms = {}
        for tag, valid in zip(self._required, ~np.isnan(table.values.T), strict=False):
            times = table.times[valid][-6:].tolist()
            steps = sorted(map(int.__sub__, times[1:], times)) or [0]
            rhythms[tag] = times[-1] if times else None, steps[(len(steps) - 1) // 2]
        return rhythms
