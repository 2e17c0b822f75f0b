"""Changing a factored matrix by one outer product, in O(n^2) (Gill, Golub, Murray & Saunders 1974).

Factors are lower triangular, (..., n, n), and should be float64.
"""

import torch
from torch import Tensor


def add_outer(factor: Tensor, vector: Tensor, weight: Tensor) -> Tensor:
    """The factor of H + weight * vector vector', given that of H, with no loop over rows.

    Args:
        factor: (..., n, n).
        vector: (..., n).
        weight: (...). If it is so negative that the sum is indefinite, the diagonal holds NaN.
    """
    p = torch.linalg.solve_triangular(factor, vector.unsqueeze(-1), upper=False).mT
    weighted = p * weight[..., None, None]
    total = 1 + (weighted * p).cumsum(-1)
    before = torch.nn.functional.pad(total, (1, 0), value=1.0)[..., :-1]
    # Sums over the later columns, as the whole less the earlier ones. They are exactly 0 above the diagonal.
    sums = (factor * p).cumsum_(-1)
    sums.sub_(sums[..., -1:].clone()).mul_(-weighted * (total * before).rsqrt())
    return sums.addcmul_(factor, (total / before).sqrt())
