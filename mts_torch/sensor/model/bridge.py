"""From one unit's lag features to those that a sister unit's network was trained on, and back from its output."""

import numpy as np
import torch
from torch import Tensor

from mts_torch.numerics.module import Device, FittedModule
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.reconciler import RANGE_MARGIN


class Bridge(FittedModule):
    """The two units may differ in their periods, their lags and the scales of their tags and targets.

    Attributes:
        mixing: Each of the sister's windows from this unit's, (hers, ours).
        scaling: Each tag's gain and offset, then the lowest and highest values that the sister would take; (4, tags).
        gain, offset: Of the output.
    """

    mixing: Tensor
    scaling: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__(device)
        self.register_fitted("mixing", "scaling", "gain", "offset")

    def join(self, own: FittedConfig, sister: FittedConfig, tags: list[str], *, recentred: bool) -> None:
        """With `recentred`, each tag's usual level here is taken for its usual level there."""
        ours, hers = (unit.statistics.subset([unit.tags.index(tag) for tag in tags]) for unit in (own, sister))
        peaks, wanted = own.basis.lag_times[:-1], sister.basis.lag_times[:-1]
        self.mixing = self.as_tensor(np.array([np.interp(wanted, peaks, one) for one in np.eye(len(peaks))]).T)
        gain, offset = np.where(np.isfinite(ours.scale), ours.scale, 0), (ours.centre - hers.centre) * (not recentred)
        margin = RANGE_MARGIN * (hers.high - hers.low)
        bounds = hers.low - margin - hers.centre, hers.high + margin - hers.centre
        self.scaling = self.as_tensor(np.array([gain, offset, *bounds]) / hers.scale)
        self.gain, self.offset = self.as_tensor([sister.std / own.std]), self.as_tensor([0.0])

    def inputs(self, lag_features: Tensor) -> Tensor:
        gain, offset, low, high = self.scaling.unbind()
        return torch.minimum(torch.maximum(self.mixing @ lag_features * gain + offset, low), high)

    def output(self, values: Tensor) -> Tensor:
        return values * self.gain + self.offset
