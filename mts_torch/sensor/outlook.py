"""What the lab results so far mean for an estimate. Kept after each result, it lets many rows be estimated at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.sensor.feed import Flags, Floats, Times
from mts_torch.sensor.posterior import Posterior

BY_ROW = ("count", "weights", "factor", "mean_square", "latest_sample", "doubting", "low", "high", "watch")


@dataclass(eq=False)
class Outlook:
    """Never changed once made. In one from `of_rows`, the attributes in BY_ROW have a leading axis of rows.

    Attributes:
        posteriors: They may have learnt more than the first `count` results since.
        effects, low, high: As in the sensor's memory.
        shifted: The variance of all shifts of the target.
        lead: The member that gives the variance.
        factor: The half-width of the interval, in that member's deviations.
        mean_square: Its recent squared error.
        doubting: Whether the latest results are held back.
        watch: From `FaultWatch.standing`; empty if there is no watch.
    """

    posteriors: list[Posterior]
    effects: Floats
    shifted: float
    lead: int
    count: int | Times
    weights: Floats
    factor: float | Floats
    mean_square: float | Floats
    latest_sample: int | Times
    doubting: bool | Flags
    low: Floats
    high: Floats
    watch: Floats

    @staticmethod
    def of_rows(outlooks: list["Outlook"], owners: NDArray[np.intp]) -> "Outlook":
        """One for rows that each have their own, at `owners` in order. They must share their posteriors and lead."""
        used, owners = outlooks[owners[0] : owners[-1] + 1], owners - owners[0]
        if len(used) == 1:
            return used[0]
        return replace(used[0], **{name: np.array([getattr(own, name) for own in used])[owners] for name in BY_ROW})

    def distribution(self, windows: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The mixture's mean and variance ahead of the latest result; `time` is in lab intervals from the origin."""
        shifted, weights = self._tensors
        mean, variance = self.posteriors[self.lead].foresee(windows, time, shifted.expand_as(time), self.count)
        mean = mean * weights[self.lead]
        for place, weight in weights.items():
            if place != self.lead:
                mean = torch.addcmul(mean, self.posteriors[place].forecast(windows, time, self.count), weight)
        return mean, variance

    def fallback(self, windows: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The same from the member that reads no sensor."""
        return self.posteriors[0].foresee(windows, time, self._tensors[0].expand_as(time), self.count)

    @cached_property
    def _tensors(self) -> tuple[Tensor, dict[int, Tensor]]:
        """`shifted`, and the weights of the members that have any."""
        doubt, weights = self.posteriors[0].doubt, np.atleast_2d(self.weights).T
        columns = torch.as_tensor(weights, device=doubt.device)
        weighted = np.flatnonzero(weights.any(1)).tolist()
        return doubt.new_full((1,), self.shifted), {place: columns[place] for place in weighted}
