"""The owner of the members: it weighs them, and teaches them each lab result."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mts_torch.numerics.module import Device
from mts_torch.numerics.packing import pack, unpack
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs import outliers
from mts_torch.sensor.labs.doubts import LabDoubts
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.block_update import BlockUpdate, Posteriors
from mts_torch.sensor.model.ensemble_member import EnsembleMember
from mts_torch.sensor.model.factor_member import FactorMember
from mts_torch.sensor.model.fuzzy_member import FuzzyMember
from mts_torch.sensor.model.health import HealthTest
from mts_torch.sensor.model.members import LabTensors, Member, WindowMember
from mts_torch.sensor.model.modes_member import ModesMember
from mts_torch.sensor.model.network_member import Factories, NetworkMember
from mts_torch.sensor.model.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.model.posterior import Posterior
from mts_torch.sensor.model.review import find_shifts, review_latest, review_outliers
from mts_torch.sensor.model.roles import Members, Role
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.model.training_set import TrainingSet, condition, lab_tensors
from mts_torch.sensor.model.tuning import FIRST_STEPS, LATER_STEPS, select_inputs, tuning
from mts_torch.sensor.model.weights import interval_factor, member_weights, recent_mean_squares
from mts_torch.training.stages import run_directly

SETTLED_RESULTS, SETTLED_STEPS = 200, 5
LONGEST_RUN = 64  # results in a block update
TUNING_GROWTH, LONGEST_UNTUNED, CHOOSING_GROWTH = 1 / 3, 250, 2
MEMBER_KINDS = {
    member.kind: member
    for member in (
        *(Member, WindowMember, ProductsMember, ProfileMember, FactorMember),
        *(FuzzyMember, EnsembleMember, ModesMember),
    )
}


@dataclass
class _MixtureState:
    """`mixed` are the roles that may have weight. The counts are of stored results at the last tuning and selection."""

    mixed: list[str] = saved("weighted_roles")
    relevant: Flags = saved("relevant_tags")
    contributions: Floats = saved("variance_contributions")
    since_tuning: int = saved("results_since_tuning")
    tuned_count: int = saved("results_at_tuning")
    chosen_count: int = saved("results_at_selection")
    health: HealthTest | None = saved("health", default=None)  # it starts from the errors of the first snapshot
    narrowing_step: float = saved("narrowing_step", default=0.0)  # a file of 0.3.0 keeps its own until it is re-tuned


class OnlineMixture(nn.Module):
    """Gaussian-process members, weighted by their recent errors on results that they had not seen.

    It reads the stored results from `labs`, and tells that store how far it believes each. It is empty until `start`,
    or until its state is loaded. `networks` are the user's factories, from which a load builds their members.

    Attributes:
        tunings: How often it has been tuned again since it was made or loaded.
    """

    def __init__(self, config: FittedConfig, labs: LabStore, device: Device, networks: Factories) -> None:
        super().__init__()
        self.networks, self.tunings = networks, 0
        self._config, self._labs, self._device = config, labs, device
        self.members = nn.ModuleDict()
        self._memory = _MixtureState([], np.empty(0, bool), np.empty(0), 0, 0, 0)
        self._run_length = LONGEST_RUN
        self._snapshot: MixtureSnapshot | None = None
        self._posteriors = Posteriors([])

    def start(self, members: Members, mixed: Collection[Role], relevant: Flags) -> tuple[Floats, Floats]:
        """Begin with tuned members, whose first errors are in the store. Returns the slopes and contributions."""
        count = len(self._labs.table)
        self.members = nn.ModuleDict({role.value: member for role, member in members.items()})
        self._memory = _MixtureState([role.value for role in mixed], relevant, np.zeros(len(relevant)), 0, count, count)
        self._snapshot = None
        slopes = self._measure_contributions()
        self._snapshot, self._posteriors = None, Posteriors([])  # they take several times the memory of all else
        return slopes, self._memory.contributions

    def snapshot(self) -> MixtureSnapshot:
        if self._snapshot is None:
            rows = self._data().tensors()
            self._renew(partial(condition, member, rows) for member in self._by_role().values())
        assert self._snapshot is not None
        return self._snapshot

    def update(self, lab: LabTable, upcoming: LabTable, bounds: tuple[Floats, Floats]) -> None:
        """Compare one result with the estimate for its sample time, then learn it as far as it is believed.

        Args:
            upcoming: Results that are likely to come next, with lag features to be kept within `bounds`. They only
                save time.
        """
        before, block = self.snapshot(), self._posteriors.block
        shift_variance = before.labs.shift_variance_at(lab.sampled)
        if block is None or not block.turn_to(lab):
            block = self._start_block(replace(lab, shift_variance=shift_variance), upcoming, bounds)
        lab = _judged(lab, shift_variance, before, block.compare(before.labs.known_counts(lab.sampled).item()))
        block.learn(lab)
        self._labs.append(lab)
        self._memory.since_tuning += 1
        self._memory.health = before.health_after(lab)

        if review_latest(self._labs, self._config.std):
            self.recondition()
        elif self._until_tuning() <= 0:
            self._retune(before.lead_role)
        elif self._labs.room <= 0:
            posteriors = self._posteriors.current()
            kept = self._labs.thin()
            self._renew([posterior.kept(self._data().tensors(), kept) for posterior in posteriors])
        else:
            for posterior in self._posteriors.current() if before.stepwise else []:
                posterior.keep_signs(self._data().tensors())
            self._reweigh(before.members)

    def recondition(self) -> None:
        """Start again from the stored results, since some that were learnt have been changed or taken out."""
        self._posteriors.current()  # for the snapshots that share them
        members, rows = list(self._by_role().values()), self._data().tensors()
        for member in members:
            member.restart(rows)
        self._renew(condition(member, rows) for member in members)

    def inherit_health(self, earlier: MixtureSnapshot) -> None:
        """Go on with the test of the mixture that this one replaces: only new results can show that it does better."""
        self._memory.health, self._snapshot = earlier.health.rescaled(earlier.config.std / self._config.std), None

    def review_doubts(self) -> None:
        """The store has changed in a way that teaches nothing, but may cast doubt on the estimate."""
        self._reweigh(self.snapshot().members)

    def get_extra_state(self) -> dict[str, Any]:
        members = {role.value: {"kind": own.kind, "config": own.config()} for role, own in self._by_role().items()}
        return {**pack(self._memory), "members": pack(members)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        kinds = {**MEMBER_KINDS, NetworkMember.kind: partial(NetworkMember, networks=self.networks)}
        built = {r: kinds[m["kind"]](**m["config"], device=self._device) for r, m in state["members"].items()}
        self.members, self._memory, self._snapshot = nn.ModuleDict(built), unpack(_MixtureState, state), None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_snapshot": None, "_posteriors": Posteriors([])}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._snapshot, self._posteriors = None, Posteriors([])
        return super()._apply(fn, recurse)

    def _by_role(self) -> Members:
        return {Role(role): member for role, member in self.members.items() if isinstance(member, Member)}

    def _data(self) -> TrainingSet:
        return TrainingSet(self._config, self._labs, self._by_role()[Role.LAB].device)

    def _start_block(self, lab: LabTable, upcoming: LabTable, bounds: tuple[Floats, Floats]) -> BlockUpdate:
        """It guesses that the later results' rows need no reconciling, and is shorter after a wrong guess."""
        if (last := self._posteriors.block) is not None:
            self._run_length = min(2 * (self._run_length if last.finished else len(last.learnt)) + 1, LONGEST_RUN)
        length = 1 if self.snapshot().stepwise else min(self._run_length, self._until_tuning(), self._labs.room)
        later = upcoming[: max(length - 1, 0)]
        shift = self._labs.table.shift_variance_at(later.sampled)
        expected = lab + replace(later, lag_features=later.lag_features.clip(*bounds), shift_variance=shift)
        rows = lab_tensors(expected, self._config, self.snapshot().device)
        block = self._posteriors.block = BlockUpdate(self._posteriors.current(), expected, rows)
        block.turn_to(lab)
        return block

    def _until_tuning(self) -> int:
        spacing = min(max(TUNING_GROWTH * self._memory.tuned_count, 5), LONGEST_UNTUNED)
        return math.ceil(spacing) - self._memory.since_tuning

    def _retune(self, lead: Role) -> None:
        data, memory, members = self._data(), self._memory, self._by_role()
        posteriors, kept = self._posteriors.current(), self._labs.thin()
        before = dict(zip(members, posteriors, strict=True))
        reviewing = before[lead].kept(data.tensors(), kept)
        # A step that was not caught as it came would be tuned into a restless drift, for as long as it is stored.
        if find_shifts(data, reviewing):
            before = {role: data.posterior(member) for role, member in members.items()}
            reviewing = before[lead]
        review_outliers(data, reviewing)
        count, new = len(self._labs.table), Members()
        # A fuzzy or ensemble model on its own keeps the inputs that its network was built on.
        if grown := (len(memory.mixed) == len(members) and count >= CHOOSING_GROWTH * memory.chosen_count):
            (new, memory.relevant), memory.chosen_count = select_inputs(data, members), count
            self.members.update({role.value: member for role, member in new.items()})
        run_directly(tuning(data, new.values(), FIRST_STEPS))
        # With many results a few more change little, and tuning all members again would only cost time.
        thorough = grown or count < SETTLED_RESULTS
        due = [role for role in (members if thorough else [lead]) if role not in new]
        run_directly(tuning(data, [members[role] for role in due], LATER_STEPS if thorough else SETTLED_STEPS))
        memory.narrowing_step = 0.0
        self.tunings += 1
        memory.since_tuning, memory.tuned_count, changed = 0, count, {*new, *due}
        pairs, rows = self._by_role().items(), data.tensors()
        self._renew([data.posterior(m) if role in changed else before[role].kept(rows, kept) for role, m in pairs])
        self._measure_contributions()

    def _measure_contributions(self) -> Floats:
        """Returns the slopes. A tag that is dead keeps its last contribution, since it shows none."""
        now, memory = self.snapshot(), self._memory
        found = now.variance_contributions(slopes := now.slopes())
        for posterior, weight in now.weighted:
            for tag in posterior.member.switching_tags():
                found[tag] = max(found[tag], weight**2 * _loss_without(posterior, self._data().tensors(), tag))
        memory.contributions = np.where(now.labs.dead[-1], np.maximum(found, memory.contributions), found)
        self._reweigh(now.members)
        return slopes

    def _renew(self, posteriors: Iterable[Posterior | Callable[[], Posterior]]) -> None:
        self._posteriors = Posteriors(posteriors)
        self._reweigh(self._by_role())

    def _reweigh(self, members: Mapping[Role, Member]) -> None:
        memory, labs = self._memory, self._labs.table
        weights = member_weights(labs.errors, list(members), memory.mixed)
        lead, factor = int(weights.argmax()), interval_factor(labs.score, labs.missed, memory.narrowing_step)
        if memory.health is None:
            memory.health = HealthTest.of(labs.errors @ weights, labs.errors[:, list(members).index(Role.LAB)])
        self._snapshot = MixtureSnapshot(
            config=self._config,
            members=members,
            labs=labs,
            contributions=memory.contributions,
            relevant=memory.relevant,
            lead=lead,
            count=len(labs),
            weights=weights,
            factor=factor,
            mean_square=float(recent_mean_squares(labs.errors)[lead]),
            doubts=LabDoubts.of(labs, self._labs.last_refused, factor),
            health=memory.health,
            degraded=memory.health.degraded,
            source=self._posteriors,
        )


