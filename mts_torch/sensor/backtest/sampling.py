"""The estimates that a lab result is compared with: a grab sample's row, or all those of a composite's period."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Rows, Times
from mts_torch.sensor.backtest.baselines import RIVAL_INSTANTS
from mts_torch.sensor.composites import LEAST_SHARE, Periods
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.periods import longest_hold


def periods_of(config: FittedConfig, results: list[LabResult], most: int | None = RIVAL_INSTANTS) -> Periods:
    """The instants at which these results' samples were taken."""
    sampled = np.array([result.sampled for result in results], np.int64)
    return Periods.of(sampled, config.periods(results), config.basis.period, most)


class EstimatedTimes(NamedTuple):
    """The times of the estimates, and which of them are masked."""

    config: FittedConfig
    times: Times
    masked: Flags

    def scored(self, results: list[LabResult]) -> list[LabResult]:
        """Those that had an estimate, which one sampled in a gap of the rows or begun before the first had not."""
        periods, rows, held = self._rows(results, RIVAL_INSTANTS)
        kept = (periods.mean(held) >= LEAST_SHARE) & (periods.mean(rows < 0) == 0)
        return list(compress(results, kept))

    def over(self, scored: list[LabResult], most: int | None) -> tuple[Periods, Rows]:
        """The instants that count, and the row whose estimate stood at each."""
        periods, rows, held = self._rows(scored, most)
        return periods.only(held), rows[held]

    def _rows(self, results: list[LabResult], most: int | None) -> tuple[Periods, Rows, Flags]:
        periods = periods_of(self.config, results, most)
        rows = self.times.searchsorted(periods.times, "right") - 1
        held = rows >= 0
        held[held] = periods.times[held] - self.times[rows[held]] <= longest_hold(self.config)
        held[held] = ~self.masked[rows[held]] | (self.config.periods(results)[periods.owners[held]] == 0)
        return periods, rows, held


def own_rows(periods: Periods, sampled: Times, unaided: dict[int, Floats]) -> Flags:
    """The instants whose estimates knew their own results."""
    return (periods.times == sampled[periods.owners]) & np.isin(periods.times, list(unaided))


class CompositeIntervals:
    """A replay's `watch`, for the interval of each composite as its period ends.

    A mean is surer than the rows in it, so the mean of their intervals would be too wide for it.

    Args:
        times: Of the rows that get an estimate.
        tabled: Puts results beside their inputs, as the replay would at that moment.
    """

    def __init__(
        self,
        config: FittedConfig,
        times: Times,
        results: list[LabResult],
        tabled: Callable[[list[LabResult]], LabTable],
    ) -> None:
        self._tabled, self._results = tabled, list(compress(results, config.periods(results)))
        ends = times.searchsorted([result.sampled for result in self._results], "right") - 1
        self._ends, self._half_widths = times[np.maximum(ends, 0)], dict[LabResult, float]()

    def __call__(self, mixture: MixtureSnapshot, lag_features: Floats, times: Times, lost: Floats | None) -> None:
        if not self._results:
            return
        unaided = times[mixture.doubts.latest_sample < times]
        if not len(places := np.flatnonzero(np.isin(self._ends, unaided))):
            return
        results, rows = [self._results[place] for place in places], times.searchsorted(self._ends[places])
        means, lag_features = self._tabled(results), lag_features.copy()
        lag_features[rows] = means.lag_features
        widths = np.sqrt(mixture.estimate(lag_features, times, lost)[1].clip(0)) * mixture.factor * mixture.config.std
        sound = means.dead @ mixture.contributions == 0  # what dead tags add does not average out
        self._half_widths.update(compress(zip(results, widths[rows].tolist(), strict=True), sound))

    def narrowed(self, results: list[LabResult], numbers: Floats) -> Floats:
        """Estimate, lower and upper, (3, results), from the means of those over each result's period."""
        reach = np.array([self._half_widths.get(result, np.inf) for result in results])
        estimate, lower, upper = numbers
        return np.array([estimate, np.maximum(lower, estimate - reach), np.minimum(upper, estimate + reach)])
