"""Calls that may hang, each link's in a thread of its own."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

from mts_torch.errors import InputError

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class Worker(Generic[Answer]):
    """Runs one call at a time. Unlike an executor's, its thread does not keep the program from ending.

    Attributes:
        fault: Why the last call that was collected failed; "" if it did not.
        seconds: How long it took.
    """

    def __init__(self, name: str) -> None:
        self.fault, self.seconds = "", 0.0
        self._calls = SimpleQueue[tuple[Callable[[], Answer], Future[Answer]] | None]()
        self._running: Future[Answer] | None = None
        Thread(target=self._work, name=name, daemon=True).start()

    @property
    def busy(self) -> bool:
        """Whether a call has been started and not collected."""
        return self._running is not None

    def start(self, call: Callable[[], Answer]) -> None:
        assert not self.busy
        self._running = Future()
        self._calls.put((call, self._running))

    def collect(self, deadline: float = 0) -> Answer | None:
        """The answer, if it comes by this `time.monotonic()`. None if there is no call, or it is late or has failed."""
        if self._running is None or wait([self._running], max(deadline - time.monotonic(), 0)).not_done:
            return None
        finished, self._running = self._running, None
        if (error := finished.exception()) is None:
            self.fault = ""
            return finished.result()
        self.fault = describe(error, news=not self.fault)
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
