"""The causal triangular windows through which a tag's past becomes its lag features."""

import math
from dataclasses import dataclass

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Floats, Times

STEPS_PER_STD = 2**20  # values are rounded to these, so that sums of them are exact
LARGEST_VALUE = 2**11 - 1  # in standard deviations; keeps values within int32
SHORTEST_SPAN, LONGEST_SPAN = 90, 2**14  # rows
SPAN_IN_LAB_INTERVALS = 9
MOST_WINDOWS = 18


@dataclass(frozen=True)
class LagBasis:
    """Windows that peak at `lags[:-1]`, in rows of a grid of `period` nanoseconds from `origin`."""

    origin: int = saved("origin")
    period: int = saved("period")
    lags: Times = saved("lags")

    @property
    def window_count(self) -> int:
        return len(self.lags) - 1

    @property
    def span(self) -> int:
        """How far back a row's windows reach, in nanoseconds."""
        return int(self.lags[-1] + 1) * self.period

    @property
    def lag_times(self) -> Floats:
        return self.lags.astype(np.float64) * self.period

    def cells(self, times: Times) -> Times:
        """The times' places on the grid. Rounding keeps jittered rows in a cell each."""
        return (times + (self.period // 2 - self.origin)) // self.period

    def responses(self) -> Floats:
        """Each window's weight on the reading so many rows ago, (windows, rows). Each sums to 1."""
        ago, peaks = np.arange(self.lags[-1]), np.eye(len(self.lags))[:-1]
        triangles = np.array([np.interp(ago, self.lags, peak) for peak in peaks])
        return triangles / triangles.sum(1, keepdims=True)


def choose_lags(period: int, lab_interval: int, training_length: int) -> Times:
    """Lags in rows, from 0 and about 1.5 times apart. Window b rises from lag b - 1 and ends at lag b + 1."""
    span = min(max(SHORTEST_SPAN, SPAN_IN_LAB_INTERVALS * lab_interval / period), LONGEST_SPAN)
    span = max(min(span, training_length / period / 4), 3)
    ratio = max(1.5, (span / 3) ** (1 / (MOST_WINDOWS - 4)))
    count = round(math.log(span / 3, ratio)) + 1
    return np.array([0, 1, 2, *np.ceil(3 * ratio ** np.arange(count + 1))], np.int64)


def window_areas(lags: Floats | Times) -> Floats:
    """In proportion to the rows that each window covers; `lags` are in any unit."""
    steps = np.diff(lags, prepend=-lags[1]).astype(float)
    return steps[:-1] + steps[1:]