def _judged(lab: LabTable, shift_variance: Floats, mixture: MixtureSnapshot, moments: Floats) -> LabTable:
    """The result with how far it is believed, and what it says of the members and the interval.

    Args:
        moments: From `BlockUpdate.compare`.
    """
    config, value, factor = mixture.config, lab.value.item(), float(mixture.factor)
    expected, issued = (moments[::2] @ mixture.weights).tolist()
    std, issued_std = np.sqrt(moments[1::2, mixture.lead] + lab.missing_input_variance).tolist()
    std = max(std * factor / outliers.NORMAL_90, float(outliers.least_std(mixture.labs.value, expected)))
    variance, innovation = outliers.outlier_variances(lab.value - expected, std), (value - expected) / std
    believed, score, missed = variance.item() < outliers.HELD_BACK, math.nan, math.nan
    if believed:
        score = abs(value - issued) / issued_std
        missed = score > factor
    reading = expected * config.std + config.mean
    readings, innovations, scores, misses = np.array([[reading], [innovation], [score], [missed]])
    return replace(
        lab,
        expected=readings,
        outlier_variance=variance,
        shift_variance=shift_variance,
        standardised_innovation=innovations,
        errors=(value - moments[2:3]) * (believed / max(abs(innovation) / outliers.DOUBTFUL, 1)),
        score=scores,
        missed=misses,
    )


@torch.no_grad()
def _loss_without(posterior: Posterior, labs: LabTensors, tag: int) -> float:
    """The variance that a member's estimates would gain, were one tag's readings those of other times."""
    x = labs.lag_features
    others, now = x.clone(), posterior.summary().latest.expand(len(x))
    others[:, :, tag] = x[:, :, tag].roll(len(x) // 2, 0)
    return float((posterior.predict_mean(others, now) - posterior.predict_mean(x, now)).square().mean()) / 2
