"""Distances between rows."""

import torch
from torch import Tensor


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """|a_i - b_j|^2 as (..., rows of a, rows of b), by one matrix product. Centre the data first."""
    return floor_(a.square().sum(-1).unsqueeze(-1) + b.square().sum(-1).unsqueeze(-2) - (2 * a) @ b.mT, 0.0)


def lifted(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors whose product is -|a_i - b_j|^2 / 2, which saves three passes over the matrix."""
    left = torch.cat([a, torch.constant_pad_nd(a.square().sum(-1, keepdim=True), (0, 1), -0.5)], -1)
    right = torch.cat([b, torch.constant_pad_nd(b.square().sum(-1, keepdim=True), (1, 0), -0.5)], -1)
    return left, right.mT


def floor_(values: Tensor, least: float) -> Tensor:
    """Raise the values to `least` in place, out of autograd's sight.

    A clamp has no slope beyond its limit, so it would lose the curvature of a distance wherever two rows coincide.
    """
    values.detach().clamp_min_(least)
    return values
