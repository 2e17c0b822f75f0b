"""Members that learn from another model: from the best kernel member, or from a sister unit."""

import numpy as np
import torch
from torch import Tensor

from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.numerics.spacing import spaced
from mts_torch.selection.selector import SampleSelector
from mts_torch.sensor.averages import Average, choose_averages, projection
from mts_torch.sensor.ensemble_member import EnsembleMember
from mts_torch.sensor.feed import Floats
from mts_torch.sensor.fuzzy_member import FuzzyMember
from mts_torch.sensor.lineup import FIRST_STEPS, LATER_STEPS, TOLERANCE, tuning
from mts_torch.sensor.members import Member, WindowMember
from mts_torch.sensor.modes_member import ModesMember, find_modes
from mts_torch.sensor.posterior import Posterior
from mts_torch.sensor.state import SensorState
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

MOST_AVERAGES, RESULTS_AN_AVERAGE = 16, 6
MOST_RULES, RESULTS_A_RULE = 6, 30
REFERENCE_ROWS, SELECTED_ROWS = 3000, 1000
MODE_ROWS, MODE_TAGS = 6000, 12
FAR_FUTURE = 1e9  # in lab intervals: every drift has faded


def pupil(
    state: SensorState, teacher: Posterior, error: float, grid: Tensor, model: str, seed: int, ranks: Ranks
) -> Plan[Member]:
    """A fuzzy or ensemble member on the teacher's dynamics.

    Args:
        error: The teacher's mean squared error.
        grid: Windows on a sample of the fast rows.
    """
    most = int(np.clip(len(state.memory.labs) // RESULTS_AN_AVERAGE, 1, MOST_AVERAGES))
    averages = choose_averages(teacher, grid, _lag_times(state), most=most, error=error)
    if model == "ensemble":
        return _ensemble_pupil(state, teacher, averages)
    return (yield from _fuzzy_pupil(state, teacher, grid, averages, seed, ranks))


@torch.no_grad()
def modal(state: SensorState, teacher: Posterior, grid: Tensor, seed: int) -> Plan[ModesMember | None]:
    """A model for each operating mode, on the teacher's main tags; None if the record has one mode."""
    windows = state.rows().windows
    found = find_modes(grid[spaced(len(grid), MODE_ROWS, state.device), 0], windows[:, 0], seed)
    if found is None:
        return None
    pulls = (teacher.slopes(windows) * (windows - windows.mean(0))).square().sum((0, 1)).tolist()
    tags = sorted(sorted(teacher.member.tags, key=lambda tag: -pulls[tag])[:MODE_TAGS])
    member = ModesMember(f"{len(found[0])} modes", tags, windows.shape[1], len(found[0]), state.device)
    member.levels, member.loadings, member.thresholds = found
    assert isinstance(teacher.member, WindowMember)
    member.take_dynamics(teacher.member)
    # The teacher's parameters are a plateau, which the usual tolerance would take for the top.
    yield from tuning(state, [member], 3 * LATER_STEPS, TOLERANCE / 5)
    return member


def _lag_times(state: SensorState) -> Floats:
    return state.memory.history.lags.astype(np.float64) * state.memory.history.period


def _fuzzy_member(state: SensorState, name: str, averages: list[Average]) -> FuzzyMember:
    habits, columns = state.facts.habits, [average.column for average in averages]
    member = FuzzyMember(name, [list(average) for average in averages], state.device)
    scale = np.where(np.isfinite(habits.scale), habits.scale, 0)[columns]
    member.projection = state.as_tensor(projection(averages, _lag_times(state), len(habits.tags)) * scale)
    member.levels, member.output = (
        state.as_tensor(habits.centre[columns]),
        state.as_tensor([state.facts.mean, state.facts.std]),
    )
    return member


@torch.no_grad()
def _fuzzy_pupil(
    state: SensorState, teacher: Posterior, grid: Tensor, averages: list[Average], seed: int, ranks: Ranks
) -> Plan[FuzzyMember]:
    """The teacher fills the target on the fast grid, a reference learns that, and is transferred to the results.

    Drift is taken out of both, since no rule on the inputs could explain it; the member's kernel follows it instead.
    """
    facts, rows = state.facts, state.rows()
    member = _fuzzy_member(state, "fuzzy", averages)
    believed = (rows.doubt == 0) & (rows.blind == 0)
    grid = _thinned(grid, member.inputs(grid))
    windows = torch.cat([rows.windows[believed], grid])
    far = windows.new_full((len(windows),), FAR_FUTURE)
    fill, variance = teacher.distribution(windows, far, rows.shifted.max().expand(len(windows)))
    fitted = teacher.distribution(rows.windows, rows.time, rows.shifted)[0]
    measured = torch.full_like(fill, torch.nan)
    count = len(windows) - len(grid)
    measured[:count] = fill[:count] + (rows.value - fitted)[believed]
    rules = int(np.clip(len(believed) // RESULTS_A_RULE, 2, MOST_RULES))
    member.model = MultiRateFuzzy(rules, consequents="linear", restarts=1, seed=seed, device=state.device)
    yield from member.model.stages(
        member.inputs(windows),
        measured * facts.std + facts.mean,
        fill=(fill * facts.std + facts.mean, variance * facts.std**2),
        ranks=ranks,
    )
    yield from tuning(state, [member], 2 * LATER_STEPS)
    return member


def _thinned(grid: Tensor, inputs: Tensor) -> Tensor:
    """At most REFERENCE_ROWS rows: most spread over time, and the rest over the inputs, so rare conditions survive.

    Transients stay in, since the inputs are lag averages.
    """
    if len(grid) <= REFERENCE_ROWS:
        return grid
    selected = SampleSelector(count=SELECTED_ROWS, steady=False, device=grid.device).select(inputs).indices
    return grid[torch.cat([selected, spaced(len(grid), REFERENCE_ROWS - SELECTED_ROWS, grid.device)]).unique()]


@torch.no_grad()
def _ensemble_pupil(state: SensorState, teacher: Posterior, averages: list[Average]) -> EnsembleMember:
    kernel = teacher.member
    assert isinstance(kernel, WindowMember)
    member = EnsembleMember("ensemble", kernel.tags, kernel.windows, kernel.radial, kernel.signs, state.device)
    for name, own in member.named_parameters(recurse=False):
        own.copy_(kernel.get_parameter(name))
    member.projection = state.as_tensor(projection(averages, _lag_times(state), len(state.facts.habits.tags)))
    member.restart(state.rows())
    return member


@torch.no_grad()
def adopted(state: SensorState, sister: SensorState, recentred: bool) -> Plan[FuzzyMember]:
    """The sister's network on this unit's tags. It has seen none of the results here, so its errors are honest.

    Args:
        recentred: Each tag is moved to the sister's mean, for a unit that runs at other levels or reads offset.
    """
    theirs, tags = sister.fuzzy_member(), state.facts.habits.tags
    averages = [
        average._replace(column=tags.index(sister.facts.habits.tags[average.column])) for average in theirs.averages
    ]
    member, rows = (
        _fuzzy_member(state, "sister unit, recentred" if recentred else "sister unit", averages),
        state.rows(),
    )
    if recentred:
        member.levels = theirs.levels.to(state.device).clone()
    member.model.load_state_dict(theirs.model.state_dict())
    member.output[0] += state.facts.std * (member.feature_map()(rows.windows)[1] - rows.value).median()
    yield from tuning(state, [member], FIRST_STEPS)
    return member
