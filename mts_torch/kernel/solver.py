"""What the exact and the approximate solver share."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from mts_torch.kernel.covariance import Kernel, chunks
from mts_torch.numerics.module import FittedModule
from mts_torch.training.ranks import ALONE, Ranks

# All but a free bias, yet an output that has lost its last row falls back on the mean.
BIAS_PRECISION = 1e-14
# Standard deviations. A target beyond this leaves a trace when subtracted, so deleting it takes a refit.
WILD_TARGET = 1e3


class Solver(FittedModule, ABC):
    """Finds s(x) = k(x, centres) weights + bias. Points and targets are standardised, and targets may be NaN."""

    centres: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.register_fitted("centres", "weights", "bias")

    def forward(self, kernel: Kernel, points: Tensor) -> Tensor:
        """s at points, (rows, outputs)."""
        # Filled in place: small results kept between large temporaries would fragment the heap.
        estimates = points.new_empty(len(points), len(self.bias))
        for span in chunks(points, len(self.centres)):
            estimates[span] = torch.addmm(self.bias, kernel(points[span], self.centres), self.weights)
        return estimates

    @abstractmethod
    def fit(self, kernel: Kernel, points: Tensor, targets: Tensor, ranks: Ranks = ALONE) -> None:
        """Solve from nothing, for points (rows, columns) and targets (rows, outputs). Sums are shared out."""

    @abstractmethod
    def update(self, kernel: Kernel, points: Tensor, targets: Tensor, kept: Tensor) -> bool:
        """Change the rows, or decline and change nothing when only a refit will do.

        Args:
            kernel: The one given to `fit`.
            points: The rows held so far, then the new ones.
            targets: Likewise.
            kept: Which of the rows held so far stay.
        """

    @abstractmethod
    def variance(self, kernel: Kernel, points: Tensor) -> Tensor:
        """The variance of a new target about s, (rows, groups)."""

    @abstractmethod
    def leave_one_out(self, kernel: Kernel, points: Tensor, targets: Tensor) -> Tensor:
        """Each held row's residual under a model without it, (rows, outputs)."""


def grouped(targets: Tensor, groups: int = 1) -> tuple[Tensor, Tensor]:
    """Outputs in groups that share a factor: one group if nothing is missing and `groups` is 1, else one an output.

    Returns:
        The targets with 0 for NaN, (groups, rows, outputs a group), and 1 where there is a target, (groups, rows).
    """
    values = targets.mT.unsqueeze(-1) if groups > 1 or targets.isnan().any() else targets.unsqueeze(0)
    return values.nan_to_num(), (~values[..., 0].isnan()).to(targets.dtype)


def ungrouped(values: Tensor) -> Tensor:
    """(groups, rows, outputs a group) as (rows, outputs)."""
    return values.transpose(0, 1).flatten(1).contiguous()
