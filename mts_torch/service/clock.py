"""The times of the cycles, and whether the machine's clock can be believed."""

import time
from threading import Event
from typing import NamedTuple

from mts_torch.records.clock import describe_duration
from mts_torch.service.settings import SECOND

SMALLEST_JUMP = 2 * SECOND
LONGEST_DOUBT = 600 * SECOND
NAP = 0.1  # seconds


class Tick(NamedTuple):
    """The moment of one cycle.

    Attributes:
        time: A multiple of the period.
        due: That moment by `time.monotonic`, in seconds.
        missed: How many ticks were skipped before it.
        doubt: Why `time` may be wrong; "" if the clock is believed.
    """

    time: int
    due: float
    missed: int
    doubt: str


class Clock:
    """Follows the wall clock, but keeps its own time while that is in doubt.

    A jump may be a fault that is soon undone, and rows with its dates would keep out the right ones. So it is believed
    only when it has lasted as long as its size, or LONGEST_DOUBT.
    """

    def __init__(self, period: int) -> None:
        self.period = period
        self._offset = time.time_ns() - time.monotonic_ns()
        self._doubted_since: int | None = None
        self.start()

    def start(self) -> None:
        """No tick before now counts as missed."""
        self._last = self.now() // self.period

    def now(self) -> int:
        return time.monotonic_ns() + self._offset

    def next_due(self) -> float:
        return ((self._last + 1) * self.period - self._offset) / SECOND

    def wait(self, stop: Event) -> Tick | None:
        """The next tick, or the latest if that is past; None once `stop` is set."""
        while not stop.is_set():
            # Not `stop.wait`: a signal handler that sets the event in this thread could meet its lock held.
            if (left := self.next_due() - time.monotonic()) > 0:
                time.sleep(min(left, NAP))
                continue
            doubt = self._follow_the_wall()
            if (number := self.now() // self.period) > self._last:
                missed, self._last = number - self._last - 1, number
                return Tick(number * self.period, (number * self.period - self._offset) / SECOND, missed, doubt)
        return None

    def _follow_the_wall(self) -> str:
        steady = time.monotonic_ns()
        jump = time.time_ns() - steady - self._offset
        if abs(jump) > SMALLEST_JUMP:
            self._doubted_since = self._doubted_since or steady
            if steady - self._doubted_since < min(abs(jump), LONGEST_DOUBT):
                return f"the clock has jumped {'ahead' if jump > 0 else 'back'} by {describe_duration(abs(jump))}"
            self._last = (steady + self._offset + jump) // self.period - 1
        self._offset, self._doubted_since = self._offset + jump, None
        return ""
