"""Raw readings to held, standardised values: spikes, shutdowns, drawn lines and dead tags never reach the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.inputs.carrying import carry, previous, with_columns
from mts_torch.sensor.inputs.lines import Lines
from mts_torch.sensor.inputs.shutdowns import ShutdownRule
from mts_torch.sensor.inputs.statistics import FOREVER, SPIKE_WIDTHS, TagStatistics, within

ABSURD_WIDTHS = 100.0  # this far out, a reading is refused however long it lasts

BRIDGED, RUNNING, RESTARTING, DOWN, EXCLUDED = range(-1, 4)


@dataclass
class ScreenMemory:
    """What the screen carries from row to row; arrays are (1, tags), and `down_at` is (1,)."""

    reading: Floats = saved("last_reading")
    held: Floats = saved("last_valid")
    valid_at: Times = saved("valid_at")
    changed_at: Times = saved("changed_at")
    down_at: Times = saved("down_at")
    lines: Lines = saved("lines")

    @classmethod
    def empty(cls, statistics: TagStatistics) -> "ScreenMemory":
        long_ago = np.full((1, len(statistics.tags)), -2 * FOREVER)
        reading = np.full(long_ago.shape, np.nan)
        down_at, lines = np.array([-2 * FOREVER]), Lines.none(len(statistics.tags))
        return cls(reading, statistics.centre[None].copy(), long_ago, long_ago.copy(), down_at, lines)

    def with_columns(self, columns: list[int], readings: Floats, now: int) -> "ScreenMemory":
        """A copy in which some tags, which may follow its own, have just had these readings."""
        reading, held = (with_columns(own, columns, readings) for own in (self.reading, self.held))
        valid_at, changed_at = (with_columns(own, columns, now) for own in (self.valid_at, self.changed_at))
        return ScreenMemory(reading, held, valid_at, changed_at, self.down_at, Lines.none(held.shape[1]))


@dataclass(frozen=True)
class Screened:
    """Rows after screening; all but `times` and `phase` are (rows, tags).

    Attributes:
        values: The latest valid reading, standardised.
        missing: The tag has had no valid reading for too long, or is on a drawn line.
        dead: It is missing, or frozen.
        near_zero: It reads near zero, far from its running range.
        phase: RUNNING, RESTARTING, DOWN or EXCLUDED; or BRIDGED, if straight lines stand in for the readings.
    """

    times: Times
    values: Floats
    missing: Flags
    dead: Flags
    near_zero: Flags
    phase: NDArray[np.int8]


class ReadingLimits(NamedTuple):
    """For each tag, in its own units.

    Attributes:
        middle: Of its running range.
        far, sudden: A reading is a spike if it is so far from the middle, and so far from the one before.
        absurd: So far out, it is refused however long it lasts.
        failed_below: A reading no larger than this in size is a failure; negative if none is.
    """

    middle: Floats
    far: Floats
    sudden: Floats
    absurd: Floats
    failed_below: Floats


class InputScreen:
    """Screens rows in time order. Causal, and one row at a time gives what a batch does."""

    def __init__(self, statistics: TagStatistics, memory: ScreenMemory, settling: int) -> None:
        self.statistics, self.memory, self.settling = statistics, memory, settling
        self.is_down = ShutdownRule(statistics)
        width = np.where(np.isfinite(statistics.scale), statistics.high - statistics.low, np.inf)
        far, absurd = (0.5 + SPIKE_WIDTHS) * width, (0.5 + ABSURD_WIDTHS) * width
        middle = (statistics.low + statistics.high) / 2
        self.limits = ReadingLimits(middle, far, SPIKE_WIDTHS * width, absurd, self.is_down.failed_below)

    def __call__(self, times: Times, raw: Floats) -> Screened:
        """Screen `raw`, (rows, tags), which is NaN where a tag has no new reading."""
        statistics, memory, now, limits = self.statistics, self.memory, times[:, None], self.limits
        distance = np.abs(raw - limits.middle)
        believable = distance < limits.absurd
        # A tightly controlled tag that falls towards zero is absurdly far out, yet says that the unit is down.
        reading = carry(raw, believable | (np.abs(raw) <= np.abs(limits.middle)), memory.reading)
        # A lasting step passes from its second row.
        spike = (distance > limits.far) & ~(np.abs(raw - previous(reading, memory.reading)) <= limits.sudden)
        near_zero = np.abs(reading) <= statistics.zero_band
        down = self.is_down(reading, near_zero)
        excluded = within(times, statistics.excluded) if len(statistics.excluded) else None
        stopped = down if excluded is None else down | excluded
        failed = np.abs(reading) <= limits.failed_below
        valid = believable & ~(spike | failed | stopped[:, None])
        lines = memory.lines.followed(times, raw, valid, statistics.resolution)
        drawn, outage = lines.drawn(statistics) or (None, None)
        if drawn is not None:
            valid &= ~drawn

        held = carry(raw, valid, memory.held)
        valid_at = carry(now, valid, memory.valid_at)
        changed = (held != previous(held, memory.held)) | stopped[:, None]
        changed_at = carry(now, changed, memory.changed_at)
        # After a gap in all tags the windows are as unknown as after a shutdown.
        before = previous(valid_at, memory.valid_at)
        resumed = (now > before + statistics.stale).all(1)
        if resumed.any():
            resumed &= valid.any(1) & (before > -2 * FOREVER).any(1)
        down_at = carry(times, down | resumed, memory.down_at)
        memory.reading, memory.held, memory.down_at = reading[-1:], held[-1:], down_at[-1:]
        memory.valid_at, memory.changed_at, memory.lines = valid_at[-1:], changed_at[-1:], lines.last()

        missing = now > valid_at + statistics.stale
        phase = (times <= down_at + self.settling).astype(np.int8) + down
        if drawn is not None:
            missing |= drawn
            phase[outage & (phase == RUNNING)] = BRIDGED
        if excluded is not None:
            phase[excluded] = EXCLUDED
        dead = missing | (now > changed_at + statistics.frozen)
        if stopped.any():  # or the last rows of the way down would fill the windows
            held = np.where(stopped[:, None], held.clip(statistics.low, statistics.high), held)
        return Screened(times, (held - statistics.centre) / statistics.scale, missing, dead, near_zero, phase)
