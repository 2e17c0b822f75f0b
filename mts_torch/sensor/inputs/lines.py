"""The straight lines that a historian draws across its own outage, which are no readings.

A compressing historian draws short lines all the time, and a set point ramps, so a line counts only if it is far
longer than that tag's lines were in training. An outage shows sooner than that, since all tags go straight together.
"""

from dataclasses import dataclass

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.inputs.carrying import carry, previous
from mts_torch.sensor.inputs.statistics import FOREVER, TagStatistics

HABIT_FACTOR = 4  # times a tag's long standstills or lines
LEAST_BEND = 0.01  # of a tag's usual step, for readings that are not rounded
OUTVOTING = 4  # tags on unusual lines for each that goes on bending, as one from another system would
LEAST_RISE = 4  # resolutions; on less, a line cannot be told from a calm tag that is coarsely rounded


@dataclass(frozen=True)
class Lines:
    """The line that each tag is on; arrays are (rows, tags).

    Attributes:
        reading, read_at: The latest reading.
        step, gap: How far that is from the one before, in value and in nanoseconds.
        corner, bent_at: The latest reading that was off the line through the two before it.
    """

    reading: Floats = saved("reading")
    read_at: Times = saved("read_at")
    step: Floats = saved("step")
    gap: Times = saved("gap")
    corner: Floats = saved("corner")
    bent_at: Times = saved("bent_at")

    @classmethod
    def none(cls, tags: int) -> "Lines":
        unknown, long_ago = np.full((1, tags), np.nan), np.full((1, tags), -FOREVER)
        return cls(unknown, long_ago, unknown, np.ones((1, tags), np.int64), unknown, long_ago)

    def followed(self, times: Times, raw: Floats, valid: Flags, resolution: Floats) -> "Lines":
        """The lines on each of the next rows. These must be of one row."""
        now = times[:, None]
        reading, read_at = carry(raw, valid, self.reading), carry(now, valid, self.read_at)
        step = carry(reading - previous(reading, self.reading), valid, self.step)
        gap = carry(np.maximum(read_at - previous(read_at, self.read_at), 1), valid, self.gap)
        bent = valid & ~_goes_on(step, previous(step, self.step), gap / previous(gap, self.gap), resolution)
        return Lines(reading, read_at, step, gap, carry(raw, bent, self.corner), carry(now, bent, self.bent_at))

    def last(self) -> "Lines":
        return self if len(self.step) == 1 else Lines(*(rows[-1:] for rows in vars(self).values()))

    def drawn(self, statistics: TagStatistics) -> tuple[Flags, Flags] | None:
        """The tags that are on a drawn line and the rows that lie in an outage, or None if there are neither.

        Until an outage has lasted as long as one tag's line must, its lines are still the best guess there is.
        """
        length = self.read_at - self.bent_at
        if not (unusual := length > statistics.straight).any():
            return None
        unusual &= np.abs(self.reading - self.corner) > LEAST_RISE * statistics.resolution
        alone = unusual & (length // HABIT_FACTOR > statistics.straight) & (length > statistics.frozen)
        bending = self.bent_at > np.where(unusual, self.bent_at, -FOREVER).max(1, keepdims=True)
        outage = unusual.sum(1) >= np.maximum(OUTVOTING * bending.sum(1), 2)
        return alone | ((outage & alone.any(1))[:, None] & ~bending), outage


def line_habits(times: Times, values: Floats, period: int) -> tuple[float, int]:
    """A tag's resolution, and how long its long lines last."""
    steps, gaps = np.diff(values), np.maximum(np.diff(times), 1)
    if not steps.any():
        return 0.0, FOREVER
    rounding, usual_step = np.diff(np.unique(values)).min(), np.median(np.abs(steps[steps != 0]))
    resolution = float(max(rounding, LEAST_BEND * usual_step, np.finfo(np.float32).eps * np.median(np.abs(values))))
    bent = ~_goes_on(steps[1:], steps[:-1], gaps[1:] / gaps[:-1], resolution)
    lengths = times[1:][np.append(bent, True)] - np.append(times[0], times[2:][bent])
    longest = int(np.quantile(lengths, 0.99, method="higher"))
    # A counter or a slow ramp is one line, however long.
    return resolution, FOREVER if 4 * longest > times[-1] - times[0] else max(longest, 3 * period // 2)


def _goes_on(step: Floats, earlier: Floats, stretch: Floats, resolution: Floats | float) -> Flags:
    """Whether a step continues the one before but for rounding, row by row or over a gap `stretch` times as long."""
    miss = np.minimum(np.abs(step - earlier) / 2, np.abs(step - earlier * stretch) / (1 + stretch))
    return miss <= 0.75 * resolution
