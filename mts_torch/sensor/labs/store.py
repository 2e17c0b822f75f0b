"""The owner of all that a sensor remembers of the lab."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from mts_torch.errors import InputError
from mts_torch.numerics.packing import pack, unpack
from mts_torch.records.clock import describe_time
from mts_torch.records.labs.filling import ColumnHistory
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Floats, LabResult, Rows
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs.held_back import HeldBack, outliers_in
from mts_torch.sensor.labs.ledger import Ledger, Novelty
from mts_torch.sensor.labs.outliers import coarse
from mts_torch.sensor.labs.retention import retained
from mts_torch.sensor.labs.table import LabTable

CAPACITY = 500
SLACK = 50  # results are dropped this many at a time, since dropping needs a new factorisation
SAVED_REFUSALS = 1000
FEWEST_LEFT = 5  # stored results, after a withdrawal
KNOWN = attrgetter("known")


class Admission(NamedTuple):
    """What became of a result at the door.

    Attributes:
        fate: "learnt", "replicate" or "correction" if it is to be learnt; else "repeat", or "held back: " and why.
        row: The row to learn, or None.
        removed: Whether stored results were taken out, because it corrects them.
    """

    fate: str
    row: LabTable | None = None
    removed: bool = False


@dataclass
class _LabState:
    table: LabTable = saved("results")
    ledger: Ledger = saved("ledger")
    refused: list[HeldBack] = saved("refused")
    waiting: list[LabResult] = saved("waiting")
    columns: Mapping[str, ColumnHistory] = saved("filled_columns")


class LabStore:
    """The stored results, those that wait to be known, and a ledger that tells repeats from corrections.

    Every change gives a new `table`, so one that was read earlier stays as it was.
    """

    def __init__(self, config: FittedConfig, memory: _LabState) -> None:
        self._config, self._memory = config, memory
        self._room: LabTable | None = None  # the table, and rows yet to be written

    @classmethod
    def of_training(
        cls, config: FittedConfig, table: LabTable, refused: list[HeldBack], seen: list[LabResult], standing: int
    ) -> Self:
        """The store after a fit that has `seen` results, of which so many were `standing` while the sensors logged."""
        ledger = Ledger(np.iinfo(np.int64).min)
        for result in seen:
            ledger.enter(result)
        if standing > len(table) + len(refused):
            ledger.forget_before(ledger.start_of_latest(CAPACITY), sparing=table.sampled.tolist())
        return cls(config, _LabState(table, ledger, refused, [], {}))

    @classmethod
    def unpacked(cls, config: FittedConfig, packed: dict[str, Any]) -> Self:
        return cls(config, unpack(_LabState, packed))

    def packed(self) -> dict[str, Any]:
        return pack(replace(self._memory, refused=self._memory.refused[-SAVED_REFUSALS:]))

    @property
    def table(self) -> LabTable:
        return self._memory.table

    @property
    def room(self) -> int:
        """How many results can be appended before the store must be thinned."""
        return CAPACITY + SLACK - len(self._memory.table)

    @property
    def waiting(self) -> tuple[LabResult, ...]:
        return tuple(self._memory.waiting)

    @property
    def columns(self) -> Mapping[str, ColumnHistory]:
        """What the exports so far showed of each held or interpolated lab column."""
        return self._memory.columns

    @property
    def last_refused(self) -> HeldBack | None:
        return self._memory.refused[-1] if self._memory.refused else None

    def held_back(self) -> list[HeldBack]:
        return self._memory.refused + outliers_in(self.table)

    # Arrival

    def remember_columns(self, columns: Mapping[str, ColumnHistory]) -> None:
        self._memory.columns = {**self._memory.columns, **columns}

    def may_be_new(self, result: LabResult, now: int) -> bool:
        """An old result that the ledger no longer lists was learnt before, or was too old even then."""
        return result.known > now or self._memory.ledger.covers(result.sampled)

    def keep_until_known(self, results: Sequence[LabResult]) -> None:
        waiting = self._memory.waiting
        for result in results:
            start, end = (find(waiting, result.known, key=KNOWN) for find in (bisect_left, bisect_right))
            if result not in waiting[start:end]:
                waiting.insert(end, result)

    def take_due(self, time: int) -> list[LabResult]:
        """The waiting results that are known by `time`, in order. They wait no more."""
        waiting = self._memory.waiting
        due = bisect_right(waiting, time, key=KNOWN)
        results, waiting[:due] = waiting[:due], []
        return results

    def enter(self, result: LabResult, row: LabTable, reason: str, now: int) -> Admission:
        """Take a result that has become known, with its row and any reason not to learn it."""
        memory, config = self._memory, self._config
        if not memory.ledger.covers(result.sampled):
            return Admission(self._refuse(result, "too old to be told from a repeat"))
        novelty = memory.ledger.enter(result)
        if novelty is Novelty.REPEAT:
            return Admission(novelty.value)
        late = max(result.known, now) - result.sampled + config.periods([result]).item() > config.horizon
        stored = (
            self.table[self.table.sampled == result.sampled][:1]
            if late or (novelty is not Novelty.NEW and result.period is None)
            else None
        )
        if stored:  # the tags' rows may be gone, but the earlier result for that time has their lag features
            row = replace(row, lag_features=stored.lag_features, dead=stored.dead)
            reason = "" if config.allows(result.value) else reason
        elif late:
            reason = "too late: the sensor rows for its sample time are no longer kept"
        removed = novelty is Novelty.CORRECTION and self._remove(result.sampled, None)
        return (
            Admission(self._refuse(result, reason), None, removed) if reason else Admission(novelty.value, row, removed)
        )

    # Withdrawal. Both return the sample time and value of each result that they took back.

    def withdraw(
        self, chosen: Sequence[tuple[int, float | None]], coming: Sequence[LabResult]
    ) -> list[tuple[int, float]]:
        """Take back results for good, by sample time and value; None stands for every value. They may be `coming`."""
        memory, found = self._memory, []
        for sampled, value in chosen:
            pending = [result for result in (*memory.waiting, *coming) if result.sampled == sampled]
            seen = memory.ledger.values(sampled) + [result.value for result in pending]
            if not (values := [own for own in dict.fromkeys(seen) if value in (None, own)]):
                which, time = "" if value is None else f" of {value:g}", describe_time(sampled, self._config.zone)
                raise InputError(f"The sensor holds no result{which} that was sampled at {time}. Check the time.")
            found.append((sampled, values, [result for result in pending if result.value in values]))
        self._check_enough_left([sampled for sampled, _ in chosen])
        taken = []
        for sampled, values, pending in found:
            for result in pending:
                memory.ledger.enter(replace(result, reported=False, replaces=False))
            standing = [value for value in values if value in memory.ledger.standing(sampled)]
            taken += [self._take_back(sampled, value, for_good=True) for value in standing]
        return taken

    def follow_withdrawals(self, marked: list[tuple[int, float]], listed: list[LabResult]) -> list[tuple[int, float]]:
        """Take back the results that an export marks as withdrawn (any, if the value is NaN) and does not list too."""
        memory, valid, found = self._memory, {(r.sampled, r.value) for r in listed} if marked else set(), []
        for sampled, value in marked:
            held = memory.ledger.standing(sampled) + [r.value for r in memory.waiting if r.sampled == sampled]
            found += [(sampled, own) for own in held if math.isnan(value) or own == value]
        found = [pair for pair in dict.fromkeys(found) if pair not in valid]
        self._check_enough_left([sampled for sampled, _ in found])
        return [self._take_back(*pair, for_good=False) for pair in found]

    # What the mixture concludes

    def append(self, row: LabTable) -> None:
        size = len(self.table)
        if self._room is None or len(self._room) == size:
            self._room = self.table + self.table[np.zeros(SLACK, int)]
        for column, new in zip(vars(self._room).values(), vars(row).values(), strict=True):
            column[size : size + 1] = new
        self._memory.table = self._room[: size + 1]

    def revise(self, **columns: Floats) -> None:
        """Replace columns of the table, such as how far each result is believed."""
        self._replace(replace(self.table, **columns))  # type: ignore[arg-type]

    def postdate(self, known: int, later: int) -> None:
        """Let the results that were entered as `known` have become known at a `later` time."""
        self._replace(replace(self.table, known=np.where(self.table.known == known, later, self.table.known)))

    def add_shift(self, start: int, size: float) -> None:
        """Let the bias step by about `size` just before the sample time `start`."""
        variance = (self.table.sampled >= start) * coarse(np.array(min(size**2, 1e6)))
        self.revise(shift_variance=self.table.shift_variance + variance)

    def thin(self) -> Rows:
        """Keep CAPACITY results. Returns the places that they had."""
        memory, table = self._memory, self.table
        kept = retained(table.sampled, CAPACITY)
        self._replace(table[kept])
        memory.refused += outliers_in(table[np.delete(np.arange(len(table)), kept)])
        self._forget()
        return kept

    def _forget(self) -> None:
        """The ledger lists the stored results, the latest CAPACITY samples, and all that could still be learnt."""
        ledger, table = self._memory.ledger, self.table
        start = min(ledger.start_of_latest(CAPACITY), int(table.known[-1]) - self._config.horizon)
        ledger.forget_before(start, sparing=table.sampled.tolist())

    def _replace(self, table: LabTable) -> None:
        self._memory.table, self._room = table, None

    def _refuse(self, result: LabResult, reason: str) -> str:
        self._memory.refused.append(HeldBack(result.sampled, result.value, None, reason))
        return f"held back: {reason}"

    def _remove(self, sampled: int, value: float | None) -> bool:
        """Take out the results of a sample time, or the one with this value. Returns whether any was stored."""
        memory, table = self._memory, self.table
        memory.refused = [own for own in memory.refused if own.sampled != sampled or value not in (None, own.value)]
        keep = (table.sampled != sampled) | (value is not None and table.reading != value)
        if not keep.all():
            self._replace(table[keep])
        return not keep.all()

    def _take_back(self, sampled: int, value: float, *, for_good: bool) -> tuple[int, float]:
        memory = self._memory
        memory.waiting = [result for result in memory.waiting if (result.sampled, result.value) != (sampled, value)]
        memory.ledger.withdraw(sampled, value, for_good=for_good)
        self._remove(sampled, value)
        return sampled, value

    def _check_enough_left(self, sampled: list[int]) -> None:
        if sampled and np.count_nonzero(~np.isin(self.table.sampled, sampled)) < FEWEST_LEFT:
            raise InputError(f"Withdrawing would leave the sensor under {FEWEST_LEFT} lab results. Fit it again.")
