"""The fuzzy network as a least-squares problem: outputs, the analytic Jacobian and the normal equations.

Parameters are flat vectors with a leading batch of starts. Rows run along the *last* dimension here, which keeps
every elementwise operation long and contiguous however few the inputs are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.training.ranks import ALONE, Ranks

CHUNK_NUMBERS = 2**20  # the size of the largest temporary on a CPU, so that memory does not follow the row count
CURVATURE_ROWS = 8  # per parameter; more rows sharpen J'J too little to pay for it
FEWEST_CURVATURE_ROWS = 2048
BAND = 96
SHARED_NUMBERS = 2**21  # rows x parameters, from which sharing the rows among processes pays
LARGEST_MATRIX = 1600  # parameters; beyond, J'J is only ever multiplied by


@dataclass(frozen=True)
class Layout:
    """A network's shape. Its vector holds, rule by rule: centres, log-widths, then (terms, outputs) weights."""

    inputs: int
    rules: int
    outputs: int
    linear: bool

    def __str__(self) -> str:
        kind = "linear" if self.linear else "constant"
        return f"{self.inputs} inputs, {self.rules} rules, {self.outputs} outputs and {kind} consequents"

    @property
    def terms(self) -> int:
        return self.inputs + 1 if self.linear else 1

    @property
    def size(self) -> int:
        return self.rules * (2 * self.inputs + self.terms * self.outputs)

    def split(self, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Views of the centres, log-widths (..., rules, inputs) and weights (..., rules, terms, outputs)."""
        sizes = [self.inputs, self.inputs, self.terms * self.outputs]
        centres, log_widths, weights = vector.unflatten(-1, (self.rules, -1)).split(sizes, -1)
        return centres, log_widths, weights.unflatten(-1, (self.terms, self.outputs))

    def join(self, centres: Tensor, log_widths: Tensor, weights: Tensor) -> Tensor:
        return torch.cat([centres, log_widths, weights.flatten(-2)], -1).flatten(-2)


@dataclass(frozen=True)
class Rows:
    """Training rows in the order of `Task.shuffled`, so that a first part is a fair sample.

    Attributes:
        x: (rows, inputs), standardised.
        y: (rows, outputs), standardised; 0 where it has no weight.
        weight: Like y.
        doubt: Like y: the variance of a y that is an estimate.
        time: (rows,), each row's place in the original table.
        ranks: The processes that share the work on them.
    """

    x: Tensor
    y: Tensor
    weight: Tensor
    doubt: Tensor
    time: Tensor
    ranks: Ranks = ALONE

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        return Rows(self.x[index], self.y[index], self.weight[index], self.doubt[index], self.time[index], self.ranks)

    @property
    def count(self) -> int:
        """The number of residuals."""
        return int(self.weight.count_nonzero())

    def weighted(self, weight: Tensor) -> "Rows":
        """With these weights, scaled so that those in use have a mean of one."""
        return replace(self, weight=weight * (weight.count_nonzero() / weight.sum()))


def outputs(layout: Layout, vectors: Tensor, x: Tensor, ranks: Ranks = ALONE) -> Tensor:
    """(starts, rows, outputs), for vectors of (starts, P) and x of (rows, inputs)."""

    def of(part: Tensor) -> Tensor:
        return _Pass(layout, vectors, _powers(part)).y.permute(2, 0, 1)

    return ranks.by_chunks(of, x, _pass_rows(layout, vectors)).transpose(0, 1)


def outputs_and_pull(layout: Layout, vector: Tensor, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The outputs, (rows, outputs), and a function from a gradient by them to the gradient by the vector."""
    done = _Pass(layout, vector.unsqueeze(0), _powers(x))
    return done.y[0].mT, lambda slopes: done.pull(slopes.mT.unsqueeze(0))[0]


def mean_strengths(layout: Layout, vector: Tensor, x: Tensor) -> Tensor:
    """Each rule's mean share of the rows, (rules,)."""
    parts = x.split(_pass_rows(layout, vector.unsqueeze(0)))
    sums = (_Pass(layout, vector.unsqueeze(0), _powers(part)).strengths[0].sum(1) for part in parts)
    return reduce(torch.add, sums) / len(x)


def jacobian(layout: Layout, vectors: Tensor, x: Tensor) -> Tensor:
    """The outputs' derivatives by the parameters, (starts, rows, outputs, P)."""
    ones = x.new_ones(layout.outputs, len(x))
    return _Pass(layout, vectors, _powers(x)).jacobian(ones).unflatten(-1, ones.shape).permute(0, 3, 2, 1)


def input_slopes(layout: Layout, vector: Tensor, x: Tensor) -> Tensor:
    """The outputs' derivatives by the inputs, (rows, outputs, inputs)."""
    done = _Pass(layout, vector.unsqueeze(0), _powers(x))
    pull = (done.centres[0].unsqueeze(-1) - x.mT) * done.precisions[0].unsqueeze(-1)
    slopes = torch.einsum("kon,kmn->mon", done.sway[0], pull)
    if layout.linear:
        slopes += torch.einsum("kn,kmo->mon", done.strengths[0], layout.split(vector)[2][:, 1:])
    return slopes.permute(2, 1, 0)


class FuzzyLeastSquares:
    """Weighted sums over this process's shards of the rows.

    J'e and e'e use every row, so the minimum is exact. J'J only shapes the step, and comes from a sample.
    """

    def __init__(self, layout: Layout, rows: Rows) -> None:
        self.rows, self.shards = rows, rows.ranks.shards(len(rows), max(SHARED_NUMBERS // layout.size, 1024))
        sampled = min(len(rows), max(FEWEST_CURVATURE_ROWS, CURVATURE_ROWS * min(layout.size, LARGEST_MATRIX)))
        spans = zip(self.shards.spans(sampled), self.shards.spans(len(rows), sampled), strict=True)
        self._parts = [_Shard(layout, rows[sample], rows[rest], len(rows) / sampled) for sample, rest in spans]

    def squared_error(self, parameters: Tensor) -> Tensor:
        return reduce(torch.add, (part.squared_error(parameters) for part in self._parts))

    def normal_equations(self, parameters: Tensor) -> tuple[Any, Tensor, Tensor]:
        curvatures, pulls, errors = zip(*(part.normal_equations(parameters) for part in self._parts), strict=True)

        def product(vectors: Tensor) -> Tensor:
            return reduce(torch.add, (own(vectors) for own in curvatures))

        curvature = reduce(Tensor.add_, curvatures) if isinstance(curvatures[0], Tensor) else product
        return curvature, reduce(torch.add, pulls), reduce(torch.add, errors)


class _Shard:
    """The sums over a sample and the rest of some rows, in chunks. In J'J a sampled row stands for `stretch` rows."""

    def __init__(self, layout: Layout, sample: Rows, rest: Rows, stretch: float) -> None:
        self.layout, self.sample, self.rest, self.stretch = layout, _columns(sample), rest, stretch

    def squared_error(self, parameters: Tensor) -> Tensor:
        error = parameters.new_zeros(len(parameters))
        for powers, y, root in self._chunks(parameters):
            error += ((y - _Pass(self.layout, parameters, powers).y) * root).square_().sum((1, 2))
        return error

    def normal_equations(self, parameters: Tensor) -> tuple[Any, Tensor, Tensor]:
        pull, error = torch.zeros_like(parameters), parameters.new_zeros(len(parameters))
        curvature = None
        for powers, y, root in self._chunks(parameters):
            done = _Pass(self.layout, parameters, powers)
            residual = (y - done.y) * root
            pull += done.pull(residual * root)
            error += residual.square().sum((1, 2))
            if curvature is None:
                form = self._matrix if self.layout.size <= LARGEST_MATRIX else self._product
                curvature = form(done, root * self.stretch**0.5)
        return curvature, pull, error

    def _matrix(self, done: "_Pass", root: Tensor) -> Tensor:
        starts, size = len(done.y), self.layout.size
        matrix = root.new_zeros(starts, size, size)
        step = chunk_rows(CHUNK_NUMBERS, starts * size * self.layout.outputs, root.device, least=256)
        # J'J is symmetric, so only the bands on and below its diagonal are multiplied out.
        width = BAND if root.device.type == "cpu" else size  # a GPU is quicker at one large product
        bands = [slice(first, first + width) for first in range(0, size, width)]
        for first in range(0, root.shape[1], step):
            transposed = done.jacobian(root, slice(first, first + step))
            for band in bands:
                matrix[:, band, : band.stop] += transposed[:, band] @ transposed[:, : band.stop].mT
        for band in bands[1:]:
            matrix[:, : band.start, band] = matrix[:, band, : band.start].mT
        return matrix

    def _product(self, done: "_Pass", root: Tensor) -> Callable[[Tensor], Tensor]:
        weight = root.square()
        return lambda vectors: done.pull(done.push(vectors) * weight)

    def _chunks(self, parameters: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        yield self.sample
        step = _pass_rows(self.layout, parameters)
        for first in range(0, len(self.rest), step):
            yield _columns(self.rest[first : first + step])


def _pass_rows(layout: Layout, vectors: Tensor) -> int:
    """Rows in one forward pass; its several temporaries together stay in the cache."""
    width = len(vectors) * layout.rules * layout.outputs + 2 * layout.inputs
    return chunk_rows(CHUNK_NUMBERS, 4 * width, vectors.device, least=256)


def _powers(x: Tensor) -> Tensor:
    """[1, x, x^2] as (1 + 2 inputs, rows): log-memberships and consequents are both linear in it."""
    return torch.cat([x.new_ones(1, len(x)), x.mT, x.mT.square()])


def _columns(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    return _powers(rows.x), rows.y.mT.contiguous(), rows.weight.sqrt().mT.contiguous()


class _Pass:
    """One forward pass, keeping what the derivatives need."""

    def __init__(self, layout: Layout, vectors: Tensor, powers: Tensor) -> None:
        self.layout, self.powers = layout, powers
        self.centres, log_widths, weights = layout.split(vectors)
        self.precisions = torch.exp(-2 * log_widths)
        slope = self.centres * self.precisions
        level = -0.5 * (self.centres * slope).sum(-1, keepdim=True)
        self.strengths = torch.softmax(torch.cat([level, slope, -0.5 * self.precisions], -1) @ powers, 1)
        self.local = weights.mT.contiguous() @ powers[: layout.terms]  # (starts, rules, outputs, rows)
        self.y = (self.strengths.unsqueeze(2) * self.local).sum(1)

    @cached_property
    def sway(self) -> Tensor:
        """The outputs' derivatives by each rule's log-membership, (starts, rules, outputs, rows)."""
        return self.strengths.unsqueeze(2) * (self.local - self.y.unsqueeze(1))

    def jacobian(self, root: Tensor, rows: slice = slice(None)) -> Tensor:
        """J', as (starts, P, outputs * rows), with each residual multiplied by `root`, (outputs, rows)."""
        layout, inputs, root, powers = self.layout, self.layout.inputs, root[:, rows], self.powers[:, rows]
        result = root.new_empty(len(self.y), layout.rules, layout.size // layout.rules, *root.shape)
        by_centre, by_width, by_weight = result.split([inputs, inputs, layout.terms * layout.outputs], 2)
        offsets = (powers[1 : inputs + 1] - self.centres.unsqueeze(-1)).unsqueeze(3)
        torch.mul(offsets, (self.sway[..., rows] * root).unsqueeze(2), out=by_centre).mul_(
            self.precisions[..., None, None]
        )
        torch.mul(by_centre, offsets, out=by_width)
        own_output = torch.eye(layout.outputs, dtype=root.dtype, device=root.device).unsqueeze(-1) * root
        terms = (powers[: layout.terms, None, None] * own_output).flatten(0, 1)
        torch.mul(self.strengths[:, :, None, None, rows], terms, out=by_weight)
        return result.flatten(3).flatten(1, 2)

    def push(self, vectors: Tensor) -> Tensor:
        """J v without J, (starts, outputs, rows)."""
        by_centre, by_width, by_weight = self.layout.split(vectors)
        first, second = by_centre * self.precisions, by_width * self.precisions
        level = (self.centres * (self.centres * second - first)).sum(-1, keepdim=True)
        memberships = torch.cat([level, first - 2 * self.centres * second, second], -1) @ self.powers
        local = by_weight.mT.contiguous() @ self.powers[: self.layout.terms]
        return (self.sway * memberships.unsqueeze(2) + self.strengths.unsqueeze(2) * local).sum(1)

    def pull(self, residual: Tensor) -> Tensor:
        """J'e without J, (starts, P), for residuals of (starts, outputs, rows)."""
        layout, residual = self.layout, residual.unsqueeze(1)
        moments = (self.sway * residual).sum(2) @ self.powers.mT
        total, first, second = moments.split([1, layout.inputs, layout.inputs], -1)
        by_centre = first - self.centres * total
        by_width = second - self.centres * (first + by_centre)
        by_weight = (self.strengths.unsqueeze(2) * residual) @ self.powers[: layout.terms].mT
        return layout.join(by_centre * self.precisions, by_width * self.precisions, by_weight.mT)
