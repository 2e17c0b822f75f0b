"""The one causal path. `predict`, `backtest` and a live stream all move a sensor through time with `advance`."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import fields, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.feed import Flags, Floats, LabResult, Times
from mts_torch.sensor.guard import DOWN, EXCLUDED, RESTARTING, GuardMemory, Screened
from mts_torch.sensor.history import History
from mts_torch.sensor.lab_table import LabTable
from mts_torch.sensor.learner import Learner
from mts_torch.sensor.ledger import WILD_REASON, HeldBack, Verdict
from mts_torch.sensor.screening import FARTHEST, HELD_BACK
from mts_torch.sensor.specification import off_spec
from mts_torch.sensor.state import Facts, SensorState
from mts_torch.sensor.status import TRAINING, assess

Rows = NDArray[np.intp]

BLOCK_ROWS = 256  # rows times stored results then fit in the processor's cache
BLOCK_ROWS_CUDA = 4096
PHASE_REASONS = {
    RESTARTING: "sampled during a restart",
    DOWN: "sampled while the unit was down",
    EXCLUDED: "sampled in an excluded period",
}


class Issued(NamedTuple):
    """Estimates for some rows: `numbers` are as `published` gives them; `codes` index `verdicts`."""

    times: Times
    numbers: Floats
    verdicts: list[tuple[str, str]]
    codes: Rows


def lab_at(facts: Facts, history: History, results: list[LabResult]) -> tuple[LabTable, list[str]]:
    """Results beside the inputs at their sample times, and for each the reason not to learn it, or ""."""
    sampled, known = np.array([(result.sampled, result.known) for result in results], np.int64).T
    reading = np.array([result.value for result in results])
    rows = history.times.searchsorted(sampled, "right") - 1
    dead = history.dead[rows] | ((sampled - history.times[rows])[:, None] > facts.habits.stale)
    value = ((reading - facts.mean) / facts.std).clip(-FARTHEST, FARTHEST)
    reasons = []
    for result, row in zip(results, rows, strict=True):
        if not facts.allows(result.value):
            reasons.append("outside the physical limits")
        elif row < 0:
            reasons.append("sampled before the sensor data")
        else:
            reasons.append(PHASE_REASONS.get(history.phase[row], ""))
    return LabTable.of(sampled, known, reading, value, history.windows(np.maximum(rows, 0)), dead), reasons


def published(numbers: Floats, facts: Facts) -> Floats:
    """Estimate, lower and upper, (3, rows), within the physical limits; then off_spec, if there is a specification."""
    clipped = numbers if facts.limits == [None, None] else numbers.clip(*facts.limits)
    if facts.spec is None:
        return clipped
    return np.vstack([clipped, off_spec(numbers[0], numbers[1], numbers[2], facts.spec, facts.limits)])


class Replay:
    """Moves a state through time, in place.

    Args:
        unaided: Collects, by time, the numbers of each row just before its own result is learnt. With
            no lab delay the estimate that is issued knows that result, and cannot be scored against it.
        stopped: Collects the times at which the unit was down or excluded.
    """

    def __init__(
        self, state: SensorState, unaided: dict[int, Floats] | None = None, stopped: list[Times] | None = None
    ) -> None:
        self.facts, self.memory, self.learner = state.facts, state.memory, Learner(state)
        self.guard = self.facts.guard(self.memory.guard)
        self.block_rows = BLOCK_ROWS if state.device.type == "cpu" else BLOCK_ROWS_CUDA
        self.unaided, self.stopped = unaided, stopped

    def offer(self, result: LabResult) -> str:
        """Take a lab result now if it is known, else when it becomes so. Returns what became of it."""
        if result.known <= self.memory.now:
            return self._take(result)
        waiting = self.memory.waiting_labs
        start, end = (find(waiting, result.known, key=attrgetter("known")) for find in (bisect_left, bisect_right))
        if result not in waiting[start:end]:
            waiting.insert(end, result)
        return "waiting"

    def advance(self, times: Times, raw: Floats, wanted: Flags | None = None) -> list[Issued]:
        """Take in rows, learn each waiting result as it becomes known, and estimate for the wanted rows.

        Args:
            times: Increasing, and none before `memory.now`.
            raw: (rows, watched tags), NaN where a tag has no new reading.
        """
        memory = self.memory
        rows = self.guard(times, raw)
        if self.stopped is not None:
            self.stopped.append(times[rows.phase >= DOWN])
        places = memory.history.append(rows) + np.arange(len(times))
        chosen = np.arange(len(times)) if wanted is None else np.flatnonzero(wanted)
        due = bisect_right(memory.waiting_labs, int(times[-1]), key=attrgetter("known"))
        results, memory.waiting_labs[:due] = memory.waiting_labs[:due], []
        issued: list[Issued] = []
        start = 0
        for result in results:
            row = times.searchsorted(result.known)
            end = int(chosen.searchsorted(row))
            issued += self._issue(memory.history, places, rows, chosen[start:end])
            if self.unaided is not None and result.sampled == times[row]:
                for part in self._issue(memory.history, places, rows, np.array([row])):
                    self.unaided.setdefault(result.sampled, part.numbers[:, 0])
            self._take(result)
            start = end
        issued += self._issue(memory.history, places, rows, chosen[start:])
        memory.now = int(times[-1])
        return issued

    def look_back(self, pieces: Iterator[tuple[Times, Floats, Flags]]) -> Iterator[Issued]:
        """In-sample estimates for rows that lie before `memory.now`. Changes nothing."""
        live, habits = self.memory.history, self.facts.habits
        guard = self.facts.guard(GuardMemory.empty(habits))
        history = History.empty(
            live.origin, live.period, live.lags, int(live.lags[-1] + 1) * live.period, len(habits.tags)
        )
        # The saved rows have their past, which a short export lacks.
        saved_from = int(live.times[0]) + (history.keep if live.times[0] > live.origin else 0)
        for times, raw, wanted in pieces:
            rows, saved = guard(times, raw), wanted & (times >= saved_from)
            sources = (
                (history, history.append(rows) + np.arange(len(times)), wanted & ~saved),
                (live, live.times.searchsorted(times, "right") - 1, saved),
            )
            for source, places, chosen in sources:
                for part in self._issue(source, places, rows, np.flatnonzero(chosen), in_sample=True):
                    yield part._replace(verdicts=[TRAINING] * len(part.verdicts))

    def held_back(self) -> list[HeldBack]:
        """The results that are not learnt."""
        return self.memory.refused + self.memory.labs.wild()

    def _take(self, result: LabResult) -> str:
        facts, memory = self.facts, self.memory
        if result.sampled < memory.ledger.start:
            return self._refuse(result, "older than every stored result")
        verdict = memory.ledger.enter(result)
        if verdict is Verdict.REPEAT:
            return "repeat"
        lab, (reason,) = lab_at(facts, memory.history, [result])
        late = max(result.known, memory.now) - result.sampled > facts.horizon
        stored = memory.labs[memory.labs.sampled == result.sampled][:1] if late or verdict is not Verdict.NEW else None
        if stored:  # the sensor rows may be gone, but the earlier result for that time has its windows
            lab, reason = (
                replace(lab, windows=stored.windows, dead=stored.dead),
                "" if facts.allows(result.value) else reason,
            )
        elif late:
            reason = "too late: the sensor rows for its sample time are no longer kept"
        if verdict is Verdict.CORRECTION:
            self.learner.forget(result.sampled)
            memory.refused = [held for held in memory.refused if held.sampled != result.sampled]
        if reason:
            return self._refuse(result, reason)
        self.learner.learn(lab)
        return f"held back: {WILD_REASON}" if memory.labs.doubt[-1] >= HELD_BACK else "learnt"

    def _refuse(self, result: LabResult, reason: str) -> str:
        self.memory.refused.append(HeldBack(result.sampled, result.value, None, reason))
        return f"held back: {reason}"

    def _issue(
        self, history: History, places: Rows, rows: Screened, chosen: Rows, *, in_sample: bool = False
    ) -> Iterator[Issued]:
        """Estimates for the chosen rows; `places` says where each row is in the history."""
        facts, learner = self.facts, self.learner
        for offset in range(0, len(chosen), self.block_rows):
            block = chosen[offset : offset + self.block_rows]
            part = (
                rows
                if len(block) == len(rows.times)
                else Screened(*(getattr(rows, f.name)[block] for f in fields(rows)))
            )
            mended = learner.mender(history.windows(places[block]), part.dead)
            lost, harm, verdicts, codes = assess(learner, part, mended)
            mean, variance = learner.estimate(mended.windows, part.times, lost, in_sample=in_sample)
            reach = np.sqrt(np.maximum(variance, 0) + harm) * learner.factor
            numbers = np.array([mean, mean - reach, mean + reach]) * facts.std + facts.mean
            yield Issued(part.times, published(numbers, learner.state.facts), verdicts, codes)
