"""The members of a new sensor: chosen, tuned and given their first errors.

A function that trains is a plan: it yields its stages (`yield from`), and Lightning runs them.
"""

import copy
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mts_torch.errors import InputError, NetworkError
from mts_torch.networks.models import BUILT_IN
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs import outliers
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.distillation import distilled, per_mode
from mts_torch.sensor.model.members import Member
from mts_torch.sensor.model.mixture import OnlineMixture
from mts_torch.sensor.model.network_fit import NetworkFit
from mts_torch.sensor.model.network_member import Factories
from mts_torch.sensor.model.pool import factor_member
from mts_torch.sensor.model.review import find_shifts, left_out, review_outliers
from mts_torch.sensor.model.roles import Members, Role
from mts_torch.sensor.model.sisters import lent_factories, transferred
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.model.training_set import TrainingSet
from mts_torch.sensor.model.tuning import (
    FIRST_STEPS,
    KERNEL_MEMBERS,
    LATER_STEPS,
    optimism,
    select_inputs,
    tuning,
    tuning_as_misfit,
)
from mts_torch.sensor.model.weights import member_weights
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

SCREENING_ROUNDS = 3
LARGEST_DISCOUNT = 16.0  # in variances of the target
MOST_ODD = 0.25  # with more of the results on odd rows, odd is usual
DISTILLED_PENALTY = 1.1  # a distilled member has seen every result through its teacher, so it starts behind that


class IssuedErrors(NamedTuple):
    """A member's errors and variances for the stored results, from what was known when each was sampled."""

    errors: Floats
    variance: Floats


