"""What plants run today. Each baseline uses the same lab results as the sensor, from the moment they were known."""

import numpy as np
import pandas as pd
import torch

from mts_torch.numerics.ridge import leave_one_out_ridge
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Floats, LabResult, Times, arrivals
from mts_torch.sensor.composites import Periods
from mts_torch.sensor.config import FittedConfig

NAMES = ("last_lab", "mean_lab", "smoothed_lab", "linear")
SENSOR_FREE = NAMES[:3]
INFERENTIAL = "inferential"  # the plant's own, if the user names it
FEWEST_RESULTS = 3
RIVAL_INSTANTS = 96  # of a composite's period
GAINS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.6, 1.0)
PENALTIES = np.logspace(-3, 4, 15)


def baselines(
    config: FittedConfig, record: Record, results: list[LabResult], split: int, times: Times, knowing: Times
) -> dict[str, Floats]:
    """Each baseline's estimates at `times`. Settings are chosen on the results known by `split`; NaN if too few are.

    Args:
        results: In order of arrival.
        knowing: For each time, up to when the results are known.
    """
    sampled = np.array([result.sampled for result in results], np.int64)
    periods = Periods.of(sampled, config.periods(results), config.basis.period, RIVAL_INSTANTS)
    x = current_inputs(config, record, config.candidates, np.concatenate([periods.times, times]))
    rivals = Rivals(results, split, knowing)
    return rivals.sensor_free() | rivals.linear(periods.mean(x[: len(periods.times)]), x[len(periods.times) :])


class Rivals:
    """The two parts of `baselines`, whose arguments these are."""

    def __init__(self, results: list[LabResult], split: int, knowing: Times) -> None:
        sampled, known = np.array([(result.sampled, result.known) for result in results], np.int64).reshape(-1, 2).T
        self._values = np.array([result.value for result in results])
        self._count = count = int(known.searchsorted(split, "right"))
        self._latest = known.searchsorted(knowing, "right") - 1
        self._previous = np.minimum(known.searchsorted(sampled[:count], "right"), np.arange(count)) - 1

    def sensor_free(self) -> dict[str, Floats]:
        values, latest = self._values, self._latest
        if self._count < FEWEST_RESULTS:
            return {name: np.full(len(latest), np.nan) for name in SENSOR_FREE}
        return {
            "last_lab": values[latest],
            "mean_lab": (values.cumsum() / np.arange(1, len(values) + 1))[latest],
            "smoothed_lab": self._filtered(values, GAINS[1:])[latest],
        }

    def linear(self, of_results: Floats, of_times: Floats) -> dict[str, Floats]:
        """From the standardised inputs of each result, and of each time."""
        values, count = self._values, self._count
        if count < FEWEST_RESULTS:
            return {"linear": np.full(len(of_times), np.nan)}
        fit = leave_one_out_ridge(*map(torch.from_numpy, (of_results[:count], values[:count], PENALTIES)))
        linear = np.concatenate([of_results, of_times]) @ fit[0].numpy() + float(fit[1])
        return {"linear": linear[len(values) :] + self._filtered(values - linear[: len(values)], GAINS)[self._latest]}

    def _filtered(self, series: Floats, gains: tuple[float, ...]) -> Floats:
        """The series smoothed with the gain that would have forecast it best in training."""
        count, previous = self._count, self._previous
        tried = [pd.Series(series).ewm(alpha=gain).mean().to_numpy() if gain else 0 * series for gain in gains]
        return min(tried, key=lambda run: np.square(series[:count] - run[previous])[previous >= 0].sum())


def current_inputs(config: FittedConfig, record: Record, columns: list[int], times: Times) -> Floats:
    """The latest value of each of some tags, standardised and kept within one range of its training range."""
    statistics, table = config.statistics, np.zeros((len(times), len(columns)))
    for place, column in enumerate(columns):
        channel = arrivals(record.channel(statistics.tags[column]), config.delays[column]).present()
        rows = channel.times.searchsorted(times, "right") - 1
        low, high = statistics.low[column], statistics.high[column]
        values = np.append(channel.values, 0)[rows].clip(2 * low - high, 2 * high - low)
        table[:, place] = np.where(rows >= 0, (values - statistics.centre[column]) / statistics.scale[column], 0)
    return table
