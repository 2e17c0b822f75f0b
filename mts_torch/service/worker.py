"""Calls that may hang, each link's in a thread of its own."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

from mts_torch.errors import InputError
from mts_torch.records.clock import describe_duration
from mts_torch.service.settings import SECOND

Answer = TypeVar("Answer")
HUNG_SECONDS = 60  # longer than the time limit of any link that has one; a folder on a lost share has none
log = logging.getLogger(__name__)


class Worker(Generic[Answer]):
    """Runs one call at a time. Unlike an executor's, its thread does not keep the program from ending.

    Attributes:
        seconds: How long the last call that succeeded took.
    """

    def __init__(self, name: str) -> None:
        self.seconds, self._failure, self._started = 0.0, "", -math.inf
        self._calls = SimpleQueue[tuple[Callable[[], Answer], Future[Answer]] | None]()
        self._running: Future[Answer] | None = None
        Thread(target=self._work, name=name, daemon=True).start()

    @property
    def busy(self) -> bool:
        """Whether a call has been started and not collected."""
        return self._running is not None

    @property
    def fault(self) -> str:
        """That its call hangs, or why the last one that was collected failed; else ""."""
        if self._running and not self._running.done() and (waited := time.monotonic() - self._started) > HUNG_SECONDS:
            return f"There has been no answer for {describe_duration(int(waited * SECOND))}."
        return self._failure

    def start(self, call: Callable[[], Answer]) -> None:
        assert not self.busy
        self._running, self._started = Future(), time.monotonic()
        self._calls.put((call, self._running))

    def collect(self, deadline: float = 0) -> Answer | None:
        """The answer, if it comes by this `time.monotonic()`. None if there is no call, or it is late or has failed."""
        if self._running is None or wait([self._running], max(deadline - time.monotonic(), 0)).not_done:
            return None
        finished, self._running = self._running, None
        if (error := finished.exception()) is None:
            self._failure = ""
            return finished.result()
        self._failure = describe(error, news=not self._failure)
        return None

    def close(self, last_call: Callable[[], Any], deadline: float) -> None:
        self.collect(deadline)
        if not self.busy:
            self.start(last_call)
            self.collect(deadline)
        self._calls.put(None)

    def _work(self) -> None:
        for call, future in iter(self._calls.get, None):
            assert future is not None
            started = time.monotonic()
            try:
                answer = call()
            except Exception as error:
                future.set_exception(error)
            else:
                self.seconds = time.monotonic() - started
                future.set_result(answer)


def describe(error: BaseException, *, news: bool = True) -> str:
    """An error for the page and the trail. One that nobody foresaw is also logged with its traceback, if it is news."""
    if isinstance(error, InputError):
        return str(error)
    if news:
        log.error("An unexpected error, which is a fault of mts_torch:", exc_info=error)
    return f"{type(error).__name__}; the log has the details"


@contextmanager
def passing_over_errors() -> Iterator[None]:
    """For one sensor's work that the others, and its own later work, must not fail with."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError):
            log.error("%s", error)
        describe(error)
