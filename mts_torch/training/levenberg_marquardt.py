"""Levenberg-Marquardt with a Gaussian prior, for a batch of starts at once."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor

from mts_torch.training.curvature import LARGE, DenseCurvature, ImplicitCurvature
from mts_torch.training.ranks import ALONE, Ranks

TRIALS = 6  # dampings tried on one curvature before the step is given up
RISE = 5.0  # of the damping, after a trial that failed
DAMPINGS = (1e-14, 1e6)
EVIDENCE_PERIOD = 3  # steps between updates of alpha and beta, which cost an inverse
SMALLEST_NOISE = 1e-12  # as a variance; keeps alpha finite on an exact fit
# The prior's precision starts as if one parameter had moved this far, squared, so that it cannot lock at infinity.
PRIOR_MOVE = 0.02
FIGURES = ("squared_error", "alpha", "beta", "gain")

Curvature = DenseCurvature | ImplicitCurvature


class LeastSquares(Protocol):
    """Sums over the rows that this process holds. Parameters are (starts, P)."""

    def squared_error(self, parameters: Tensor) -> Tensor:
        """e'e, (starts,)."""

    def normal_equations(self, parameters: Tensor) -> tuple[Any, Tensor, Tensor]:
        """J'J (starts, P, P), J'e (starts, P) and e'e (starts,), where e = target - output and J = d output.

        Where P is too large for the matrix, J'J is a function that multiplies (starts, P) by it.
        """


