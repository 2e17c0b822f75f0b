"""One sensor of a running service: the model that takes the rows, and the copy that learns beside it."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from threading import Lock
from typing import NamedTuple

import pandas as pd

from mts_torch.errors import InputError
from mts_torch.sensor.cycled import CycledSensor, Row
from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.sensor.model.health import Health
from mts_torch.sensor.periods import longest_hold
from mts_torch.sensor.stream import Stream
from mts_torch.service.lab_changes import Change
from mts_torch.service.links import Identity, LabRow, Output, joined
from mts_torch.service.model_clock import ModelClock
from mts_torch.service.trail.entries import Step, Version
from mts_torch.service.worker import describe, passing_over_errors

REFUSED = "refused: "  # the start of a fate that never reached the model
HELD_BACK, WITHDRAWN = "held back: ", "withdrawn: "
LOOK_REST = 3600  # seconds after a look at all tags that failed


@dataclass
class Lesson:
    """What a copy of the model has learnt.

    Attributes:
        model: None if it could learn nothing.
        fates: Of each change that it took, with the estimate that it was compared with.
        news: "re-tuned" or "fitted anew", and more about it; else nothing.
        revised: The new fate of each result that later ones have confirmed or contradicted.
        failed: The changes that ended in an error, which may pass, so that they are to be tried again.
        failure: The last error.
    """

    model: CycledSensor | None
    fates: list[tuple[Change, str, float]]
    news: tuple[str, str] | None = None
    revised: dict[Identity, str] = field(default_factory=dict)
    failed: Sequence[Change] = ()
    failure: str = ""


class Advance(NamedTuple):
    """What a step gave.

    Attributes:
        lesson: The one that has taken the model's place, if any, and the time from which it counts.
        went_back: The model has returned to its state from before a jump in time.
        error: What the rows ended in. A lesson has taken the model's place all the same.
    """

    outputs: list[Output]
    lesson: tuple[Lesson, int] | None
    went_back: bool
    error: Exception | None


class RunningSensor:
    """The cycle calls `advance`, the learner `learn` and `saved`, and the page the rest.

    Attributes:
        version: The one that it started from.
        hold: For how long an estimate stands if no row follows it.
        learning: Set by whoever asks for a lesson, until that has taken the model's place.
        not_caught_up: What the trail has as entered, and ended in an error when it was entered again.
    """

    def __init__(self, model: CycledSensor, version: Version, zone: str) -> None:
        self.version, self.learning, self.not_caught_up = version, False, dict[Identity, Change]()
        self.target, self.hold = model.config.target, longest_hold(model.config)
        self.unit, spec = model.config.unit, model.sensor.spec
        self.spec = None if spec is None else (spec[0], spec[1])
        self.polled_tags = set(model.config.measured) - set(model.config.lab_tags)
        self.clock = ModelClock(None if model.config.zone else zone, version.anchor)
        self._model, self._step, self._lock = model, version.step, Lock()
        self._missed: list[Step] | None = None  # by the copy, once it has been made
        self._lesson: Lesson | None = None
        self._looks_from = -math.inf  # by `time.monotonic`; a look that fails stays due

    @property
    def model(self) -> CycledSensor:
        """For what never changes, or for the cycle's own thread."""
        return self._model

    @property
    def now(self) -> int:
        return self.clock.to_utc(self._model.now)

    @property
    def health(self) -> Health:
        with self._lock:
            return self._model.health

    @property
    def look_is_due(self) -> bool:
        return time.monotonic() > self._looks_from and self._model.look_is_due

    @property
    def lesson_is_ready(self) -> bool:
        return self._lesson is not None

    def last_output(self) -> Output | None:
        with passing_over_errors():
            row = self._model.last_row()
            return row and self._output(row)
        return None

    def advance(self, step: Step, last: int) -> Advance:
        """Take a step's rows, and estimate for the `last` so many. A lesson that is ready counts from the first."""
        with self._lock:
            adopted, times, before = None, step.readings.times, self.now
            if self._lesson is not None and times[-1] > before:
                known = int(times[times.searchsorted(before, "right")])
                adopted = self._adopt(self._lesson, known), known
            if self._missed is not None:
                self._missed.append(step)
            self._step = step.number
            try:
                outputs = [self._output(row) for row in self._take(self._model, [step], last)]
            except Exception as error:
                return Advance([], adopted, self.now < before, error)
            return Advance(outputs, adopted, self.now < before, None)

    def learn(self, changes: Sequence[Change]) -> None:
        """Have a copy look at all tags if that is due, and take the changes. The rows go on meanwhile.

        An error may leave the copy half changed, so a new one starts again without the part that failed.
        """
        left, failed, failure, lesson = list(changes), list[Change](), "", None
        while lesson is None:
            looks_from, fates = self._looks_from, list[tuple[Change, str, float]]()
            try:
                lesson = self._taught(left, fates)
            except Exception as error:
                failure = describe(error, news=not failure)
                if self._looks_from != looks_from:  # it was the look, which now rests
                    continue
                if len(fates) < len(left):
                    failed.append(left.pop(len(fates)))
                else:
                    lesson, failed = Lesson(None, []), list(changes)
        self._lesson = replace(lesson, failed=failed, failure=failure)

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Do again what the trail records, before the service starts."""
        model, rest = self._model, list[Step]()
        for step in (step for step in steps if step.number > self._step):
            skipping = step.number <= self.version.skips_until or not len(step.readings)
            entries = [e for e in step.results if e.row.analysis == self.target and not e.fate.startswith(REFUSED)]
            if entries := [entry for entry in entries if entry.withdrawn or not skipping]:
                self._take_again(model, rest)
                for entry in entries:
                    why = entry.fate.removeprefix(WITHDRAWN) if entry.withdrawn else ""
                    self.not_caught_up[entry.row.identity] = Change(entry.row, 0, why, again=True)
                    with passing_over_errors():
                        self._enter(model, entry.row, why)
                        del self.not_caught_up[entry.row.identity]
                model.hand_over(self.clock.time_to_model(entries[0].known))
                self._take_again(model, [step])
                with passing_over_errors():
                    self._look(model)
            rest, self._step = [] if entries else [*rest, step], step.number
        self._take_again(model, rest)

    def saved(self) -> tuple[CycledSensor, int]:
        """A copy of the model, and the last step that it has taken."""
        with self._lock:
            return self._model.copy(), self._step

    def held_back(self) -> list[HeldBack]:
        with self._lock:
            found = self._model.held_back()
        return [HeldBack(self.clock.to_utc(own.sampled), own.value, own.expected, own.reason) for own in found]

    def explain(self, start: int, change: float | None) -> dict[str, float]:
        model, _ = self.saved()  # so that no cycle waits for the answer
        moment = pd.Timestamp(self.clock.time_to_model(start), tz=model.config.zone)
        return Stream(model.sensor).explain_recent(moment, change=change).to_dict()

    def _taught(self, changes: Sequence[Change], fates: list[tuple[Change, str, float]]) -> Lesson:
        """Adds to `fates` one by one, so that they show how far it came."""
        with self._lock:
            copy, self._missed = self._model.copy(), []
        before, woken = self._held_back_fates(copy), self._look(copy)
        for change in changes:
            fates.append((change, *self._enter(copy, change.row, change.withdrawn)))
        copy.warm()
        news = ("re-tuned", "") if copy.tunings else None
        news = ("fitted anew", f"It now reads {', '.join(woken)}.") if woken else news
        before |= {change.row.identity: fate for change, fate, _ in fates if fate.startswith(HELD_BACK)}
        after = self._held_back_fates(copy)
        revised = {key: after[key] for key in after.keys() - before.keys()}
        if freed := before.keys() - after.keys():  # those that were only forgotten are not in its table
            labs = copy.sensor.snapshot().labs
            stored = zip(map(self.clock.to_utc, labs.sampled.tolist()), labs.reading.tolist(), strict=True)
            revised |= dict.fromkeys(freed & {(self.target, *own) for own in stored}, "learnt")
        return Lesson(copy, fates, news, revised)

    def _look(self, model: CycledSensor) -> list[str]:
        try:
            return model.look() if time.monotonic() >= self._looks_from else []
        except Exception:
            self._looks_from = time.monotonic() + LOOK_REST
            raise

    def _adopt(self, lesson: Lesson, known: int) -> Lesson:
        """Returns the lesson, or what is left of it if its model cannot take over."""
        missed, self._missed, self._lesson, self.learning = self._missed or [], None, None, False
        if lesson.model is not None:
            try:
                self._take_again(lesson.model, missed)
                lesson.model.hand_over(self.clock.time_to_model(known))
                self._model = lesson.model
            except Exception as error:
                failed = [*(own[0] for own in lesson.fates), *lesson.failed]
                lesson = Lesson(None, [], failed=failed, failure=describe(error))
        if lesson.model is None and self.look_is_due:  # or it would be asked for again at every row
            self._looks_from = time.monotonic() + LOOK_REST
        return lesson

    def _held_back_fates(self, model: CycledSensor) -> dict[Identity, str]:
        return {
            (self.target, self.clock.to_utc(own.sampled), own.value): HELD_BACK + own.reason
            for own in model.held_back()
        }

    def _enter(self, model: CycledSensor, row: LabRow, withdrawn: str) -> tuple[str, float]:
        sampled = self.clock.time_to_model(row.sampled)
        if withdrawn:
            try:
                if not math.isnan(row.value):  # which would stand for any value
                    model.withdraw(sampled, row.value)
            except InputError as error:
                return f"{REFUSED}{error}", math.nan
            return WITHDRAWN + withdrawn, math.nan
        if not math.isfinite(row.value):
            return f"{REFUSED}not a number", math.nan
        return model.learn(sampled, row.value, row.period)

    def _take(self, model: CycledSensor, steps: Iterable[Step], last: int = 0) -> list[Row]:
        rows = []
        for dated_back, run in groupby(steps, lambda step: step.dated_back):
            for part in joined([step.readings for step in run]):
                times = self.clock.to_model(part.times)
                rows += model.take_rows(part.tags, times, part.values, dated_back=dated_back, last=last)
        return rows if last else []

    def _take_again(self, model: CycledSensor, steps: Sequence[Step]) -> None:
        """Steps that a model has been given before, when one that failed did not keep it from the next."""
        if len(steps) > 1:
            with passing_over_errors():
                self._take(model, steps)
                return
        for step in steps:
            with passing_over_errors():
                self._take(model, [step])

    def _output(self, row: Row) -> Output:
        estimate, lower, upper, off_spec = [*row.numbers, math.nan][:4]
        return Output(self.clock.to_utc(row.time), estimate, lower, upper, row.status, row.reason, off_spec)
