"""A second look at a tuned kernel whose errors have heavy tails.

Tuning sees a sample of the rows, less its gross outliers, so it suits the bulk. Where a few rows hold most of the
squared error they are either noise, which the fit should spread less, or a rare regime, which it should follow.
"""

import torch
from torch import Tensor

from mts_torch.kernel.covariance import Kernel
from mts_torch.kernel.exact import ExactSolver
from mts_torch.kernel.grid import search_grid

HEAVY_KURTOSIS = 30.0  # a Gaussian has 3
EXTREME_ROWS = 64
OTHER_ROWS = 192
# Leave-one-out errors that rest on a few rows cannot rank two close fits, but they do show a much worse one.
MUCH_WORSE = 1.25


def allow_for_tails(
    kernel: Kernel, solver: ExactSolver, points: Tensor, targets: Tensor, seed: int
) -> tuple[Kernel, ExactSolver]:
    """The kernel and its solver, changed only if the errors have heavy tails.

    The noise then becomes that of all rows, and a third term is added, with the width and gamma that best predict
    the most extreme targets among others. Where those are noise, it comes out too weak to matter.
    """
    squares = solver.weights.square()
    kurtosis = (squares.square().sum(0) / squares.sum(0).square() * targets.isfinite().sum(0)).nan_to_num(0)
    heaviest, output = kurtosis.max(0)
    if heaviest < HEAVY_KURTOSIS:
        return kernel, solver
    order = torch.randperm(len(points), generator=torch.Generator("cpu").manual_seed(seed), device="cpu")
    order = order.to(points.device)
    errors = _left_out_errors(solver, targets, order)
    noise = errors.nanmean().maximum(kernel.noise)

    rows = torch.cat(_extremes_and_others(targets[:, output].abs(), order))
    width, gamma = search_grid([(points[None, rows], targets[None, rows, output, None])])
    rival = kernel._replace(
        scales=torch.cat([kernel.scales, width.reciprocal().expand(1, points.shape[1])]),
        amplitudes=torch.cat([kernel.amplitudes, (gamma * noise).unsqueeze(0)]),
        noise=noise,
    )
    rival_solver = ExactSolver(solver.device)
    rival_solver.fit(rival, points, targets)
    if (_left_out_errors(rival_solver, targets, order) > MUCH_WORSE * errors).any():
        return kernel, solver
    return rival, rival_solver


def _left_out_errors(solver: ExactSolver, targets: Tensor, order: Tensor) -> Tensor:
    """Each output's mean squared leave-one-out residual, without the cost of finding every one.

    A residual is a row's weight times a factor that varies little, so only the largest weights need their own.
    """
    errors = []
    for output, squares in enumerate(solver.weights.square().masked_fill(targets.isnan(), torch.nan).mT):
        extremes, others = _extremes_and_others(squares, order)
        rows = torch.cat([extremes, others])
        exact = solver.left_out(rows)[:, output].square()
        estimates = squares * (exact / squares[rows]).nanmedian()
        errors.append(estimates.index_copy(0, extremes, exact[: len(extremes)]).nanmean())
    return torch.stack(errors)


def _extremes_and_others(sizes: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of greatest size, and the first of the rest in `order`. Rows of size NaN are in neither."""
    order = order[~sizes[order].isnan()]
    extremes = order[sizes[order].topk(min(EXTREME_ROWS, len(order))).indices]
    return extremes, order[~torch.isin(order, extremes)][:OTHER_ROWS]
