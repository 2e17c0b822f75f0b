"""One slow column of each table from its other columns, by a Gaussian process with a linear and a Gaussian kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.fuzzy.interpolation import fit_correlation, interpolate
from mts_torch.fuzzy.ragged import NOWHERE, positions, put, spread, stretches, take, within
from mts_torch.fuzzy.ridge import best_penalty
from mts_torch.numerics.cholesky import factorise, inverse_from
from mts_torch.numerics.chunks import chunk_rows
from mts_torch.numerics.derivatives import is_concrete
from mts_torch.numerics.distances import lifted
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.ridge import ridged
from mts_torch.training.ranks import ALONE, Ranks

TUNING_SAMPLES = 96
STORED_SAMPLES = 300
FEWEST_SAMPLES = 6
PERIODS = 5
CHUNK_ROWS = 2048
CHUNK_NUMBERS = 512 * STORED_SAMPLES  # few enough to stay in the cache
SQUARED_LENGTHS = (torch.inf, 32.0, 8.0, 2.0, 0.5)  # of the Gaussian kernel, per predictor; inf is none
# A channel that is known at this one's samples, and much less well between them, would flatter the regression.
EXTRA_VARIANCE = 0.1
BOUND = 1.0  # fills stay within this many standard deviations of the samples' range
NONE = -1  # in place of a column


class PartialFill(NamedTuple):
    """Tables on their way to being filled.

    Attributes:
        table: (tables, rows, columns), with NaN for gaps.
        values: The same with the best fills so far.
        variance: Of those.
        lengths: (tables,), the rows before the padding.
    """

    table: Tensor
    values: Tensor
    variance: Tensor
    lengths: Tensor

    def predictors(self, table: Tensor, rows: Tensor, sources: Tensor) -> Tensor:
        """(tables, rows, predictors) from `values` or `variance`. Beyond either end, the end row stands in."""
        offsets, columns = sources.unsqueeze(-3).unbind(-1)
        places = (rows.unsqueeze(-1) + offsets).clamp_min(0).minimum(self.lengths[:, None, None] - 1)
        return table[self.each[:, None, None], places, columns] * (columns != NONE)

    @property
    def each(self) -> Tensor:
        return torch.arange(len(self.table), device=self.table.device)


class Regression(FittedModule):
    """Its tensors have a first dimension of tables, except in the `member` that serves one.

    Zeros pad the samples of a table that has fewer than the others, and columns of NONE its predictors.
    """

    column: Tensor  # NONE where a table has no such regression; the Filler saves it
    sources: Tensor  # (predictors, 2): row offset and column
    samples: Tensor
    dual: Tensor
    inverse: Tensor
    settings: Tensor  # squared length scale, penalty, a new row's usual variance, the lowest and highest fill
    correlation: Tensor

    def __init__(self, column: Tensor, causal: bool, device: Device) -> None:
        super().__init__(device)
        self.causal = causal
        self.register_buffer("column", column, persistent=False)
        self.register_fitted("sources", dtype=torch.int64)
        self.register_fitted("samples", "dual", "inverse", "settings", "correlation")

    def member(self, table: int) -> "Regression":
        one = Regression(self.column[table].clone(), self.causal, self.device)
        predictors, samples = int((self.sources[table, :, 1] != NONE).sum()), int(self.inverse[table].any(1).sum())
        one.sources, one.samples = self.sources[table, :predictors], self.samples[table, :samples, :predictors]
        one.dual, one.inverse = self.dual[table, :samples], self.inverse[table, :samples, :samples]
        one.settings, one.correlation = self.settings[table], self.correlation[table]
        for name, values in one.named_buffers():
            setattr(one, name, values.clone(memory_format=torch.contiguous_format))  # rounds as a loaded one will
        return one

    def fit(self, filling: PartialFill, inputs: int) -> bool:
        """Returns whether any table offers enough to regress on. The first `inputs` columns are not outputs."""
        series = filling.table[filling.each, :, self.column]
        sampled, candidates, allowed = self._candidates(filling, series, inputs)
        usable = (self.column != NONE) & (sampled.sum(1) >= FEWEST_SAMPLES) & allowed.any(1)
        if not usable.any():
            return False
        self.sources, squared_length = _best_kernel(
            filling, series, spread(sampled, TUNING_SAMPLES), candidates, allowed
        )

        stored = spread(sampled, STORED_SAMPLES)
        present, y = stored != NOWHERE, take(series, stored)
        self.samples = filling.predictors(filling.values, stored, self.sources) * present.unsqueeze(-1)
        pairs = present.unsqueeze(1) & present.unsqueeze(2)
        gram = _kernel(self.samples, self.samples, self.sources, squared_length).mul_(pairs)
        penalty = _tune(gram, y, present.sum(1))[0]
        self.inverse = inverse_from(factorise(ridged(gram, penalty.unsqueeze(1)))).mul_(pairs).contiguous()
        self.dual = (self.inverse @ y.unsqueeze(-1)).squeeze(-1)
        if self.causal:
            usable &= self._holds_on_other_periods(y, present.sum(1))
        precision = self.inverse.diagonal(dim1=1, dim2=2).where(present, torch.nan)
        usual = precision.reciprocal().nanmedian(1).values.nan_to_num(1)
        low, high = series.nan_to_num(torch.inf).amin(1), series.nan_to_num(-torch.inf).amax(1)
        self.settings = torch.stack([squared_length, penalty, usual, low - BOUND, high + BOUND], 1)

        judged = positions(sampled, 2 * CHUNK_ROWS)
        mean = self._predict(filling, judged, ALONE, with_variance=False)[0]
        residual = put(torch.full_like(series, torch.nan), judged, take(series, judged) - mean)
        residual = put(residual, stored, self.dual / precision)  # left out one at a time, as a new row would be
        residual = residual.where(put(torch.zeros_like(sampled), judged, True), torch.nan)
        self.correlation = fit_correlation(residual, causal=self.causal)
        self.column = self.column.where(usable, NONE)
        return bool(usable.any())

    def improve(self, filling: PartialFill, ranks: Ranks) -> None:
        """Merge this regression's fills, in place, into a column that holds the interpolation in time."""
        # Columns first, because vmap misplaces the dimensions of indices that have a slice between them.
        table, values, variance = (own.mT for own in filling[:3])
        place = filling.each, self.column.expand(len(table))
        mean, novelty, inherited = self._predict_all(filling, variance[place] > 0, ranks)
        residual, left = interpolate(table[place] - mean, self.correlation, causal=self.causal, ranks=ranks)
        filled = (mean + residual).clamp(self.settings[..., 3:4], self.settings[..., 4:5])
        value, earlier, own_variance = values[place], variance[place], left * novelty + inherited
        changing = (earlier > 0) & (self.column != NONE).unsqueeze(-1)
        # Both lean on the same samples, so a clearly better one takes nearly all, and the blend is no surer than it.
        share = earlier**3 / (earlier**3 + own_variance**3).where(changing, 1).clamp_min(1e-90)
        values[place] = torch.where(changing, value + share * (filled - value), value)
        variance[place] = torch.where(changing, earlier.minimum(own_variance), earlier)

    def _candidates(self, filling: PartialFill, series: Tensor, inputs: int) -> tuple[Tensor, Tensor, Tensor]:
        """The sampled rows that have their neighbours, every (offset, column), and those that each table may use."""
        offsets = [0, -1, -2] if self.causal else [0, -1, 1]
        inner = within(filling.lengths - max(offsets), series.shape[1])
        inner[:, : -min(offsets)] = False
        sampled, missing = inner & ~series.isnan(), inner & series.isnan()
        columns = torch.arange(filling.table.shape[2], device=self.device)
        candidates, own = torch.cartesian_prod(columns.new_tensor(offsets), columns), self.column.unsqueeze(1)

        def mean_variance(rows: Tensor) -> Tensor:
            present = (rows != NOWHERE).unsqueeze(-1)
            return (filling.predictors(filling.variance, rows, candidates) * present).sum(1) / present.sum(1)

        extra = (mean_variance(spread(missing, CHUNK_ROWS)) - mean_variance(spread(sampled, CHUNK_ROWS))).nan_to_num()
        own_output = (own < inputs) & (candidates[:, 0] == 0) & (candidates[:, 1] >= inputs)
        return sampled, candidates, (candidates[:, 1] != own) & ~own_output & (extra < EXTRA_VARIANCE)

    def _holds_on_other_periods(self, y: Tensor, count: Tensor) -> Tensor:
        """A causal fill serves later records, and slow channels that merely drifted together would mislead it."""
        periods = stretches(count, PERIODS)
        present, rows = periods != NOWHERE, periods.clamp_max(y.shape[1] - 1)
        each = torch.arange(len(y), device=self.device)[:, None, None]
        blocks = self.inverse[each.unsqueeze(-1), rows.unsqueeze(-1), rows.unsqueeze(-2)]
        blocks = blocks * (present.unsqueeze(-1) & present.unsqueeze(-2)) + torch.diag_embed(~present)
        errors = torch.linalg.solve(blocks, (self.dual[each, rows] * present).unsqueeze(-1))
        return errors.square().sum((1, 2, 3)) < 0.9 * y.square().sum(1)

    def _predict_all(self, filling: PartialFill, gaps: Tensor, ranks: Ranks) -> Tensor:
        """`_predict` for every row. The variances cost most, so they are 0 where no table has a gap."""
        if not is_concrete(gaps):
            return self._predict(filling, torch.arange(gaps.shape[1], device=self.device).unsqueeze(0), ranks)
        found, gappy = filling.values.new_zeros(3, *gaps.shape), gaps.any(0)
        for chosen, with_variance in (gappy, True), (~gappy, False):
            if len(rows := chosen.nonzero()[:, 0]):
                part = self._predict(filling, rows.unsqueeze(0), ranks, with_variance=with_variance)
                found[: len(part), :, rows] = part
        return found

    def _predict(self, filling: PartialFill, rows: Tensor, ranks: Ranks, *, with_variance: bool = True) -> Tensor:
        """The mean; then each row's variance over the usual one, and the variance that filled predictors add."""
        squared_length, (penalty, usual) = self.settings[..., 0], self.settings[..., None, 1:3].unbind(-1)
        count, dual = _count(self.sources), self.dual.unsqueeze(-1)
        slopes = self.samples.mT @ dual / count

        def of(some: Tensor) -> Tensor:
            predictors = filling.predictors(filling.values, some.mT, self.sources)
            kernel = _kernel(predictors, self.samples, self.sources, squared_length)
            if not with_variance:
                return (kernel @ dual).movedim(-2, 0).mT
            own = 2 + (predictors.square() / count).sum(-1)
            novelty = ((own + penalty - torch.linalg.vecdot(kernel @ self.inverse, kernel)) / usual).clamp_min(0.5)
            wanted = some.mT.unsqueeze(-1) + self.sources[..., None, :, 0]
            beyond = (wanted < 0) | (wanted >= filling.lengths[:, None, None])
            variance = filling.predictors(filling.variance, some.mT, self.sources) + beyond
            return torch.stack([(kernel @ dual)[..., 0], novelty, (variance @ slopes.square())[..., 0]]).movedim(-1, 0)

        step = chunk_rows(CHUNK_NUMBERS, len(filling.table) * self.dual.shape[-1], self.device, least=32)
        return ranks.by_chunks(of, rows.mT, step).movedim(0, -1)


