"""What a replay shows beyond its errors. Each part is worked out when it is first asked for."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from mts_torch.sensor.backtest import scores
from mts_torch.sensor.backtest.comparison import Rehearsal
from mts_torch.sensor.backtest.explanation import InputEffect, explain
from mts_torch.sensor.backtest.sampling import periods_of
from mts_torch.sensor.backtest.thinning import error_growth
from mts_torch.sensor.backtest.unchecked import Unchecked, evenly_in_time, unchecked_conditions
from mts_torch.sensor.periods import durations, longest_hold, status_periods


@dataclass(frozen=True)
class Findings:
    """The part of a `Backtest` that its cautions rest on.

    Attributes:
        rehearsal, split: The replay, and the time from which it ran.
        alarms: caught, missed and false_alarms by estimator; None without specification limits.
    """

    rehearsal: Rehearsal = field(repr=False)
    split: int
    alarms: pd.DataFrame | None

    @cached_property
    def periods(self) -> pd.DataFrame:
        """Each stretch of one status and reason: start, end, status and reason."""
        return status_periods(self.rehearsal.estimates, longest_hold(self.rehearsal.end.config))

    @cached_property
    def by_status(self) -> pd.DataFrame:
        """Each status's share of the time, and the results, rmse and coverage under it."""
        return scores.status_scores(self.periods, self.rehearsal.judged)

    @cached_property
    def inputs(self) -> list[InputEffect]:
        """What the sensor knew of each input at the end."""
        return self._of_members[0]

    @cached_property
    def error_growth(self) -> dict[int, float]:
        """By k, the factor by which the RMSE would grow with only every k-th lab sample."""
        return self._of_members[1]

    @property
    def unchecked(self) -> list[Unchecked]:
        """Conditions without a lab sample."""
        return self._unchecked[0]

    @property
    def unchecked_share(self) -> float:
        """The share of the running time in which the inputs were in one of those."""
        return self._unchecked[1]

    @cached_property
    def _of_members(self) -> tuple[list[InputEffect], dict[int, float]]:
        """Together, so that the posteriors are made once and not kept."""
        with torch.inference_mode(False):
            mixture = self.rehearsal.end.mixture.without_posteriors()
            return explain(mixture), error_growth(mixture, self.split)

    @cached_property
    def _unchecked(self) -> tuple[list[Unchecked], float]:
        run, config = self.rehearsal, self.rehearsal.end.config
        if run.delivery is None:
            return [], 0.0
        times, sampled = run.estimates.index.asi8, np.unique(periods_of(config, run.believed).times)
        running = evenly_in_time(times[~run.masked], durations(times, longest_hold(config))[~run.masked])
        return unchecked_conditions(config, run.delivery.record, self.inputs, sampled, running)
