"""Centring and scaling, so that results do not depend on units or offsets."""

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.numerics.module import Device, FittedModule

# Spread below this share of a column's level is rounding, not signal.
CONSTANT_SHARE = 1e-12
BLOCK = 2**17  # numbers in a working table


class Scaler(FittedModule):
    """Standardises columns, ignoring NaN. A constant column maps to 0, whatever it reads later."""

    mean: Tensor
    std: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__(device)
        self.register_fitted("mean", "std")

    def fit(self, x: Tensor) -> "Scaler":
        """Take each column's mean and standard deviation from x, (rows, columns)."""
        x = self.as_tensor(x).detach()
        gappy = x.sum().isnan()  # skipping gaps is several times slower
        count, total = ((~x.isnan()).sum(0), torch.nansum) if gappy else (len(x), torch.sum)
        self.mean = total(x, 0) / count
        parts = x.split(chunk_rows(BLOCK, x.shape[1:].numel(), x.device))
        std = (torch.stack([total((part - self.mean).square_(), 0) for part in parts]).sum(0) / count).sqrt()
        self.std = torch.where(std > CONSTANT_SHARE * self.mean.abs(), std, 0)
        return self

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(torch.where(self.std > 0, self.std.reciprocal(), 0))

    def inverse(self, z: Tensor) -> Tensor:
        return z * self.std + self.mean
