"""The members' kernel. With d = |t - t'| and features x, it is the sum of

- a constant, and the variance of the shifts of the target that came before both times;
- fast and slow drift of the bias, exp(-d / tau), and smooth drift, (1 + d / tau) exp(-d / tau);
- a linear term x'Wx, part of which drifts as exp(-d / tau);
- for some members a nonlinear term, from `nonlinear_terms`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.kernel.terms import ROUNDING_EXPONENTS, exponential_
from mts_torch.sensor.model.nonlinear_terms import LARGEST_EXPONENT, NonlinearTerm

FUNCTIONS = 6  # of time, in `Past`


class Points(NamedTuple):
    """Rows as a kernel sees them: (rows, features), time in lab intervals, and the variance of all shifts so far."""

    features: Tensor
    time: Tensor
    shift_variance: Tensor


class Pairs(NamedTuple):
    """Two sets of rows, with all that no hyperparameter changes. Leading dimensions are a batch.

    Attributes:
        a, b: Their features.
        apart, constant: d, and the constant with the shifts, (..., rows of a, rows of b).
    """

    a: Tensor
    b: Tensor
    apart: Tensor
    constant: Tensor

    @classmethod
    def of(cls, a: Points, b: Points) -> "Pairs":
        """In the precision of the features. Times may have more."""
        apart = (a.time.unsqueeze(-1) - b.time.unsqueeze(-2)).abs_().to(a.features.dtype)
        constant = torch.minimum(a.shift_variance.unsqueeze(-1), b.shift_variance.unsqueeze(-2)).add_(1)
        return cls(a.features, b.features, apart, constant.to(apart.dtype))


class Past(NamedTuple):
    """Ahead of the `latest` of some results, the drifts factorise over six functions of time, so need no exp a pair.

    They are those of the constant, the gain, fast, slow and smooth drift, and the smooth drift's slope.

    Attributes:
        levels: Each result's coefficient of each function, (..., 6, results).
        loads: The same for the first two functions times the linear term, (..., 2, results).
    """

    latest: Tensor
    levels: Tensor
    loads: Tensor


class Kernel(NamedTuple):
    """A member's kernel at its present hyperparameters. For `gram` it may be a batch of kernels, in leading dimensions.

    Attributes:
        drifts, rates: Variance and 1 / tau of the fast, slow, smooth and gain drift, (4,).
        weights: The diagonal of W.
    """

    drifts: Tensor
    rates: Tensor
    linear: Tensor
    noise: Tensor
    weights: Tensor
    nonlinear: NonlinearTerm | None = None

    def __call__(self, a: Points, b: Points, b_embedded: Tensor | None = None) -> Tensor:
        """Covariances, (rows of a, rows of b), without the noise."""
        pairs = Pairs.of(a, b)
        return self._with_nonlinear(self._with_drifts(pairs.constant, pairs), a.features, b.features, b_embedded)

    def gram(self, rows: Points | Pairs, outlier_variance: Tensor) -> Tensor:
        """The covariance of lab results, each with its own extra noise; or of their pairs with themselves."""
        pairs = Pairs.of(rows, rows) if isinstance(rows, Points) else rows
        total = torch.diag_embed(self.noise.unsqueeze(-1) + outlier_variance).add_(pairs.constant)
        total = self._with_drifts(total, pairs)
        return total if self.nonlinear is None else total.add_(self.nonlinear.gram(pairs.a))

    def to(self, dtype: torch.dtype) -> "Kernel":
        drifts, rates, linear, noise, weights = (part.to(dtype) for part in self[:5])
        return Kernel(drifts, rates, linear, noise, weights, self.nonlinear and self.nonlinear.to(dtype))

    def ahead(self) -> Callable[[Tensor], Tensor]:
        """From the time since `Past.latest` to the six functions, (rows, 6)."""
        rates = self.rates
        decay = -torch.cat([rates.new_zeros(1), rates[3:], rates[:3], rates[2:3]])
        is_slope = (torch.arange(FUNCTIONS, device=rates.device) == 5).to(rates.dtype)
        not_slope = 1 - is_slope

        def functions(elapsed: Tensor) -> Tensor:
            elapsed = elapsed.unsqueeze(1)
            return (elapsed * decay).exp_() * torch.addcmul(not_slope, elapsed, is_slope)

        return functions

    def past(self, latest: Tensor, time: Tensor, shift_variance: Tensor) -> Past:
        """Results as seen from each of `latest`. Later ones get finite numbers that mean nothing."""
        age = (latest.unsqueeze(-1) - time).clamp_min_(0)
        decays = exponential_(age.unsqueeze(-2) * -self.rates.unsqueeze(1), LARGEST_EXPONENT)
        fast, slow, smooth, gain = decays.mul_(self.drifts.unsqueeze(1)).unbind(-2)
        constant, none, slope = (1 + shift_variance).expand_as(age), torch.zeros_like(age), smooth * self.rates[2]
        levels = torch.stack([constant, none, fast, slow, torch.addcmul(smooth, slope, age), slope], dim=-2)
        return Past(latest, levels, torch.stack([self.linear.expand_as(age), gain], dim=-2))

    def with_past(self, ahead: Tensor, a: Tensor, past: Past, b: Tensor, b_embedded: Tensor | None) -> Tensor:
        """The covariances of rows with earlier results, from the features of both."""
        total = ahead @ past.levels
        if a.shape[1]:
            total.addcmul_((a * self.weights) @ b.mT, ahead[:, :2] @ past.loads)
        return self._with_nonlinear(total, a, b, b_embedded)

    def embed(self, features: Tensor) -> Tensor | None:
        """What the nonlinear term needs of its second argument."""
        return None if self.nonlinear is None else self.nonlinear.embed(features)

    def variance_terms(self) -> tuple[Tensor, Tensor]:
        """(c, w) such that the prior variance of a lab result, noise included, is at least c + shifted + w'x^2."""
        constant = 1 + self.noise + self.drifts[:3].sum() + (0 if self.nonlinear is None else self.nonlinear.variance)
        return constant, self.weights * (self.linear + self.drifts[3])

    def _with_drifts(self, total: Tensor, pairs: Pairs) -> Tensor:
        """Add the drifts and the linear term in place."""
        largest = ROUNDING_EXPONENTS[total.dtype]
        logs, slopes = (part[..., None, None].unbind(-3) for part in (self.drifts.log(), -self.rates))

        def drift(number: int) -> Tensor:
            # A table at a time stays in the cache, and a variance in the exponent costs autograd least.
            return exponential_((pairs.apart * slopes[number]).add_(logs[number]), largest)

        total.add_(drift(0)).add_(drift(1)).sub_((pairs.apart * slopes[2]).sub_(1) * drift(2))
        if pairs.a.shape[-1]:
            products = (pairs.a * self.weights.unsqueeze(-2)) @ pairs.b.mT
            total.add_(products * (drift(3) + self.linear[..., None, None]))
        return total

    def _with_nonlinear(self, total: Tensor, a: Tensor, b: Tensor, b_embedded: Tensor | None) -> Tensor:
        if self.nonlinear is None:
            return total
        return total.add_(self.nonlinear(a, self.nonlinear.embed(b) if b_embedded is None else b_embedded))
