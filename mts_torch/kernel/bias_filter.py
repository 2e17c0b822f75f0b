"""Following a model's offset from its latest errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mts_torch.numerics.module import FittedModule

MEMORY = 0.95  # the share of its past errors that a gain keeps with each label
HEAD_START = 3.0  # in log-likelihood, for the first gain


class BiasFilter(FittedModule):
    """Offsets o <- o + gain (residual - o) for several gains, mixed by the likelihood of their recent errors.

    With a first gain of 0 it costs little while the model is right, and catches a step within a few labels.
    """

    gains: Tensor
    offsets: Tensor  # (gains, outputs)
    losses: Tensor  # (gains, outputs)
    level: Tensor  # the sum of the confirmed steps, which the model never sees, (outputs,)
    offset: Tensor  # what to add to the model's estimate, (outputs,)

    def __init__(self, device: torch.device, gains: Sequence[float] = (), outputs: int = 0) -> None:
        super().__init__(device)
        self.register_fitted("gains", "offsets", "losses", "level", "offset")
        self.gains = self.as_tensor(gains).unsqueeze(1)
        self.offsets, self.losses = (self.gains.new_zeros(len(gains), outputs) for _ in range(2))
        self.level, self.offset = (self.gains.new_zeros(outputs) for _ in range(2))

    def update(self, residual: Tensor) -> None:
        """Take in y less `level` and the model's earlier estimate, (outputs,), with NaN where not sampled."""
        errors = (residual - self.offsets).nan_to_num()
        self.losses = torch.where(residual.isnan(), self.losses, MEMORY * self.losses + errors.square())
        self.offsets = self.offsets + self.gains * errors
        likelihood = self.losses.clamp_min(torch.finfo(errors.dtype).tiny).log() / (-2 * (1 - MEMORY))
        likelihood[0] += HEAD_START
        self.offset = self.level + (likelihood.softmax(0) * self.offsets).sum(0)

    def shift(self, step: Tensor) -> None:
        """Move the level, (outputs,). A smooth kernel would take a step in as ripples."""
        self.level, self.offset = self.level + step, self.offset + step
