"""The nonlinear term of a member's kernel, on inputs u that are divided by their length scales; r = |u - u'|."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mts_torch.kernel.terms import ROUNDING_EXPONENTS, exponential_

LARGEST_EXPONENT = ROUNDING_EXPONENTS[torch.float64]


@dataclass(frozen=True)
class NonlinearTerm:
    """variance k(r), and with `square`, square (u.u')^2 besides, which spans all products of two inputs.

    For `gram` it may be a batch of terms, in leading dimensions.

    Attributes:
        scales: The inverse length scales.
    """

    variance: Tensor
    scales: Tensor
    square: Tensor | None = None

    def inputs(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def radial_(self, nearness: Tensor, log_variance: Tensor) -> Tensor:
        """variance k(r) from -r^2, which is overwritten."""
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """The inputs and then their squared length, which are worth keeping for stored rows."""
        inputs = self.inputs(features)
        return torch.cat([inputs, inputs.square().sum(1, keepdim=True)], dim=1)

    def __call__(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Covariances, (rows of features, embedded rows). Differentiable in the features."""
        a, b = self.inputs(features), embedded[:, :-1].mT
        norms = (a * a).sum(1, keepdim=True) + embedded[:, -1]
        if self.square is None:
            return self.radial_(norms.addmm_(a, b, beta=-1, alpha=2), self.variance.log())
        inner = a @ b
        total = self.radial_(norms.neg_().add_(inner, alpha=2), self.variance.log())
        return (inner * self.square).mul_(inner).add_(total)

    def gram(self, features: Tensor) -> Tensor:
        """The rows' covariances with each other, (..., rows, rows). Differentiable in the parameters."""
        a, b = self._factors(features)
        inner, norms = (2 * a) @ b.mT, (a * b).sum(-1, keepdim=True).neg()
        total = self.radial_((inner + norms).add_(norms.mT), self.variance.log()[..., None, None])
        return total if self.square is None else (inner.square() * (self.square / 4)[..., None, None]).add_(total)

    def beyond_variance(self, features: Tensor) -> Tensor | None:
        """By how much each row's prior variance exceeds `variance`, if at all."""
        return None if self.square is None else self.inputs(features).square().sum(1).square() * self.square

    def to(self, dtype: torch.dtype) -> Self:
        square = None if self.square is None else self.square.to(dtype)
        return type(self)(self.variance.to(dtype), self.scales.to(dtype), square)

    def _factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Two tables whose rows' inner products are u.u'."""
        raise NotImplementedError


class RBF(NonlinearTerm):
    """k = exp(-r^2) on the leading features; `scales` is (features,)."""

    def inputs(self, features: Tensor) -> Tensor:
        return self._leading(features) * self.scales

    def radial_(self, nearness: Tensor, log_variance: Tensor) -> Tensor:
        return exponential_(nearness.add_(log_variance), ROUNDING_EXPONENTS[nearness.dtype])

    def _factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        leading = self._leading(features)
        return leading * self.scales.square().unsqueeze(-2), leading  # so that only one needs a gradient

    def _leading(self, features: Tensor) -> Tensor:
        width = self.scales.shape[-1]
        return features if features.shape[-1] == width else features[..., :width]


class Matern32(NonlinearTerm):
    """k = (1 + sqrt(3) r) exp(-sqrt(3) r), which can follow a sharp bend.

    `scales` is (windows, tags), and sums each tag's lag features into one input.
    """

    def inputs(self, features: Tensor) -> Tensor:
        return (features.view(*features.shape[:-2], -1, *self.scales.shape[-2:]) * self.scales.unsqueeze(-3)).sum(-2)

    def radial_(self, nearness: Tensor, log_variance: Tensor) -> Tensor:
        squares = nearness.mul_(-3)
        squares.detach().clamp_(1e-12, ROUNDING_EXPONENTS[squares.dtype] ** 2)  # as `floor_`, unseen by autograd
        distance = squares.sqrt_()
        return (log_variance - distance).exp_() * (distance + 1)

    def _factors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(features)
        return inputs, inputs
