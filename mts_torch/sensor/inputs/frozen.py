"""The input pipeline without its memory, for `torch.export`: from a block of raw readings to lag features."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.inputs.lag_basis import LARGEST_VALUE, STEPS_PER_STD, LagBasis
from mts_torch.sensor.inputs.screen import ReadingLimits
from mts_torch.sensor.inputs.statistics import TagStatistics


class FrozenInputs(nn.Module):
    """It refuses spikes, holds and bounds as the live pipeline does.

    It knows no shutdown, frozen tag, drawn line, fault or imputation.

    Args:
        bounds: What each tag's lag features are kept within, in standard deviations.
    """

    def __init__(
        self, statistics: TagStatistics, limits: ReadingLimits, basis: LagBasis, bounds: tuple[Floats, Floats]
    ) -> None:
        super().__init__()
        self.weights = torch.from_numpy(basis.responses()[:, ::-1].T.copy())
        ends = basis.rows - basis.shifts(statistics.tags)
        self.acting = torch.from_numpy(ends[:, None] + np.arange(-len(self.weights), 0)) if basis.dead_rows else None
        self.middle, self.far, self.sudden, self.absurd, self.failed_below = map(_column, limits)
        self.centre, self.scale, self.low, self.high = map(_column, (statistics.centre, statistics.scale, *bounds))
        last_stale = len(self.weights) - 2 - statistics.stale // basis.period
        self.last_stale, self.goes_stale = _column(np.maximum(last_stale, 0)), _column(last_stale >= 0).long()
        self.size, self.gap = self.middle.abs(), self.middle.new_full((), torch.nan)

    def forward(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """Lag features, (batch, windows, tags), and whether each tag has a recent valid reading within its bounds.

        Args:
            history: (batch, rows, tags), a row a period and the present last; NaN where there is no reading.
        """
        history = history.mT  # runtimes vectorise over the last dimension, and tags are few
        if self.acting is not None:  # each tag's rows end a dead time ago
            history = history.gather(2, self.acting.expand(history.shape[0], -1, -1))
        distance, magnitude = (history - self.middle).abs(), history.abs()
        believable = distance < self.absurd
        noted = (believable | (magnitude <= self.size)).long()
        counts, readings = _packed(history, noted, self.gap)
        spike = (distance > self.far) & ~((history - readings.gather(2, counts - noted)).abs() <= self.sudden)
        valid = (believable & ~(spike | (magnitude <= self.failed_below))).long()
        counts, readings = _packed(history, valid, self.centre)
        # Before its first valid reading, a tag is taken to have read the same.
        held = readings.gather(2, counts.clamp_min(1))
        values = ((held - self.centre) / self.scale).clamp(-LARGEST_VALUE, LARGEST_VALUE)
        values = (values * STEPS_PER_STD).round() / STEPS_PER_STD
        stale = counts.gather(2, self.last_stale.expand(history.shape[0], -1, 1)) * self.goes_stale
        latest = values[..., -1:]
        sound = (counts[..., -1:] > stale) & (latest >= self.low) & (latest <= self.high)
        return (values @ self.weights).clamp(self.low, self.high).mT.contiguous(), sound.squeeze(2)


def _column(by_tag: NDArray[Any]) -> Tensor:
    return torch.tensor(by_tag, device="cpu").unsqueeze(1)


def _packed(history: Tensor, kept: Tensor, blank: Tensor) -> tuple[Tensor, Tensor]:
    """How many readings of each tag are kept up to each row, and a table whose nth entry is the nth of them, or blank.

    With `gather` this fills forward, for which ONNX has no running maximum. `kept` is 1 or 0, (batch, tags, rows).
    """
    (batch, tags, rows), counts = history.shape, kept.cumsum(2)
    places = (counts - (rows + 1)) * kept + (rows + 1)  # the others go to a spare last entry
    return counts, blank.expand(batch, tags, rows + 2).scatter(2, places, history)
