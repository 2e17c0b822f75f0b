"""The stages by which each recipe fits an imputer to standardised columns."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.cleaning.augmentation import Effort, augment, search_gaussian
from mts_torch.cleaning.mixture import Mixture, MixtureEstimate, clustered_start, fit_em, pairwise_start
from mts_torch.cleaning.series import Refiner, cells_to_hide, excerpt, interval_scales
from mts_torch.cleaning.variogram import choose_lags, variogram
from mts_torch.cleaning.windows import WindowLayout, add_sparse, fill_windows, lay_out, training_rows
from mts_torch.errors import InputError

TOL, MAX_ITER = 2e-3, 100  # the change of log-likelihood for each observed value
TRIAL_TOL = 2e-2  # more steps follow the trial
MIXTURE_ITER, FINAL_ITER = 3, 2
WARMING_ROWS, FINAL_NUMBERS = 20_000, 2**22
ROWS_A_VARIABLE = 10
MOST_GAUSSIANS, MOST_MIXED_VARIABLES = 6, 400
MIXED_ERROR = 0.97  # the share of one Gaussian's squared error that a mixture must beat


class ImputerOptions(NamedTuple):
    """As for `GaussianImputer`."""

    lags: int | str | list[int]
    causal: bool
    gaussians: int | str | None
    search: str | None
    effort: Effort
    generator: torch.Generator
    widest_window: int


class ImputerFit(NamedTuple):
    """`std_scales` multiplies each column's standard deviations; `refiner` stays unfitted for unrelated rows."""

    layout: WindowLayout
    estimate: MixtureEstimate
    refiner: Refiner
    std_scales: Tensor


def fit_paper(z: Tensor, samples: Tensor, options: ImputerOptions) -> ImputerFit:
    """`samples` counts each column's values, and is 0 for a constant column."""
    layout = lay_out(samples.clamp_max(1), [], options.causal)
    rows = layout.stack(z, training_rows(~z.isnan(), len(z), options.generator))
    if len(rows) <= rows.shape[1]:
        raise InputError(f"The paper's recipe needs more rows than its {rows.shape[1]} columns. Use the default one.")
    estimate = search_gaussian(rows, options.search or "chaotic", options.generator, options.effort)
    estimate = estimate._replace(mixture=augment(rows, estimate.mixture, options.generator, options.effort))
    return ImputerFit(layout, estimate, Refiner(options.causal, z.device), torch.ones_like(z[0]))


