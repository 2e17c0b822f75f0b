"""Weighted least squares for every mode at once, and the choice of regressors."""

import math

import torch
from torch import Tensor

RIDGE = 1e-9  # a row, on standardised columns
MOST_CORRELATION = 0.9999


def moments(table: Tensor, weights: Tensor) -> Tensor:
    """Each mode's sums of products of (1, table), (modes, 1 + columns, 1 + columns); weights are (rows, modes)."""
    table = torch.nn.functional.pad(table, (1, 0), value=1.0)
    return torch.stack([(table * column.unsqueeze(1)).T @ table for column in weights.T])


def solve(sums: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """From `moments` of (x, y): weights (..., 1 + regressors, outputs), offset first, and the residual covariance."""
    rows = sums[..., :1, :1] + 1e-9
    factor = torch.linalg.cholesky_ex(_ridged(sums)).L
    weights = torch.linalg.solve_triangular(
        factor[..., :-outputs, :-outputs].mT, factor[..., -outputs:, :-outputs].mT, upper=True
    )
    rest = factor[..., -outputs:, -outputs:]
    return weights, rest @ rest.mT / rows


def useful_regressors(sums: Tensor, outputs: int, charges: Tensor) -> Tensor:
    """Which regressors are worth their charge, by backward elimination; all modes keep the same ones.

    Args:
        sums: `moments` of (x, y).
        outputs: The columns of y.
        charges: (regressors,): the log-likelihood, over all modes and outputs, that each must bring.
    """
    sums = _ridged(sums)
    inverse = torch.linalg.inv(sums[:, :-outputs, :-outputs])
    weights = inverse @ sums[:, :-outputs, -outputs:]
    errors = (sums[:, -outputs:, -outputs:] - sums[:, -outputs:, :-outputs] @ weights).diagonal(dim1=1, dim2=2)
    errors = errors.maximum(RIDGE * sums[:, :1, 0]).unsqueeze(1)
    kept = torch.ones_like(charges, dtype=torch.bool)
    for left in range(len(charges), 0, -1):
        pivots = inverse.diagonal(dim1=1, dim2=2).clamp_min(1e-300)
        rises = weights.square() / pivots.unsqueeze(-1)
        losses = 0.5 * (sums[:, 0, 0] - left).clamp_min(0) @ (rises / errors).log1p().sum(-1)
        worth, weakest = (losses[1:] / charges).masked_fill(~kept, math.inf).min(0)
        if worth > 1:
            break
        column = int(weakest) + 1
        kept[column - 1] = False
        lever = inverse[:, :, column, None] / pivots[:, column, None, None]
        errors = errors + rises[:, column, None]
        weights, inverse = weights - lever * weights[:, column, None], inverse - lever * inverse[:, column, None]
    return kept


def persistence(residuals: Tensor) -> Tensor:
    """Each column's correlation with itself a row earlier, from 0 to just under 1. NaN is ignored."""
    now, before = residuals[1:], residuals[:-1]
    correlation = 2 * (now * before).nansum(0) / (now.square() + before.square()).nansum(0)
    return correlation.nan_to_num(0).clamp(0, MOST_CORRELATION)


def redundancy(residuals: Tensor) -> Tensor:
    """For each column, how many rows are worth one independent one."""
    correlation = persistence(residuals)
    return (1 + correlation) / (1 - correlation)


def _ridged(sums: Tensor) -> Tensor:
    identity = torch.eye(sums.shape[-1], dtype=sums.dtype, device=sums.device)
    return sums + RIDGE * (sums[..., :1, :1] + 1) * identity
