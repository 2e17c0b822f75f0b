"""L-BFGS for small, smooth objectives."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

MEMORY = 20
LONGEST_MOVE = 2.0  # parameters are logarithms, so a step changes none by more than e^2
SUFFICIENT_DECREASE = 1e-4
HALVINGS = 12

# Takes a point to the value there, and to a function for the gradient that holds until the next point is tried.
Evaluate = Callable[[Tensor], tuple[float, Callable[[], Tensor]]]
Result = TypeVar("Result")


def minimise(objective: Callable[[], Tensor], parameters: Iterable[Tensor], *, steps: int, tolerance: float) -> bool:
    """Lower `objective()` in place by `descend`, with gradients from autograd, and say whether it converged."""
    return _to_the_end(minimising(objective, parameters, steps=steps, tolerance=tolerance))


def minimising(
    objective: Callable[[], Tensor], parameters: Iterable[Tensor], *, steps: int, tolerance: float
) -> Generator[None, None, bool]:
    """`minimise`, pausing between steps with the parameters at the lowest point so far."""
    parameters = list(parameters)

    def evaluate(point: Tensor) -> tuple[float, Callable[[], Tensor]]:
        _assign(parameters, point)
        with torch.enable_grad():
            loss = objective()
        return loss.item(), partial(_gradient, loss, parameters)

    start = torch.cat([parameter.detach().flatten() for parameter in parameters])
    point, converged = yield from _descending(evaluate, start, steps, tolerance, MEMORY)
    _assign(parameters, point)
    return converged


def descend(
    evaluate: Evaluate, point: Tensor, *, steps: int, tolerance: float, memory: int = MEMORY
) -> tuple[Tensor, bool]:
    """L-BFGS with backtracking, from a vector, with curvature from the last `memory` moves.

    Unlike `torch.optim.LBFGS` it bounds each move, backs off from infinite values, skips the gradient of rejected
    points and does not import the compiler, which would add over a second to every prediction that re-tunes.

    Returns:
        The lowest point, and whether it converged: three steps together gained less than `tolerance`, or no lower
        point was found where the slope promised less than that.
    """
    return _to_the_end(_descending(evaluate, point, steps, tolerance, memory))


def _to_the_end(steps: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def _descending(
    evaluate: Evaluate, point: Tensor, steps: int, tolerance: float, memory: int
) -> Generator[None, None, tuple[Tensor, bool]]:
    value, differentiate = evaluate(point)
    history, gradient = [value], differentiate()
    moves = changes = point.new_empty(0, len(point))
    for step in range(steps):
        if step:
            yield
        move = _direction(gradient, moves, changes)
        if (longest := move.abs().max()).item() > LONGEST_MOVE:
            move = move * (LONGEST_MOVE / longest)
        promise = slope = gradient.dot(move).item()
        for _ in range(HALVINGS):
            value, differentiate = evaluate(trial := point + move)
            if value <= history[-1] + SUFFICIENT_DECREASE * slope:
                break
            move = 0.4 * move
            slope = gradient.dot(move).item()
        else:
            return point, abs(promise) < tolerance
        history.append(value)
        if len(history) > 3 and history[-4] - value < tolerance:
            return trial, True
        previous, gradient, point = gradient, differentiate(), trial
        if move.dot(change := gradient - previous).item() > 1e-10:
            moves = torch.cat([moves[1 - memory :], move.unsqueeze(0)])
            changes = torch.cat([changes[1 - memory :], change.unsqueeze(0)])
    return point, False


def _direction(gradient: Tensor, moves: Tensor, changes: Tensor) -> Tensor:
    """The two-loop recursion, with each loop as one triangular solve. A row of `changes` is the gradient's."""
    if not moves.numel():
        return -gradient / gradient.norm().clamp_min(1)
    across = changes.mT
    products = moves.mm(across)
    curvatures = products.diagonal().unsqueeze(1)
    first = torch.linalg.solve_triangular(products, moves.mv(gradient).unsqueeze(1), upper=True)
    scaled = (gradient.unsqueeze(1) - across.mm(first)).mul_(curvatures[-1]).div_(changes[-1].square().sum())
    second = torch.linalg.solve_triangular(products.mT, (curvatures * first).sub_(changes.mm(scaled)), upper=False)
    return scaled.add_(moves.mT.mm(second)).neg_().squeeze(1)


def _gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters, materialize_grads=True)])


@torch.no_grad()
def _assign(parameters: list[Tensor], point: Tensor) -> None:
    for parameter, values in zip(parameters, point.split([p.numel() for p in parameters]), strict=True):
        parameter.copy_(values.view_as(parameter))
