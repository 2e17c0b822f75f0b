"""The marginal likelihood that tunes kernel hyperparameters."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mts_torch.numerics.cholesky import inverse_from


def negative_log_evidence(gram: Tensor, y: Tensor) -> Tensor:
    """y'K^-1 y / 2 + ln|K| / 2, summed over outputs.

    The gradient with respect to K is (K^-1 - aa')/2 with a = K^-1 y, which costs less than differentiating
    the factorisation. It has no second derivative, so it is for tuning alone.

    Args:
        gram: K with the noise on its diagonal, (..., rows, rows).
        y: (..., rows, outputs).

    Returns:
        (...); infinite where K is not positive definite.
    """
    return _Evidence.apply(gram, y)[0]


def evidence_with_cancellation(gram: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """`negative_log_evidence`, and the factor by which each row magnifies the rounding of K, (..., rows).

    That is its variance over what the earlier rows leave of it.
    """
    loss, pivots = _Evidence.apply(gram, y)
    return loss, gram.detach().diagonal(dim1=-2, dim2=-1) / pivots.square()


class _Evidence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gram: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        factor, failed = torch.linalg.cholesky_ex(gram)
        failed = failed.bool()
        diagonal = factor.diagonal(dim1=-2, dim2=-1).masked_fill_(failed.unsqueeze(-1), 1.0)
        weights = solve_triangular(factor.mT, solve_triangular(factor, y, upper=False), upper=True)
        ctx.save_for_backward(factor, weights)
        ctx.mark_non_differentiable(diagonal)
        loss = diagonal.log().sum(-1).mul_(y.shape[-1]).add_((weights * y).sum((-2, -1)), alpha=0.5)
        return loss.masked_fill_(failed, torch.inf), diagonal

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None]:
        factor, weights = ctx.saved_tensors
        upstream, rows = upstream[..., None, None], weights.reshape(-1, *weights.shape[-2:])
        gradient = inverse_from(factor).mT.contiguous()
        gradient.view(-1, *factor.shape[-2:]).baddbmm_(rows, rows.mT, beta=rows.shape[-1] / 2, alpha=-0.5)
        return gradient.mul_(upstream), weights * upstream if ctx.needs_input_grad[1] else None
