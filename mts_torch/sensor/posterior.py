"""A member conditioned on the stored lab results."""

import torch
from torch import Tensor

from mts_torch.numerics.cholesky import append_row
from mts_torch.sensor.members import LabRows, Member, Points, WindowMember


def tuning_batch(member: Member, labs: LabRows) -> tuple[Tensor, ...]:
    """The arguments of the member's loss."""
    features, mean = member.features(labs.windows)
    doubt = labs.doubt + labs.blind if member.tags else labs.doubt
    return features, labs.time, labs.shifted, doubt, labs.value - mean


class Posterior:
    """Holds L = chol(K) and z = L^-1 y, with lab results in order of arrival.

    With v = L^-1 k(x), the estimate that knows the first m results is sum_{i<m} v_i z_i, so one factor also tells
    what was estimated for a result's sample time before the result came. Use it without gradients.
    """

    def __init__(self, member: Member, labs: LabRows) -> None:
        self.member, self.kernel = member, member.kernel()
        rates = self.kernel.rates
        # Ahead of the latest result the drift terms factorise over: constant, fast, slow, smooth, its slope, gain.
        self._decay = -torch.cat([rates.new_zeros(1), rates[:3], rates[2:]])
        self._is_slope = (torch.arange(6, device=rates.device) == 4).to(rates.dtype)
        self._not_slope = 1 - self._is_slope
        self._factorise(labs)
        self.keep_signs(labs)

    def keep_signs(self, labs: LabRows) -> None:
        """Pin to zero each steady-state gain that has the wrong sign, now or once its drift has faded."""
        member = self.member
        while isinstance(member, WindowMember) and any(member.signs):
            lasting, drifting = self._gains[:, [0, 5]].view(member.windows, -1, 2).sum(0).unbind(1)
            signs = member.as_tensor(member.signs)
            worst = torch.minimum(lasting * signs, (lasting + drifting) * signs).masked_fill(member.pinned, 0)
            if worst.min() >= 0:
                return
            member.pinned[worst.argmin()] = True
            self._factorise(labs)

    def compare(self, lab: LabRows, known_count: int) -> Tensor:
        """Mean and variance for one result: from all stored results, then from the first `known_count`; (4,)."""
        features, mean = self.member.features(lab.windows)
        point = Points(features, lab.time, lab.shifted)
        self._column, self._prior = self.kernel(point, self.points, self._norms)[0], self.kernel.variance(point)[0]
        v = torch.linalg.solve_triangular(self.factor, self._column.unsqueeze(1), upper=False)[:, 0]
        now, then = v * self.whitened, v.square()
        parts = [now.sum() + mean, self._prior - then.sum(), now[:known_count].sum() + mean]
        return torch.stack([part.reshape(()) for part in (*parts, self._prior - then[:known_count].sum())])

    def append(self, lab: LabRows) -> None:
        """Learn the result that was last compared."""
        features, time, shifted, doubt, residual = tuning_batch(self.member, lab)
        self.factor = append_row(self.factor, self._column, self._prior + doubt[0])
        new = (features, time, shifted)
        self.points = Points(*(torch.cat(pair) for pair in zip(self.points, new, strict=True)))
        self.residual, self.doubt = torch.cat([self.residual, residual]), torch.cat([self.doubt, doubt])
        norm = self.kernel.norms(features)
        self._norms = None if norm is None or self._norms is None else torch.cat([self._norms, norm])
        self._solve()

    def forecast(self, windows: Tensor, time: Tensor) -> Tensor:
        """The mean at times no earlier than any stored result, without forming the covariances."""
        features, mean = self.member.features(windows)
        ahead = (time - self._latest).unsqueeze(1)
        decay = (ahead * self._decay).exp() * torch.addcmul(self._not_slope, ahead, self._is_slope)
        total = torch.linalg.vecdot(torch.addmm(self._levels, features, self._gains), decay) + mean
        if self._norms is None:
            return total
        return torch.addmv(total, self.kernel.similarity(features, self.points.features, self._norms), self._radial)

    def distribution(self, windows: Tensor, time: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of a lab result, at any times."""
        features, mean = self.member.features(windows)
        points = Points(features, time, shifted)
        covariance = self.kernel(points, self.points, self._norms)
        v = torch.linalg.solve_triangular(self.factor, covariance.mT, upper=False).mT
        return v @ self.whitened + mean, self.kernel.variance(points) - torch.linalg.vecdot(v, v)

    def slopes(self, windows: Tensor) -> Tensor:
        """The gradient of the kernel's latest forecast with respect to each row of windows."""
        with torch.enable_grad():
            windows = windows.clone().requires_grad_()
            total = Posterior.forecast(self, windows, self._latest.expand(len(windows))).sum()
            return torch.autograd.grad(total, windows)[0] if total.requires_grad else torch.zeros_like(windows)

    def issued_errors(self, known_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance when only the first `known_counts` were known."""
        unknown = self.factor * (torch.arange(len(self.factor), device=known_counts.device) >= known_counts[:, None])
        return unknown @ self.whitened, unknown.square().sum(1) - self.doubt

    def left_out_errors(self) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance given all the others."""
        precision = torch.cholesky_inverse(self.factor).diagonal()
        return self.dual / precision, precision.reciprocal() - self.doubt

    def _factorise(self, labs: LabRows) -> None:
        features, time, shifted, self.doubt, self.residual = tuning_batch(self.member, labs)
        self.points, self._norms = Points(features, time, shifted), self.kernel.norms(features)
        self.factor = torch.linalg.cholesky(self.kernel.gram(self.points, self.doubt))
        self._solve()

    def _solve(self) -> None:
        kernel, (features, time, shifted) = self.kernel, self.points
        whitened = torch.linalg.solve_triangular(self.factor, self.residual.unsqueeze(1), upper=False)
        self.whitened = whitened[:, 0]
        self.dual = torch.linalg.solve_triangular(self.factor.mT, whitened, upper=True)[:, 0]
        self._radial, self._latest = self.dual * kernel.radial, time.max()
        age = self._latest - time
        fast, slow, smooth, gain = (age * -kernel.rates.unsqueeze(1)).exp() * kernel.drifts.unsqueeze(1)
        slope, none = smooth * kernel.rates[2], torch.zeros_like(age)
        self._levels = torch.stack([1 + shifted, fast, slow, smooth + slope * age, slope, none]) @ self.dual
        loads = torch.stack([self.dual * kernel.linear, none, none, none, none, self.dual * gain])
        self._gains = ((loads @ features) * kernel.weights).mT
