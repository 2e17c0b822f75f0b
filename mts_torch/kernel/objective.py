"""The negative log posterior of a kernel's hyperparameters, for each table of a batch."""

from typing import Any

import torch
from torch import Tensor

from mts_torch.kernel.blocks import TuningBlock
from mts_torch.kernel.covariance import LSSVMKernel
from mts_torch.kernel.evidence import negative_log_evidence
from mts_torch.kernel.system import regularised
from mts_torch.kernel.terms import radial_terms, weighted_sum

LEAST_NOISE = 1e-9  # as a share of the kernel's variance
# Scales of the priors on the logarithms. The first two are multivariate Student's t over the columns, which therefore
# stay alike unless the rows say otherwise, and then part. The others are Gaussian.
PRIOR_SCALES = {"columns": 0.7, "scales": 1.0, "terms": 2.0, "amplitudes": 3.0, "noise": 4.0, "drift": 2.0}
FREEDOM = 2.0


class KernelObjective:
    """A function of the moves, (tables, parameters), which are logarithms of changes to the kernels `start`.

    A width is the product of its term's, its column's and its own change, so the terms share what they learn.

    Attributes:
        moves: Those of every table, which start at 0.
    """

    def __init__(self, start: LSSVMKernel, blocks: list[TuningBlock]) -> None:
        self.start, self.blocks = start, blocks
        tables, terms, columns = start.scales.shape
        self.sizes = [columns, terms * columns, terms, terms, 1, start.drift.shape[1]]  # in the order of PRIOR_SCALES
        spreads = [spread for spread, size in zip(PRIOR_SCALES.values(), self.sizes, strict=True) for _ in range(size)]
        self.spreads = start.noise.new_tensor(spreads)
        self.moves = start.noise.new_zeros(tables, len(spreads))

    def __call__(self, moves: Tensor, tables: Tensor | None = None) -> Tensor:
        """The losses, (tables,), of all the tables or of those with these indices."""
        start, blocks = self.start, self.blocks
        if len(moves) < len(self.moves):
            start, blocks = start.of_tables(tables), [block.of_tables(tables) for block in blocks]
        return self._penalty(moves) + misfit(self._moved(start, moves), blocks)

    def kernel(self) -> LSSVMKernel:
        """Every table's kernel so far."""
        return self._moved(self.start, self.moves)

    def figures(self) -> dict[str, float]:
        """The loss, and the precisions of the noise and of the prior on the fit: means over the tables."""
        kernel = self.kernel()
        figures = {"train_loss": self(self.moves), "alpha": 1 / kernel.noise, "beta": 1 / kernel.diagonal()}
        return {name: float(values.mean()) for name, values in figures.items()}

    def _moved(self, start: LSSVMKernel, moves: Tensor) -> LSSVMKernel:
        columns, scales, terms, amplitudes, noise, drift = moves.exp().split(self.sizes, 1)
        kernel = start._replace(
            scales=start.scales * terms.unsqueeze(2) * columns.unsqueeze(1) * scales.view_as(start.scales),
            amplitudes=start.amplitudes * amplitudes,
            drift=start.drift * drift,
        )
        return kernel._replace(noise=start.noise * noise.squeeze(1) + LEAST_NOISE * kernel.diagonal())

    def _penalty(self, moves: Tensor) -> Tensor:
        columns, pooled_size = self.sizes[0], self.sizes[0] + self.sizes[1]
        pooled, others = (moves / self.spreads).square().split([pooled_size, moves.shape[1] - pooled_size], 1)
        students = (pooled.unflatten(1, (-1, columns)).sum(2) / FREEDOM).log1p()
        return ((FREEDOM + columns) * students.sum(1) + others.sum(1)) / 2


def misfit(kernel: LSSVMKernel, blocks: list[TuningBlock]) -> Tensor:
    """The negative log-likelihood of each table's blocks, (tables,)."""
    losses = [negative_log_evidence(covariance(kernel, points, seen), targets) for points, targets, seen in blocks]
    return sum((loss.sum(1) for loss in losses), torch.zeros_like(kernel.noise))


def covariance(kernel: LSSVMKernel, points: Tensor, seen: Tensor) -> Tensor:
    """Of a block's targets, (tables, sets, rows, rows). The 1 is the variance of the bias."""
    kernel = LSSVMKernel(*(part.unsqueeze(1) for part in kernel))
    gram = kernel.drifting(_SymmetricGram.apply(kernel.scaled(points), kernel.amplitudes), points, points) + 1
    if not seen.all():
        return regularised(gram, kernel.noise, seen)
    gram.diagonal(dim1=-2, dim2=-1).add_(kernel.noise.unsqueeze(-1))  # the same, in fewer passes
    return gram


class _SymmetricGram(torch.autograd.Function):
    """The terms' sum among the same scaled points, with a closed-form gradient for the evidence's symmetric one.

    Autograd alone would make many more passes over the matrix. Only tuning calls this, on tensors with no history.
    """

    @staticmethod
    def forward(ctx: Any, points: Tensor, amplitudes: Tensor) -> Tensor:
        terms = radial_terms(points, points)
        ctx.save_for_backward(points, amplitudes, *(matrix for term in terms for matrix in term))
        return weighted_sum(terms, amplitudes)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        points, amplitudes, *matrices = ctx.saved_tensors
        to_points, to_amplitudes = [], []
        for scaled, values, slopes in zip(points.unbind(-3), matrices[::2], matrices[1::2], strict=True):
            weighted = upstream * slopes
            totals = weighted.sum(-1, keepdim=True)
            to_points.append(torch.addcmul(weighted @ scaled, totals, scaled, value=-1))
            to_amplitudes.append((totals if values.is_set_to(slopes) else upstream * values).sum((-2, -1)))
        return torch.stack(to_points, -3) * (2 * amplitudes[..., None, None]), torch.stack(to_amplitudes, -1)
