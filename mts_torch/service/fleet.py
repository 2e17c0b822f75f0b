"""Moving all sensors through the rows and the lab results, and writing down what that did."""

import math
import time
from collections.abc import Callable, Sequence

from mts_torch.service.lab_feed import LabFeed
from mts_torch.service.learner import Learner
from mts_torch.service.links import Output, Readings
from mts_torch.service.running import Lesson, RunningSensor
from mts_torch.service.settings import SECOND
from mts_torch.service.tag_feed import TagFeed
from mts_torch.service.trail.entries import Entries, Event, ResultEntry, Step
from mts_torch.service.worker import describe

RETRY_AFTER = 600 * SECOND


class Fleet:
    """Only the cycle's thread calls it.

    Attributes:
        latest: Each target's last estimate.
        failures: Why a target's last step failed.
    """

    def __init__(
        self,
        sensors: Sequence[RunningSensor],
        tags: TagFeed,
        lab: LabFeed,
        learner: Learner,
        last_step: int,
        now: Callable[[], int],
    ) -> None:
        self.sensors, self._tags, self._lab, self._learner = sensors, tags, lab, learner
        self._number, self._now = last_step, now
        self.latest: dict[str, Output | None] = {sensor.target: sensor.last_output() for sensor in sensors}
        self.failures: dict[str, str] = {}
        self._lesson_failures: dict[str, str] = {}
        for sensor in sensors:
            lab.changes[sensor.target].try_again(sensor.not_caught_up.values(), 0)

    @property
    def unlearnt(self) -> str:
        """Says so while some result waits because learning it ended in an error."""
        for target, failure in self._lesson_failures.items():
            if self._lab.changes[target].failing:
                return f"A result of {target!r} could not be learnt, and will be tried again: {failure}"
        return ""

    def take_rows(self, old_before: int, deadline: float, entries: Entries) -> None:
        """Take the rows that wait, as far as this `time.monotonic()` allows.

        A new row never waits for a lab result. An old one of a table is late anyway, and does, so that a backlog gives
        what `predict` would. The gap of a polled source gets no estimates, and waits only where the results' own rows
        would otherwise be gone.
        """
        polled, reach = self._tags.polled, min(sensor.model.config.horizon for sensor in self.sensors) // 2
        while (upcoming := self._tags.upcoming) is not None:
            before = None
            if upcoming < old_before and time.monotonic() > deadline:
                return
            if upcoming < old_before and (not polled or min(own.now for own in self.sensors) < old_before - reach):
                if not self._lab.poll(self._now(), deadline, self._tags.read_at):
                    return
                self.teach(old_before if polled else upcoming)
                if not self._learner.wait_for_lessons(deadline):
                    return
                before = None if polled else min(self._lab.next_due(upcoming) or old_before, old_before)
            rows = self._tags.take(before)
            new = rows.times[rows.times > min(own.now for own in self.sensors)]  # the others only bring late values
            if len(new) and (inputs := self._lab.input_row(int(new[0]), besides=rows.tags)) is not None:
                self._step(inputs, False, 0, entries)
            self._step(rows, not polled, 1 if polled else len(rows), entries)

    def teach(self, upcoming: int | None = None) -> None:
        """Start the lessons that are due by the next row; by default, by the last one."""
        for sensor in self.sensors:
            if not sensor.learning:
                changes = self._lab.changes[sensor.target].take_due(sensor.now, upcoming or sensor.now)
                if changes or sensor.look_is_due:
                    self._learner.teach(sensor, changes)

    def _step(self, rows: Readings, dated_back: bool, last: int, entries: Entries) -> None:
        self._number += 1
        step = Step(self._number, rows, dated_back)
        entries.steps.append(step)
        for sensor in self.sensors:
            target = sensor.target
            done = sensor.advance(step, last)
            if done.error is not None:
                self.failures[target] = describe(done.error, news=target not in self.failures)
            else:
                self.failures.pop(target, None)
            if done.outputs:
                self.latest[target] = done.outputs[-1]
            if dated_back:  # a polled row counts only if it is in time for its cycle, which then records it
                entries.estimates += [(target, output, self._now()) for output in done.outputs]
            if done.lesson is not None:
                self._note(sensor, *done.lesson, entries)
            if done.went_back:
                self._lab.changes[target].enter_again()

    def _note(self, sensor: RunningSensor, lesson: Lesson, known: int, entries: Entries) -> None:
        results, changes = entries.steps[-1].results, self._lab.changes[sensor.target]
        results += [
            ResultEntry(change.row, bool(change.withdrawn), known, fate, expected)
            for change, fate, expected in lesson.fates
            if not (change.again and fate == "repeat")
        ]
        results += [
            ResultEntry(row, False, known, fate, math.nan)
            for key, fate in lesson.revised.items()
            if (row := changes.entered(key)) is not None
        ]
        changes.try_again(lesson.failed, known + RETRY_AFTER)
        if lesson.failure:
            self._lesson_failures[sensor.target] = lesson.failure
            entries.events.append(Event(self._now(), sensor.target, "learning failed", lesson.failure))
        if lesson.news is not None:
            entries.events.append(Event(self._now(), sensor.target, *lesson.news))
            self._learner.save(sensor, lesson.news[0])
