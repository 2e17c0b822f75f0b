"""A member conditioned on the stored lab results."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.sensor.covariance import Points
from mts_torch.sensor.members import FeatureMap, LabRows, Member, WindowMember

ROOM = 25  # results that can be appended before the factor is copied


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
    whitened: Tensor
    _features: FeatureMap
    _padded: Tensor
    _stored: Tensor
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
        v, prior = self._project(point)
        sums, base = torch.cat([v * self.whitened, -v.square()]), torch.cat([mean, prior])
        now = base + sums.sum(1)
        self._compared = point, lab.value - mean, v[0], now[1]
        return torch.cat([now, base + sums[:, :known_count].sum(1)])

    def append(self, lab: LabRows) -> None:
        """Learn the result that was last compared, with the doubt that it has been given since."""
        (point, residual, v, variance), doubt = self._compared, extra_noise(self.member, lab)
        size = len(v)
        if size == len(self._padded):
            self._make_room(self._padded, self.points.features)
        root = (variance + doubt).sqrt()
        self._padded[size, : size + 1], self._stored[size] = torch.cat([v, root]), point.features[0]
        times = (torch.cat(pair) for pair in zip(self.points[1:], point[1:], strict=True))
        self.points, self.doubt = Points(self._stored[: size + 1], *times), torch.cat([self.doubt, doubt])
        self.whitened = torch.cat([self.whitened, (residual - v @ self.whitened) / root])
        norm = self.kernel.norms(point.features)
        self._norms = None if norm is None or self._norms is None else torch.cat([self._norms, norm])
        self._summary = None

    def forecast(self, windows: Tensor, time: Tensor) -> Tensor:
        """The mean at times no earlier than any stored result, without forming the covariances."""
        features, mean = self._features(windows)
        summary = self.summary()
        ahead = (time - summary.latest).unsqueeze(1)
        decay = (ahead * self._decay).exp_() * torch.addcmul(self._not_slope, ahead, self._is_slope)
        total = torch.linalg.vecdot(torch.addmm(summary.levels, features, summary.gains), decay).add_(mean)
        if self._norms is None:
            return total
        return torch.addmv(total, self.kernel.similarity(features, self.points.features, self._norms), summary.radial)

    def distribution(self, windows: Tensor, time: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of a lab result, at any times."""
        features, mean = self._features(windows)
        v, prior = self._project(Points(features, time, shifted))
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

    def steps(self, order: Tensor) -> tuple[Tensor, Tensor]:
        """The size and variance of a step of the bias just before each result, with the results taken in `order`."""
        later = (order.argsort() >= torch.arange(len(order), device=order.device).unsqueeze(1)).to(self.doubt.dtype)
        whitened = self._solve(later)
        variance = whitened.square().sum(1).reciprocal()
        return whitened @ self.whitened * variance, variance

    @property
    def factor(self) -> Tensor:
        return self._padded[: len(self.doubt), : len(self.doubt)]

    def _dual(self) -> Tensor:
        return self._solve(self.whitened.unsqueeze(0), transposed=True)[0]

    def _solve(self, rows: Tensor, *, transposed: bool = False) -> Tensor:
        """L^-1, or its transpose, times each row."""
        size, factor = rows.shape[1], self._padded.mT if transposed else self._padded
        columns = torch.constant_pad_nd(rows, (0, len(factor) - size)).mT
        return torch.linalg.solve_triangular(factor, columns, upper=transposed)[:size].mT

    def _project(self, points: Points) -> tuple[Tensor, Tensor]:
        """v as (rows, results), and the prior variance."""
        constant, weights = self._variance_terms
        prior = torch.addmv(constant + points.shifted, points.features.square(), weights)
        return self._solve(self.kernel(points, self.points, self._norms)), prior

    def _make_room(self, factor: Tensor, features: Tensor) -> None:
        """Pad the factor with the identity, so that a result is learnt by writing a row, not by copying them all."""
        self._padded = torch.block_diag(factor, torch.eye(ROOM, dtype=factor.dtype, device=factor.device))
        self._stored = torch.cat([features, features.new_zeros(ROOM, features.shape[1])])

    def _factorise(self, labs: LabRows) -> None:
        features, time, shifted, self.doubt, residual = tuning_batch(self.member, labs)
        self._features = self.member.feature_map()
        self.points, self._norms = Points(features, time, shifted), self.kernel.norms(features)
        self._make_room(torch.linalg.cholesky(self.kernel.gram(self.points, self.doubt)), features)
        self.whitened, self._summary = self._solve(residual.unsqueeze(0))[0], None