class LevenbergMarquardt(torch.optim.Optimizer):
    """Minimises alpha e'e + beta |parameters - anchor|^2; each start has its own damping, alpha and beta.

    The data enter only through sums over rows, so processes that hold different rows take identical steps once
    `reduce` adds up their sums. Damping, alpha and beta are optimiser state, and so travel in checkpoints.

    Args:
        parameters: (starts, P), changed in place.
        problem: The sums over rows.
        anchor: The prior's mean, shaped like `parameters`.
        count: The number of residuals, over all processes.
        alpha: The precision of the residuals.
        beta: The precision of the prior.
        learn_precisions: Move alpha and beta to the fixed point of the evidence (MacKay 1992):
            alpha = (count - g) / e'e and beta = g / |parameters - anchor|^2, where g is the effective number of
            parameters.
        hidden_error: Squared error that the residuals do not show, because some targets are estimates.
        redundancy: How many residuals are worth one independent one; it divides the learnt alpha.
        reduce: Adds up a tensor over all processes.
        ranks: The processes that take these same steps. They solve for different dampings at once.
    """

    def __init__(
        self,
        parameters: Tensor,
        problem: LeastSquares,
        *,
        anchor: Tensor,
        count: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        learn_precisions: bool = True,
        hidden_error: float = 0.0,
        redundancy: float = 1.0,
        reduce: Callable[[Tensor], Tensor] = lambda total: total,
        ranks: Ranks = ALONE,
    ) -> None:
        super().__init__([parameters], {})
        self.parameters, self.problem, self.anchor, self.reduce = parameters, problem, anchor, reduce
        self.count, self.hidden_error, self.learn_precisions = count, hidden_error, learn_precisions
        self.redundancy, self.ranks = redundancy, ranks
        self.latest: dict[str, list[float]] = {}  # the last step's figures for each start, on the host
        ones = parameters.new_ones(len(parameters))
        self.state[parameters] = {
            "steps": 0,
            "damping": 1e-3 * ones,  # as a share of the mean curvature
            "alpha": alpha * ones,
            "beta": beta * ones,
            "freedom": 0 * ones,
            "squared_error": math.inf * ones,
            "gain": ones.clone(),  # the share of the objective that the last step removed
        }

    @property
    def progress(self) -> dict[str, Any]:
        """steps, and for each start: damping, alpha, beta, freedom (g), squared_error and gain."""
        return self.state[self.parameters]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step that lowers the objective of each start; a start that finds none stays where it is."""
        if closure is not None:
            closure()  # Lightning runs its hooks through this
        with torch.no_grad():
            state = self.progress
            curvature, pull, error = self._sums()
            state["steps"] += 1
            if self.learn_precisions and state["steps"] % EVIDENCE_PERIOD == 0:
                self._update_precisions(curvature, error)
            self._descend(curvature, pull, error)
        return state["squared_error"]

    def _sums(self) -> tuple[Curvature, Tensor, Tensor]:
        own, pull, error = self.problem.normal_equations(self.parameters)
        sums = self.reduce(torch.column_stack([pull, error]))
        pull, error = sums[:, :-1], sums[:, -1]
        if isinstance(own, Tensor):
            return DenseCurvature(self.reduce(own)), pull, error
        return ImplicitCurvature(lambda vector: self.reduce(own(vector)), pull), pull, error

    def _descend(self, curvature: Curvature, pull: Tensor, error: Tensor) -> None:
        state, parameters = self.progress, self.parameters
        ridge = state["beta"] / state["alpha"]
        offset = parameters - self.anchor
        pull = pull - ridge.unsqueeze(-1) * offset
        before = error + ridge * offset.square().sum(-1)
        waiting = torch.ones_like(error, dtype=torch.bool)
        after = before
        for move in islice(self._moves(curvature, ridge, pull), TRIALS):
            damping = state["damping"] * curvature.mean_diagonal
            trial_error = self.reduce(self.problem.squared_error(parameters + move))
            trial = trial_error + ridge * (offset + move).square().sum(-1)
            taken = waiting & (trial < before)
            # Nielsen's rule: relax the damping as far as the linear model predicted the gain.
            agreement = (before - trial) / (move * (pull + damping.unsqueeze(-1) * move)).sum(-1)
            change = torch.where(taken, (1 - (2 * agreement - 1) ** 3).clamp_min(0.2), torch.where(waiting, RISE, 1.0))
            state["damping"] = (state["damping"] * change).clamp(*DAMPINGS)
            parameters.add_(torch.where(taken.unsqueeze(-1), move, 0))
            error, after = torch.where(taken, trial_error, error), torch.where(taken, trial, after)
            waiting = waiting & ~taken
            state["squared_error"] = error
            state["gain"] = (before - after) / (before + self.hidden_error + self.count * SMALLEST_NOISE)
            *figures, left = torch.stack([*(state[name] for name in FIGURES), waiting]).tolist()  # the only wait
            self.latest = dict(zip(FIGURES, figures, strict=True))
            # A second trial costs the whole batch a factorisation, so it waits for the next step unless all need it.
            if not all(left):
                break

    def _moves(self, curvature: Curvature, ridge: Tensor, pull: Tensor) -> Iterator[Tensor]:
        """The move at the present damping. Other processes meanwhile solve for those that follow if it fails."""
        ranks = self.ranks if isinstance(curvature, DenseCurvature) and pull.shape[-1] >= LARGE else ALONE

        def move(damping: Tensor) -> Tensor:
            return curvature.solve(ridge + damping[0] * curvature.mean_diagonal, pull).unsqueeze(0)

        while True:
            dampings = [self.progress["damping"]]
            while len(dampings) < ranks.count:
                dampings.append((dampings[-1] * RISE).clamp(*DAMPINGS))
            yield from ranks.by_chunks(move, torch.stack(dampings), 1)

    def _update_precisions(self, curvature: Curvature, error: Tensor) -> None:
        state = self.progress
        ridge = state["beta"] / state["alpha"]
        freedom = curvature.freedom(ridge + 1e-11 * curvature.mean_diagonal).nan_to_num(0).clamp(0, self.count)
        noise = self.redundancy * (error + self.hidden_error) / (self.count - freedom).clamp_min(1)
        state["freedom"] = freedom
        state["alpha"] = noise.clamp_min(SMALLEST_NOISE).reciprocal()
        state["beta"] = (freedom + 1) / ((self.parameters - self.anchor).square().sum(-1) + PRIOR_MOVE)