def _best_kernel(
    filling: PartialFill, series: Tensor, rows: Tensor, candidates: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """Each table's sources, of its own row alone or of the neighbours too, and its squared length, by evidence."""
    options = torch.stack([allowed & (candidates[:, 0] == 0), allowed], 1)
    sources = candidates.repeat(len(rows), 2, 1, 1)
    sources[..., 1].masked_fill_(~options, NONE)
    tables = filling.predictors(filling.values, rows, candidates).unsqueeze(1) * options.unsqueeze(2)
    present, y, squared_lengths = rows != NOWHERE, take(series, rows), series.new_tensor(SQUARED_LENGTHS)

    def deviance(some: Tensor) -> Tensor:
        table, known = tables[some].unsqueeze(2), present[some, None, None]
        grams = _kernel(table, table, sources[some].unsqueeze(2), squared_lengths) * (
            known[..., None] & known[..., None, :]
        )
        return _tune(grams, y[some, None, None], known.sum(-1))[1]

    step = chunk_rows(CHUNK_NUMBERS, 2 * len(SQUARED_LENGTHS) * rows.shape[1] ** 2, series.device)
    deviances = ALONE.by_chunks(deviance, filling.each, step).masked_fill_(~options.any(2, keepdim=True), torch.inf)
    best = deviances.flatten(1).argmin(1)
    chosen = positions(options[filling.each, best // len(SQUARED_LENGTHS)])
    return take(candidates.expand(len(rows), -1, -1), chosen, NONE), squared_lengths[best % len(SQUARED_LENGTHS)]


def _count(sources: Tensor) -> Tensor:
    """The number of predictors, (..., 1, 1)."""
    return (sources[..., 1:] != NONE).sum(-2, keepdim=True).clamp_min(1)


def _kernel(a: Tensor, b: Tensor, sources: Tensor, squared_length: Tensor) -> Tensor:
    count = _count(sources)
    scale = (count * squared_length[..., None, None]).rsqrt()
    return (a / count @ b.mT).add_(1) + torch.matmul(*lifted(a * scale, b * scale)).exp_()


def _tune(grams: Tensor, y: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    eigenvalues, vectors = torch.linalg.eigh(grams)
    penalty, _, deviance = best_penalty(eigenvalues, (y.unsqueeze(-2) @ vectors).squeeze(-2), y.new_zeros(()), count)
    return penalty, deviance
