"""Choosing an LSSVM's kernel from its standardised rows."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mts_torch.kernel.covariance import SLOW_RATE, Kernel
from mts_torch.kernel.evidence import negative_log_evidence
from mts_torch.kernel.grid import search_grid
from mts_torch.kernel.tuning import KernelStage
from mts_torch.training.stages import Plan

NORMAL_MEDIAN = 0.6745  # of |N(0, 1)|
LEAST_NOISE = 1e-9  # as a share of the kernel's variance
SAMPLE_ROWS = 256
NEIGHBOURHOOD_ROWS = 128
ROWS_A_NEIGHBOURHOOD = 400  # more rows take longer to solve for, so they can afford more tuning
MOST_NEIGHBOURHOODS = 12
START_ROWS = 80
GRID_ROWS = 500
STEPS = 40
PREVIEWED_ROWS = 2000  # an epoch ends with a solve, so on more rows the tuning is one epoch
TOLERANCE = 1e-3  # in log-likelihood a target
GROSS = 10.0  # standard deviations
MOST_OUTLIERS = 6  # in a block
# The drift from one row to the next that is always allowed for, as a share of the noise's variance.
# It costs a steady process about 5% in error; without it, a drift that starts after training is never followed.
RESERVE_SHARE = 0.02
# Scales of the priors on the logarithms.
SPREADS = {"terms": 2.0, "columns": 0.7, "scales": 1.0, "amplitudes": 3.0, "noise": 4.0, "drift": 2.0}
# The columns' priors are multivariate Student's t: columns stay alike unless the rows say otherwise, and then part.
POOLED = ("columns", "scales")
FREEDOM = 2.0

Block = tuple[Tensor, Tensor]


class KernelObjective(nn.Module):
    """The negative log posterior of a kernel, whose parameters are logarithms of changes to `start`.

    A width is the product of its term's, its column's and its own change, so the terms share what they learn.
    """

    def __init__(self, start: Kernel) -> None:
        super().__init__()
        self.start = start
        shapes = {"terms": start.scales[:, :1], "columns": start.scales[0], **start._asdict()}
        self.moves = nn.ParameterDict({name: torch.zeros_like(shapes[name]) for name in SPREADS})

    def kernel(self) -> Kernel:
        start, moves = self.start, self.moves
        kernel = start._replace(
            scales=start.scales * (moves["terms"] + moves["columns"] + moves["scales"]).exp(),
            amplitudes=start.amplitudes * moves["amplitudes"].exp(),
            drift=start.drift * moves["drift"].exp(),
        )
        return kernel._replace(noise=start.noise * moves["noise"].exp() + LEAST_NOISE * kernel.diagonal())

    def forward(self, *blocks: Tensor) -> Tensor:
        """The loss on blocks of rows that are taken as independent: points, targets, points, targets and so on."""
        kernel = self.kernel()
        loss = torch.stack([self._penalty(name) for name in SPREADS]).sum()
        for points, targets in zip(blocks[::2], blocks[1::2], strict=True):
            loss = loss + negative_log_evidence(_covariance(kernel, points), targets).sum()
        return loss

    def precisions(self) -> dict[str, float]:
        """Of the noise, and of the prior on the fit."""
        kernel = self.kernel()
        return {"alpha": 1 / float(kernel.noise), "beta": 1 / float(kernel.diagonal())}

    def _penalty(self, name: str) -> Tensor:
        move = self.moves[name]
        squares = move.square().sum(-1) / SPREADS[name] ** 2
        if name in POOLED:
            squares = (FREEDOM + move.shape[-1]) * (squares / FREEDOM).log1p()
        return squares.sum() / 2


def learn_kernel(
    points: Tensor, targets: Tensor, columns: int, seed: int, preview: Callable[[Kernel], None]
) -> Plan[tuple[Kernel, bool]]:
    """Start from the leave-one-out grid and refine by autograd. Also says whether that converged.

    Points are (rows, columns), or (rows, columns + 1) with the time last. `preview` takes the kernel so far.
    """
    width, gamma = search_grid(_blocks(points[:, :columns], targets, seed, START_ROWS, START_ROWS, 1))
    timed = points.shape[1] > columns
    objective = KernelObjective(
        Kernel(
            scales=points.new_tensor([[1], [4]]).expand(2, columns) / width.clamp_max(2 * columns**0.5),
            amplitudes=points.new_tensor([1, 0.1]),
            noise=gamma.reciprocal().clamp(0.01, 0.3),
            drift=points.new_tensor([0.01, 0.01, SLOW_RATE] if timed else []),
            reserve=points.new_empty(0),
        )
    )
    count = min(max(len(points) // ROWS_A_NEIGHBOURHOOD, 2), MOST_NEIGHBOURHOODS)
    blocks = _blocks(points, targets, seed, SAMPLE_ROWS, NEIGHBOURHOOD_ROWS, count)
    batch = [part for block in blocks for part in _tamed(objective.start, *block)]
    tolerance = TOLERANCE * sum(values.numel() for values in batch[1::2])

    @torch.no_grad()
    def learnt() -> Kernel:
        return _with_reserve(objective.kernel(), len(points)) if timed else objective.kernel()

    stage = KernelStage([objective], [batch], steps=STEPS, tolerance=tolerance, precisions=objective.precisions)
    stage.preview = lambda _: preview(learnt())
    if len(points) > PREVIEWED_ROWS:
        stage.epoch_steps = STEPS
    yield stage
    return learnt(), stage.converged


def plain_kernel(
    points: Tensor, targets: Tensor, columns: int, width: float | None, gamma: float | None, seed: int
) -> Kernel:
    """One RBF term. What is not given of its width and gamma comes from the leave-one-out grid."""
    if not (width and gamma):
        blocks = _blocks(points[:, :columns], targets, seed, GRID_ROWS)
        width, gamma = map(float, search_grid(blocks, width, gamma))
    scales, empty = points.new_full((1, columns), 1 / width), points.new_empty(0)
    kernel = Kernel(scales, points.new_ones(1), points.new_tensor(1 / gamma), empty, empty)
    if points.shape[1] == columns:
        return kernel
    return _with_reserve(kernel._replace(drift=points.new_tensor([0.1, 0, SLOW_RATE])), len(points))


def _covariance(kernel: Kernel, points: Tensor) -> Tensor:
    """Of the targets. The 1 is the variance of the bias."""
    return kernel(points, points) + (1 + kernel.noise.expand(points.shape[-2]).diag())


def _tamed(kernel: Kernel, points: Tensor, targets: Tensor) -> Block:
    """The block with its gross outliers replaced, worst first, by their leave-one-out estimates.

    Tuned on those, the rough term turns narrow to explain them and the noise falls, so the model fits every outlier.
    """
    precision = torch.cholesky_inverse(torch.linalg.cholesky(_covariance(kernel, points)))
    diagonal = precision.diagonal(dim1=1, dim2=2).unsqueeze(-1)
    for _ in range(MOST_OUTLIERS):
        residuals = precision @ targets / diagonal
        sizes = residuals.abs() * diagonal.sqrt()
        limit = GROSS * (sizes.median(1, keepdim=True).values / NORMAL_MEDIAN).clamp_min(1)
        targets = targets - residuals * ((sizes == sizes.amax(1, keepdim=True)) & (sizes > limit))
    return points, targets


def _with_reserve(kernel: Kernel, rows: int) -> Kernel:
    step = 12**0.5 / rows  # between evenly spread times of unit variance
    return kernel._replace(reserve=(RESERVE_SHARE * kernel.noise / (2 * SLOW_RATE * step)).reshape(1))


def _blocks(
    points: Tensor, targets: Tensor, seed: int, sample: int, neighbours: int = 0, count: int = 0
) -> list[Block]:
    """Batches of rows with no NaN, each as (blocks, rows, columns) and (blocks, rows, outputs).

    A random sample of rows sees the whole shape. Up to `count` neighbourhoods of other rows show the detail and the
    noise at the full density of the data. Outputs with gaps get blocks of their own.
    """
    if targets.isnan().any():
        outputs = [(points[~y.isnan()], y[~y.isnan()].unsqueeze(1)) for y in targets.mT if not y.isnan().all()]
        return [block for output in outputs for block in _blocks(*output, seed, sample, neighbours, count)]
    if len(points) <= sample + neighbours:
        return [(points.unsqueeze(0), targets.unsqueeze(0))]
    generator = torch.Generator("cpu").manual_seed(seed)
    order = torch.randperm(len(points), generator=generator, device="cpu").to(points.device)
    rest = order[sample:]
    neighbourhoods: list[Tensor] = []
    while len(neighbourhoods) < count and len(rest) >= neighbours:
        # Rounded, so that ties fall the same way whatever the units.
        nearest = (points[rest] - points[rest[0]]).square().sum(1).round(decimals=6).argsort(stable=True)[:neighbours]
        neighbourhoods.append(rest[nearest])
        rest = rest[torch.ones_like(rest, dtype=torch.bool).index_fill_(0, nearest, False)]
    batches = [torch.stack(rows) for rows in ([order[:sample]], neighbourhoods) if rows]
    return [(points[rows], targets[rows]) for rows in batches]
