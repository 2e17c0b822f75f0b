"""The thread that learns lab results and saves models, so that no cycle waits for either."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from queue import PriorityQueue, SimpleQueue
from threading import Condition, Thread

from mts_torch.service.lab_changes import Change
from mts_torch.service.running import RunningSensor
from mts_torch.service.trail.entries import Version
from mts_torch.service.trail.store import Trail
from mts_torch.service.worker import describe
from mts_torch.storage.model_file import to_bytes

# A restart does again what came after the last checkpoint, so these only bound its time.
CHECKPOINT_SECONDS, CHECKPOINT_RESULTS = 3600, 25
RETRY_SECONDS = 10
VERSION, LESSON, CHECKPOINT, END = range(4)  # the order of work


class Learner:
    """Only the cycle's thread calls it.

    Attributes:
        fault: Why the last model could not be saved; "" if it was.
    """

    def __init__(self, trail: Trail, sensors: Sequence[RunningSensor], now: Callable[[], int]) -> None:
        self.fault, self._trail, self._now = "", trail, now
        self._jobs, self._numbers = PriorityQueue[tuple[int, int, Callable[[], None] | None]](), count()
        self._saved, self._done = SimpleQueue[Version](), Condition()
        self._checkpoint_at = dict.fromkeys(sensors, time.monotonic() + CHECKPOINT_SECONDS)
        self._results = dict.fromkeys(sensors, 0)
        self._unsaved: dict[RunningSensor, str] = {}  # the kind of a version that could not be saved; the thread's own
        self._thread = Thread(target=self._work, name="learner", daemon=True)
        self._thread.start()

    def teach(self, sensor: RunningSensor, changes: Sequence[Change]) -> None:
        sensor.learning = True
        self._results[sensor] += len(changes)
        self._put(LESSON, partial(sensor.learn, changes))

    def wait_for_lessons(self, deadline: float) -> bool:
        """Whether all are ready by this `time.monotonic()`."""
        with self._done:
            return self._done.wait_for(
                lambda: all(sensor.lesson_is_ready for sensor in self._results if sensor.learning),
                deadline - time.monotonic(),
            )

    def save(self, sensor: RunningSensor, kind: str = "checkpoint") -> None:
        self._checkpoint_at[sensor], self._results[sensor] = time.monotonic() + CHECKPOINT_SECONDS, 0
        self._put(CHECKPOINT if kind == "checkpoint" else VERSION, partial(self._save, sensor, kind))

    def save_due_checkpoints(self) -> None:
        for sensor, moment in self._checkpoint_at.items():
            if time.monotonic() > moment or (self._results[sensor] >= CHECKPOINT_RESULTS and not sensor.learning):
                self.save(sensor)

    def versions(self) -> list[Version]:
        """Those saved since the last call. The trail must get them after the steps that they have taken."""
        return [self._saved.get() for _ in range(self._saved.qsize())]

    def close(self, deadline: float) -> None:
        self._put(END, None)
        self._thread.join(max(deadline - time.monotonic(), 0))

    def _put(self, rank: int, job: Callable[[], None] | None) -> None:
        self._jobs.put((rank, next(self._numbers), job))

    def _work(self) -> None:
        while (job := self._jobs.get()[-1]) is not None:
            job()
            with self._done:
                self._done.notify_all()

    def _save(self, sensor: RunningSensor, kind: str) -> None:
        unsaved = self._unsaved.pop(sensor, kind)
        kind = unsaved if kind == "checkpoint" else kind
        try:
            model, step = sensor.saved()
            file = self._trail.write_model(sensor.target, to_bytes(model.sensor))
        except Exception as error:
            self.fault = describe(error, news=not self.fault)
            self._checkpoint_at[sensor], self._unsaved[sensor] = time.monotonic() + RETRY_SECONDS, kind
            return
        self.fault = ""
        self._saved.put(sensor.version._replace(time=self._now(), kind=kind, file=file, step=step, number=None))
