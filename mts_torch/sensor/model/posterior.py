"""A Gaussian-process member conditioned on the stored lab results."""

import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from mts_torch.numerics.cholesky import factorise, inverse_from
from mts_torch.sensor.arrivals import Rows, Times
from mts_torch.sensor.model.kernel import FUNCTIONS, Past, Points
from mts_torch.sensor.model.members import FeatureMap, LabTensors, Member, WindowMember
from mts_torch.sensor.model.predictive import Predictive

ROOM = 25  # results that can be appended before the factor is copied
MANY_ROWS = 64  # to solve for, with which it pays to copy the part of the factor that they need

# How many of the stored results rows know: all of them, a number, or a number for each row that never falls.
Counts = int | Times | None


def tuning_batch(member: Member, labs: LabTensors) -> tuple[Tensor, ...]:
    """The arguments of the member's loss."""
    features, mean = member.feature_map()(labs.lag_features)
    return features, labs.time, labs.shift_variance, extra_noise(member, labs), labs.value - mean


def extra_noise(member: Member, labs: LabTensors) -> Tensor:
    return labs.outlier_variance + labs.missing_input_variance if member.tags else labs.outlier_variance


class Summary(NamedTuple):
    """The mean ahead of the latest result, in the functions of time of `Kernel.ahead`.

    Attributes:
        levels, gains: The coefficient of each function, (6,), and of its product with each feature, (features, 6).
        nonlinear: Each stored result's coefficient in the nonlinear term.
    """

    latest: Tensor
    levels: Tensor
    gains: Tensor
    nonlinear: Tensor

    def coefficients(self, features: Tensor) -> Tensor:
        """Each row's coefficients of the functions."""
        return torch.addmm(self.levels, features, self.gains) if len(self.gains) else self.levels


class Preview(NamedTuple):
    """Results that are not yet stored, as the stored ones see them. None of it depends on their values.

    Attributes:
        covariance: With the stored results and then with each other, noise included.
        projected: L^-1 times the first part of that, (results, stored).
        left: Their covariance given the stored results.
        mean, estimate: The kernel's mean given the stored results, and the member's.
    """

    points: Points
    prior_mean: Tensor
    covariance: Tensor
    projected: Tensor
    left: Tensor
    mean: Tensor
    estimate: Tensor


