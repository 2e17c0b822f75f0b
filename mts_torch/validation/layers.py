"""The layers of an AANN as plain tensors: the pass through them, and the values that training starts from."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from mts_torch.numerics.pca import principal_components
from mts_torch.numerics.ridge import ridge_solve

Layers = tuple[list[Tensor], list[Tensor]]  # the weights and the biases


def propagate(columns: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """Pass (batch, inputs, rows) through layers that are in turn tanh and linear, to (batch, outputs, rows).

    Weights are (batch, outputs, inputs) and biases (batch, outputs, 1). Rows run along the last dimension, where
    products with such narrow layers are quickest.
    """
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        columns = torch.baddbmm(bias, weight, columns)
        columns = columns if layer % 2 else columns.tanh_()
    return columns


def random_start(widths: Sequence[int], seed: int, device: torch.device) -> Layers:
    """Normal draws that keep each layer's variance near one. Every device draws the same."""
    generator = torch.Generator("cpu").manual_seed(seed)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu").to(device)

    weights = [draw(outputs, inputs) / math.sqrt(inputs) for inputs, outputs in pairwise(widths)]
    return weights, [0.5 * draw(width) for width in widths[1:]]


def principal_start(z: Tensor, random: Layers) -> Layers:
    """Random features of the leading scores, with least squares for the two linear layers.

    Args:
        z: (..., rows, tags), standardised. Rows of NaN are left out.
        random: From `random_start`.
    """
    (_, _, spread, _), (first, _, third, _) = random
    present, z, spread = ~z[..., :1].isnan(), z.nan_to_num(), 0.6 * spread
    shares = present.to(z.dtype) / present.sum(-2, keepdim=True)
    axes = principal_components(z).first(spread.shape[1]).axes
    axes = axes / (shares.mT @ (z @ axes).square()).sqrt().clamp_min(0.1)
    scores = z @ axes
    second, middle = _regression((scores @ spread.T + first).tanh(), scores, shares)
    fourth, last = _regression((scores @ spread.T + third).tanh(), z, shares)
    return [spread @ axes.mT, second, spread, fourth], [first, middle, third, last]


def _regression(features: Tensor, targets: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """A weight and a bias by ridge regression. The rows' `shares`, (..., rows, 1), sum to one."""
    mean = shares.mT @ features
    centred = features - mean
    weighted = (shares * centred).mT
    slopes = ridge_solve(weighted @ centred, weighted @ targets, 1e-3)
    return slopes.mT, (shares.mT @ targets - mean @ slopes).squeeze(-2)
