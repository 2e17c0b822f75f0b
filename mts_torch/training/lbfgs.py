"""L-BFGS for small, smooth objectives: one, or a batch of independent ones."""

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

MEMORY = 20
LONGEST_MOVE = 2.0  # parameters are logarithms, so a step changes none by more than e^2
SUFFICIENT_DECREASE = 1e-4
BACKTRACK, BACKTRACKS = 0.4, 12
LEAST_CURVATURE = 1e-10
CURVATURE_A_SLOPE, SLOPE_FADING = 2.0, 0.8  # see `_Curvature`

# Takes the points of the unfinished problems, (problems, size), and their places in the batch, (problems,).
Objective = Callable[[Tensor, Tensor], Tensor]
# Likewise, but gives the values with a function for their gradients, which holds until the next call.
Evaluate = Callable[[Tensor, Tensor], tuple[Tensor, Callable[[], Tensor]]]
Result = TypeVar("Result")


def by_autograd(objective: Objective, at_once: int | None = None) -> Evaluate:
    """For `descend_batch`, from an objective that gives (problems,). It gets at most `at_once` problems a call."""

    @torch.enable_grad()
    def evaluate(points: Tensor, places: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        if at_once is not None and len(points) > at_once:
            parts = (evaluate(*part) for part in zip(points.split(at_once), places.split(at_once), strict=True))
            values, gradients = zip(*((value, differentiate()) for value, differentiate in parts), strict=True)
            return torch.cat(values), lambda: torch.cat(gradients)
        points = points.detach().requires_grad_()
        losses = objective(points, places)
        total = losses.sum()
        return losses.detach(), lambda: torch.autograd.grad(total, points)[0]

    return evaluate


def descend_batch(
    evaluate: Evaluate, points: Tensor, *, steps: int, tolerance: float | Tensor, memory: int = MEMORY
) -> tuple[Tensor, Tensor]:
    """The lowest points that `descending` finds from these, and whether each problem converged."""
    points = points.detach().clone()
    return points, _to_the_end(descending(evaluate, points, steps=steps, tolerance=tolerance, memory=memory))


def descending(
    evaluate: Evaluate,
    lowest: Tensor,
    *,
    steps: int | np.ndarray,
    tolerance: float | Tensor,
    memory: int = MEMORY,
    whitened: bool = False,
) -> Generator[None, None, Tensor]:
    """L-BFGS with backtracking on independent problems, pausing between steps.

    Each evaluation tries every unfinished problem's own next point, so none waits for another's line search, and
    each takes the path that it would alone. Unlike `torch.optim.LBFGS` it bounds each move, backs off from infinite
    values, and does not import the compiler, which would add over a second to every prediction that re-tunes.

    Args:
        evaluate: See `by_autograd`.
        lowest: The starts, (batch, size). At each pause and at the end it holds the lowest points so far.
        steps: The most for each problem: one number for all, or (batch,).
        tolerance: A gain in value: one for all, or (batch,).
        memory: The moves that curvature is taken from.
        whitened: Whether the parameters are logarithms with a standard normal prior. That allows a preconditioner.

    Returns:
        Whether each problem converged: three steps together gained less than `tolerance`, or no lower point was found
        where the slope promised less than that.
    """
    # The line searches are NumPy vectors, with a number a problem: torch's overhead on them would rival a small step.
    places, converged = np.arange(len(lowest)), np.zeros(len(lowest), bool)
    send = partial(torch.as_tensor, device=lowest.device)
    values, differentiate = evaluate(point := lowest.clone(), indices := send(places))
    gradient, recent = differentiate(), np.pad(_read(values)[None], ((2, 0), (0, 0)), constant_values=np.inf)
    least_gain = np.zeros(len(places)) + (_read(tolerance) if isinstance(tolerance, Tensor) else tolerance)
    share, taken, curvature = np.ones(len(places)), np.zeros_like(places), _Curvature(point, memory, whitened)
    move, promise = curvature.move(gradient, np.ones(len(places), bool))
    most = np.zeros_like(places) + steps
    while most.any():
        values, differentiate = evaluate(trial := point + move, indices)
        accepted = (reached := _read(values)) <= recent[-1] + SUFFICIENT_DECREASE * share * promise
        settled = accepted & (reached + least_gain > recent[0])
        recent = np.where(accepted, np.concatenate([recent[1:], reached[None]]), recent)
        share, taken = np.where(accepted, 1, BACKTRACK * share), taken + accepted
        stuck = share < BACKTRACK ** (BACKTRACKS - 0.5)
        going = ~(settled | stuck) & (taken < most)
        lowest.index_copy_(0, indices, point := _pick(accepted, trial, point))
        if stepping := np.count_nonzero(accepted & going):
            previous, gradient = gradient, _pick(accepted, differentiate(), gradient)
            curvature.learn(move, gradient - previous)
            move, promise = curvature.move(gradient, accepted)
        if not _all(accepted):
            move = move * send(share[:, None], dtype=move.dtype) if stepping else BACKTRACK * move
        if not _all(going):
            converged[places] = settled | (stuck & (abs(promise) < least_gain))
            kept = send(going.nonzero()[0])
            places, taken, most, recent = places[going], taken[going], most[going], recent[:, going]
            least_gain, share, promise = least_gain[going], share[going], promise[going]
            indices, point, gradient, move = (part[kept] for part in (indices, point, gradient, move))
            curvature.keep(going, kept)
        if stepping:
            yield
    return send(converged)


class _Curvature:
    """Each problem's last moves S and changes of gradient Y, as rows, in a ring of slots.

    The two loops of L-BFGS are products with the inverse of R, the upper triangle of S Y' in order of age (Byrd,
    Nocedal & Schnabel 1994). That inverse gains a column with each pair and loses a row with the oldest, so nothing is
    shifted or solved for. A problem with nothing to learn writes to the last slot, which has no weight.

    A function of an exponential curves about as sharply as it slopes. So for whitened logarithms the Hessian starts
    from a diagonal: 1 for the prior, and a multiple of each parameter's steepest recent slope.
    """

    def __init__(self, points: Tensor, memory: int, whitened: bool) -> None:
        count, size = points.shape
        self.moves, self.changes = (points.new_zeros(count, memory + 1, size) for _ in range(2))
        self.inverse = points.new_zeros(count, memory + 1, memory + 1)  # of R', since vectors are rows
        self.diagonal, self.scale = points.new_zeros(count, 1, memory + 1), points.new_zeros(count, 1, 1)
        self.slopes = torch.zeros_like(self.moves[:, :1]) if whitened else None
        self.memory, self.pairs = memory, np.zeros(count, np.int64)

    def keep(self, going: np.ndarray, kept: Tensor) -> None:
        """Go on with some of the problems, given as a mask and as indices."""
        vars(self).update({name: state[kept] for name, state in vars(self).items() if isinstance(state, Tensor)})
        self.pairs = self.pairs[going]

    def learn(self, move: Tensor, change: Tensor) -> None:
        """Take in the pairs, (problems, size), that curve upwards."""
        move, change = move.unsqueeze(1), change.unsqueeze(1)
        product = move.bmm(change.mT)
        curved = _read(product)[:, 0, 0] > LEAST_CURVATURE
        slots = np.where(curved, self.pairs % self.memory, self.memory)
        slot = torch.as_tensor(slots[:, None, None], device=move.device)
        self.moves.scatter_(1, across := slot.expand_as(move), move)
        self.changes.scatter_(1, across, change)
        self.diagonal.scatter_(2, slot, product)
        self.inverse.scatter_(2, slot.expand(-1, self.memory + 1, 1), 0.0)
        row = change.bmm(self.moves.mT).bmm(self.inverse).neg_().scatter_(2, slot, 1.0).div_(product)
        self.inverse.scatter_(1, slot.expand_as(row), _pick(curved, row, 0.0))
        self.scale = _pick(curved, product / self._preconditioned(change).bmm(change.mT), self.scale)
        self.pairs += curved

    def move(self, gradient: Tensor, fresh: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The bounded quasi-Newton moves, (problems, size), and the changes in value that the slopes promise.

        Args:
            fresh: The problems whose gradient is new.
        """
        row, scale = gradient.unsqueeze(1), self.scale
        if self.slopes is not None:
            self.slopes = _pick(fresh, torch.maximum(row.abs(), SLOPE_FADING * self.slopes), self.slopes)
        if not _all(self.pairs):
            start = row.norm(dim=2, keepdim=True).clamp_min(1).reciprocal() if self.slopes is None else 1.0
            scale = _pick(self.pairs > 0, scale, start)
        first = row.bmm(self.moves.mT).bmm(self.inverse)
        scaled = self._preconditioned(row.baddbmm(first, self.changes, alpha=-1)).mul_(scale)
        second = (self.diagonal * first).baddbmm_(scaled, self.changes.mT, alpha=-1).bmm(self.inverse.mT)
        move = scaled.baddbmm_(second, self.moves, beta=-1, alpha=-1).squeeze(1)
        longest = move.abs().amax(1, keepdim=True)
        if np.count_nonzero(_read(longest) > LONGEST_MOVE):
            move = move * (LONGEST_MOVE / longest).clamp_max(1)
        return move, _read(row.bmm(move.unsqueeze(2)))[:, 0, 0]

    def _preconditioned(self, rows: Tensor) -> Tensor:
        return rows if self.slopes is None else rows / (CURVATURE_A_SLOPE * self.slopes).add_(1)


def _read(values: Tensor) -> np.ndarray:
    return values.numpy(force=True)


def _all(flags: np.ndarray) -> bool:
    return np.count_nonzero(flags) == len(flags)  # a fifth of the time of `all`


def _pick(chosen: np.ndarray, new: Tensor, old: Tensor | float) -> Tensor:
    """`new` for the chosen problems, and `old` for the others."""
    if _all(chosen):
        return new
    return torch.where(torch.as_tensor(chosen, device=new.device).view(-1, *[1] * (new.ndim - 1)), new, old)


def _to_the_end(steps: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value
