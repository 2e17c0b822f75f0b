"""Running the automaton on its own outputs, and tuning its laws for that."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mts_torch.automaton.chains import advance
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import Laws
from mts_torch.automaton.visits import Visits
from mts_torch.training.levenberg_marquardt import LevenbergMarquardt

FARTHEST = 1e3  # standard deviations; an unstable law stops here
HORIZON = 200
STRETCHES = 25
MOST_WEIGHTS = 150
ROUNDS = 12
FIRMNESSES = (1.0, 5.0)
NUDGE = 1e-7


def run(
    laws: Laws, guards: Guards, signals: Tensor, depth: int, modes: Tensor, ages: Tensor, generator: torch.Generator
) -> Tensor:
    """Fill in the outputs of a batch of runs, drawing each switch from the guards. Returns the modes, (runs, steps).

    Args:
        laws: Of the modes.
        guards: Between them.
        signals: (runs, depth + steps, columns): the last known rows, then the inputs to come. Written in place.
        depth: The known rows.
        modes: (runs,), at the last known row.
        ages: (runs,), likewise.
        generator: A CPU generator.
    """
    runs, steps = len(signals), signals.shape[1] - depth
    draws = torch.rand(steps, runs, 1, generator=generator, dtype=signals.dtype, device="cpu").to(signals.device)
    each, path, outputs = torch.arange(runs, device=signals.device), [], laws.curves.shape[2]
    gated = guards.gates.flatten(1).ne(0).any(1) & guards.dwell.eq(0).all(1)
    firmness = torch.where(gated, guards.firmness, 1.0).unsqueeze(1)
    for step, draw in enumerate(draws):
        window = signals[:, step : step + depth + 1].flatten(1)
        odds = (guards(window) * firmness)[each, modes] if guards.sees_signals else guards.base[modes]
        odds = odds + guards.dwell[modes, ages.clamp_max(guards.dwell.shape[1] - 1), None]
        passed = (torch.nn.functional.pad(odds, (0, 1)).softmax(1).cumsum(1)[:, :-1] <= draw).sum(1)
        staying = passed == len(guards.base)
        modes, ages = torch.where(staying, modes, passed), (ages + 1) * staying
        signals[:, step + depth, :outputs] = laws.outputs(window, modes, ages, free=True).clamp(-FARTHEST, FARTHEST)
        path.append(modes)
    return torch.stack(path, 1) if path else modes.new_empty(runs, 0)


class Stretches:
    """Parts of the training record, each to be simulated from its measured start."""

    def __init__(self, rows: Rows, visits: Visits, columns: int) -> None:
        self.depth = rows.windows.shape[1] // columns - 1
        first = min(self.depth + 1, len(rows.y) // 2)
        horizon = min(HORIZON, len(rows.y) - first)
        count = min(STRETCHES, -(-(len(rows.y) - first) // horizon))
        starts = torch.linspace(first, len(rows.y) - horizon, count, dtype=torch.float64, device=rows.y.device).long()
        places = starts.unsqueeze(1) + torch.arange(horizon, device=starts.device)
        past = rows.windows[starts].unflatten(1, (-1, columns))[:, :-1]
        self.signals = torch.cat([past, rows.windows[:, -columns:][places]], 1)
        self.y, self.modes = rows.y[places], visits.modes[places]
        self.before = visits.modes[starts - 1], visits.ages[starts - 1]

    def error(self, laws: Laws, guards: Guards, seed: int, runs: int = 4) -> float:
        """The mean squared error of runs that choose their own modes."""
        signals = self.signals.repeat(runs, 1, 1)
        modes, ages = (part.repeat(runs) for part in self.before)
        run(laws, guards, signals, self.depth, modes, ages, torch.Generator("cpu").manual_seed(seed))
        return float((signals[:, self.depth :, : self.y.shape[2]] - self.y.repeat(runs, 1, 1)).square().nanmean())

    def error_in_known_modes(self, laws: Laws) -> float:
        return float(self.residuals(laws.free_weights[None], laws, None).square().sum() / (~self.y.isnan()).sum())

    def residuals(self, weights: Tensor, laws: Laws, guards: Guards | None) -> Tensor:
        """The errors of a batch of `free_weights`, (batch, errors): under the record's own modes, or with `guards`
        under the chances that they give."""
        batch, (_, horizon, outputs), modes = len(weights), self.y.shape, len(laws.curves)
        weights = weights.view(batch, *laws.free_weights.shape).transpose(1, 2).flatten(2)
        offsets, slopes = weights[:, :1] + laws.curves.flatten(), weights[:, 1:].contiguous()
        identity = torch.eye(modes, dtype=weights.dtype, device=weights.device)
        signals, known, chances = self.signals.repeat(batch, 1, 1, 1), identity[self.modes], identity[self.before[0]]
        for step in range(horizon):
            window = signals[:, :, step : step + self.depth + 1].flatten(2)
            chances = known[:, step] if guards is None else advance(chances, guards.moves(window))
            options = torch.baddbmm(offsets, window[..., laws.taps], slopes).unflatten(2, (modes, outputs))
            signals[:, :, step + self.depth, :outputs] = (
                (options * chances.unsqueeze(-1)).sum(2).clamp_(-FARTHEST, FARTHEST)
            )
        return (self.y - signals[:, :, self.depth :, :outputs]).nan_to_num_(0).flatten(1)


def tune_in_known_modes(laws: Laws, stretches: Stretches) -> float:
    """Set `free_weights` to the least simulation error given each row's mode, and return that error.

    Sensor noise in the regressors biases least squares, which a run on its own outputs then compounds.
    """
    if len(laws.taps):
        laws.free_weights = _descended(laws.free_weights, partial(stretches.residuals, laws=laws, guards=None))
    return stretches.error_in_known_modes(laws)


class Tuning(NamedTuple):
    """The error of runs that choose their own modes, with these `free_weights` and this `firmness`."""

    error: float
    weights: Tensor
    firmness: float

    def apply(self, laws: Laws, guards: Guards) -> None:
        laws.free_weights, guards.firmness = self.weights, self.weights.new_tensor(self.firmness)


def best_tuning(laws: Laws, guards: Guards, stretches: Stretches, seed: int, weights: Iterable[Tensor]) -> Tuning:
    """The best of `weights`, under soft and firm gates."""
    results = []
    for each, firmness in itertools.product(weights, FIRMNESSES):
        Tuning(math.inf, each, firmness).apply(laws, guards)
        results.append(Tuning(stretches.error(laws, guards, seed), each, firmness))
    return min(results, key=attrgetter("error"))


def tuned_under_guards(laws: Laws, guards: Guards, stretches: Stretches, seed: int, start: Tuning) -> Tuning:
    """Let the laws make up for what the guards get wrong."""
    weights = _descended(start.weights, partial(stretches.residuals, laws=laws, guards=guards))
    return min(start, best_tuning(laws, guards, stretches, seed, [weights]), key=attrgetter("error"))


class _Differences:
    """Least squares whose Jacobian comes from nudging every weight in one batch, at the cost of a single run."""

    def __init__(self, residuals: Callable[[Tensor], Tensor]) -> None:
        self.residuals = residuals

    def squared_error(self, parameters: Tensor) -> Tensor:
        return self.residuals(parameters).square().sum(1)

    def normal_equations(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        nudges = NUDGE * torch.eye(parameters.shape[1], dtype=parameters.dtype, device=parameters.device)
        errors = self.residuals(torch.cat([parameters, parameters + nudges]))
        slopes = (errors[:1] - errors[1:]) / NUDGE
        return (slopes @ slopes.T).unsqueeze(0), errors[:1] @ slopes.T, errors[:1].square().sum(1)


class _Descent(LevenbergMarquardt):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(param_group)  # torch's own imports the compiler, which takes longer than a fit


def _descended(weights: Tensor, residuals: Callable[[Tensor], Tensor]) -> Tensor:
    if weights.numel() > MOST_WEIGHTS:
        return weights
    parameters, problem = weights.reshape(1, -1).clone(), _Differences(residuals)
    # The prior is one error's worth a unit of weight: enough to hold still what the record does not determine.
    noise = float(residuals(parameters).square().mean().clamp(1e-12, 1))
    optimiser = _Descent(
        parameters, problem, anchor=parameters.clone(), count=1, beta=100 * noise, learn_precisions=False
    )
    for _ in range(ROUNDS):
        optimiser.step()
        if optimiser.progress["gain"] < 0.005:
            break
    return parameters.view_as(weights)
