"""Members that learn from the kernel members."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.numerics.spacing import spaced
from mts_torch.selection.selector import SampleSelector
from mts_torch.sensor.model.averages import Average, choose_averages, projection
from mts_torch.sensor.model.ensemble_member import EnsembleMember
from mts_torch.sensor.model.fuzzy_member import FuzzyMember
from mts_torch.sensor.model.members import Member, WindowMember
from mts_torch.sensor.model.modes_member import ModesMember, find_modes
from mts_torch.sensor.model.posterior import Posterior
from mts_torch.sensor.model.roles import Role
from mts_torch.sensor.model.student import Lesson, Student
from mts_torch.sensor.model.training_set import TrainingSet
from mts_torch.sensor.model.tuning import FIRST_STEPS, LATER_STEPS, tuning
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

MOST_AVERAGES, RESULTS_AN_AVERAGE = 16, 6
MOST_RULES, RESULTS_A_RULE = 6, 30
FEWEST_REFERENCE_ROWS, REFERENCE_ROWS, ROWS_A_PARAMETER = 600, 1500, 15
MODE_ROWS, MODE_TAGS = 6000, 12
FAR_FUTURE = 1e9  # in lab intervals: every drift has faded

Teachers = list[tuple[Posterior, float]]  # with weights that sum to 1


@torch.no_grad()
def teach(data: TrainingSet, student: Student, teachers: Teachers, grid: Tensor, seed: int, ranks: Ranks) -> Plan[None]:
    """The teachers fill the target on the fast grid, a reference learns that, and is transferred to the results.

    Drift is taken out of both, since nothing in the inputs could explain it; the student's kernel follows it instead.
    """
    rows = data.tensors()

    def taught(predict: Callable[..., tuple[Tensor, Tensor]], *points: Tensor) -> Tensor:
        return torch.stack([weight * torch.stack(predict(own, *points)) for own, weight in teachers]).sum(0)

    believed = (rows.outlier_variance == 0) & (rows.missing_input_variance == 0)
    lag_features = torch.cat([rows.lag_features[believed], grid])
    far = lag_features.new_full((len(lag_features),), FAR_FUTURE)
    fill, variance = taught(Posterior.predict, lag_features, far, rows.shift_variance.max().expand(len(far)))
    fitted, _ = taught(Posterior.predict_in_sample, rows.lag_features, rows.time, rows.shift_variance)
    residual = (rows.value - fitted)[believed]
    yield from student.learn(Lesson(lag_features, fill, variance, fill[: len(residual)] + residual), seed, ranks)
    yield from tuning(data, [student], 2 * LATER_STEPS)


def distilled(
    data: TrainingSet, teacher: Posterior, error: float, grid: Tensor, role: Role, seed: int, ranks: Ranks
) -> Plan[Member]:
    """A fuzzy or ensemble member on the teacher's dynamics.

    Args:
        error: The teacher's mean squared error.
        grid: Lag features of a sample of the fast rows.
    """
    most = int(np.clip(len(data.labs.table) // RESULTS_AN_AVERAGE, 1, MOST_AVERAGES))
    averages = choose_averages(teacher, grid, data.config.basis.lag_times, most=most, error=error)
    if role is Role.ENSEMBLE:
        return _distilled_ensemble(data, teacher, averages)
    return (yield from _distilled_fuzzy(data, teacher, grid, averages, seed, ranks))


@torch.no_grad()
def per_mode(data: TrainingSet, teacher: Member, grid: Tensor, seed: int) -> Plan[ModesMember | None]:
    """A model for each operating mode, on the teacher's main tags; None if the record has one mode."""
    lag_features = data.tensors().lag_features
    found = find_modes(grid[spaced(len(grid), MODE_ROWS, data.device), 0], lag_features[:, 0], seed)
    if found is None:
        return None
    slopes = data.posterior(teacher).slopes(lag_features)
    influence = (slopes * (lag_features - lag_features.mean(0))).square().sum((0, 1)).tolist()
    tags = sorted(teacher.tags, key=lambda tag: -influence[tag])[:MODE_TAGS]
    member = ModesMember(f"{len(found[0])} modes", tags, lag_features.shape[1], len(found[0]), data.device)
    member.levels, member.loadings, member.thresholds = found
    assert isinstance(teacher, WindowMember)
    member.take_dynamics(teacher)
    yield from tuning(data, [member], FIRST_STEPS)
    return member


def new_fuzzy_member(data: TrainingSet, name: str, averages: list[Average]) -> FuzzyMember:
    statistics, columns = data.config.statistics, [average.column for average in averages]
    member = FuzzyMember(name, [list(average) for average in averages], data.device)
    scale = np.where(np.isfinite(statistics.scale), statistics.scale, 0)[columns]
    member.projection = data.as_tensor(projection(averages, data.config.basis.lag_times, len(statistics.tags)) * scale)
    member.levels, member.output = (
        data.as_tensor(statistics.centre[columns]),
        data.as_tensor([data.config.mean, data.config.std]),
    )
    return member


@torch.no_grad()
def _distilled_fuzzy(
    data: TrainingSet, teacher: Posterior, grid: Tensor, averages: list[Average], seed: int, ranks: Ranks
) -> Plan[FuzzyMember]:
    member = new_fuzzy_member(data, "fuzzy", averages)
    rules = int(np.clip(len(data.labs.table) // RESULTS_A_RULE, 2, MOST_RULES))
    member.model = MultiRateFuzzy(rules, consequents="linear", restarts=1, seed=seed, device=data.device)
    count = int(np.clip(ROWS_A_PARAMETER * rules * (3 * len(averages) + 1), FEWEST_REFERENCE_ROWS, REFERENCE_ROWS))
    yield from teach(data, member, [(teacher, 1.0)], _thinned(grid, member.inputs(grid), count), seed, ranks)
    return member


def _thinned(grid: Tensor, inputs: Tensor, count: int) -> Tensor:
    """At most `count` rows: most spread over time, and the rest over the inputs, so rare conditions survive.

    Transients stay in, since the inputs are lag averages.
    """
    if len(grid) <= count:
        return grid
    selected = SampleSelector(count=count // 3, steady=False, device=grid.device).select(inputs).indices
    return grid[torch.cat([selected, spaced(len(grid), count - count // 3, grid.device)]).unique()]


@torch.no_grad()
def _distilled_ensemble(data: TrainingSet, teacher: Posterior, averages: list[Average]) -> EnsembleMember:
    kernel = teacher.member
    assert isinstance(kernel, WindowMember)
    member = EnsembleMember("ensemble", kernel.tags, kernel.window_count, kernel.nonlinear, kernel.signs, data.device)
    for name, own in member.named_parameters(recurse=False):
        own.copy_(kernel.get_parameter(name))
    member.projection = data.as_tensor(projection(averages, data.config.basis.lag_times, len(data.config.tags)))
    member.restart(data.tensors())
    return member
