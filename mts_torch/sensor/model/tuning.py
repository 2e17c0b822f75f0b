"""Choosing the kernel members' tags, and tuning members' hyperparameters. The fit and the replay share both."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mts_torch.sensor.arrivals import Flags
from mts_torch.sensor.model.factor_member import FactorMember
from mts_torch.sensor.model.input_selection import rank_tags
from mts_torch.sensor.model.member_stack import present_loss
from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.model.members import Member, WindowMember
from mts_torch.sensor.model.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.model.nonlinear_selection import FEWEST_RESULTS, related_tags
from mts_torch.sensor.model.roles import Members, Role
from mts_torch.sensor.model.training_set import TrainingSet
from mts_torch.training.stages import Plan

KERNEL_MEMBERS = {Role.LINEAR: WindowMember, Role.NONLINEAR: ProductsMember, Role.PROFILE: ProfileMember}
MOST_TAGS = 24
RESULTS_A_TAG = 5
SMALL_POOL = 2  # times the tags that a member can afford
FIRST_STEPS, LATER_STEPS = 45, 10
NEARLY_EXACT = 1e-3  # of the target's variance, left to noise and drift
TOLERANCE = 0.006  # of the log evidence, a result: about the share by which the errors would fall


class InputSelection(NamedTuple):
    """The members whose tags have changed, and which tags the results show to matter, or the user chose."""

    members: Members
    relevant: Flags


def tuning(data: TrainingSet, members: Iterable[Member], steps: int) -> Plan[None]:
    """Maximise the members' marginal likelihood of the stored results."""
    rows, members = data.tensors(), list(members)
    for member in members:
        member.before_tuning(rows)
    if members:
        yield MemberTuning.of(members, rows, steps=steps, tolerance=TOLERANCE * len(rows.value))


def tuning_as_misfit(data: TrainingSet, members: Iterable[Member]) -> Plan[None]:
    """Give tuned members that explain nearly all a second start, and keep the better of the two ends.

    What they leave may be their own misfit, which grows towards the edges of the data. That optimum lies far from
    the priors, behind the one that calls it noise.
    """
    exact = [member for member in members if member.tags and member.unexplained() < NEARLY_EXACT]
    rivals = [copy.deepcopy(member).expect_misfit() for member in exact]
    yield from tuning(data, rivals, FIRST_STEPS)
    for member, rival in zip(exact, rivals, strict=True):
        if present_loss(rival, data.tensors()) < present_loss(member, data.tensors()):
            member.load_state_dict(rival.state_dict())


def affordable_tags(results: int) -> int:
    """How many tags a member can learn a weight for."""
    return min(results // RESULTS_A_TAG, MOST_TAGS)


def select_inputs(data: TrainingSet, present: Mapping[Role, Member | None], *, search: bool = True) -> InputSelection:
    """Give the linear member the tags that the results support, and the others all that are worth the risk.

    Args:
        present: The mixture's members; None for a role that is yet to be filled.
        search: Whether to try tags on a nonlinear member, which takes a few tunings. If not, those found before stay.
    """
    config = data.config
    few = many = config.candidates
    relevant = np.ones(len(config.tags), bool)
    if config.pool:
        labs, affordable = data.tensors(), affordable_tags(len(data.labs.table))
        ranking = rank_tags(labs, config.candidates, count=affordable, pool=config.pool)
        few, related = ranking.supported, ranking.first(ranking.supported, ranking.bending, ranking.telling)
        # Among few tags the rest may help a little. The best of many idle ones only fit the noise.
        if config.pool <= SMALL_POOL * affordable:
            many = ranking.columns
        elif search:
            many = related = related_tags(labs, config.candidates, ranking, pool=config.pool)
        elif (earlier := present.get(Role.NONLINEAR)) and earlier.tags and len(labs.value) >= FEWEST_RESULTS:
            many = related = earlier.tags
        else:
            many = related
        factors = present.get(Role.FACTORS)
        relevant = np.isin(np.arange(len(relevant)), few + related + (factors.tags if factors else []))
    new: Members = {}
    for role, old in present.items():
        tags = _in_own_order(data, few if role is Role.LINEAR else many)
        if role in KERNEL_MEMBERS and (old is None or set(old.tags) != set(tags)):
            signs = [config.signs[tag] for tag in tags]
            arguments = (role.value, tags, config.basis.window_count, role is not Role.LINEAR, signs, data.device)
            new[role] = KERNEL_MEMBERS[role](*arguments) if tags else Member(role.value, data.device)
            if not few:
                new[role].expect_drift()
    return InputSelection(new, relevant)


def _in_own_order(data: TrainingSet, tags: Iterable[int]) -> list[int]:
    """By their readings, so that tuning in float32 rounds alike whatever the columns' order, names and units."""
    sizes = np.abs(data.labs.table.lag_features).mean((0, 1))
    return sorted(tags, key=lambda tag: (sizes[tag], tag))


def optimism(data: TrainingSet, member: Member) -> float:
    """The factor by which a member's errors on the results that chose and tuned it fall short of its later ones."""
    tags, pool = (1, 1) if isinstance(member, FactorMember) else (len(member.tags), data.config.pool)
    chosen = math.lgamma(pool + 1) - math.lgamma(tags + 1) - math.lgamma(pool - tags + 1) if pool >= tags else 0
    return math.exp(min((1 + chosen + 2 * math.sqrt(tags)) / len(data.labs.table), 1))