class MixtureFit:
    """A mixture in the making. Call its stages in order; `mixture` may be called after any step of the first."""

    def __init__(self, config: FittedConfig, labs: LabStore, device: torch.device, networks: Factories) -> None:
        self.data, self.networks = TrainingSet(config, labs, device), networks
        self._members: Members = {Role.LAB: Member("lab results alone", device).expect_drift()}
        self._relevant = np.ones(len(config.tags), bool)
        self._errors: dict[Role, IssuedErrors] = {}

    def fit_kernels(self, odd: Flags) -> Plan[None]:
        """Choose, tune and screen in turn, since outliers mislead the first two and the screen needs a model.

        Args:
            odd: The results that were sampled on odd rows.
        """
        data, labs, members = self.data, self.data.labs, self._members
        missing = labs.table.missing_input_variance
        self._select(search=False)
        # A tuned kernel can bend to explain a wrong result; one at its priors cannot.
        self._review()
        labs.revise(missing_input_variance=missing + odd * (odd.mean() < MOST_ODD) * LARGEST_DISCOUNT)
        for number in range(SCREENING_ROUNDS):
            new = self._select(search=not number)
            new = new if number else members
            yield from tuning(data, new.values(), FIRST_STEPS)
            yield from tuning(data, [member for role, member in members.items() if role not in new], 2 * LATER_STEPS)
            self._discount(odd, missing)
            before, shifted = labs.table.outlier_variance >= outliers.HELD_BACK, self._review()
            if not shifted and np.array_equal(before, labs.table.outlier_variance >= outliers.HELD_BACK):
                break
        yield from tuning_as_misfit(data, members.values())
        self._errors = {role: self._tuned_errors(member) for role, member in members.items()}

    def add_factors(self) -> Plan[Members]:
        """The member that reads all tags, where each carries a little. It teaches no other."""
        if (member := factor_member(self.data, self._members[Role.LINEAR].tags)) is None:
            return {}
        yield from tuning(self.data, [member], FIRST_STEPS)
        self._relevant[member.tags] = True
        return {Role.FACTORS: member}

    def add_distilled(self, model: str, grid: Floats, seed: int, ranks: Ranks) -> Plan[Members]:
        """The members that are built on the kernels. `grid` has the lag features of a sample of the fast rows."""
        data, members, rows = self.data, self._members, self.data.as_tensor(grid)
        if model in self.networks or model in BUILT_IN:
            return (yield from self._networks([model], rows, seed, ranks, required=True))
        readers = [role for role, member in members.items() if member.tags]
        further = yield from self._networks(
            list(self.networks) if model == "auto" else [], rows, seed, ranks, required=False
        )
        if model not in ("auto", "lssvm") and not (readers and len(grid)):
            raise InputError(
                f"The {model} model needs an input, and the lab results support none. Name one with --inputs."
            )
        if not (readers and len(grid)) or model == "lssvm" or any(data.config.signs):
            return further
        squares = {role: float(np.square(own.errors).mean()) for role, own in self._errors.items()}
        best = min(readers, key=squares.__getitem__)
        if model != "modes":
            role = Role.ENSEMBLE if model == "ensemble" else Role.FUZZY
            teacher, (errors, variance) = data.posterior(members[best]), self._errors[best]
            further[role] = yield from distilled(data, teacher, squares[best], rows, role, seed, ranks)
            self._errors[role] = IssuedErrors(DISTILLED_PENALTY * errors, variance)
        # Modes that mattered would let the kernels beat the lab results alone, if only through the tags that show them.
        if model == "modes" or (model == "auto" and squares[best] < squares[Role.LAB]):
            further |= yield from self._modes(rows, seed, required=model == "modes")
        return further

    def add_sister(self, sister: MixtureSnapshot, model: str) -> Plan[Members]:
        """A sister unit's network, as it stands and recentred. Its factory is added to `networks`."""
        self.networks = {**lent_factories(sister, model), **self.networks}
        further: Members = {}
        for role in Role.SISTER, Role.RECENTRED_SISTER:
            further[role] = yield from transferred(
                self.data, sister, self.networks, recentred=role is Role.RECENTRED_SISTER
            )
        self._errors |= {role: self._issued_errors(member) for role, member in further.items()}
        return further

    def mixture(self, further: Mapping[Role, Member], *, mix_kernels: bool) -> tuple[OnlineMixture, Floats, Floats]:
        """The mixture of the kernels and the `further` members, with what `OnlineMixture.start` returns."""
        config, labs, device = self.data
        members = {**self._members, **further}
        mixed = list(members if mix_kernels else further)
        issued = [self._errors.get(role) or self._tuned_errors(member) for role, member in members.items()]
        errors = np.stack([own.errors for own in issued], axis=1)
        weights = member_weights(errors, list(members), mixed)
        scores = np.abs(errors @ weights) / np.sqrt(issued[int(weights.argmax())].variance)
        kept = [role is Role.LAB or role in mixed for role in members]  # the others were only teachers
        labs.revise(
            errors=np.compress(kept, errors / np.maximum(scores / outliers.DOUBTFUL, 1)[:, None], axis=1),
            score=np.where(_telling(labs.table) & (np.arange(len(scores)) >= 5), scores, np.nan),
        )
        mixture = OnlineMixture(config, labs, device, self.networks)
        members = {role: member for (role, member), keep in zip(members.items(), kept, strict=True) if keep}
        return mixture, *mixture.start(members, mixed, self._relevant)

    def _select(self, *, search: bool) -> Members:
        present = {role: self._members.get(role) for role in KERNEL_MEMBERS}
        new, self._relevant = select_inputs(self.data, present, search=search)
        self._members |= new
        return new

    def _review(self) -> bool:
        """Look for shifts and outliers; returns whether there is a new shift."""
        data, member = self.data, self._members[Role.NONLINEAR]
        shifted = find_shifts(data, posterior := data.posterior(member))
        review_outliers(data, data.posterior(member) if shifted else posterior)
        return shifted

    def _discount(self, odd: Flags, missing: Floats) -> None:
        """A result on an odd row counts only as far as the others bear it out, so a rare but real condition stays."""
        if odd.any():
            errors, variance = left_out(self.data.posterior(self._members[Role.NONLINEAR]))
            excess = errors**2 - 2 * variance * outliers.stretch(errors, variance) ** 2
            self.data.labs.revise(
                missing_input_variance=missing + odd * outliers.coarse(excess.clip(0, LARGEST_DISCOUNT))
            )

    def _networks(self, names: list[str], grid: Tensor, seed: int, ranks: Ranks, *, required: bool) -> Plan[Members]:
        further: Members = {}
        if not names:
            return further
        fit = NetworkFit(self.data, self._members, self._errors, grid, self._tuned_errors, seed, ranks)
        for number, name in enumerate(names):
            try:
                member = fit.untrained(name, self.networks)
                errors = yield from fit.train(member)
            except NetworkError as error:
                if required:
                    raise
                warnings.warn(f"{error} The other members carry on without it.", stacklevel=1)
            else:
                further[Role.network(number)], self._errors[Role.network(number)] = member, IssuedErrors(*errors)
        return further

    def _modes(self, grid: Tensor, seed: int, *, required: bool) -> Plan[Members]:
        widest = self._members[Role.NONLINEAR]
        member: Member | None = yield from per_mode(self.data, widest, grid, seed)
        if member is None and required:
            member = copy.deepcopy(widest)
            member.name = "1 mode"
        if member is None:
            return {}
        self._errors[Role.MODES] = self._tuned_errors(member)
        return {Role.MODES: member}

    def _issued_errors(self, member: Member) -> IssuedErrors:
        labs = self.data.labs.table
        counts = torch.as_tensor(labs.known_counts(labs.sampled), device=self.data.device)
        errors, variance = (part.cpu().numpy() for part in self.data.posterior(member).issued_errors(counts))
        # The first few are guesses from the prior, and say little about a member.
        ramp = np.minimum(np.arange(len(labs)) / 5, 1)
        return IssuedErrors(errors * ramp * _telling(labs), np.maximum(variance, 1e-12))

    def _tuned_errors(self, member: Member) -> IssuedErrors:
        errors, variance = self._issued_errors(member)
        return IssuedErrors(errors * optimism(self.data, member), variance)


def _telling(labs: LabTable) -> Flags:
    """The results that say how good a member is: neither they nor their sensor rows are in doubt."""
    return (labs.outlier_variance < outliers.HELD_BACK) & (labs.missing_input_variance == 0)
