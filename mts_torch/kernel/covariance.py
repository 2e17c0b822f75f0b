"""The kernel of an LSSVM."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.numerics.distances import squared_distances

CHUNK_ENTRIES = 2**16  # kernel values made at a time, few enough to stay in the cache
LARGEST_EXPONENT = 60.0
ROUGH_TERM = 1
SLOW_RATE = 0.5  # per standard deviation of time: a drift lasts about 60% of the training span
WIDE = 10.0  # so that the reserve moves the bias and the slopes, but no detail


class Kernel(NamedTuple):
    """k = a0 exp(-r0^2/2) + a1 (1 + r1) exp(-r1): a smooth (RBF) and a rough (Matern 3/2) term, which may be absent.

    A third term, if any, is another RBF.

    With drift, a point's last column is its time, and the kernel is k + (d0 k + d1) exp(-d2 |t - t'|), plus the
    reserve times a wide RBF that fades slowly with time.

    Attributes:
        scales: Reciprocal widths that give each term its distance r, (terms, columns).
        amplitudes: a, (terms,).
        noise: 1/gamma, a scalar.
        drift: d, the drifting share of the shape, the variance of the drifting bias, and their rate; or empty.
        reserve: The variance of drift that the training rows did not show, (1,); or empty.
    """

    scales: Tensor
    amplitudes: Tensor
    noise: Tensor
    drift: Tensor
    reserve: Tensor

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """The kernel between points a and b, (..., rows of a, rows of b), without the noise."""
        columns = self.scales.shape[1]
        left, right = a[..., :columns], b[..., :columns]
        scales = self.scales.view(-1, *[1] * (a.ndim - 1), columns)
        gram = _Radial.apply(left * scales, right * scales, self.amplitudes)
        if not len(self.drift):
            return gram
        shape, bias, rate = self.drift
        apart = (a[..., columns:] - b[..., columns:].mT).abs()
        gram = torch.addcmul(gram, torch.addcmul(bias, shape, gram), (apart * -rate).exp())
        if not len(self.reserve):
            return gram
        exponent = torch.add(apart * -SLOW_RATE, squared_distances(left, right), alpha=-1 / (WIDE * columns))
        return torch.addcmul(gram, self.reserve, exponent.exp())

    def diagonal(self) -> Tensor:
        """k(x, x), the same at every point."""
        steady = self.amplitudes.sum()
        return steady * (1 + self.drift[0]) + self.drift[1] + self.reserve.sum() if len(self.drift) else steady


def chunks(points: Tensor, width: int, least: int = 16) -> Iterator[slice]:
    """Spans of the points whose kernel with `width` others is small. There is always one."""
    return spans(len(points), chunk_rows(CHUNK_ENTRIES, width, points.device, least))


class _Radial(torch.autograd.Function):
    """The terms' sum from each term's scaled points, (terms, ..., rows, columns).

    Autograd alone would make many more passes over the matrix, and meet the infinite slope of the square root at 0.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, amplitudes: Tensor) -> Tensor:
        # -r^2/2 as one product, which saves three passes over the matrix.
        left = torch.cat([a, a.square().sum(-1, keepdim=True), torch.full_like(a[..., :1], -0.5)], -1)
        right = torch.cat([b, torch.full_like(b[..., :1], -0.5), b.square().sum(-1, keepdim=True)], -1)
        saved = []
        for term, (rows, columns) in enumerate(zip(left, right.mT, strict=True)):
            # Beyond the limit the terms are nothing, and exp and the factorisation slow down on subnormal numbers.
            if term == ROUGH_TERM:
                distance = (-2 * rows @ columns).clamp_(0, LARGEST_EXPONENT**2).sqrt_()
                decay = distance.neg().exp_()
                saved += [torch.addcmul(decay, distance, decay, out=distance), decay]
            else:
                saved += [(rows @ columns).clamp_(-LARGEST_EXPONENT, 0).exp_()] * 2
        gram = saved[0] * amplitudes[0]
        for term in range(1, len(amplitudes)):
            gram.addcmul_(saved[2 * term], amplitudes[term])
        ctx.save_for_backward(a, b, amplitudes, *saved)
        return gram

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, b, amplitudes, *saved = ctx.saved_tensors
        upstream = upstream.contiguous()
        to_a, to_b, to_amplitudes = [], [], []
        for left, right, amplitude, value, slope in zip(a, b, amplitudes, saved[::2], saved[1::2], strict=True):
            pull = upstream * slope
            to_a.append(amplitude * (pull @ right - pull.sum(-1, keepdim=True) * left))
            to_b.append(amplitude * (pull.mT @ left - pull.sum(-2).unsqueeze(-1) * right))
            to_amplitudes.append(upstream.flatten() @ value.flatten())
        return torch.stack(to_a), torch.stack(to_b), torch.stack(to_amplitudes)