def fit_default(z: Tensor, samples: Tensor, options: ImputerOptions) -> ImputerFit:
    """`samples` counts each column's values, and is 0 for a constant column."""
    refiner, lags = Refiner(options.causal, z.device), []
    if options.lags:
        halves, used = variogram(z), samples > 0
        lags = _lags(options, halves[:, used], z.isnan()[:, used])
        refiner.halves = halves if lags else refiner.halves
    layout = _affordable(samples, lags, options) if options.lags == "auto" else lay_out(samples, lags, options.causal)
    std_scales = _std_inflation(samples, layout)
    if not lags and options.gaussians in ((1,) if options.lags else (1, None)):
        estimate = _single(_windows(z, layout, WARMING_ROWS, options))
        estimate = estimate if len(z) <= WARMING_ROWS else _finish(z, layout, estimate, FINAL_NUMBERS, options)
    else:
        start, errors, variances = _trial(z, layout, lags, refiner, options)
        std_scales = std_scales * interval_scales(errors, variances * std_scales.square())
        estimate = _finish(z, layout, start, FINAL_NUMBERS // 2, options)
    return ImputerFit(layout, estimate._replace(mixture=add_sparse(estimate.mixture, layout, z)), refiner, std_scales)


def _lags(options: ImputerOptions, halves: Tensor, missing: Tensor) -> list[int]:
    if isinstance(options.lags, str):
        return choose_lags(halves, missing)
    lags = options.lags if isinstance(options.lags, list) else list(range(1, options.lags + 1))
    if lags[-1] >= len(missing):
        raise InputError(f"lags reaches {lags[-1]} rows back, but x has {len(missing)}. Use fewer lags, or 'auto'.")
    return lags


def _affordable(samples: Tensor, lags: list[int], options: ImputerOptions) -> WindowLayout:
    """The layout with as many of the lags as the rows can support and EM can fit quickly."""
    widest = min(options.widest_window, int(samples[samples > 0].median()) // ROWS_A_VARIABLE)
    layouts = [lay_out(samples, lags[:count], options.causal) for count in range(len(lags), -1, -1)]
    return next((layout for layout in layouts if layout.dense <= widest), layouts[-1])


def _std_inflation(samples: Tensor, layout: WindowLayout) -> Tensor:
    """The factor on each column's std for the error of the covariance itself. Sparse columns' fits allow for theirs."""
    factors = (1 + (layout.dense - 1) / samples.clamp_min(1).double()).clamp_max(2).sqrt()
    return factors.index_fill(0, layout.columns[layout.dense :], 1)


def _windows(z: Tensor, layout: WindowLayout, most: int, options: ImputerOptions) -> Tensor:
    dense = layout.without_sparse()
    return dense.stack(z, training_rows((~z.isnan())[:, dense.columns.unique()], most, options.generator))


def _single(windows: Tensor, tol: float = TOL) -> MixtureEstimate:
    return fit_em(windows, pairwise_start(windows), max_iter=MAX_ITER, tol=tol)


def _finish(
    z: Tensor, layout: WindowLayout, start: MixtureEstimate, numbers: int, options: ImputerOptions
) -> MixtureEstimate:
    """A few more steps, on rows and cells that the start was not given."""
    windows = _windows(z, layout, max(numbers // layout.dense, WARMING_ROWS), options)
    steps = FINAL_ITER if len(z) <= WARMING_ROWS else 1
    return start._replace(mixture=fit_em(windows, start.mixture, max_iter=steps, tol=TOL).mixture)


def _trial(
    z: Tensor, layout: WindowLayout, lags: list[int], refiner: Refiner, options: ImputerOptions
) -> tuple[MixtureEstimate, Tensor, Tensor]:
    """Hide some values, and let their fills choose the mixture and fit the refiner.

    Returns:
        The mixture, the errors of those fills (NaN elsewhere), and the variances claimed for them.
    """
    rows = excerpt(z, max(lags, default=0))
    hidden = torch.zeros_like(rows, dtype=torch.bool)
    dense = layout.without_sparse().columns.unique()
    hidden[:, dense] = cells_to_hide(rows[:, dense], options.generator)
    truth, rows = rows.masked_fill(~hidden, torch.nan), rows.masked_fill(hidden, torch.nan)
    tried = []
    for estimate in _candidates(_windows(rows, layout, len(rows), options), options):
        fills, variances = fill_windows(add_sparse(estimate.mixture, layout, z), layout, rows, spread=True)
        error = float((truth - fills).square().nansum())
        tried.append((error if len(estimate.mixture.weights) > 1 else MIXED_ERROR * error, estimate, fills, variances))
    _, estimate, fills, variances = min(tried, key=lambda trial: trial[0])
    if lags:
        refiner.reaches = layout.reaches(z.shape[1])
        refiner.fit(rows, truth, fills, variances, lags)
    return estimate, truth - fills, variances


def _candidates(windows: Tensor, options: ImputerOptions) -> list[MixtureEstimate]:
    single, width = _single(windows, TRIAL_TOL), windows.shape[1]
    if isinstance(options.gaussians, int):
        return [_mixed(windows, single.mixture, options.gaussians, options) if options.gaussians > 1 else single]
    count = min(MOST_GAUSSIANS, len(windows) // (ROWS_A_VARIABLE * (width + 2)), MOST_MIXED_VARIABLES // width)
    return [single, _mixed(windows, single.mixture, count, options)] if count > 1 else [single]


def _mixed(windows: Tensor, single: Mixture, gaussians: int, options: ImputerOptions) -> MixtureEstimate:
    start = clustered_start(single.complete(windows), single, gaussians, options.generator)
    # Narrow windows are cheap, and have no neighbours to tell the regimes apart sooner.
    return fit_em(windows, start, max_iter=max(MIXTURE_ITER, 300 // (windows.shape[1] + 4)), tol=TOL)
