"""Changing a factored matrix by one row or one outer product, in O(n^2) (Gill, Golub, Murray & Saunders 1974).

Factors are lower triangular, (..., n, n), and should be float64.
"""

import torch
from torch import Tensor


def append_row(factor: Tensor, column: Tensor, diagonal: Tensor | float) -> Tensor:
    """The factor of [[H, column], [column', diagonal]], given that of H.

    Args:
        factor: (..., n, n); n may be 0.
        column: (..., n).
        diagonal: (...).

    Returns:
        (..., n + 1, n + 1). Its last entry is NaN if the new matrix is not positive semi-definite.
    """
    size = factor.shape[-1]
    row = torch.linalg.solve_triangular(factor, column.unsqueeze(-1), upper=False).squeeze(-1)
    grown = torch.nn.functional.pad(factor, (0, 1, 0, 1))
    grown[..., size, :size] = row
    grown[..., size, size] = (diagonal - row.square().sum(-1)).sqrt()
    return grown


def delete_row(factor: Tensor, index: int) -> Tensor:
    """The factor of H without row and column `index`, (..., n - 1, n - 1), given that of H."""
    index = range(factor.shape[-1])[index]
    after = index + 1
    shrunk = factor.new_empty(*factor.shape[:-2], factor.shape[-2] - 1, factor.shape[-1] - 1)
    shrunk[..., :index, :] = factor[..., :index, :-1]
    shrunk[..., index:, :index] = factor[..., after:, :index]
    shrunk[..., index:, index:] = add_outer(factor[..., after:, after:], factor[..., after:, index])
    return shrunk


def add_outer(factor: Tensor, vector: Tensor, weight: Tensor | None = None) -> Tensor:
    """The factor of H + weight * vector vector', given that of H, with no loop over rows.

    Args:
        factor: (..., n, n).
        vector: (..., n).
        weight: (...), by default 1. If it is so negative that the sum is indefinite, the diagonal holds NaN.
    """
    p = torch.linalg.solve_triangular(factor, vector.unsqueeze(-1), upper=False).mT
    weighted = p if weight is None else p * weight[..., None, None]
    total = 1 + (weighted * p).cumsum(-1)
    before = torch.nn.functional.pad(total, (1, 0), value=1.0)[..., :-1]
    # Sums over the later columns, as the whole less the earlier ones. They are exactly 0 above the diagonal.
    sums = (factor * p).cumsum_(-1)
    sums.sub_(sums[..., -1:].clone()).mul_(-weighted * (total * before).rsqrt())
    return sums.addcmul_(factor, (total / before).sqrt())
