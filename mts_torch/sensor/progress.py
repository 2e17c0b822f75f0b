"""How a long job reports its progress."""

import threading
from collections.abc import Callable

Progress = Callable[[str, float], None]  # a stage's name, and how much of it is done


def quiet(stage: str, done: float) -> None:
    """Progress that shows nothing."""


class MeanProgress:
    """Reports several jobs as one, from one thread at a time."""

    def __init__(self, progress: Progress, jobs: int) -> None:
        self._progress, self._jobs, self._lock = progress, jobs, threading.Lock()
        self._done: dict[str, dict[str, float]] = {}

    def report(self, job: str, stage: str, done: float) -> None:
        with self._lock:
            self._done.setdefault(stage, {})[job] = done
            self._progress(stage, sum(self._done[stage].values()) / self._jobs)
