"""Distances between rows."""

from torch import Tensor


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """|a_i - b_j|^2 as (..., rows of a, rows of b), by one matrix product. Centre the data first."""
    return (a.square().sum(-1).unsqueeze(-1) + b.square().sum(-1).unsqueeze(-2) - (2 * a) @ b.mT).clamp_min(0)
