"""Raw readings to held, standardised values: spikes, shutdowns and dead sensors never reach the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.feed import Flags, Floats, Times
from mts_torch.sensor.habits import FOREVER, SPIKE_WIDTHS, Habits, ShutdownRule, within

ABSURD_WIDTHS = 100.0  # this far out, a reading is refused however long it lasts

RUNNING, RESTARTING, DOWN, EXCLUDED = range(4)


@dataclass
class GuardMemory:
    """What the guard carries from row to row; arrays are (1, tags), and `down_at` is (1,)."""

    reading: Floats
    held: Floats
    valid_at: Times
    changed_at: Times
    down_at: Times

    @classmethod
    def empty(cls, habits: Habits) -> "GuardMemory":
        long_ago = np.full((1, len(habits.tags)), -2 * FOREVER)
        reading = np.full(long_ago.shape, np.nan)
        return cls(reading, habits.centre[None].copy(), long_ago, long_ago.copy(), np.array([-2 * FOREVER]))


@dataclass(frozen=True)
class Screened:
    """Rows after screening; all but `times` and `phase` are (rows, tags).

    Attributes:
        values: The latest valid reading, standardised.
        missing: The tag has had no valid reading for too long.
        dead: It is missing, or frozen.
        collapsed: It reads near zero, far from its running range.
        phase: RUNNING, RESTARTING, DOWN or EXCLUDED.
    """

    times: Times
    values: Floats
    missing: Flags
    dead: Flags
    collapsed: Flags
    phase: NDArray[np.int8]


class Guard:
    """Screens rows in time order. Causal, and one row at a time gives what a batch does."""

    def __init__(self, habits: Habits, memory: GuardMemory, settling: int) -> None:
        self.habits, self.memory, self.settling = habits, memory, settling
        self.is_down = ShutdownRule(habits)
        width = np.where(np.isfinite(habits.scale), habits.high - habits.low, np.inf)
        self.middle = (habits.low + habits.high) / 2
        self.size = np.abs(self.middle)
        self.sudden = SPIKE_WIDTHS * width
        self.far, self.absurd = (0.5 + SPIKE_WIDTHS) * width, (0.5 + ABSURD_WIDTHS) * width

    def __call__(self, times: Times, raw: Floats) -> Screened:
        """Screen `raw`, (rows, tags), which is NaN where a tag has no new reading."""
        habits, memory, now = self.habits, self.memory, times[:, None]
        distance = np.abs(raw - self.middle)
        believable = distance < self.absurd
        # A tightly controlled tag that falls towards zero is absurdly far out, yet says that the unit is down.
        reading = _carry(raw, believable | (np.abs(raw) <= self.size), memory.reading)
        # A lasting step passes from its second row.
        spike = (distance > self.far) & ~(np.abs(raw - _previous(reading, memory.reading)) <= self.sudden)
        collapsed = np.abs(reading) <= habits.collapse
        down = self.is_down(reading, collapsed)
        excluded = within(times, habits.excluded) if len(habits.excluded) else None
        stopped = down if excluded is None else down | excluded
        failed = np.abs(reading) <= self.is_down.failed_below
        valid = believable & ~(spike | failed | stopped[:, None])

        held = _carry(raw, valid, memory.held)
        valid_at = _carry(now, valid, memory.valid_at)
        changed = (held != _previous(held, memory.held)) | stopped[:, None]
        changed_at = _carry(now, changed, memory.changed_at)
        # After a gap in all tags the windows are as unknown as after a shutdown.
        before = _previous(valid_at, memory.valid_at)
        resumed = (now > before + habits.stale).all(1)
        if resumed.any():
            resumed &= valid.any(1) & (before > -2 * FOREVER).any(1)
        down_at = _carry(times, down | resumed, memory.down_at)
        memory.reading, memory.held, memory.down_at = reading[-1:], held[-1:], down_at[-1:]
        memory.valid_at, memory.changed_at = valid_at[-1:], changed_at[-1:]

        missing = now > valid_at + habits.stale
        phase = (times <= down_at + self.settling).astype(np.int8) + down
        if excluded is not None:
            phase[excluded] = EXCLUDED
        dead = missing | (now > changed_at + habits.frozen)
        if stopped.any():  # or the last rows of the way down would fill the windows
            held = np.where(stopped[:, None], held.clip(habits.low, habits.high), held)
        return Screened(times, (held - habits.centre) / habits.scale, missing, dead, collapsed, phase)


def _carry(values: NDArray[Any], keep: Flags, last: NDArray[Any]) -> NDArray[Any]:
    """The latest kept value on each row, starting from `last`."""
    if len(keep) == 1 or keep.all() or not keep.any():
        return np.where(keep, values, last)
    rows = np.arange(1, len(keep) + 1).reshape(-1, *[1] * (keep.ndim - 1))
    stacked = np.concatenate([last, np.broadcast_to(values, keep.shape)])
    return np.take_along_axis(stacked, np.maximum.accumulate(rows * keep), axis=0)


def _previous(values: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    return last if len(values) == 1 else np.concatenate([last, values[:-1]])
