"""Ridge regression whose penalty is set by the evidence."""

from typing import NamedTuple

import torch
from torch import Tensor

# A slight preference for middling penalties settles ties, where few rows leave the evidence flat.
TIE_BREAK = 0.1


class Ridge(NamedTuple):
    """A fit.

    Attributes:
        coefficients: One for each feature.
        penalty: beta / alpha.
        noise: The variance of the errors.
        freedom: The effective number of parameters.
        deviance: -2 log evidence, but for a constant.
    """

    coefficients: Tensor
    penalty: Tensor
    noise: Tensor
    freedom: Tensor
    deviance: Tensor


def best_penalty(eigenvalues: Tensor, projections: Tensor, rest: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The penalty of greatest evidence, with the noise variance at its best for each.

    Args:
        eigenvalues: Of the Gram matrix, (..., rank).
        projections: The target along its eigenvectors, (..., rank).
        rest: The squared length of the target outside them, (...,).
        count: The number of rows.

    Returns:
        The penalty, the noise variance and the deviance (-2 log evidence, but for a constant), each (...,).
    """
    powers = torch.linspace(-10, 3, 53, dtype=eigenvalues.dtype, device=eigenvalues.device)
    penalties = eigenvalues.amax(-1, keepdim=True).clamp_min(1e-12) * 10**powers
    spread = 1 + eigenvalues.clamp_min(0).unsqueeze(-2) / penalties.unsqueeze(-1)
    noise = (((projections.square().unsqueeze(-2) / spread).sum(-1) + rest.unsqueeze(-1)) / count).clamp_min(1e-20)
    deviance, best = (count * noise.log() + spread.log().sum(-1) + TIE_BREAK * (powers + 1).abs()).min(-1, keepdim=True)
    return penalties.gather(-1, best).squeeze(-1), noise.gather(-1, best).squeeze(-1), deviance.squeeze(-1)


def fit_ridge(features: Tensor, y: Tensor) -> Ridge:
    """Regress y, (rows,), on features, (rows, columns), through the smaller of the two Gram matrices."""
    tall = len(features) > features.shape[1]
    eigenvalues, vectors = torch.linalg.eigh(features.mT @ features if tall else features @ features.mT)
    eigenvalues = eigenvalues.clamp_min(1e-14 * eigenvalues[-1] + 1e-30)
    along = (y @ features if tall else y) @ vectors
    projections = along / eigenvalues.sqrt() if tall else along
    rest = (y @ y - projections @ projections).clamp_min(0)
    penalty, noise, deviance = best_penalty(eigenvalues, projections, rest, len(y))
    solved = vectors @ (along / (eigenvalues + penalty))
    freedom = (eigenvalues / (eigenvalues + penalty)).sum()
    return Ridge(solved if tall else solved @ features, penalty, noise, freedom, deviance)


def fit_affine(features: Tensor, y: Tensor, weight: Tensor) -> Ridge:
    """A weighted ridge fit with an intercept, which is free of the penalty and is the first coefficient."""
    features, y, weight = features[weight > 0], y[weight > 0], weight[weight > 0]
    share = weight / weight.sum().clamp_min(1e-30)
    centre, level = share @ features, share @ y
    if len(y) < 3:
        zero = y.new_zeros(())
        return Ridge(torch.cat([level.unsqueeze(0), 0 * centre]), zero, zero, zero + 1, zero)
    # Centring leaves one row fewer; kept as a row of zeros, it would pass for an exact fit.
    root = weight.sqrt()
    table = torch.cat([features - centre, (y - level).unsqueeze(1)], 1) * root.unsqueeze(1)
    table = table[1:] - root[1:, None] * table[0] / (root.norm() + root[0])
    fit = fit_ridge(table[:, :-1], table[:, -1])
    intercept = level - centre @ fit.coefficients
    return fit._replace(coefficients=torch.cat([intercept.unsqueeze(0), fit.coefficients]), freedom=fit.freedom + 1)
