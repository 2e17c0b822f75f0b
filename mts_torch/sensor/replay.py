"""The one causal path. `predict`, `backtest` and a live stream all move a sensor through time with `advance`."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Rows, Times
from mts_torch.sensor.estimates import Issued
from mts_torch.sensor.fallback import fallback
from mts_torch.sensor.inputs.pipeline import InputPipeline
from mts_torch.sensor.inputs.reconciler import InputReconciler, InputSnapshot
from mts_torch.sensor.inputs.screen import DOWN, Screened
from mts_torch.sensor.labs.doubts import last_agrees
from mts_torch.sensor.labs.held_back import OUTLIER_REASON
from mts_torch.sensor.labs.outliers import HELD_BACK, coarse
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.renewal import Woken, look_again, take_up
from mts_torch.sensor.samples import swing, with_inputs
from mts_torch.sensor.state import IssuedRow, SensorState
from mts_torch.sensor.status import TRAINING, assess

BLOCK_ROWS, ROW_VALUES = 256, 8192  # rows times stored results then fit in the processor's cache


class Estimator(NamedTuple):
    """What estimates rows until the next lab result."""

    mixture: MixtureSnapshot
    reconciler: InputReconciler

    @classmethod
    def of(cls, mixture: MixtureSnapshot, inputs: InputSnapshot) -> "Estimator":
        return cls(mixture, InputReconciler(inputs, mixture.contributions, mixture.mean_square))


Spans = list[tuple[Estimator, Rows]]  # rows in order, each with the estimator of its time


class Replay:
    """Passes rows and results to a state's three owners in the order in which they became known.

    Args:
        unaided: Collects, by time, the numbers of each row just before its own result is learnt. With no lab delay
            the estimate that is issued knows that result, and cannot be scored against it.
        stopped: Collects the times at which the unit was down or excluded.
        fates: Collects the sample time, value and fate of each result that is taken or withdrawn, repeats aside.
        watches: Are shown what each block of rows is estimated from: the mixture, and its `estimate`'s arguments.
        renews: Whether it looks at all tags, and fits anew, when that is due. If not, its caller must see to that.
    """

    def __init__(
        self,
        state: SensorState,
        *,
        unaided: dict[int, Floats] | None = None,
        stopped: list[Times] | None = None,
        fates: list[tuple[int, float, str]] | None = None,
        watches: Sequence[Callable[[MixtureSnapshot, Floats, Times, Floats | None], None]] = (),
        renews: bool = True,
    ) -> None:
        self.state, self._look_again = state, look_again if renews else lambda state: None
        self._find_owners()
        self._block_rows = chunk_rows(BLOCK_ROWS * ROW_VALUES, ROW_VALUES, state.device)
        self._unaided, self._stopped, self._fates, self._watches = unaided, stopped, fates, watches
        self._latest: Estimator | None = None

    def offer(self, results: list[LabResult]) -> list[str]:
        """Take results, in the order in which they become known: now, or when they do. Returns each one's fate."""
        due = bisect_right(results, self._inputs.now, key=attrgetter("known"))
        self._labs.keep_until_known(results[due:])
        return [*self._taking(results[:due]), *["waiting"] * (len(results) - due)]

    def learn_ahead(self, result: LabResult) -> str:
        """Take a result before the row at which it becomes known. What it teaches does not depend on that row."""
        (fate,) = self._taking([result])
        return fate

    def learn_waiting(self, sampled_by: int | None = None) -> None:
        """Move on, without rows, until the results that were sampled by now, or by a later time, are known."""
        last = self._inputs.now if sampled_by is None else sampled_by
        for result in [result for result in self._labs.waiting if result.sampled <= last]:
            self._inputs.wait_until(result.known)
            self.offer([result])

    def withdraw(self, chosen: Sequence[tuple[int, float | None]], coming: Sequence[LabResult] = ()) -> None:
        """See `LabStore.withdraw`."""
        before = self._labs.table
        self._after_withdrawal(before, self._labs.withdraw(chosen, coming))

    def follow_withdrawals(self, marked: list[tuple[int, float]], listed: list[LabResult]) -> None:
        """See `LabStore.follow_withdrawals`."""
        before = self._labs.table
        self._after_withdrawal(before, self._labs.follow_withdrawals(marked, listed))

    def advance(self, times: Times, raw: Floats, wanted: Flags | None = None) -> list[Issued]:
        """Take in rows, learn each waiting result as it becomes known, and estimate for the wanted rows.

        The estimates come in no particular order.

        Args:
            times: Increasing, and none before the state's `now`.
            raw: (rows, tags on offer), NaN where a tag has no new reading.
        """
        issued, woken, start = list[Issued](), self._look_again(self.state), 0
        pushed = None
        while start < len(times):
            if woken is not None:
                take_up(self.state, woken, pushed)
                self._find_owners()
            part, pushed, woken = self._advance(times[start:], raw[start:], None if wanted is None else wanted[start:])
            issued, start = issued + part, start + pushed
        if issued:
            last = max(issued, key=lambda part: part.times[-1])
            self.state.last_issued = IssuedRow(
                int(last.times[-1]), last.numbers[:, -1].tolist(), *last.verdicts[last.codes[-1]]
            )
        return issued

    def _advance(self, times: Times, raw: Floats, wanted: Flags | None) -> tuple[list[Issued], int, Woken | None]:
        """The estimates and the count of the rows up to one after which some tags have woken; then those tags."""
        before, (rows, places) = self._inputs.now, self._inputs.push(times, raw)
        chosen = np.arange(len(times)) if wanted is None else np.flatnonzero(wanted)
        results, issued = self._labs.take_due(int(times[-1])), list[Issued]()
        spans, own_rows, start, taking = Spans(), Spans(), 0, self._taking(results, before)

        def issue() -> None:
            issued.extend(self._issue(self._inputs, places, rows, spans))
            for part in self._issue(self._inputs, places, rows, own_rows) if own_rows else []:
                assert self._unaided is not None
                self._unaided.update(zip(part.times.tolist(), part.numbers.T, strict=True))
            del spans[:], own_rows[:]

        # Rows wait while results are learnt, for as long as the same posteriors can answer for them.
        aided, count, woken = -1, len(times), None
        for done, result in enumerate(results, 1):
            row, estimator = int(times.searchsorted(result.known)), self._estimator()
            if (end := int(chosen.searchsorted(row))) > start:
                spans.append((estimator, chosen[start:end]))
            if self._unaided is not None and result.sampled == times[row] and row != aided:
                own_rows.append((estimator, np.array([aided := row])))
            if estimator.mixture.stepwise:
                issue()
            next(taking)
            if not self._mixture.snapshot().shares_posteriors(estimator.mixture):
                issue()
            start = end
            # The sensor looks at all tags between two rows, so the next call sees to the last row.
            between_rows = row + 1 < count and (done == len(results) or results[done].known > times[row])
            if between_rows and (woken := self._look_again(self.state)) is not None:
                self._labs.keep_until_known(results[done:])
                count, chosen = row + 1, chosen[chosen <= row]
                break
        if start < len(chosen):
            spans.append((self._estimator(), chosen[start:]))
        issue()
        if self._stopped is not None:
            self._stopped.append(times[:count][rows.phase[:count] >= DOWN])
        return issued, count, woken

    def as_issued(self) -> Issued | None:
        """The estimate for the present, if it was issued."""
        if (row := self.state.last_issued) is None or row.time != self._inputs.now:
            return None
        return Issued(np.array([row.time]), np.array([row.numbers]).T, [(row.status, row.reason)], np.zeros(1, np.intp))

    def look_back(self, pieces: Iterable[tuple[Times, Floats, Flags]]) -> Iterator[Issued]:
        """In-sample estimates for rows that lie before the state's `now`. Changes nothing."""
        live, past = self._inputs, self._inputs.blank()
        for times, raw, wanted in pieces:
            rows, places = past.push(times, raw)
            kept = wanted & (times >= live.complete_from)  # those have their past, which a short export lacks
            for inputs, own, chosen in (past, places, wanted & ~kept), (live, live.places(times), kept):
                spans = [(self._estimator(), np.flatnonzero(chosen))]
                for part in self._issue(inputs, own, rows, spans, in_sample=True):
                    yield part._replace(verdicts=[TRAINING] * len(part.verdicts))

    def _find_owners(self) -> None:
        state = self.state
        self.config, self._inputs, self._labs, self._mixture = state.config, state.inputs, state.labs, state.mixture

    def _estimator(self) -> Estimator:
        mixture, inputs, latest = self._mixture.snapshot(), self._inputs.snapshot(), self._latest
        if latest is None or latest.mixture is not mixture or latest.reconciler.inputs is not inputs:
            latest = self._latest = Estimator.of(mixture, inputs)
        return latest

    def _taking(self, results: list[LabResult], now: int | None = None) -> Iterator[str]:
        """Take the results one by one, and say what became of each."""
        now = self._inputs.now if now is None else now
        for first in range(0, len(results), BLOCK_ROWS):
            block = results[first : first + BLOCK_ROWS]
            labs, reasons = with_inputs(self.config, self._inputs, block)
            self._inputs.offered.note(
                labs.sampled, np.maximum(labs.known, now), self._labs.table.sampled, self.config.composite
            )
            for place, (result, reason) in enumerate(zip(block, reasons, strict=True)):
                fate, row, removed = self._labs.enter(result, labs[place : place + 1], reason, now)
                if removed:
                    self._mixture.recondition()
                elif row is None and fate != "repeat":
                    self._mixture.review_doubts()
                if row is not None and not self._learn(
                    row, labs[place + 1 :], swing(self.config, self._inputs, result)
                ):
                    fate = f"held back: {OUTLIER_REASON}"
                if self._fates is not None and fate != "repeat":
                    self._fates.append((result.sampled, result.value, fate))
                yield fate

    def _learn(self, lab: LabTable, upcoming: LabTable, moves: Floats) -> bool:
        """Reconcile a result's row, whose faults the result may bear out, and learn it. False for an outlier.

        Args:
            moves: From `swing`. A composite vouches for all the readings of its period, and not just for their mean.
        """
        mixture, reconciler = self._estimator()
        row, odds = reconciler(lab.lag_features, lab.dead), 0.0
        if row.faults is not None:
            odds = mixture.log_odds(lab, *map(reconciler.bounded, (row.readings - row.faults.fresh, row.readings)))
        faults = reconciler.named_faults(row)
        row = self._inputs.follow_result(reconciler, row, odds)
        self._inputs.widen_ranges(reconciler.bounded(row.lag_features[0, 0] + moves), mixture.relevant & ~lab.dead[0])
        missing = coarse(np.minimum(row.unknown @ mixture.contributions, 1))
        lab = replace(lab, lag_features=row.lag_features, missing_input_variance=missing)
        self._mixture.update(lab, upcoming, reconciler.bounds)
        self._inputs.note_check(
            row.readings[0, 0] + moves, faults, ~lab.dead[0] & last_agrees(self._labs.table, float(mixture.factor))
        )
        return bool(self._labs.table.outlier_variance[-1] < HELD_BACK)

    def _after_withdrawal(self, before: LabTable, taken: list[tuple[int, float]]) -> None:
        if self._labs.table is not before:
            self._mixture.recondition()
        elif taken:
            self._mixture.review_doubts()
        if self._fates is not None:
            self._fates += [(sampled, value, "withdrawn") for sampled, value in taken]

    def _issue(
        self, inputs: InputPipeline, places: Rows, rows: Screened, spans: Spans, *, in_sample: bool = False
    ) -> Iterator[Issued]:
        """Estimates for the rows of the spans; `places` says where each row is in the pipeline."""
        config = self.config
        for (mixture, reconciler), block in _blocks(spans, self._block_rows):
            part = rows if len(block) == len(rows.times) else Screened(*(own[block] for own in vars(rows).values()))
            part = inputs.acting(part, places[block])
            reconciled = reconciler(inputs.lag_features(places[block]), part.dead)
            lost, added_variance = fallback(mixture.contributions, reconciler, part, reconciled)
            if (unsettled := inputs.unsettled(places[block], part)) is not None:
                added_variance = added_variance + np.minimum(unsettled @ mixture.contributions, 1)
            mean, variance = mixture.estimate(reconciled.lag_features, part.times, lost, in_sample=in_sample)
            for watch in self._watches:
                watch(mixture, reconciled.lag_features, part.times, lost)
            reach = np.sqrt(np.maximum(variance, 0) + added_variance) * mixture.factor
            numbers = np.array([mean, mean - reach, mean + reach]) * config.std + config.mean
            yield Issued(part.times, numbers, *assess(mixture, reconciler, part, reconciled, unsettled, reach))


def _blocks(spans: Spans, size: int) -> Iterator[tuple[Estimator, Rows]]:
    """The rows in blocks of at most `size`, each with one leading member."""
    if len(spans) == 1 and len(spans[0][1]) == 1:  # a live step
        yield spans[0]
        return
    for lead in dict.fromkeys(estimator.mixture.lead for estimator, _ in spans):
        estimators, parts = zip(*(span for span in spans if span[0].mixture.lead == lead), strict=True)
        rows, owners = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        for first in range(0, len(rows), size):
            yield _of_rows(estimators, owners[first : first + size]), rows[first : first + size]


def _of_rows(estimators: Sequence[Estimator], owners: Rows) -> Estimator:
    """One for rows that each have their own, at `owners` in order."""
    used, owners = estimators[owners[0] : owners[-1] + 1], owners - owners[0]
    if len(used) == 1:
        return used[0]
    mixture = MixtureSnapshot.of_rows([own.mixture for own in used], owners)
    return Estimator.of(mixture, InputSnapshot.of_rows([own.reconciler.inputs for own in used], owners))
