"""Filling slow channels: a kernel regression on the other channels nearby, plus its interpolated residual."""

from typing import Any

import torch
from torch import Tensor, nn

from mts_torch.fuzzy.interpolation import fit_correlation, interpolate
from mts_torch.fuzzy.ridge import best_penalty
from mts_torch.numerics.chunks import chunk_rows
from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.training.ranks import ALONE, Ranks

TUNING_SAMPLES = 96
STORED_SAMPLES = 300
FEWEST_SAMPLES = 6
PERIODS = 5
CHUNK_ROWS = 2048
REACHES = (torch.inf, 32.0, 8.0, 2.0, 0.5)  # squared lengths of the Gaussian kernel, per predictor; inf is none
# A channel that is known at this one's samples, and much less well between them, would flatter the regression.
EXTRA_DOUBT = 0.1
BOUND = 1.0  # fills stay within this many standard deviations of the samples' range


class Filler(FittedModule):
    """Fills the gaps of a standardised table, (rows, columns) in time order, and gives each fill's variance.

    Args:
        causal: Use only the row itself and earlier ones.
        device: Where the fitted state lives.
    """

    correlations: Tensor

    def __init__(self, *, causal: bool, device: Device = None) -> None:
        super().__init__(device)
        self.causal = causal
        self.register_fitted("correlations")
        self.regressions = nn.ModuleDict()

    def fit_transform(self, table: Tensor, outputs: int = 0, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        """Learn an interpolation in time for every column and a regression for those with gaps; fill as `forward`.

        The last `outputs` columns do not help to fill the others in their own row. An input that was filled from its
        output explains that output too well, and a model trained on it overstates the input's effect.
        """
        self.correlations = ranks.by_chunks(lambda own: fit_correlation(own[0], causal=self.causal)[None], table.mT, 1)
        self.regressions.clear()
        values, variance = self._interpolate(table, ranks)
        if values is table:
            return values, variance
        counts = (~table.isnan()).sum(0).tolist()
        # Densest first, so that sparser columns can lean on better fills.
        for column in sorted(range(len(counts)), key=lambda column: -counts[column]):
            if FEWEST_SAMPLES <= counts[column] < len(table) and len(counts) > 1:
                regression = _Regression(self.causal, self.device)
                if regression.fit(table[:, column], values, variance, column, len(counts) - outputs):
                    self.regressions[str(column)] = regression
                    regression.improve(table[:, column], values, variance, column, ranks)
        return values, variance

    def forward(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """The filled table and the variance of each value, which is zero where it was measured."""
        values, variance = self._interpolate(table, ALONE)
        for name, regression in self.regressions.items():
            assert isinstance(regression, _Regression)
            regression.improve(table[:, int(name)], values, variance, int(name), ALONE)
        return values, variance

    def get_extra_state(self) -> Any:
        return list(self.regressions)

    def set_extra_state(self, state: Any) -> None:
        self.regressions.clear()
        self.regressions.update({name: _Regression(self.causal, self.device) for name in state})

    def _interpolate(self, table: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor]:
        """The table itself if it has no gap."""
        if not table.sum().isnan():
            return table, table.new_zeros(()).expand_as(table)
        values, variance = table.clone(), torch.zeros_like(table)
        for column in table.sum(0).isnan().nonzero().squeeze(1).tolist():
            filled = interpolate(table[:, column], self.correlations[column], causal=self.causal, ranks=ranks)
            values[:, column], variance[:, column] = filled
        return values, variance


class _Regression(FittedModule):
    """One column from the others, by a Gaussian process with a linear and a Gaussian kernel."""

    sources: Tensor  # (predictors, 2): row offset and column
    samples: Tensor
    dual: Tensor
    inverse: Tensor
    settings: Tensor  # reach, penalty, the usual doubt of a new row, the lowest and the highest fill
    correlation: Tensor

    def __init__(self, causal: bool, device: Device) -> None:
        super().__init__(device)
        self.causal = causal
        self.register_fitted("sources", dtype=torch.int64)
        self.register_fitted("samples", "dual", "inverse", "settings", "correlation")

    def fit(self, series: Tensor, values: Tensor, variance: Tensor, column: int, inputs: int) -> bool:
        """Returns whether the table offers enough to regress on."""
        gaps = series.isnan()
        offsets = torch.tensor([0, -1, -2] if self.causal else [0, -1, 1], device=self.device)
        inner = torch.arange(-int(offsets.min()), len(series) - int(offsets.max()), device=self.device)
        sampled, missing = inner[~gaps[inner]], inner[gaps[inner]]
        others = torch.arange(values.shape[1], device=self.device)
        sources = torch.cartesian_prod(offsets, others[others != column])
        if column < inputs:
            sources = sources[(sources[:, 0] != 0) | (sources[:, 1] < inputs)]
        doubts = [_gather(variance, _spread(rows, CHUNK_ROWS), sources).mean(0) for rows in (missing, sampled)]
        sources = sources[(doubts[0] - doubts[1]).nan_to_num() < EXTRA_DOUBT]
        if len(sampled) < FEWEST_SAMPLES or not len(sources):
            return False

        tuning = _spread(sampled, TUNING_SAMPLES)
        reaches = values.new_tensor(REACHES)
        options = [part for part in (sources[sources[:, 0] == 0], sources) if len(part)]
        tables = [_gather(values, tuning, part) for part in options]
        grams = torch.cat([_kernel(table, table, reaches[:, None, None]) for table in tables])
        best = int(_tune(grams, series[tuning])[1].argmin())
        self.sources, reach = options[best // len(REACHES)], reaches[best % len(REACHES)]

        stored = _spread(sampled, STORED_SAMPLES)
        self.samples = _gather(values, stored, self.sources)
        gram = _kernel(self.samples, self.samples, reach)
        penalty = _tune(gram, series[stored])[0]
        gram.diagonal().add_(penalty)
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).contiguous()  # rounds as a loaded one will
        self.dual = self.inverse @ series[stored]
        if self.causal and not self._holds_on_other_periods(series[stored]):
            return False
        usual = self.inverse.diagonal().reciprocal().median()
        known = series[~gaps]
        self.settings = torch.stack([reach, penalty, usual, known.min() - BOUND, known.max() + BOUND])

        residual = torch.full_like(series, torch.nan)
        judged = sampled[: 2 * CHUNK_ROWS]
        residual[judged] = (
            series[judged] - _kernel(_gather(values, judged, self.sources), self.samples, reach) @ self.dual
        )
        residual[stored] = self.dual / self.inverse.diagonal()  # left out one at a time, as a new row would be
        self.correlation = fit_correlation(residual[: int(judged[-1]) + 1], causal=self.causal)
        return True

    def improve(self, series: Tensor, values: Tensor, variance: Tensor, column: int, ranks: Ranks) -> None:
        """Merge this regression's fills, in place, into a column that holds the interpolation in time."""
        rows = torch.arange(len(series), device=self.device)
        step = chunk_rows(CHUNK_ROWS * STORED_SAMPLES, STORED_SAMPLES, self.device)
        predicted = ranks.by_chunks(lambda part: torch.stack(self._predict(values, variance, part), 1), rows, step)
        mean, novelty, inherited = predicted.unbind(1)
        residual, left = interpolate(series - mean, self.correlation, causal=self.causal, ranks=ranks)
        filled = (mean + residual).clamp(self.settings[3], self.settings[4])
        doubt, earlier = left * novelty + inherited, variance[:, column]
        # Both lean on the same samples, so a clearly better one takes nearly all, and the blend is no surer than it.
        share = earlier**3 / (earlier**3 + doubt**3).clamp_min(1e-90)
        values[:, column] += share * (filled - values[:, column])
        variance[:, column] = earlier.minimum(doubt)

    def _holds_on_other_periods(self, y: Tensor) -> bool:
        """A causal fill serves later records, and slow channels that merely drifted together would mislead it."""
        periods = torch.arange(len(y), device=self.device).tensor_split(PERIODS)
        errors = torch.cat([torch.linalg.solve(self.inverse[rows][:, rows], self.dual[rows]) for rows in periods])
        return bool(errors.square().sum() < 0.9 * y.square().sum())

    def _predict(self, values: Tensor, variance: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, how much more doubtful than usual each row is, and the variance that filled predictors add."""
        reach, penalty, usual = self.settings[:3]
        predictors = _gather(values, rows, self.sources)
        kernel = _kernel(predictors, self.samples, reach)
        own = 2 + predictors.square().mean(1)
        novelty = ((own + penalty - ((kernel @ self.inverse) * kernel).sum(1)) / usual).clamp_min(0.5)
        wanted = rows.unsqueeze(1) + self.sources[:, 0]
        doubt = _gather(variance, rows, self.sources) + ((wanted < 0) | (wanted >= len(values)))
        slopes = self.dual @ self.samples / len(self.sources)
        return kernel @ self.dual, novelty, doubt @ slopes.square()


def _kernel(a: Tensor, b: Tensor, reach: Tensor) -> Tensor:
    return 1 + a @ b.mT / a.shape[1] + torch.exp(squared_distances(a, b) / (-2 * a.shape[1] * reach))


def _tune(grams: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    eigenvalues, vectors = torch.linalg.eigh(grams)
    penalty, _, deviance = best_penalty(eigenvalues, y @ vectors, y.new_zeros(()), len(y))
    return penalty, deviance


def _gather(table: Tensor, rows: Tensor, sources: Tensor) -> Tensor:
    """The predictors of `rows`; beyond either end of the table, the end row stands in."""
    return table[(rows.unsqueeze(1) + sources[:, 0]).clamp(0, len(table) - 1), sources[:, 1]]


def _spread(rows: Tensor, most: int) -> Tensor:
    """At most `most` of the rows, evenly spread."""
    count = min(most, len(rows))
    return rows[torch.arange(count, device=rows.device) * len(rows) // max(count, 1)]
