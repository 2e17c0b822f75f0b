"""Choosing the kernel members' tags, and tuning members. The fit and the replay share both."""

import math

import numpy as np
import torch

from mts_torch.kernel.tuning import KernelStage
from mts_torch.sensor.members import Member, WindowMember
from mts_torch.sensor.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.posterior import tuning_batch
from mts_torch.sensor.state import SensorState
from mts_torch.sensor.tag_ranking import rank_tags
from mts_torch.training.stages import Plan

# In the order of the lineup, after the member that reads no sensor.
KERNEL_MEMBERS = {"linear": WindowMember, "nonlinear": ProductsMember, "profile": ProfileMember}
LINEAR, NONLINEAR = 1, 2
MOST_TAGS = 24
RESULTS_A_TAG = 5
FIRST_STEPS, LATER_STEPS = 45, 10
TOLERANCE, FEW_RESULTS = 0.1, 200  # of the log evidence; with more results it grows as the cost of a step does


def tuning(state: SensorState, members: list[Member], steps: int, tolerance: float = TOLERANCE) -> Plan[None]:
    """Tune the members' kernels on the stored results."""
    rows = state.rows()
    for member in members:
        member.before_tuning(rows)
    if members:
        with torch.no_grad():
            batches = [tuning_batch(member, rows) for member in members]
        tolerance *= max(len(rows.value) / FEW_RESULTS, 1) ** 2
        yield KernelStage(members, batches, steps=steps, tolerance=tolerance)


def choose_tags(state: SensorState) -> list[Member]:
    """Give the linear member the tags that the results support, and the others all that are worth the risk.

    Returns:
        The members that are new, because their tags changed.
    """
    facts, memory = state.facts, state.memory
    few = many = facts.candidates
    if facts.pool:
        affordable = min(len(memory.labs) // RESULTS_A_TAG, MOST_TAGS)
        ranking = rank_tags(state.rows(), facts.candidates, count=affordable, pool=facts.pool)
        few = ranking.columns[: ranking.supported]
        # Among few tags the rest may help a little. The best of many idle ones only fit the noise.
        many = ranking.columns if facts.pool <= 2 * affordable else ranking.columns[: ranking.related]
        memory.proven = np.isin(np.arange(len(memory.proven)), ranking.columns[: ranking.related])
    memory.chosen_count = len(memory.labs)
    new: list[Member] = []
    present = {member.name: member.tags for member in state.members[LINEAR:]}
    for place, (name, kind) in enumerate(KERNEL_MEMBERS.items(), LINEAR):
        tags = sorted(few if place == LINEAR else many)
        if present and present.get(name, tags) == tags:  # a file of format 1 or 2 has no profile member
            continue
        signs, windows = [facts.signs[tag] for tag in tags], len(memory.history.lags) - 1
        arguments = (name, tags, windows, place != LINEAR, signs, state.device)
        new.append(kind(*arguments) if tags else Member(name, state.device))
        if not few:
            new[-1].expect_drift()
        if place < len(state.lineup):
            state.lineup[place] = new[-1]
        else:
            state.lineup.append(new[-1])
    return new


def optimism(state: SensorState, member: Member) -> float:
    """The factor by which a member's errors on the results that chose and tuned it fall short of its later ones."""
    tags, pool = len(member.tags), state.facts.pool
    chosen = math.lgamma(pool + 1) - math.lgamma(tags + 1) - math.lgamma(pool - tags + 1) if pool >= tags else 0
    return math.exp(min((1 + chosen + 2 * math.sqrt(tags)) / len(state.memory.labs), 1))
