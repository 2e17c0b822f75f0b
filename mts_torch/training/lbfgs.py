"""L-BFGS for small, smooth objectives."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

MEMORY = 20
LONGEST_MOVE = 2.0  # parameters are logarithms, so a step changes none by more than e^2
SUFFICIENT_DECREASE = 1e-4
HALVINGS = 12


def minimise(objective: Callable[[], Tensor], parameters: Iterable[Tensor], *, steps: int, tolerance: float) -> bool:
    """Lower `objective()` in place by L-BFGS with backtracking.

    Unlike `torch.optim.LBFGS` it bounds each move, backs off from infinite values, skips the gradient of rejected
    points and does not import the compiler, which would add over a second to every prediction that re-tunes.

    Returns:
        Whether it converged, that is, whether three steps together gained less than `tolerance`.
    """
    parameters = list(parameters)
    with torch.enable_grad():
        loss = objective()
        gradient = _gradient(loss, parameters)
    point = torch.cat([parameter.detach().flatten() for parameter in parameters])
    history = [loss.item()]
    moves: list[tuple[Tensor, Tensor]] = []
    for _ in range(steps):
        move = _direction(gradient, moves)
        move = move * (LONGEST_MOVE / move.abs().max()).clamp(max=1)
        for _ in range(HALVINGS):
            _assign(parameters, point + move)
            with torch.enable_grad():
                loss = objective()
            value, slope = torch.stack([loss.detach(), gradient @ move]).tolist()
            if value <= history[-1] + SUFFICIENT_DECREASE * slope:
                break
            move = 0.4 * move
        else:
            _assign(parameters, point)
            return True
        history.append(value)
        if len(history) > 3 and history[-4] - value < tolerance:
            return True
        previous, gradient, point = gradient, _gradient(loss, parameters), point + move
        if move @ (gradient - previous) > 1e-10:
            moves = [*moves[1 - MEMORY :], (move, gradient - previous)]
    return False


def _direction(gradient: Tensor, moves: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion, with each loop as one triangular solve."""
    if not moves:
        return -gradient / gradient.norm().clamp_min(1)
    steps, changes = (torch.stack(part) for part in zip(*moves, strict=True))
    products = steps @ changes.mT
    first = torch.linalg.solve_triangular(products, (steps @ gradient).unsqueeze(1), upper=True)
    scaled = (gradient.unsqueeze(1) - changes.mT @ first) * products[-1, -1] / changes[-1].square().sum()
    second = torch.linalg.solve_triangular(
        products.mT, products.diagonal().unsqueeze(1) * first - changes @ scaled, upper=False
    )
    return -(scaled + steps.mT @ second).squeeze(1)


def _gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters, materialize_grads=True)])


@torch.no_grad()
def _assign(parameters: list[Tensor], point: Tensor) -> None:
    for parameter, values in zip(parameters, point.split([p.numel() for p in parameters]), strict=True):
        parameter.copy_(values.view_as(parameter))
