"""Choosing an SVR's settings: a particle swarm on cross-validated error, with each round solved as a batch."""

import torch
from torch import Tensor

from mts_torch.kernel.svr_solver import SVRSolution, gaussian_kernel, solve_svr
from mts_torch.numerics.swarm import particle_swarm

SEARCH_BOX = ((-1.0, 2.0), (-1.0, 3.0), (-2.0, 0.0))  # log10 of C, gamma and epsilon
FOLDS = 3
ROUNDS = 30  # of the solver, for each move of the swarm; a particle carries on from its last solution
RANKS = (24, 96)  # tried before the whole kernel
ROWS_A_RANK = 2.5  # below this, the whole kernel is as quick
NEGLIGIBLE = 0.01  # the shift of an estimate that a kernel's lost part may cause, in standard deviations
JITTER = 1e-9


def tune_svr(x: Tensor, y: Tensor, box: Tensor, generator: torch.Generator) -> Tensor:
    """The C, gamma and epsilon of least squared error that the swarm finds. Row i is held out in fold i mod 3.

    Args:
        x: (rows, columns), scaled to a range of 1, in float64.
        y: (outputs, rows), standardised; NaN in gaps.
        box: The least and the greatest log10 of each of the three, (3, 2).
        generator: A CPU generator.
    """
    held_out = torch.arange(len(x), device=x.device) % FOLDS == torch.arange(FOLDS, device=x.device).unsqueeze(1)
    # Single precision is twice as fast, and enough to rank settings.
    training, testing = (y.unsqueeze(1).where(rows, torch.nan).flatten(0, 1).float() for rows in (~held_out, held_out))
    last = None

    def errors(places: Tensor) -> Tensor:
        nonlocal last
        last = _solve_each(x, training, 10**places, last)
        return (last.fitted - testing).square().nanmean((1, 2)).to(places.dtype)

    return 10 ** particle_swarm(errors, box[:, 0], box[:, 1], generator=generator)[0]


def _solve_each(x: Tensor, y: Tensor, settings: Tensor, start: SVRSolution | None) -> SVRSolution:
    """Solve for each row of settings, with the least rank that stands in for its kernel."""
    if start is None:
        zeros = y.new_zeros(len(settings), *y.shape)
        start = SVRSolution(zeros, zeros[..., :1], zeros + y.nan_to_num(), False)
    results = [torch.empty_like(part) for part in start[:3]]
    waiting = torch.arange(len(settings), device=x.device)
    for rank in *(rank for rank in RANKS if ROWS_A_RANK * rank <= len(x)), None:
        if rank:
            kernel = _features(x, settings[waiting, 1], rank)
            lost = 1 - kernel.square().sum(-1).mean(-1)
            fits = lost * settings[waiting, 0] * len(x) ** 0.5 < NEGLIGIBLE
            chosen, waiting, kernel = waiting[fits], waiting[~fits], kernel[fits].float()
        else:
            chosen, kernel = waiting, gaussian_kernel(x.float(), x.float(), settings[waiting, 1].float())
        if len(chosen):
            C, _, epsilon = settings[chosen].float().unbind(1)
            own = SVRSolution(start.weights[chosen], start.offsets[chosen], start.fitted[chosen], False)
            solution = solve_svr(kernel, y, C, epsilon, factored=bool(rank), start=own, rounds=ROUNDS)
            for result, part in zip(results, solution[:3], strict=True):
                result[chosen] = part
        if not len(waiting):
            break
    return SVRSolution(results[0], results[1], results[2], False)


def _features(x: Tensor, gammas: Tensor, rank: int) -> Tensor:
    """F, (gammas, rows, rank), with F F' near the kernel: its part that evenly spaced rows span (Nystrom)."""
    landmarks = torch.linspace(0, len(x) - 1, rank, device=x.device).long()
    across = gaussian_kernel(x, x[landmarks], gammas)
    among = across[:, landmarks]
    among.diagonal(dim1=1, dim2=2).add_(JITTER)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(among).mT, across, upper=True, left=False)
