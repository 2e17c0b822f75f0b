"""A member conditioned on the stored lab results."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.cholesky import append_row
from mts_torch.sensor.covariance import Points
from mts_torch.sensor.members import FeatureMap, LabRows, Member, WindowMember


def tuning_batch(member: Member, labs: LabRows) -> tuple[Tensor, ...]:
    """The arguments of the member's loss."""
    features, mean = member.feature_map()(labs.windows)
    return features, labs.time, labs.shifted, extra_noise(member, labs), labs.value - mean


def extra_noise(member: Member, labs: LabRows) -> Tensor:
    return labs.doubt + labs.blind if member.tags else labs.doubt


class Summary(NamedTuple):
    """Ahead of the latest result the drifts factorise over six functions of time.

    They are those of the constant, the fast, slow and smooth drift, the smooth drift's slope, and the gain drift.

    Attributes:
        levels, gains: The coefficient of each function, (6,), and of its product with each feature, (features, 6).
        radial: Each stored result's coefficient in the RBF term.
    """

    latest: Tensor
    levels: Tensor
    gains: Tensor
    radial: Tensor


class Posterior:
    """Holds L = chol(K) and z = L^-1 y, with lab results in order of arrival.

    With v = L^-1 k(x), the estimate that knows the first m results is sum_{i<m} v_i z_i, so one factor also tells
    what was estimated for a result's sample time before the result came. Use it without gradients.
    """

    points: Points
    doubt: Tensor
    factor: Tensor
    whitened: Tensor
    _features: FeatureMap
    _norms: Tensor | None
    _summary: Summary | None

    def __init__(self, member: Member, labs: LabRows) -> None:
        self.member, self.kernel = member, member.kernel()
        rates = self.kernel.rates
        self._variance_terms = self.kernel.variance_terms()
        self._decay = -torch.cat([rates.new_zeros(1), rates[:3], rates[2:]])
        self._is_slope = (torch.arange(6, device=rates.device) == 4).to(rates.dtype)
        self._not_slope = 1 - self._is_slope
        self._factorise(labs)
        self.keep_signs(labs)

    def keep_signs(self, labs: LabRows) -> None:
        """Pin to zero each steady-state gain that has the wrong sign, now or once its drift has faded."""
        member = self.member
        while isinstance(member, WindowMember) and any(member.signs):
            lasting, drifting = self.summary().gains[:, [0, 5]].view(member.windows, -1, 2).sum(0).unbind(1)
            signs = member.as_tensor(member.signs)
            worst = torch.minimum(lasting * signs, (lasting + drifting) * signs).masked_fill(member.pinned, 0)
            if worst.min() >= 0:
                return
            member.pinned[worst.argmin()] = True
            self._factorise(labs)

    def compare(self, lab: LabRows, known_count: int) -> Tensor:
        """Mean and variance for one result: from all stored results, then from the first `known_count`; (4,)."""
        features, mean = self._features(lab.windows)
        point = Points(features, lab.time, lab.shifted)
        column, v, prior = self._project(point)
        self._compared = point, lab.value - mean, column[0], prior[0]
        sums = torch.cat([v * self.whitened, -v.square()])
        base = torch.cat([mean, prior])
        return torch.cat([base + sums.sum(1), base + sums[:, :known_count].sum(1)])

    def append(self, lab: LabRows) -> None:
        """Learn the result that was last compared, with the doubt that it has been given since."""
        (point, residual, column, prior), doubt = self._compared, extra_noise(self.member, lab)
        self.factor = append_row(self.factor, column, prior + doubt[0])
        self.points = Points(*(torch.cat(pair) for pair in zip(self.points, point, strict=True)))
        self.doubt, row = torch.cat([self.doubt, doubt]), self.factor[-1]
        self.whitened = torch.cat([self.whitened, (residual - row[:-1] @ self.whitened) / row[-1]])
        norm = self.kernel.norms(point.features)
        self._norms = None if norm is None or self._norms is None else torch.cat([self._norms, norm])
        self._summary = None

    def forecast(self, windows: Tensor, time: Tensor) -> Tensor:
        """The mean at times no earlier than any stored result, without forming the covariances."""
        features, mean = self._features(windows)
        summary = self.summary()
        ahead = (time - summary.latest).unsqueeze(1)
        decay = (ahead * self._decay).exp_() * torch.addcmul(self._not_slope, ahead, self._is_slope)
        total = (torch.addmm(summary.levels, features, summary.gains) * decay).sum(1).add_(mean)
        if self._norms is None:
            return total
        return torch.addmv(total, self.kernel.similarity(features, self.points.features, self._norms), summary.radial)

    def distribution(self, windows: Tensor, time: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of a lab result, at any times."""
        features, mean = self._features(windows)
        _, v, prior = self._project(Points(features, time, shifted))
        return torch.addmv(mean, v, self.whitened), prior - v.square_().sum(1)

    def slopes(self, windows: Tensor) -> Tensor:
        """The gradient of the kernel's latest forecast with respect to each row of windows."""
        self._summary = None  # one made in inference mode cannot be traced
        with torch.enable_grad():
            windows = windows.clone().requires_grad_()
            total = Posterior.forecast(self, windows, self.summary().latest.expand(len(windows))).sum()
            return torch.autograd.grad(total, windows)[0] if total.requires_grad else torch.zeros_like(windows)

    def issued_errors(self, known_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance when only the first `known_counts` were known."""
        unknown = self.factor * (torch.arange(len(self.factor), device=known_counts.device) >= known_counts[:, None])
        return unknown @ self.whitened, unknown.square().sum(1) - self.doubt

    def left_out_errors(self) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance given all the others."""
        precision = torch.cholesky_inverse(self.factor).diagonal()
        return self._dual() / precision, precision.reciprocal() - self.doubt

    def summary(self) -> Summary:
        """What `forecast` needs; worked out on first use, since members without weight are not asked."""
        if self._summary is None:
            kernel, (features, time, shifted), dual = self.kernel, self.points, self._dual()
            age = time.max() - time
            fast, slow, smooth, gain = (age * -kernel.rates.unsqueeze(1)).exp_() * kernel.drifts.unsqueeze(1)
            slope, none = smooth * kernel.rates[2], torch.zeros_like(age)
            levels = torch.stack([1 + shifted, fast, slow, smooth + slope * age, slope, none]) @ dual
            loads = torch.stack([dual * kernel.linear, none, none, none, none, dual * gain])
            self._summary = Summary(time.max(), levels, ((loads @ features) * kernel.weights).mT, dual * kernel.radial)
        return self._summary

    def _dual(self) -> Tensor:
        return torch.linalg.solve_triangular(self.factor.mT, self.whitened.unsqueeze(1), upper=True)[:, 0]

    def _project(self, points: Points) -> tuple[Tensor, Tensor, Tensor]:
        """k(x) and v as (rows, results), and the prior variance."""
        covariance = self.kernel(points, self.points, self._norms)
        v = torch.linalg.solve_triangular(self.factor, covariance.mT, upper=False).mT
        constant, weights = self._variance_terms
        return covariance, v, torch.addmv(constant + points.shifted, points.features.square(), weights)

    def _factorise(self, labs: LabRows) -> None:
        features, time, shifted, self.doubt, residual = tuning_batch(self.member, labs)
        self._features = self.member.feature_map()
        self.points, self._norms = Points(features, time, shifted), self.kernel.norms(features)
        self.factor = torch.linalg.cholesky(self.kernel.gram(self.points, self.doubt))
        self.whitened = torch.linalg.solve_triangular(self.factor, residual.unsqueeze(1), upper=False)[:, 0]
        self._summary = None
