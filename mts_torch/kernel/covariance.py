"""The kernel of an LSSVM."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.kernel.terms import radial_terms, weighted_sum
from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.numerics.distances import squared_distances

CHUNK_ENTRIES = 2**16  # kernel values made at a time, few enough to stay in the cache
FEWEST_ROWS = 16  # in a chunk
SLOW_RATE = 0.5  # per standard deviation of time: a drift lasts about 60% of the training span
WIDE = 10.0  # so that the reserve moves the bias and the slopes, but no detail


class LSSVMKernel(NamedTuple):
    """k = a0 exp(-r0^2/2) + a1 (1 + r1) exp(-r1): an RBF term and a Matern 3/2 term, which may be absent.

    A third term, if any, is another RBF. Leading dimensions, (...), hold a kernel for each table of a batch.

    With drift, a point's last column is its time, and the kernel is k + (d0 k + d1) exp(-d2 |t - t'|), plus the
    reserve times a wide RBF that fades slowly with time.

    Attributes:
        scales: Inverse length scales that give each term its distance r, (..., terms, columns).
        amplitudes: a, (..., terms).
        noise: 1/gamma, (...).
        drift: d, the drifting share of the shape, the variance of the drifting bias, and their rate; or (..., 0).
        reserve: The variance of drift that the training rows did not show, (..., 1); or (..., 0).
    """

    scales: Tensor
    amplitudes: Tensor
    noise: Tensor
    drift: Tensor
    reserve: Tensor

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """The kernel between points a and b, (..., rows of a, rows of b), without the noise."""
        return self.drifting(weighted_sum(radial_terms(self.scaled(a), self.scaled(b)), self.amplitudes), a, b)

    def scaled(self, points: Tensor) -> Tensor:
        """The points as each term sees them, (..., terms, rows, columns)."""
        return points[..., None, :, : self.scales.shape[-1]] * self.scales.unsqueeze(-2)

    def drifting(self, gram: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The kernel between a and b from its steady part, k."""
        if not self.drift.shape[-1]:
            return gram
        columns = self.scales.shape[-1]
        shape, bias, rate = self.drift[..., None, None].unbind(-3)
        apart = (a[..., columns:] - b[..., columns:].mT).abs()
        gram = torch.addcmul(gram, torch.addcmul(bias, shape, gram), (apart * -rate).exp())
        if not self.reserve.shape[-1]:
            return gram
        squares = squared_distances(a[..., :columns], b[..., :columns])
        exponent = apart * -SLOW_RATE - squares / (WIDE * columns)  # ONNX would round the reciprocal to float32
        return torch.addcmul(gram, self.reserve.unsqueeze(-1), exponent.exp())

    def diagonal(self) -> Tensor:
        """k(x, x), the same at every point, (...)."""
        steady = self.amplitudes.sum(-1)
        if not self.drift.shape[-1]:
            return steady
        return steady * (1 + self.drift[..., 0]) + self.drift[..., 1] + self.reserve.sum(-1)

    def trimmed(self) -> "LSSVMKernel":
        """The same kernel without the last terms, where no table has any amplitude of them."""
        terms = self.amplitudes.shape[-1]
        while terms > 1 and not self.amplitudes[..., terms - 1].any():
            terms -= 1
        scales, amplitudes = self.scales[..., :terms, :].contiguous(), self.amplitudes[..., :terms].contiguous()
        return self._replace(scales=scales, amplitudes=amplitudes)

    def of_tables(self, index: Tensor | slice | int | None) -> "LSSVMKernel":
        """The kernels of some tables of the batch, or that of one."""
        return LSSVMKernel(*(part[index] for part in self))


def chunks(points: Tensor, width: int, least: int = FEWEST_ROWS) -> Iterator[slice]:
    """Spans of the points, (..., rows, columns), whose kernel with `width` others is small. There is always one."""
    tables = points.shape[:-2].numel()
    step = chunk_rows(CHUNK_ENTRIES, tables * width, points.device, max(least // tables, FEWEST_ROWS))
    return spans(points.shape[-2], step)


def by_chunks(function: Callable[[Tensor], Tensor], points: Tensor, width: int, least: int = FEWEST_ROWS) -> Tensor:
    """`function` of the points' `chunks`, joined as (..., rows, values)."""
    first, *others = chunks(points, width, least)
    if not others:
        return function(points)
    # Filled in place: small results kept between large temporaries would fragment the heap.
    result = torch.nn.functional.pad(function(points[..., first, :]), (0, 0, 0, points.shape[-2] - first.stop))
    for span in others:
        result[..., span, :] = function(points[..., span, :])
    return result