class Posterior:
    """Holds L = chol(K) and z = L^-1 y, with lab results in order of arrival.

    With v = L^-1 k(x), the estimate that knows the first m results is sum_{i<m} v_i z_i. So one factor answers for
    rows that lie between many results, and for a result's sample time before it came. Use it without gradients.

    Attributes:
        transform: The member's. The factor, previews and summaries are of the transformed target; all else is not.
    """

    points: Points
    outlier_variance: Tensor
    whitened: Tensor
    _features: FeatureMap
    _residual: Tensor
    _gram_rows: list[Tensor]  # K without the extra variances, in blocks that end at the diagonal
    _padded: Tensor  # L, then the identity, so that results are learnt by writing rows
    _stored: Tensor  # the features, then room for more
    _embedded: Tensor | None
    _summary: tuple[int, Summary] | None
    _summaries: tuple[int, tuple[Tensor, ...]] | None
    _past: tuple[int, Past] | None
    _inverse: tuple[Tensor, Tensor] | None

    def __init__(self, member: Member, labs: LabTensors) -> None:
        self.member, self.kernel = member, member.kernel()
        self.transform = None if (transform := member.transform()) is None else transform.fixed()
        self._predictive = Predictive(self.kernel, self.transform)
        self._condition(labs)
        self.keep_signs(labs)

    @torch.no_grad()
    def keep_signs(self, labs: LabTensors) -> None:
        """Pin to zero each steady-state gain that has the wrong sign, now or once its drift has faded."""
        member = self.member
        while isinstance(member, WindowMember) and any(member.signs):
            lasting, drifting = self.summary().gains[:, :2].view(member.window_count, -1, 2).sum(0).unbind(1)
            signs = member.as_tensor(member.signs)
            worst = torch.minimum(lasting * signs, (lasting + drifting) * signs).masked_fill(member.pinned, 0)
            if worst.min() >= 0:
                return
            member.pinned[worst.argmin()] = True
            self._condition(labs)

    @torch.no_grad()
    def kept(self, labs: LabTensors, places: Rows | None = None) -> Self:
        """The posterior given `labs`: those stored, or fewer at `places`, with any extra variances. K is reused."""
        size, extra = len(self.outlier_variance), extra_noise(self.member, labs)
        if torch.equal(extra, self.outlier_variance):
            return self
        gram = self._gram_rows[0]
        if len(self._gram_rows) > 1:
            gram = gram.new_empty(size, size)
            for block in self._gram_rows:
                start, end = block.shape[1] - len(block), block.shape[1]
                gram[start:end, :end], gram[:start, start:end] = block, block[:, :start].mT
        points, residual, kept = self.points, self._residual, copy.copy(self)
        if len(extra) < size:
            rows = torch.as_tensor(places, device=extra.device)
            points, residual = Points(*(part[rows] for part in points)), residual[rows]
            gram = gram.index_select(0, rows).index_select(1, rows)
        kept._factorise(points, gram, extra, residual)  # noqa: SLF001
        kept.keep_signs(labs)
        return kept

    @torch.no_grad()
    def preview(self, labs: LabTensors) -> Preview:
        features, prior_mean = self._features(labs.lag_features)
        points, size = Points(features, labs.time, labs.shift_variance), len(self.outlier_variance)
        covariance = self.kernel(points, *self._followed_by(points))
        covariance.diagonal(size).add_(self.kernel.noise)
        v = self._solve(covariance[:, :size])
        left, mean = torch.addmm(covariance[:, size:], v, v.mT, alpha=-1), torch.addmv(prior_mean, v, self.whitened)
        return Preview(points, prior_mean.expand_as(mean), covariance, v, left, mean, mean)

    def append(self, preview: Preview, learnt: Tensor, labs: LabTensors, factor: Tensor, whitened: Tensor) -> None:
        """Store `labs`, which are previewed results, given their rows of L and z.

        Args:
            learnt: The places of all results of the preview that are now stored; `labs` are the last.
        """
        start, end, places = len(self.outlier_variance), factor.shape[1], learnt[-len(factor) :]
        if (room := len(self._padded)) < end:
            padded = torch.constant_pad_nd(self._padded.mT, (0, max(end - room, ROOM)) * 2).mT  # by columns, as it is
            padded.diagonal()[room:] = 1
            self._padded = padded
        self._padded[start:end, :end] = factor
        earlier, among = preview.covariance[places].tensor_split([end - len(learnt)], dim=1)
        self._gram_rows.append(torch.cat([earlier, among[:, learnt]], dim=1))
        self.points, self._embedded = self._followed_by(Points(*(part[places] for part in preview.points)))
        self.outlier_variance = torch.cat([self.outlier_variance, extra_noise(self.member, labs)])
        self._residual = torch.cat([self._residual, self._transformed(labs.value) - preview.prior_mean[places]])
        self.whitened = torch.cat([self.whitened, whitened])
        self._summary = self._summaries = self._inverse = None

    def predict_mean(self, lag_features: Tensor, time: Tensor, counts: Counts = None) -> Tensor:
        """The mean at times no earlier than any result that a row knows, without forming the covariances."""
        features, mean = self._features(lag_features)
        if isinstance(counts, np.ndarray):
            first, (latest, levels, gains, nonlinear) = self._summaries_from(int(counts.min()))
            places = torch.as_tensor(counts - first, device=time.device)
            latest, nonlinear = latest[places], nonlinear if self._embedded is None else nonlinear[places]
            pulls = vecdot(features.unsqueeze(1), gains[places])
            coefficients = torch.constant_pad_nd(pulls, (0, FUNCTIONS - 2)).add_(levels[places])
        else:
            summary = self.summary(counts)
            latest, nonlinear, coefficients = summary.latest, summary.nonlinear, summary.coefficients(features)
        return self._predictive.mean(features, mean, time - latest, coefficients, self._embedded, nonlinear)

    def predict(
        self, lag_features: Tensor, time: Tensor, shift_variance: Tensor, counts: Counts = None
    ) -> tuple[Tensor, Tensor]:
        """What `predict_in_sample` gives, for such times, at less cost."""
        features, mean = self._features(lag_features)
        points, stored, embedded, size = (
            Points(features, time, shift_variance),
            self.points,
            self._embedded,
            self.outlier_variance.shape[0],
        )
        first, last = (int(counts[0]), int(counts[-1])) if isinstance(counts, np.ndarray) else (counts or size,) * 2
        if self._past is None or self._past[0] != first:
            self._past = (
                first,
                self.kernel.past(stored.time[:first].max(), stored.time[:first], stored.shift_variance[:first]),
            )
        past, known = self._past[1], (stored.features, embedded)
        if first < size:
            known = stored.features[:first], None if embedded is None else embedded[:first]
        covariance = self.kernel.with_past(self._predictive.ahead(time - past.latest), features, past, *known)
        if first == last:
            v = self._solve(covariance)
        else:
            recent = self.kernel(points, Points(*(part[first:last] for part in stored)))
            v = self._solve(torch.cat([covariance, recent], dim=1))
            limits = torch.as_tensor(counts, device=time.device).unsqueeze(1)
            v[:, first:].mul_(torch.arange(first, last, device=time.device) < limits)
        return self._predictive.moments(points, mean, v, self.whitened[:last])

    def predict_in_sample(self, lag_features: Tensor, time: Tensor, shift_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of a lab result, at any times."""
        features, mean = self._features(lag_features)
        points = Points(features, time, shift_variance)
        v = self._solve(self.kernel(points, self.points, self._embedded))
        return self._predictive.moments(points, mean, v, self.whitened)

    def slopes(self, lag_features: Tensor) -> Tensor:
        """The gradient of the kernel's latest mean with respect to each row of windows."""
        self._summary = None  # one made in inference mode cannot be traced
        latest = self.summary().latest
        with torch.enable_grad():
            lag_features = lag_features.clone().requires_grad_()
            total = Posterior.predict_mean(self, lag_features, latest.expand(len(lag_features))).sum()
            if not total.requires_grad:
                return torch.zeros_like(lag_features)
            return torch.autograd.grad(total, lag_features)[0].nan_to_num(0, 0, 0)  # a user's network may have poles

    def issued_errors(self, known_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance when only the first `known_counts` were known."""
        unknown = self.factor * (torch.arange(len(self.factor), device=known_counts.device) >= known_counts[:, None])
        return self.untransformed_errors(unknown @ self.whitened, unknown.square().sum(1) - self.outlier_variance)

    def left_out_errors(self) -> tuple[Tensor, Tensor]:
        """Each stored result's error and variance given all the others."""
        inverse, dual = self._inverted()
        precision = inverse.diagonal()
        return self.untransformed_errors(dual / precision, precision.reciprocal() - self.outlier_variance)

    def untransformed_errors(self, errors: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The latest stored results' errors and variances, from those of the transformed target."""
        if self.transform is None:
            return errors, variance
        transformed = self._residual[-errors.shape[-1] :]
        estimate, variance = self.transform.moments(transformed - errors, variance)
        return self.transform.back(transformed)[0] - estimate, variance

    def summary(self, count: int | None = None) -> Summary:
        """What `predict_mean` needs; worked out on first use, since members without weight are not asked."""
        count = count or self.outlier_variance.shape[0]
        if self._summary is None or self._summary[0] != count:
            latest, levels, gains, nonlinear = self._summarise(
                torch.full((1,), count, device=self.outlier_variance.device)
            )
            gains = torch.constant_pad_nd(gains[0].mT, (0, FUNCTIONS - 2))
            self._summary = count, Summary(latest[0], levels[0], gains, nonlinear[0])
        return self._summary[1]

    def steps(self, order: Tensor) -> tuple[Tensor, Tensor]:
        """The size and variance of a step of the bias just before each result, with the results taken in `order`."""
        (inverse, dual), rank = self._inverted(), order.argsort()
        # What each result adds to the sums of K^-1 and of K^-1 y over itself and the later ones.
        added = 2 * (inverse * (rank > rank.unsqueeze(1))).sum(1) + inverse.diagonal()
        precision, pull = torch.stack([added, dual])[:, order].flip(1).cumsum(1).flip(1)
        return pull / precision, precision.reciprocal()

    @property
    def factor(self) -> Tensor:
        return self._padded[: len(self.outlier_variance), : len(self.outlier_variance)]

    def _summaries_from(self, count: int) -> tuple[int, tuple[Tensor, ...]]:
        """A first count no higher than this, and the summaries from there on. They serve many blocks of rows."""
        if self._summaries is None or self._summaries[0] > count:
            counts = torch.arange(count, len(self.whitened) + 1, device=self.whitened.device)
            self._summaries = count, self._summarise(counts)
        return self._summaries

    @torch.no_grad()
    def _summarise(self, counts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The parts of a summary for each count. Only two functions have gains: those are (counts, 2, features)."""
        kernel, (features, time, shift_variance) = self.kernel, self.points
        known = torch.arange(len(time), device=time.device) < counts.unsqueeze(1)
        dual = self._solve(self.whitened * known, transposed=True)
        past = kernel.past(time.cummax(0).values[counts - 1], time, shift_variance)
        gains = ((past.loads * dual.unsqueeze(1)) @ features).mul_(kernel.weights)
        return past.latest, vecdot(past.levels, dual.unsqueeze(1)), gains, dual

    def _inverted(self) -> tuple[Tensor, Tensor]:
        """K^-1 and K^-1 y, which a review needs twice."""
        if self._inverse is None:
            self._inverse = inverse_from(self.factor), self._solve(self.whitened.unsqueeze(0), transposed=True)[0]
        return self._inverse

    def _solve(self, rows: Tensor, *, transposed: bool = False) -> Tensor:
        """L^-1, or its transpose, times each row. Shorter rows use the leading part of L."""
        size, factor = rows.shape[1], self._padded.mT if transposed else self._padded
        if size < factor.shape[0] and len(rows) >= MANY_ROWS:
            factor = factor[:size, :size]
        if size == factor.shape[0]:
            return torch.linalg.solve_triangular(factor, rows.mT, upper=transposed).mT
        columns = torch.constant_pad_nd(rows, (0, factor.shape[0] - size)).mT
        return torch.linalg.solve_triangular(factor, columns, upper=transposed)[:size].mT

    def _transformed(self, values: Tensor) -> Tensor:
        return values if self.transform is None else self.transform(values)[0]

    def _followed_by(self, points: Points) -> tuple[Points, Tensor | None]:
        """The stored points and then these, with their embedded."""
        start, end = len(self.outlier_variance), len(self.outlier_variance) + len(points.time)
        if len(self._stored) < end:
            self._stored = torch.constant_pad_nd(self.points.features, (0, 0, 0, end - start + ROOM))
        self._stored[start:end], embedded = points.features, self.kernel.embed(points.features)
        joined = Points(
            self._stored[:end], *(torch.cat(pair) for pair in zip(self.points[1:], points[1:], strict=True))
        )
        return joined, None if embedded is None or self._embedded is None else torch.cat([self._embedded, embedded])

    def _condition(self, labs: LabTensors) -> None:
        features, time, shift_variance, outlier_variance, residual = tuning_batch(self.member, labs)
        self._features, points = self.member.feature_map(), Points(features, time, shift_variance)
        self._factorise(
            points,
            self.kernel.gram(points, torch.zeros_like(outlier_variance)),
            outlier_variance,
            self._transformed(residual),
        )

    def _factorise(self, points: Points, gram: Tensor, outlier_variance: Tensor, residual: Tensor) -> None:
        self.points, self._gram_rows, self.outlier_variance, self._residual = points, [gram], outlier_variance, residual
        self._padded = factorise(gram.diagonal_scatter(gram.diagonal() + outlier_variance))
        self._stored, self._embedded = points.features, self.kernel.embed(points.features)
        self._summary = self._summaries = self._past = self._inverse = None
        self.whitened = self._solve(residual.unsqueeze(0))[0]
