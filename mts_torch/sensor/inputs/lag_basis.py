"""The causal triangular windows through which a tag's past becomes its lag features."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Floats, Times

STEPS_PER_STD = 2**20  # values are rounded to these, so that sums of them are exact
LARGEST_VALUE = 2**11 - 1  # in standard deviations; keeps values within int32
SHORTEST_SPAN, LONGEST_SPAN = 90, 2**14  # rows
SPAN_IN_LAB_INTERVALS = 9
MOST_WINDOWS = 18
PROBES = 12  # the most rows that are read between two lags


@dataclass(frozen=True)
class LagBasis:
    """Windows that peak at `lags[:-1]`, in rows of a grid of `period` nanoseconds from `origin`.

    Attributes:
        dead_rows: For each tag with a long dead time, how many rows further back all its windows lie.
    """

    origin: int = saved("origin")
    period: int = saved("period")
    lags: Times = saved("lags")
    dead_rows: dict[str, int] = saved("dead_rows", default_factory=dict)

    @property
    def window_count(self) -> int:
        return len(self.lags) - 1

    @property
    def rows(self) -> int:
        """How many rows the windows of all tags cover, the present one included."""
        return int(self.lags[-1]) + max(self.dead_rows.values(), default=0)

    @property
    def span(self) -> int:
        """How far back a row's windows reach, in nanoseconds."""
        return (self.rows + 1) * self.period

    @property
    def lag_times(self) -> Floats:
        return self.lags.astype(np.float64) * self.period

    def shifts(self, tags: Iterable[str]) -> Times:
        """Each tag's dead time in rows; 0 if its windows begin at the present."""
        return np.array([self.dead_rows.get(tag, 0) for tag in tags], np.int64)

    def cells(self, times: Times) -> Times:
        """The times' places on the grid. Rounding keeps jittered rows in a cell each."""
        return (times + (self.period // 2 - self.origin)) // self.period

    def responses(self) -> Floats:
        """Each window's weight on the reading so many rows ago, (windows, rows). Each sums to 1."""
        ago, peaks = np.arange(self.lags[-1]), np.eye(len(self.lags))[:-1]
        triangles = np.array([np.interp(ago, self.lags, peak) for peak in peaks])
        return triangles / triangles.sum(1, keepdims=True)

    def probe_times(self, times: Times) -> Times:
        """A few times to read for each one's windows, (times, probes): half a period after a lag, as rows jitter."""
        return times[:, None] - np.maximum(_probes(tuple(self.lags.tolist()))[0] * self.period - self.period // 2, 0)

    def probe_weights(self) -> Floats:
        """Each window's weights on the readings at those times, (windows, probes)."""
        return _probes(tuple(self.lags.tolist()))[1]


@cache
def _probes(lags: tuple[int, ...]) -> tuple[Times, Floats]:
    """The lags that are read, the last of them only as a neighbour; and each window's weights on them."""
    ago = np.unique(np.linspace(lags[:-1], lags[1:], PROBES + 1).astype(np.int64))
    triangles = np.array([np.interp(ago, lags, peak) for peak in np.eye(len(lags))[:-1]]) * np.gradient(ago)
    return ago, triangles / triangles.sum(1, keepdims=True)


def choose_lags(period: int, lab_interval: int, training_length: int, longest: int | None = None) -> Times:
    """Lags in rows, from 0 and about 1.5 times apart. Window b rises from lag b - 1 and ends at lag b + 1.

    Args:
        longest: No window reads a row that is older.
    """
    span = min(max(SHORTEST_SPAN, SPAN_IN_LAB_INTERVALS * lab_interval / period), LONGEST_SPAN)
    span = max(min(span, training_length / period / 4), 3)
    ratio = max(1.5, (span / 3) ** (1 / (MOST_WINDOWS - 4)))
    count = round(math.log(span / 3, ratio)) + 1
    lags = np.array([0, 1, 2, *np.ceil(3 * ratio ** np.arange(count + 1))], np.int64)
    return lags if longest is None else np.unique(np.minimum(lags, longest // period + 1))


def window_areas(lags: Floats | Times) -> Floats:
    """In proportion to the rows that each window covers; `lags` are in any unit."""
    steps = np.diff(lags, prepend=-lags[1]).astype(float)
    return steps[:-1] + steps[1:]
