"""What is normal for each tag while the unit runs, learned from the training rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from mts_torch.numerics.scaling import CONSTANT_SHARE
from mts_torch.sensor.condition import Comparison, holds
from mts_torch.sensor.feed import Arrivals, Flags, Floats, Times

SAMPLE_ROWS = 20_000
SPIKE_WIDTHS = 3.0  # how far outside its range, in widths of that range, a sudden reading counts as a spike
COLLAPSED_SHARE = 0.35  # of a tag's usual size: a stopped flow, or a temperature at ambient
COLLAPSED_SPREADS = 10.0
STOPPED_SHARE = 0.04
DOWN_SHARE = 0.3
MOST_WITNESSES = 8
CORE_SPREADS = 2.5
FOREVER = 2**61


@dataclass(frozen=True)
class Habits:
    """Arrays hold one value a tag.

    Attributes:
        centre, scale: Mean and standard deviation; the scale of a constant tag is infinite.
        low, high: The running range.
        collapse: A reading no larger than this in size has collapsed towards zero; negative if the tag cannot.
        rarely_zero: Whether a reading of exactly zero is a sign of a shutdown.
        witness: Whether the tag is one of those that collapsed together in the shutdowns of the training span.
        period: The usual time between readings.
        stale, frozen: How long the tag may go without a valid reading, and without a change.
        condition: The user's running condition; if empty, shutdowns are found from the readings.
        excluded: The user's excluded periods, (periods, 2).
    """

    tags: list[str]
    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    collapse: Floats
    rarely_zero: Flags
    witness: Flags
    period: Times
    stale: Times
    frozen: Times
    condition: list[Comparison]
    excluded: Times

    def subset(self, columns: list[int]) -> "Habits":
        names = [field.name for field in fields(self) if field.name not in ("tags", "condition", "excluded")]
        arrays = {name: getattr(self, name)[columns] for name in names}
        return replace(self, tags=[self.tags[column] for column in columns], **arrays)


def within(times: Times, periods: Times) -> Flags:
    """Whether each time lies in one of `periods`, (periods, 2), ends included."""
    return ((times[:, None] >= periods[:, 0]) & (times[:, None] <= periods[:, 1])).sum(1) > 0


class ShutdownRule:
    """Says which rows of readings show a unit that is down.

    Attributes:
        failed_below: On its own, a collapsed tag has failed if it reads exactly zero, or so little that no upset
            could have taken it there.
    """

    def __init__(self, habits: Habits) -> None:
        self.habits = habits
        varying, able = np.isfinite(habits.scale).sum(), (habits.collapse >= 0).sum()
        size, width = np.abs(habits.low + habits.high) / 2, habits.high - habits.low
        self.failed_below = np.minimum(habits.collapse, np.maximum(size - (0.5 + SPIKE_WIDTHS) * width, 0))
        self.stopped_below = STOPPED_SHARE * size
        # One or two sensors that read zero are dead, not a shutdown, unless another has cooled: none dies at ambient.
        self.needed = max(min(3, math.ceil(0.6 * varying)), math.ceil(DOWN_SHARE * able), 1)
        self.needed_with_cooling = max(2, math.ceil(DOWN_SHARE * able))
        self.witnesses_needed = max(2, math.ceil(habits.witness.sum() / 2))
        self.zeros_needed = max(3, math.ceil(0.8 * habits.rarely_zero.sum()))

    def __call__(self, readings: Floats, collapsed: Flags) -> Flags:
        habits = self.habits
        if habits.condition:
            return ~holds(habits.condition, habits.tags, readings)
        down = ((readings == 0) & habits.rarely_zero).sum(1) >= self.zeros_needed
        if not collapsed.any():
            return down
        halted = (collapsed & (np.abs(readings) <= self.stopped_below)).any(1)
        cooling = halted & self.cooled(readings).any(1)
        needed = np.where(cooling, min(self.needed, self.needed_with_cooling), self.needed)
        return down | (collapsed.sum(1) >= needed) | ((collapsed & habits.witness).sum(1) >= self.witnesses_needed)

    def cooled(self, readings: Floats) -> Flags:
        return (np.abs(readings) <= self.failed_below) & (readings != 0)


def learn_habits(
    inputs: Mapping[str, Arrivals], times: Times, lab_times: Times, condition: list[Comparison], excluded: Times
) -> Habits:
    """Habits from a sample of the rows at `times`, leaving out stops and the ways down to them and back."""
    if len(times) > SAMPLE_ROWS:  # by the golden ratio, since a fixed stride could lock onto one phase of a cycle
        times = times[np.unique((np.arange(SAMPLE_ROWS) * (math.sqrt(5) - 1) / 2 % 1 * len(times)).astype(int))]
    readings, despiked = np.empty((2, len(times), len(inputs)))
    rhythms = np.empty((3, len(inputs)), np.int64)
    for column, channel in enumerate(inputs.values()):
        channel = channel.present()
        readings[:, column], despiked[:, column] = _sample(channel, times)
        rhythms[:, column] = _rhythm(channel)

    def describe(used: Flags, witness: Flags, *, running: bool) -> Habits:
        columns = [_levels(readings[rows, i], despiked[rows, i], running) for i, rows in enumerate(used.T)]
        centre, scale, low, high, collapse, rarely_zero = np.array(columns).reshape(-1, 6).T.copy()
        period, stale, frozen = rhythms
        levels = (centre, scale, low, high, collapse, rarely_zero > 0, witness)
        return Habits(list(inputs), *levels, period, stale, frozen, condition, excluded)

    allowed = np.broadcast_to(~within(times, excluded)[:, None], readings.shape)
    rough = describe(allowed, np.zeros(len(inputs), bool), running=False)
    rule, collapsed = ShutdownRule(rough), (np.abs(readings) <= rough.collapse) & allowed
    down = rule(readings, collapsed)
    lab_rows = np.maximum(times.searchsorted(lab_times, "right") - 1, 0)

    def sampled(rows: Flags) -> Flags:
        return rows[lab_rows].sum(0) >= np.maximum(0.5 * len(lab_times) * rows.mean(0), 3)

    # Tags that are off while the lab goes on sampling, as a spare pump or one section is, show a way of running.
    partly = down & (collapsed.sum(1) == 2) & (rule.needed > 2) & (readings != 0).any(1) & (not condition)
    down &= ~(partly & sampled(partly))
    stopped = collapsed & (~sampled(collapsed & ~down[:, None]) | down[:, None])
    witness = _witnesses(stopped, rule.cooled(readings), down) & (not condition)
    if witness.any():
        down = ShutdownRule(replace(rough, witness=witness))(readings, collapsed)
    outside = (readings < rough.low) | (readings > rough.high)
    return describe(allowed & ~_spread(stopped | down[:, None], outside), witness, running=True)


def _witnesses(stopped: Flags, cooled: Flags, down: Flags) -> Flags:
    """A few tags that stop together, however small their share of all tags."""
    together = stopped.sum(1)
    rows = down | (together >= 3) | ((together >= 2) & (stopped & cooled).any(1))
    witness = np.zeros(stopped.shape[1], bool)
    if rows.sum() >= 3:
        shares = stopped[rows].mean(0)
        best = np.argsort(-shares, kind="stable")[:MOST_WITNESSES]
        witness[best[shares[best] > 0.5]] = True
    return witness & (witness.sum() >= 3 or bool((cooled[rows] & witness).any()))


def _spread(seeds: Flags, through: Flags) -> Flags:
    """The seeds, and in each column the unbroken runs of `through` that touch one."""
    member = (seeds | through).T
    runs = np.cumsum(~np.pad(member, ((0, 0), (1, 0)))).reshape(len(member), -1)[:, 1:]
    return (member & np.isin(runs, runs[seeds.T])).T


def _sample(channel: Arrivals, times: Times) -> tuple[Floats, Floats]:
    """The latest reading at each time, and the median of the latest three."""
    if not len(channel.times):
        return np.full(len(times), np.nan), np.full(len(times), np.nan)
    latest = channel.times.searchsorted(times, "right") - 1
    recent = channel.values[np.maximum(latest - np.arange(3)[:, None], 0)]
    recent[:, latest < 0] = np.nan
    return recent[0], np.sort(recent, axis=0)[1]


def _rhythm(channel: Arrivals) -> tuple[int, int, int]:
    """The usual period, and the longest believable silence and standstill."""
    times, values = channel.times[-10 * SAMPLE_ROWS :], channel.values[-10 * SAMPLE_ROWS :]
    gaps = np.diff(times)
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return FOREVER, FOREVER, FOREVER
    period, long_gap = np.quantile(gaps, [0.5, 0.99], method="lower").tolist()
    standstills = np.diff(times[1:][values[1:] != values[:-1]], prepend=times[0], append=times[-1])
    stale = min(max(5 * period, 3 * long_gap), FOREVER)
    frozen = max(12 * period, 4 * int(np.quantile(standstills, 0.99, method="higher")), stale)
    return period, stale, min(frozen, FOREVER)


def _levels(readings: Floats, despiked: Floats, running: bool) -> tuple[float, float, float, float, float, bool]:
    """One tag's centre, scale, low, high, collapse and rarely_zero. Unless all rows run, the range is its core."""
    readings, despiked = readings[~np.isnan(readings)], despiked[~np.isnan(readings)]
    if not len(readings):
        return 0.0, math.inf, 0.0, 0.0, -1.0, False
    lower, median, upper = np.quantile(despiked, [0.02, 0.5, 0.98])
    if upper == lower:  # pulses one row long are this tag's signal
        lower, upper = np.quantile(readings, [0.02, 0.98])
    if upper - lower <= CONSTANT_SHARE * abs(median):
        return median, math.inf, median, median, -1.0, False
    reach = 2 * SPIKE_WIDTHS * (upper - lower)
    plain = readings[(readings >= lower - reach) & (readings <= upper + reach)]
    size, spread = abs(median), 1.4826 * np.median(np.abs(plain - median))
    if running:
        spread = max(spread, (upper - lower) / 4)
        low, high = np.quantile(plain, [0.001, 0.999])
    else:
        low, high = median - CORE_SPREADS * spread, median + CORE_SPREADS * spread
    # An upset can take a loosely held tag a long way down, so for such a tag only a standstill counts.
    collapse = min(COLLAPSED_SHARE * size, max(size - COLLAPSED_SPREADS * spread, STOPPED_SHARE * size))
    if size < 3 * spread or (running and np.quantile(np.abs(plain), 0.02) < 2 * collapse):
        collapse = -1.0
    is_state = len(np.unique(plain[plain != 0])) < 2
    usable = collapse > 0 and not is_state
    return plain.mean(), plain.std(), low, high, collapse if usable else -1.0, median != 0 and not is_state
