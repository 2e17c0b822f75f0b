"""The mixture between two lab results. One is kept after each result, so many rows can be estimated at once."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mts_torch.sensor.arrivals import Flags, Floats, Rows, Times
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs.doubts import LabDoubts
from mts_torch.sensor.labs.outliers import HELD_BACK, NORMAL_90
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.block_update import Posteriors
from mts_torch.sensor.model.frozen import FrozenMixture
from mts_torch.sensor.model.fuzzy_member import FuzzyMember
from mts_torch.sensor.model.health import HealthTest
from mts_torch.sensor.model.members import Member
from mts_torch.sensor.model.posterior import Posterior
from mts_torch.sensor.model.roles import Role, fuzzy_member
from mts_torch.sensor.model.student import Student
from mts_torch.sensor.model.training_set import condition, lab_tensors

BY_ROW = ("count", "weights", "factor", "mean_square", "degraded")
FREEDOM = 4  # of the Student t errors under which a result judges a fault


@dataclass(eq=False)
class MixtureSnapshot:
    """Never changed once made. In one from `of_rows`, `doubts` and those in BY_ROW have a leading axis of rows.

    Estimates and variances are in standard deviations of the target.

    Attributes:
        members: By role. Weights and posteriors are in this order.
        labs: The stored results, of which it knows the first `count`.
        contributions: The variance that each tag causes in the estimate.
        relevant: The tags that the results show to matter, or that the user chose.
        lead: The place of the member with most weight, which gives the variance.
        factor: The half-width of the interval, in that member's deviations.
        mean_square: Its recent squared error.
        degraded: What the test of `health` says.
    """

    config: FittedConfig
    members: Mapping[Role, Member]
    labs: LabTable
    contributions: Floats
    relevant: Flags
    lead: int
    count: int | Times
    weights: Floats
    factor: float | Floats
    mean_square: float | Floats
    doubts: LabDoubts
    health: HealthTest
    degraded: bool | Flags
    source: Posteriors

    @staticmethod
    def of_rows(snapshots: list["MixtureSnapshot"], owners: Rows) -> "MixtureSnapshot":
        """One for rows that each have their own, at `owners` in order. They must share their posteriors and lead."""
        by_row: dict[str, Any] = {name: np.array([getattr(own, name) for own in snapshots])[owners] for name in BY_ROW}
        doubts = LabDoubts.of_rows([own.doubts for own in snapshots], owners)
        return replace(snapshots[0], labs=snapshots[-1].labs, doubts=doubts, **by_row)

    @property
    def posteriors(self) -> list[Posterior]:
        """They may have learnt more than the first `count` results since."""
        return self.source.current()

    @property
    def weighted(self) -> list[tuple[Posterior, float]]:
        """The posteriors that have weight, each with it."""
        return [(self.source[place], weight) for place, weight in enumerate(self.weights.tolist()) if weight]

    @property
    def lead_role(self) -> Role:
        return list(self.members)[self.lead]

    @property
    def leading_modes(self) -> int | None:
        """How many operating modes there are, if the member for them leads."""
        return getattr(self.members[Role.MODES], "modes", 1) if self.lead_role is Role.MODES else None

    @property
    def has_rules(self) -> bool:
        return any(isinstance(member, FuzzyMember) for member in self.members.values())

    @property
    def stepwise(self) -> bool:
        """Whether learning a further result spoils it."""
        return any(self.config.signs) or Role.ENSEMBLE in self.members

    @cached_property
    def device(self) -> torch.device:
        return self.members[Role.LAB].device

    def fuzzy_member(self) -> FuzzyMember:
        return fuzzy_member(self.members)

    def without_posteriors(self) -> "MixtureSnapshot":
        """One that makes them anew when asked, since they take many times the memory of all else."""
        self.source.write_back()  # an ensemble learns only then
        rows = lab_tensors(self.labs, self.config, self.device)
        return replace(self, source=Posteriors(partial(condition, member, rows) for member in self.members.values()))

    def shares_posteriors(self, other: "MixtureSnapshot") -> bool:
        return self.source is other.source

    def health_after(self, lab: LabTable) -> HealthTest:
        """The test with one more result, which this snapshot has judged."""
        if lab.outlier_variance[0] >= HELD_BACK:
            return self.health
        errors, lab_only = lab.errors[0], list(self.members).index(Role.LAB)
        return self.health.after(float(errors @ self.weights), errors.item(lab_only), lab.missing_input_variance.item())

    def estimate(self, lag_features: Floats, times: Times, lost: Floats | None, *, in_sample: bool = False) -> Floats:
        """Means and variances, (2, rows).

        Args:
            lost: For each row, how far to fall back on the member that reads no tag, from 0 to 1.
            in_sample: The times are before stored results. Only the leading member is asked.
        """
        posteriors, device = self.source, self.device
        lab_only = posteriors[list(self.members).index(Role.LAB)]
        with torch.inference_mode():
            x = torch.as_tensor(lag_features, device=device)
            time = self._in_intervals(times)
            if in_sample:
                shift = torch.as_tensor(self.labs.shift_variance_at(times), device=device)
                result = torch.stack(posteriors[self.lead].predict_in_sample(x, time, shift))
                fallback = partial(lab_only.predict_in_sample, x, time, shift)
            else:
                result = torch.stack(self.predict(x, time))
                fallback = partial(lab_only.predict, x, time, self._tensors[0].expand_as(time), self.count)
            if lost is not None:
                result = result.lerp(torch.stack(fallback()), torch.as_tensor(lost, device=device))
            return result.cpu().numpy()

    def member_estimates(self, lag_features: Floats, times: Times, lost: Floats, counts: Times) -> dict[str, Floats]:
        """By name, each member's own mean, with or without weight, for rows that know `counts` of the results."""
        with torch.inference_mode():
            x, time = torch.as_tensor(lag_features, device=self.device), self._in_intervals(times)
            means = torch.stack([own.predict_mean(x, time, counts) for own in self.posteriors]).cpu().numpy()
        means = means + lost * (means[list(self.members).index(Role.LAB)] - means)
        return dict(zip((member.name for member in self.members.values()), means, strict=True))

    def predict(self, lag_features: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The mixture's mean and variance ahead of the latest result; `time` is in lab intervals from the origin."""
        posteriors, (shift, weights) = self.source, self._tensors
        mean, variance = posteriors[self.lead].predict(lag_features, time, shift.expand_as(time), self.count)
        mean = mean * weights[self.lead]
        for place, weight in weights.items():
            if place != self.lead:
                mean = torch.addcmul(mean, posteriors[place].predict_mean(lag_features, time, self.count), weight)
        return mean, variance

    @torch.no_grad()
    def frozen(self) -> FrozenMixture:
        """`predict` as a module that can be exported."""
        shift, weights = self._tensors
        return FrozenMixture(self.posteriors, weights, self.lead, int(self.count), shift)

    def log_odds(self, lab: LabTable, lag_features: Floats, others: Floats) -> float:
        """That one result came from the row `lag_features` rather than `others`, under heavy-tailed errors."""
        both = np.concatenate([lag_features, others])
        means, variances = self.estimate(both, lab.sampled.repeat(2), None, in_sample=True)
        squares = (lab.value - means) ** 2 / (variances[0] * (self.factor / NORMAL_90) ** 2)
        return float(np.diff((FREEDOM + 1) / 2 * np.log1p(squares / FREEDOM))[0])

    def slopes(self) -> Floats:
        """The estimate's gradient at each stored result, (results, windows, tags)."""
        x = torch.as_tensor(self.labs.lag_features, device=self.device)
        parts = [posterior.slopes(x) * weight for posterior, weight in self.weighted]
        return torch.stack(parts).sum(0).cpu().numpy()

    def variance_contributions(self, slopes: Floats) -> Floats:
        """The variance that each tag causes in the estimate, to first order."""
        x = self.labs.lag_features
        return ((slopes * (x - x.mean(0))).sum(1) ** 2).mean(0)

    @torch.no_grad()
    def slopes_from(self, results: Rows) -> Floats:
        """The slopes that some of the stored results alone would teach the kernel member with most tags."""
        # A kernel's tuning says nothing of signs, whereas a network was taught by all results at once.
        members = list(self.members.values())
        ranks = [(not isinstance(member, Student) and bool(member.tags), len(member.tags)) for member in members]
        member = members[max(range(len(ranks)), key=lambda place: (ranks[place], self.weights[place]))]
        rows = lab_tensors(self.labs[results], self.config, self.device)
        return Posterior(copy.deepcopy(member), rows).slopes(rows.lag_features).cpu().numpy()  # it may pin gains

    def _in_intervals(self, times: Times) -> Tensor:
        return torch.as_tensor((times - self.config.basis.origin) / self.config.interval, device=self.device)

    @cached_property
    def _tensors(self) -> tuple[Tensor, dict[int, Tensor]]:
        """The variance of all shifts of the target, and the weights of the members that have any."""
        weights = np.atleast_2d(self.weights).T
        columns, weighted = torch.as_tensor(weights, device=self.device), np.flatnonzero(weights.any(1)).tolist()
        shift = columns.new_full((1,), float(self.labs.shift_variance.max()))
        return shift, {place: columns[place] for place in weighted}
