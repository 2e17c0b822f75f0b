"""Output-error identification: tuning the mode models for free runs, not for one step ahead."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mts_torch.automaton.guards import Guards
from mts_torch.automaton.markov import advance
from mts_torch.automaton.mode_models import ModeModels
from mts_torch.automaton.regressors import LaggedRows
from mts_torch.automaton.segments import Segments
from mts_torch.automaton.simulation import FARTHEST, run
from mts_torch.training.levenberg_marquardt import LevenbergMarquardt

HORIZON = 200
TRIALS = 25
MOST_WEIGHTS = 150
ROUNDS = 12
INVERSE_TEMPERATURES = (1.0, 5.0)
NUDGE = 1e-7


class SimulationTrials:
    """Parts of the training record, each to be simulated from its measured start."""

    def __init__(self, rows: LaggedRows, segments: Segments, columns: int) -> None:
        self.depth = rows.windows.shape[1] // columns - 1
        first = min(self.depth + 1, len(rows.y) // 2)
        horizon = min(HORIZON, len(rows.y) - first)
        count = min(TRIALS, -(-(len(rows.y) - first) // horizon))
        starts = torch.linspace(first, len(rows.y) - horizon, count, dtype=torch.float64, device=rows.y.device).long()
        places = starts.unsqueeze(1) + torch.arange(horizon, device=starts.device)
        past = rows.windows[starts].unflatten(1, (-1, columns))[:, :-1]
        self.signals = torch.cat([past, rows.windows[:, -columns:][places]], 1)
        self.y, self.modes = rows.y[places], segments.modes[places]
        self.before = segments.modes[starts - 1], segments.dwell_times[starts - 1]

    def error(self, models: ModeModels, guards: Guards, seed: int, runs: int = 4) -> float:
        """The mean squared error of runs that choose their own modes."""
        signals = self.signals.repeat(runs, 1, 1)
        modes, dwell_times = (part.repeat(runs) for part in self.before)
        run(models, guards, signals, self.depth, modes, dwell_times, torch.Generator("cpu").manual_seed(seed))
        return float((signals[:, self.depth :, : self.y.shape[2]] - self.y.repeat(runs, 1, 1)).square().nanmean())

    def error_in_known_modes(self, models: ModeModels) -> float:
        return float(
            self.residuals(models.simulation_weights[None], models, None).square().sum() / (~self.y.isnan()).sum()
        )

    def residuals(self, weights: Tensor, models: ModeModels, guards: Guards | None) -> Tensor:
        """The errors of a batch of `simulation_weights`, (batch, errors): under the record's own modes, or with
        `guards` under the probabilities that they give."""
        batch, (_, horizon, outputs), modes = len(weights), self.y.shape, len(models.curves)
        weights = weights.view(batch, *models.simulation_weights.shape).transpose(1, 2).flatten(2)
        offsets, slopes = weights[:, :1] + models.curves.flatten(), weights[:, 1:].contiguous()
        identity = torch.eye(modes, dtype=weights.dtype, device=weights.device)
        signals, known, probabilities = (
            self.signals.repeat(batch, 1, 1, 1),
            identity[self.modes],
            identity[self.before[0]],
        )
        for step in range(horizon):
            window = signals[:, :, step : step + self.depth + 1].flatten(2)
            probabilities = (
                known[:, step] if guards is None else advance(probabilities, guards.transition_matrix(window))
            )
            options = torch.baddbmm(offsets, window[..., models.regressors], slopes).unflatten(2, (modes, outputs))
            signals[:, :, step + self.depth, :outputs] = (
                (options * probabilities.unsqueeze(-1)).sum(2).clamp_(-FARTHEST, FARTHEST)
            )
        return (self.y - signals[:, :, self.depth :, :outputs]).nan_to_num_(0).flatten(1)


def tune_in_known_modes(models: ModeModels, trials: SimulationTrials) -> float:
    """Set `simulation_weights` to the least simulation error given each row's mode, and return that error.

    Measurement noise in the regressors biases least squares, which a run on its own outputs then compounds.
    """
    if len(models.regressors):
        models.simulation_weights = _descended(
            models.simulation_weights, partial(trials.residuals, models=models, guards=None)
        )
    return trials.error_in_known_modes(models)


class Tuning(NamedTuple):
    """The error of runs that choose their own modes, with these `simulation_weights` and this `inverse_temperature`."""

    error: float
    weights: Tensor
    inverse_temperature: float

    def apply(self, models: ModeModels, guards: Guards) -> None:
        models.simulation_weights, guards.inverse_temperature = (
            self.weights,
            self.weights.new_tensor(self.inverse_temperature),
        )


def best_tuning(
    models: ModeModels, guards: Guards, trials: SimulationTrials, seed: int, weights: Iterable[Tensor]
) -> Tuning:
    """The best of `weights`, under soft and firm gates."""
    results = []
    for each, inverse_temperature in itertools.product(weights, INVERSE_TEMPERATURES):
        Tuning(math.inf, each, inverse_temperature).apply(models, guards)
        results.append(Tuning(trials.error(models, guards, seed), each, inverse_temperature))
    return min(results, key=attrgetter("error"))


def tuned_under_guards(
    models: ModeModels, guards: Guards, trials: SimulationTrials, seed: int, start: Tuning
) -> Tuning:
    """Let the mode models make up for what the guards get wrong."""
    weights = _descended(start.weights, partial(trials.residuals, models=models, guards=guards))
    return min(start, best_tuning(models, guards, trials, seed, [weights]), key=attrgetter("error"))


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
