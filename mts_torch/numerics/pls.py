"""Partial least squares for one target (Wold's PLS1)."""

from typing import NamedTuple

import torch
from torch import Tensor


class PLS(NamedTuple):
    """y is about `x @ weights + intercept`; `importance` is each column's variable importance in projection."""

    weights: Tensor
    intercept: Tensor
    importance: Tensor


def partial_least_squares(x: Tensor, y: Tensor, components: int) -> PLS:
    """Regress y, (..., rows), on x, (..., rows, columns). With as many components as columns it is least squares.

    Components beyond the rank of x, or after y is explained, add nothing.
    """
    x_mean, y_mean = x.mean(-2, keepdim=True), y.mean(-1, keepdim=True)
    rest, target = x - x_mean, (y - y_mean).unsqueeze(-1)
    negligible = 1e-12 * torch.linalg.matrix_norm(rest, keepdim=True) * target.norm(dim=-2, keepdim=True)
    # Maps a direction in the deflated columns to one in the original columns.
    undeflate = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    weights = importance = torch.zeros_like(x_mean.mT)
    for _ in range(components):
        direction = rest.mT @ target
        length = direction.norm(dim=-2, keepdim=True)
        direction = torch.where(length > negligible, direction / length, 0)
        scores = rest @ direction
        energy = (scores.mT @ scores).clamp_min(torch.finfo(x.dtype).tiny)
        loadings, slope = scores.mT @ rest / energy, scores.mT @ target / energy
        rest, target = rest - scores @ loadings, target - scores * slope
        rotation = undeflate @ direction
        undeflate = undeflate - rotation @ loadings
        weights = weights + rotation * slope
        importance = importance + direction.square() * slope.square() * energy
    importance = (importance / importance.mean(-2, keepdim=True)).nan_to_num().sqrt()
    return PLS(weights.squeeze(-1), (y_mean - (x_mean @ weights).squeeze(-1)).squeeze(-1), importance.squeeze(-1))
