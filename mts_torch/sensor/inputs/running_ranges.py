"""Each tag's statistics, from the training rows on which the unit ran."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mts_torch.numerics.robust import NORMAL_MEDIAN, beyond_fences
from mts_torch.numerics.scaling import CONSTANT_SHARE
from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, Times
from mts_torch.sensor.inputs.condition import Comparison
from mts_torch.sensor.inputs.lines import HABIT_FACTOR, line_habits
from mts_torch.sensor.inputs.shutdowns import STOPPED_SHARE, ShutdownRule, shutdown_indicators
from mts_torch.sensor.inputs.statistics import FOREVER, SPIKE_WIDTHS, TagStatistics, within
from mts_torch.sensor.sharing import FOR_EACH_TAG, shared

SAMPLE_ROWS, HABIT_ROWS = 20_000, 200_000
ZERO_BAND_SHARE = 0.35  # of a tag's usual size: a stopped flow, or a temperature at ambient
ZERO_BAND_SPREADS = 10.0
CORE_SPREADS = 2.5


def tag_statistics(
    inputs: Mapping[str, Arrivals], times: Times, lab_times: Times, condition: list[Comparison], excluded: Times
) -> TagStatistics:
    """From a sample of the rows at `times`, leaving out stops and the ways down to them and back."""
    if len(times) > SAMPLE_ROWS:  # by the golden ratio, since a fixed stride could lock onto one phase of a cycle
        times = times[np.unique((np.arange(SAMPLE_ROWS) * (math.sqrt(5) - 1) / 2 % 1 * len(times)).astype(int))]
    readings, despiked = np.empty((2, len(inputs), len(times))).swapaxes(1, 2)  # each tag's rows side by side
    rhythms, resolution = np.empty((4, len(inputs)), np.int64), np.empty(len(inputs))
    for column, channel in enumerate(inputs.values()):
        channel = channel.present()
        readings[:, column], despiked[:, column] = _sample(channel, times)
        rhythms[:, column], resolution[column] = _habits(channel.times[-HABIT_ROWS:], channel.values[-HABIT_ROWS:])

    def describe(used: Flags, shutdown_indicator: Flags, *, running: bool) -> TagStatistics:
        columns = [_levels(readings[rows, i], despiked[rows, i], running) for i, rows in enumerate(used.T)]
        centre, scale, low, high, zero_band, rarely_zero = np.array(columns).reshape(-1, 6).T.copy()
        period, stale, frozen, straight = rhythms
        levels = (centre, scale, low, high, zero_band, rarely_zero > 0, shutdown_indicator)
        return TagStatistics(list(inputs), *levels, period, stale, frozen, straight, resolution, condition, excluded)

    allowed = np.broadcast_to(~within(times, excluded)[:, None], readings.shape)
    rough = describe(allowed, np.zeros(len(inputs), bool), running=False)
    rule, near_zero = ShutdownRule(rough), (np.abs(readings) <= rough.zero_band) & allowed
    down = rule(readings, near_zero)
    lab_rows = np.maximum(times.searchsorted(lab_times, "right") - 1, 0)

    def sampled(rows: Flags) -> Flags:
        return rows[lab_rows].sum(0) >= np.maximum(0.5 * len(lab_times) * rows.mean(0), 3)

    # Tags that are off while the lab goes on sampling, as a spare pump or one section is, show a way of running.
    partly = down & (near_zero.sum(1) == 2) & (rule.needed > 2) & (readings != 0).any(1) & (not condition)
    down &= ~(partly & sampled(partly))
    stopped = near_zero & (~sampled(near_zero & ~down[:, None]) | down[:, None])
    shutdown_indicator = shutdown_indicators(stopped, rule.at_ambient(readings), down) & (not condition)
    if shutdown_indicator.any():
        down = ShutdownRule(replace(rough, shutdown_indicator=shutdown_indicator))(readings, near_zero)
    outside = (readings < rough.low) | (readings > rough.high)
    return describe(allowed & ~_spread(stopped | down[:, None], outside), shutdown_indicator, running=True)


def _spread(seeds: Flags, through: Flags) -> Flags:
    """The seeds, and in each column the unbroken runs of `through` that touch one."""
    if not seeds.any():
        return seeds
    member = (seeds | through).T
    runs = np.cumsum(~np.pad(member, ((0, 0), (1, 0)))).reshape(len(member), -1)[:, 1:]
    return (member & np.isin(runs, runs[seeds.T])).T


def _sample(channel: Arrivals, times: Times) -> tuple[Floats, Floats]:
    """The latest reading at each time, and the median of the latest three."""
    if not len(channel.times):
        return np.full(len(times), np.nan), np.full(len(times), np.nan)
    latest = channel.times.searchsorted(times, "right") - 1
    new, old, oldest = np.where(latest < 0, np.nan, channel.values[np.maximum(latest - np.arange(3)[:, None], 0)])
    return new, new.clip(np.minimum(old, oldest), np.maximum(old, oldest))


@shared(FOR_EACH_TAG)
def _habits(times: Times, values: Floats) -> tuple[tuple[int, int, int, int], float]:
    """The usual period, the longest believable silence and standstill, and a long line; then the resolution."""
    gaps = np.diff(times)
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return (FOREVER, FOREVER, FOREVER, FOREVER), 0.0
    period, long_gap = np.quantile(gaps, [0.5, 0.99], method="lower").tolist()
    standstills = np.diff(times[1:][values[1:] != values[:-1]], prepend=times[0], append=times[-1])
    stale = min(max(5 * period, 3 * long_gap), FOREVER)
    frozen = max(12 * period, HABIT_FACTOR * int(np.quantile(standstills, 0.99, method="higher")), stale)
    resolution, straight = line_habits(times[-SAMPLE_ROWS:], values[-SAMPLE_ROWS:], period)
    return (period, stale, min(frozen, FOREVER), straight), resolution


@shared(FOR_EACH_TAG)
def _levels(readings: Floats, despiked: Floats, running: bool) -> tuple[float, float, float, float, float, bool]:
    """One tag's centre, scale, low, high, zero_band and rarely_zero. Unless all rows run, the range is its core."""
    readings, despiked = readings[~np.isnan(readings)], despiked[~np.isnan(readings)]
    if not len(readings):
        return 0.0, math.inf, 0.0, 0.0, -1.0, False
    lower, median, upper = np.quantile(despiked, [0.02, 0.5, 0.98])
    if upper == lower:  # pulses one row long are this tag's signal
        lower, upper = np.quantile(readings, [0.02, 0.98])
    if upper - lower <= CONSTANT_SHARE * abs(median):
        return median, math.inf, median, median, -1.0, False
    plain = readings[~beyond_fences(readings, lower, upper, 2 * SPIKE_WIDTHS)]
    size, spread = abs(median), np.median(np.abs(plain - median)) / NORMAL_MEDIAN
    if running:
        spread = max(spread, (upper - lower) / 4)
        low, high = np.quantile(plain, [0.001, 0.999])
    else:
        low, high = median - CORE_SPREADS * spread, median + CORE_SPREADS * spread
    # An upset can take a loosely held tag a long way down, so for such a tag only a standstill counts.
    zero_band = min(ZERO_BAND_SHARE * size, max(size - ZERO_BAND_SPREADS * spread, STOPPED_SHARE * size))
    if size < 3 * spread or (running and np.quantile(np.abs(plain), 0.02) < 2 * zero_band):
        zero_band = -1.0
    is_state = len(np.unique(plain[plain != 0])) < 2
    usable = zero_band > 0 and not is_state
    return plain.mean(), plain.std(), low, high, zero_band if usable else -1.0, median != 0 and not is_state
