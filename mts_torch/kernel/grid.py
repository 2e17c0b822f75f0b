"""Choosing an RBF kernel's width and gamma by leave-one-out error (Cawley & Talbot 2004)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mts_torch.numerics.distances import squared_distances

WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # times the median distance
GAMMAS = tuple(10.0**power for power in range(7))


def grid_errors(x: Tensor, y: Tensor, widths: Tensor, gammas: Tensor) -> Tensor:
    """The sum of squared leave-one-out residuals, (widths, gammas), from one eigendecomposition a width.

    x is (rows, columns) and y (rows, outputs), with no NaN.
    """
    values, vectors = torch.linalg.eigh((squared_distances(x, x) / (-2 * widths.square()[:, None, None])).exp())
    inverse = (values.clamp_min(0).unsqueeze(-1) + gammas.reciprocal()).reciprocal()
    projected = vectors.mT @ torch.cat([torch.ones_like(y[:, :1]), y], 1)
    solved = vectors @ (inverse.unsqueeze(-1) * projected.unsqueeze(-2)).flatten(-2)
    eta, free = solved.unflatten(-1, (len(gammas), -1)).split([1, y.shape[1]], -1)
    share = eta / eta.sum(1, keepdim=True)
    alpha = free - share * free.sum(1, keepdim=True)
    return (alpha / ((vectors.square() @ inverse).unsqueeze(-1) - eta * share)).square().sum((1, 3))


def search_grid(
    batches: Sequence[tuple[Tensor, Tensor]], width: float | None = None, gamma: float | None = None
) -> tuple[Tensor, Tensor]:
    """The width and gamma with the least error over batches of (x, y). One that is given stays as it is."""
    samples = [sample for batch in batches for sample in zip(*batch, strict=True)]
    x = samples[0][0]
    distances = torch.pdist(x)
    median = distances[distances > 1e-9].median().nan_to_num(1.0)
    widths = x.new_tensor([width]) if width else median * x.new_tensor(WIDTHS)
    gammas = x.new_tensor([gamma] if gamma else GAMMAS)
    errors = torch.stack([grid_errors(*sample, widths, gammas) for sample in samples]).sum(0)
    # Rounded, so that ties fall the same way whatever the units.
    best = errors.nan_to_num(torch.inf).round(decimals=9).argmin()
    return widths[best // len(gammas)], gammas[best % len(gammas)]
