"""Modes from segments: those whose outputs follow one curve of the mode clock share a mode."""

import math

import torch
from torch import Tensor

from mts_torch.automaton.guards import stack_held
from mts_torch.automaton.regression import moments, redundancy, solve
from mts_torch.automaton.visits import Visits
from mts_torch.kernel.lssvm import LSSVM

MOST_MODES = 12
HIGHEST_DEGREE = 4
SLACK = 4  # rows by which a cut may be off
CHANCE = 20.0  # a distance that noise reaches, times the rows compared
ALIKE = 0.05  # of the signal's variance: curves this close are one mode
DOUBTFUL = 30.0  # noise variances of squared error
KERNEL_AGES = 200


def polynomial_curve(sums: Tensor, counts: Tensor, noise: Tensor) -> tuple[Tensor, int]:
    """The polynomial of the age, of the degree that BIC prefers for each output, and its count of coefficients.

    Args:
        sums: (ages, outputs): the sum of the values seen at each age.
        counts: Like `sums`: how many there were.
        noise: (outputs,): the long-run variance of the noise.

    Returns:
        A curve (ages, outputs), or (1, outputs) if every output is flat.
    """
    degree = min(HIGHEST_DEGREE, (len(sums) - 1) // 3)
    clock = torch.linspace(-1, 1, len(sums), dtype=sums.dtype, device=sums.device)
    basis = clock.unsqueeze(1) ** torch.arange(degree + 1, device=sums.device)
    gram = (basis.T * counts.T.unsqueeze(1)) @ basis
    gram.diagonal(dim1=1, dim2=2).add_(1e-9)
    factor = torch.linalg.cholesky(gram)
    terms = torch.linalg.solve_triangular(factor, (sums.T @ basis).unsqueeze(-1), upper=False)
    gains = terms[..., 0].square() / noise.unsqueeze(1) - counts.sum(0).clamp_min(20).log().unsqueeze(1)
    gains[:, 0] = 0
    # A slope must be plain before it costs a level its freedom from the clock.
    degrees = torch.where(gains.cumsum(1).amax(1) > 4, gains.cumsum(1).argmax(1), 0)
    terms = terms * (torch.arange(degree + 1, device=sums.device) <= degrees.unsqueeze(1)).unsqueeze(-1)
    curve = basis @ torch.linalg.solve_triangular(factor.mT, terms, upper=True)[..., 0].T
    return (curve if degrees.any() else curve[:1]), int((degrees + 1).sum())


def mode_curves(y: Tensor, visits: Visits, noise: Tensor, *, kernel: bool = False) -> tuple[Tensor, int]:
    """Every mode's curve on its pooled visits, (modes, ages, outputs), and their count of coefficients.

    With `kernel`, an LSSVM takes the place of a polynomial that leaves more than noise.
    """
    modes, ages, curves, size = visits.modes, visits.ages, [], 0
    for mode in range(visits.mode_count):
        own = modes == mode
        sums, counts = _by_age(y[own], ages[own])
        curve, coefficients = polynomial_curve(sums, counts, noise)
        if kernel and len(curve) > 1:
            curve = _bent(curve, sums, counts, noise)
        curves.append(curve)
        size += coefficients
    return stack_held(curves), size


def segment_residuals(y: Tensor, starts: Tensor) -> Tensor:
    """What a quadratic in each segment leaves of y."""
    visits = Visits(starts, torch.arange(len(starts), device=y.device), len(y))
    segments = visits.modes
    clock = 2 * visits.ages.double() / visits.lengths[segments] - 1
    powers = clock.unsqueeze(1) ** torch.arange(5, device=y.device)
    orders = torch.arange(3, device=y.device)
    residuals = []
    for column in y.T:
        terms = torch.cat([powers * ~column.isnan().unsqueeze(1), powers[:, :3] * column.nan_to_num(0).unsqueeze(1)], 1)
        sums = y.new_zeros(len(starts), 8).index_add_(0, segments, terms)
        gram = sums[:, orders + orders.unsqueeze(1)]
        gram.diagonal(dim1=1, dim2=2).add_(1e-9)
        residuals.append(column - (torch.linalg.solve(gram, sums[:, 5:])[segments] * powers[:, :3]).sum(1))
    return torch.stack(residuals, 1)


def merge_segments(y: Tensor, starts: Tensor, variance: Tensor, inflation: Tensor, *, loosely: bool) -> Visits | None:
    """Name the segments' modes, or None if there are more than MOST_MODES.

    The longest segments go first. Each joins the nearest mode if d = mean (f_a - f_b)^2 / variance is within what
    noise and a small tolerance allow, and the mode's curve is then fitted again on its pooled segments.

    Args:
        y: (rows, outputs), standardised.
        starts: Each segment's first row.
        variance: (outputs,), of the noise.
        inflation: (outputs,): how many rows of the noise are worth an independent one.
        loosely: Let the tolerance exceed the noise, for a record whose visits differ a little.
    """
    tolerance = ALIKE * (1 - variance).clamp_min(0) / variance
    book = _ModeBook(y, variance, inflation, tolerance if loosely else tolerance.clamp_max(1))
    firsts = starts.tolist()
    spans = list(zip(firsts, [*firsts[1:], len(y)], strict=True))
    labels = [0] * len(spans)
    # The record may open part of the way through a visit, so its first segment goes last and may match at any age.
    for segment in [*sorted(range(1, len(spans)), key=lambda place: spans[place][0] - spans[place][1]), 0]:
        match = book.nearest(*spans[segment], any_age=segment == 0)
        labels[segment] = book.enter(*spans[segment], match)
        if segment == 0 and match:
            firsts[0] = -match[1] * (match[1] > 2 * SLACK)
        if len(book.curves) > 3 * MOST_MODES + len(spans) // 20:
            return None
    visits = _healed(book, spans, firsts, labels)
    return visits if visits.mode_count <= MOST_MODES else None


def without_doubtful_cuts(y: Tensor, visits: Visits, noise: Tensor) -> Tensor:
    """The starts, less any between two one-off modes that one quadratic nearly fits, where one is unusually brief.

    A cut that barely paid for itself should not found a mode too.
    """
    starts, alone = visits.starts.clamp_min(0), (visits.labels.bincount() == 1)[visits.labels]
    lengths, kept = starts.diff(append=starts.new_tensor([len(y)])), torch.ones_like(alone)
    brief = lengths < 0.55 * lengths.max()
    for cut in (alone[1:] & alone[:-1] & (brief[1:] | brief[:-1])).nonzero()[:, 0].tolist():
        first = int(starts[: cut + 1][kept[: cut + 1]][-1])
        both = y[first : int(starts[cut + 1] + lengths[cut + 1])]
        joined, apart = (
            segment_residuals(both, starts.new_tensor(own)) for own in ([0], [0, int(starts[cut + 1]) - first])
        )
        kept[cut + 1] = ((joined.square() - apart.square()).nansum(0) / noise).sum() > DOUBTFUL + 3 * y.shape[1]
    return starts[kept]


def wander_cost(y: Tensor) -> float:
    """The negative log-likelihood of each column given its own recent values and means, as for a wandering signal."""
    cost, rows = 0.0, torch.arange(1, len(y), device=y.device)
    for column in y.T:
        seen = ~column.isnan()
        sums, counts = (torch.nn.functional.pad(part.cumsum(0), (1, 0)) for part in (column.nan_to_num(0), seen))
        firsts = (rows.unsqueeze(1) - rows.new_tensor([1, 2, 4, 12, 36, 108])).clamp_min(0)
        means = (sums[rows, None] - sums[firsts]) / (counts[rows, None] - counts[firsts]).clamp_min(1)
        table = torch.cat([means, column[1:, None]], 1)[seen[1:] & seen[:-1]]
        cost += 0.5 * len(table) * math.log(float(solve(moments(table, torch.ones_like(table[:, :1])), 1)[1]))
    return cost


class _ModeBook:
    """The modes met so far."""

    def __init__(self, y: Tensor, variance: Tensor, inflation: Tensor, tolerance: Tensor) -> None:
        self.y, self.variance, self.inflation, self.tolerance = y, variance, inflation, tolerance
        self.totals: list[tuple[Tensor, Tensor]] = []
        self.curves: list[Tensor] = []
        self.members: list[int] = []
        self.ranges = y.new_empty(0, 2, y.shape[1])  # each curve's least and greatest values

    def nearest(self, first: int, end: int, *, any_age: bool = False) -> tuple[int, int] | None:
        """The nearest mode with members that these rows could belong to, and the age that the first would have."""
        values = self.y[first:end]
        own = polynomial_curve(values.nan_to_num(0), (~values.isnan()).double(), self.variance * self.inflation)[0]
        errors = (values - own).square().nanmean(0)
        allowed = self.tolerance + CHANCE * self.inflation / (~values.isnan()).sum(0).clamp_min(1)
        best, match = 1.0, None
        # Most modes lie too far off at every age to be worth sliding along.
        low, high, mean = *self.ranges.unbind(1), values.nanmean(0)
        far = (((mean - mean.clamp(low, high)).square() - errors) / self.variance > allowed).any(1).tolist()
        for mode, curve in enumerate(self.curves):
            if far[mode] or not self.members[mode]:
                continue
            spare = max(len(curve) - len(values), 0) if any_age else 0
            slack = min(SLACK + len(values) // 50, len(curve) - 1)
            shifts = torch.arange(-slack, spare + slack + 1, max(spare // 500, 1), device=values.device)
            ages = torch.arange(-slack, spare + slack + len(values), device=values.device).clamp_(0, len(curve) - 1)
            squares = _shifted_errors(values, curve[ages])[shifts + slack]
            distances = ((squares - errors) / self.variance / allowed).nan_to_num(0).amax(1)
            distance, place = (distances + 1e-3 * shifts.abs().clamp_max(SLACK)).min(0)
            if distance < best:
                best, match = float(distance), (mode, int(shifts[place]))
        return match

    def enter(self, first: int, end: int, match: tuple[int, int] | None) -> int:
        mode, age = match or (len(self.curves), 0)
        if match is None:
            self.totals.append((self.y[:0], self.y[:0]))
            self.curves.append(self.y[:0])
            self.members.append(0)
            self.ranges = torch.nn.functional.pad(self.ranges, (0, 0, 0, 0, 0, 1))
        self.members[mode] += 1
        if self.members[mode] <= 16:
            values = self.y[first + max(-age, 0) : end] if end - first > -age else self.y[first:end]
            new = _by_age(values, max(age, 0) + torch.arange(len(values), device=values.device))
            sums, counts = (_added(*pair) for pair in zip(self.totals[mode], new, strict=True))
            self.totals[mode] = sums, counts
            self.curves[mode] = polynomial_curve(sums, counts, self.variance * self.inflation)[0]
            self.ranges[mode] = torch.stack(self.curves[mode].aminmax(dim=0))
        return mode


def _shifted_errors(values: Tensor, curve: Tensor) -> Tensor:
    """The mean square of values less curve[shift:], for each shift at which they fit, (shifts, outputs)."""
    shifts = len(curve) - len(values) + 1
    if shifts == 1:
        return (values - curve).square().nanmean(0, keepdim=True)
    seen, size = ~values.isnan(), 2 ** (len(curve) - 1).bit_length()
    values, curve = (values - curve[0]).nan_to_num(0).T, (curve - curve[0]).T
    ours, theirs = (torch.fft.rfft(torch.stack(pair), size) for pair in ((seen.T, -2 * values), (curve**2, curve)))
    sums = torch.fft.irfft((ours.conj() * theirs).sum(0), size)[:, :shifts].T + values.square().sum(1)
    return sums / seen.sum(0)


def _healed(book: _ModeBook, spans: list[tuple[int, int]], firsts: list[int], labels: list[int]) -> Visits:
    """Drop false cuts: those within a level, and those whose two sides together are one visit to a known mode."""
    kept = [0]
    for segment in range(1, len(spans)):
        last = kept[-1]
        pair = labels[last], labels[segment]
        if pair[0] == pair[1] and len(book.curves[pair[0]]) == 1:
            continue
        if min(book.members[mode] for mode in pair) <= max(book.members) / 3 or book.members[pair[1]] == 1:
            for mode in pair:
                book.members[mode] -= 1
            match = book.nearest(spans[last][0], spans[segment][1], any_age=last == 0)
            if match and len(book.totals[match[0]][0]) + 2 * SLACK >= spans[segment][1] - spans[last][0]:
                labels[last] = match[0]
                firsts[last] = firsts[last] if last else -match[1] * (match[1] > 2 * SLACK)
                book.members[match[0]] += 1
                continue
            for mode in pair:
                book.members[mode] += 1
        kept.append(segment)
    starts, names = (torch.tensor([part[at] for at in kept], device=book.y.device) for part in (firsts, labels))
    return Visits(starts, names, len(book.y)).renumbered()


def _by_age(values: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
    empty = values.new_zeros(int(ages.max()) + 1, values.shape[1])
    return empty.index_add(0, ages, values.nan_to_num(0)), empty.index_add(0, ages, (~values.isnan()).double())


def _added(one: Tensor, other: Tensor) -> Tensor:
    shorter, longer = sorted((one, other), key=len)
    return longer + torch.nn.functional.pad(shorter, (0, 0, 0, len(longer) - len(shorter)))


def _bent(curve: Tensor, sums: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
    """The curve plus an LSSVM of what it leaves, if that is plainly more than noise from one age to the next."""
    left = (sums - counts * curve) / (counts * noise).sqrt()
    if not ((redundancy(left) > 1 + 8 / math.sqrt(len(curve))) & (left.square().nanmean(0) > 1)).any():
        return curve
    ages = torch.arange(len(curve), device=curve.device)
    stride = math.ceil(len(curve) / KERNEL_AGES)
    pooled = [
        curve.new_zeros(len(ages[::stride]), curve.shape[1]).index_add_(0, ages // stride, part)
        for part in (sums - counts * curve, counts)
    ]
    clock = ages.unsqueeze(1).double()
    model = LSSVM(recipe="paper", device=curve.device).fit(clock[::stride] + (stride - 1) / 2, pooled[0] / pooled[1])
    return curve + model.predict(clock)
