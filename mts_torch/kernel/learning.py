"""Learning the kernel hyperparameters of a batch of LSSVMs from their standardised rows.

Points are (tables, rows, columns), or have one more column, the time. Targets are (tables, rows, outputs), and NaN in
the gaps and the padding.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mts_torch.kernel.blocks import TuningBlock, draw_blocks
from mts_torch.kernel.covariance import SLOW_RATE, LSSVMKernel
from mts_torch.kernel.grid import search_grid
from mts_torch.kernel.objective import KernelObjective, covariance, misfit
from mts_torch.kernel.tuning import Descent
from mts_torch.numerics.cholesky import factorise, inverse_from
from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.numerics.robust import mad_std
from mts_torch.training.lbfgs import by_autograd, descending
from mts_torch.training.stages import Plan

SAMPLE_ROWS = 256
NEIGHBOURHOOD_ROWS = 128
ROWS_A_NEIGHBOURHOOD = 400  # more rows take longer to solve for, so they can afford more tuning
MOST_NEIGHBOURHOODS = 12
START_ROWS = 80
GRID_ROWS = 500
STEPS = 40
CHUNK_ENTRIES = 2**18  # kernel values that tuning makes at a time
PREVIEWED_ROWS = 2000  # an epoch ends with a solve, so on more rows the tuning is one epoch
TOLERANCE = 1e-3  # in log-likelihood a target
MATERN_EVIDENCE = 10.0  # in log-likelihood; its length scales can gain that much by chance
MATERN_NOISE_SHARES = (0.0, 0.3, 1.0)
GROSS = 10.0  # standard deviations
MOST_OUTLIERS = 6  # in a set of rows
# The drift from one row to the next that is always allowed for, as a share of the noise's variance.
# It costs a steady process about 5% in error; without it, a drift that starts after training is never followed.
RESERVE_SHARE = 0.02


def learn_kernel(
    points: Tensor, targets: Tensor, columns: int, seed: int, preview: Callable[[LSSVMKernel], None]
) -> Plan[tuple[LSSVMKernel, bool]]:
    """Start from the leave-one-out grid and refine by L-BFGS. Also says whether that converged for every table.

    `preview` takes the kernels so far.
    """
    start, rows = _start(points, targets, columns, seed), _lengths(targets)
    counts = (rows // ROWS_A_NEIGHBOURHOOD).clamp(2, MOST_NEIGHBOURHOODS)
    blocks = draw_blocks(points, targets, seed, SAMPLE_ROWS, NEIGHBOURHOOD_ROWS, counts)
    at_once = chunk_rows(CHUNK_ENTRIES, sum(block.entries for block in blocks), points.device)
    for block in blocks:
        for span in spans(len(points), at_once):
            _replace_outliers(start.of_tables(span), block.of_tables(span))
    objective = KernelObjective(start, blocks)
    tolerance = TOLERANCE * torch.stack([seen.sum((1, 2)) * values.shape[-1] for _, values, seen in blocks]).sum(0)

    def learnt() -> LSSVMKernel:
        return _with_reserve(_without_idle_matern(objective.kernel(), blocks, at_once), rows)

    descent = descending(by_autograd(objective, at_once), objective.moves, steps=STEPS, tolerance=tolerance)
    stage = Descent([objective.moves], descent, STEPS, objective.figures)
    stage.preview = lambda _: preview(learnt())
    if points.shape[1] > PREVIEWED_ROWS:
        stage.epoch_steps = STEPS
    yield stage
    return learnt(), stage.converged


def plain_kernel(
    points: Tensor, targets: Tensor, columns: int, width: float | None, gamma: float | None, seed: int
) -> LSSVMKernel:
    """One RBF term. What is not given of its width and gamma comes from the leave-one-out grid."""
    tables = len(points)
    if width and gamma:
        widths, gammas = (points.new_full((tables,), value) for value in (width, gamma))
    else:
        widths, gammas = search_grid(draw_blocks(points[..., :columns], targets, seed, GRID_ROWS), width, gamma)
    kernel = LSSVMKernel(
        scales=widths.reciprocal().view(-1, 1, 1).repeat(1, 1, columns),
        amplitudes=points.new_ones(tables, 1),
        noise=gammas.reciprocal(),
        drift=points.new_tensor([0.1, 0, SLOW_RATE] if points.shape[2] > columns else []).repeat(tables, 1),
        reserve=points.new_empty(tables, 0),
    )
    return _with_reserve(kernel, _lengths(targets))


def _start(points: Tensor, targets: Tensor, columns: int, seed: int) -> LSSVMKernel:
    tables = len(points)
    widths, gammas = search_grid(draw_blocks(points[..., :columns], targets, seed, START_ROWS, START_ROWS, 1))
    return LSSVMKernel(
        scales=points.new_tensor([[1], [4]]).expand(2, columns) / widths.clamp_max(2 * columns**0.5).view(-1, 1, 1),
        amplitudes=points.new_tensor([1, 0.1]).repeat(tables, 1),
        noise=gammas.reciprocal().clamp(0.01, 0.3),
        drift=points.new_tensor([0.01, 0.01, SLOW_RATE] if points.shape[2] > columns else []).repeat(tables, 1),
        reserve=points.new_empty(tables, 0),
    )


def _replace_outliers(kernel: LSSVMKernel, block: TuningBlock) -> None:
    """Replace the block's gross outliers, worst first, by their leave-one-out estimates.

    Tuned on those, the Matern term turns narrow to explain them and the noise falls, so the model fits every outlier.
    """
    points, targets, seen = block
    precision = inverse_from(factorise(covariance(kernel, points, seen)))
    diagonal, padding = precision.diagonal(dim1=-2, dim2=-1).unsqueeze(-1), seen.unsqueeze(-1) == 0
    for _ in range(MOST_OUTLIERS):
        residuals = precision @ targets / diagonal
        sizes = residuals.abs() * diagonal.sqrt()
        usual = mad_std(sizes.masked_fill(padding, torch.nan), -2, keepdim=True)
        gross = (sizes == sizes.amax(-2, keepdim=True)) & (sizes > GROSS * usual.clamp_min(1))
        if not gross.any():
            break
        targets -= residuals * gross


def _without_idle_matern(kernel: LSSVMKernel, blocks: list[TuningBlock], at_once: int) -> LSSVMKernel:
    """Without the Matern term wherever the rows are about as likely if some of its variance is noise instead.

    On a smooth function it fades, or turns narrow and stands in for noise, which a fit to all the rows would follow.
    """

    def misfits(tried: LSSVMKernel) -> Tensor:
        parts = spans(len(tried.noise), at_once)
        return torch.cat([misfit(tried.of_tables(some), [own.of_tables(some) for own in blocks]) for some in parts])

    rbf, matern = kernel.amplitudes.unbind(1)
    smooth = kernel._replace(amplitudes=torch.stack([rbf, 0 * matern], 1))
    noises = torch.stack([kernel.noise + share * matern for share in MATERN_NOISE_SHARES])
    least, best = torch.stack([misfits(smooth.trimmed()._replace(noise=noise)) for noise in noises]).min(0)
    idle = least < misfits(kernel) + MATERN_EVIDENCE
    return kernel._replace(
        amplitudes=smooth.amplitudes.where(idle.unsqueeze(1), kernel.amplitudes),
        noise=noises.gather(0, best.unsqueeze(0))[0].where(idle, kernel.noise),
    )


def _lengths(targets: Tensor) -> Tensor:
    return (~targets.isnan().all(-1)).sum(-1)


def _with_reserve(kernel: LSSVMKernel, rows: Tensor) -> LSSVMKernel:
    """If the kernel drifts, it is given its reserve."""
    if not kernel.drift.shape[-1]:
        return kernel
    step = 12**0.5 / rows.to(kernel.noise)  # between evenly spread times of unit variance
    return kernel._replace(reserve=(RESERVE_SHARE * kernel.noise / (2 * SLOW_RATE * step)).unsqueeze(-1))
