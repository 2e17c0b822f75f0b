"""Fill the gaps in a table from what the rest of it says."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mts_torch.cleaning.augmentation import SEARCHES, Effort, chain_draws
from mts_torch.cleaning.fitting import ImputerOptions, fit_default, fit_paper
from mts_torch.cleaning.mixture import Mixture, normal
from mts_torch.cleaning.series import Refiner
from mts_torch.cleaning.spikes import spike_limits, without_spikes
from mts_torch.cleaning.windows import WindowLayout, draw_windows, fill_windows
from mts_torch.errors import InputError
from mts_torch.numerics.checks import (
    as_gappy_rows,
    as_table,
    check_choice,
    check_count,
    check_sampled,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.derivatives import not_differentiable
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.unmapped import unmapped

RECIPES = {"default": fit_default, "paper": fit_paper}


class Filled(NamedTuple):
    """A completed table and each cell's standard deviation: 0 where observed, NaN if its column had one sample."""

    values: Tensor
    std: Tensor


class GaussianImputer(FittedModule):
    """Fills gaps with their conditional means under Gaussians fitted by EM. Observed values never change.

    Args:
        lags: 0 treats rows as unrelated. For evenly spaced rows in time order: "auto", the number of neighbouring rows
            to use, or a list of distances such as [1, 24]. Unless `causal`, fills then read later rows too, and
            pass over a tag's lone spikes.
        causal: A fill reads only its own row and earlier ones. Fit on an earlier span to keep the future out entirely.
        gaussians: How many to mix, or "auto" to mix if that fills hidden values better. By default 1 with `lags=0`,
            which is several times quicker, and otherwise "auto".
        search: For the paper's recipe: "chaotic" (the default), or its baselines "genetic" and "em".
        candidates: For the paper's recipe: in a generation of the search; 50 by default.
        generations: For the paper's recipe: the most generations, or iterations of EM; 120 by default.
        burn_in: For the paper's recipe: the steps of the chain that are discarded; 50 by default.
        draws: For the paper's recipe: the steps that follow, whose draws a fill averages; 100 by default.
        recipe: "paper" searches for one Gaussian, runs data augmentation from it, and averages its draws.
        seed: Of the starts, the hidden values and the draws.
        device: Where to compute.

    Attributes:
        lags_used: The distances, in rows, that windows reach.
        history: The log-likelihood of the standardised table at each iteration.
        converged: Whether it had settled.
    """

    weights: Tensor
    window_means: Tensor
    window_covariances: Tensor
    window_columns: Tensor
    window_lags: Tensor
    std_scales: Tensor
    spike_limits: Tensor
    history: list[float]
    converged: bool
    _widest_window = 128  # variables, up to which "auto" stacks neighbouring rows

    def __init__(
        self,
        lags: int | str | Sequence[int] = 0,
        *,
        causal: bool = False,
        gaussians: int | str | None = None,
        search: str | None = None,
        candidates: int | None = None,
        generations: int | None = None,
        burn_in: int | None = None,
        draws: int | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.lags, self.causal = _check_lags(lags), bool(causal)
        self.gaussians = "auto" if gaussians == "auto" else optional(check_count, "gaussians", gaussians)
        self.search = None if search is None else check_choice("search", search, SEARCHES)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        if recipe == "paper" and (self.lags or self.gaussians not in (None, 1)):
            raise InputError("The paper's recipe has one Gaussian and no lags. Leave those options out, or the recipe.")
        if recipe != "paper" and search not in (None, "em"):
            raise InputError(f"search={search!r} belongs to the paper's recipe. Add recipe='paper'.")
        self.candidates = None if candidates is None else check_count("candidates", candidates, 2)
        self.generations = optional(check_count, "generations", generations)
        self.burn_in = None if burn_in is None else check_count("burn_in", burn_in, 0)
        self.draws = None if draws is None else check_count("draws", draws, 2)
        if recipe != "paper" and (given := self._given_effort()):
            raise InputError(f"{next(iter(given))} belongs to the paper's recipe. Add recipe='paper'.")
        self.scaler, self.refiner = Scaler(device), Refiner(self.causal, device)
        self.register_fitted("weights", "window_means", "window_covariances", "std_scales", "spike_limits")
        self.register_fitted("window_columns", "window_lags", dtype=torch.long)
        self.names: list[str] | None = None
        self.history, self.converged = [], False

    @not_differentiable
    @job
    def fit(self, x: Any) -> Self:
        """Learn from x, (rows, columns) with NaN for gaps."""
        names, x = column_names(x), as_table(self, x)
        check_sampled(x, "x", names)
        # Without later rows, a spike cannot be told from a step.
        limits = spike_limits(x) if self.lags and not self.causal else x.new_empty(0)
        x = without_spikes(x, limits) if len(limits) else x
        scaler = Scaler(self.device).fit(x)
        z, samples = scaler(x), (~x.isnan()).sum(0)
        del x  # it may be a copy
        # Constant columns need no model. If all are, the first stands in for one.
        modelled = scaler.std > 0
        modelled[0] |= ~modelled.any()
        effort = Effort(**self._given_effort())
        options = ImputerOptions(
            self.lags, self.causal, self.gaussians, self.search, effort, self._generator(), self._widest_window
        )
        fit = RECIPES[self.recipe](z, samples * modelled, options)
        self.weights, self.window_means, self.window_covariances = fit.estimate.mixture
        self.window_columns, self.window_lags = fit.layout.columns, fit.layout.lags
        self.std_scales = torch.where(samples > 1, fit.std_scales, torch.nan)
        self.history, self.converged = fit.estimate.history, fit.estimate.converged
        self.scaler, self.refiner, self.names = scaler, fit.refiner, names
        self.spike_limits = torch.where(scaler.std > 0, limits / scaler.std, torch.inf) if len(limits) else limits
        return self

    @job
    def forward(self, x: Any) -> Tensor:
        """x, (..., rows, columns) or one row, with its gaps filled. Differentiable in x."""
        return self._fill(self._rows(x), spread=False)[0]

    def transform(self, x: Any) -> Tensor:
        """x with its gaps filled."""
        return self(x)

    @job
    def fill(self, x: Any) -> Filled:
        """x with its gaps filled, and how sure each fill is. 1.645 std either side is a 90% interval."""
        return Filled(*self._fill(self._rows(x), spread=True))

    @not_differentiable
    @job
    def sample(self, x: Any, draws: int = 5, *, seed: int | None = None) -> Tensor:
        """Plausible completions of x for multiple imputation, (draws, *x.shape). They scatter as `fill` says."""
        x, draws, generator = self._rows(x).detach(), check_count("draws", draws), self._generator(seed)
        if self.recipe == "paper":
            return torch.where(x.isnan(), self.scaler.inverse(torch.stack(list(self._chain(x, draws, generator)))), x)
        values, std = self._fill(x, spread=True)

        def noise(like: Tensor) -> Tensor:
            return self.refiner.persist(normal(like, generator))

        scatter = [draw_windows(self._mixture(), self._layout(), z, draws, noise) for z in self._tables(x)]
        return values + torch.stack(scatter, 1).view(draws, *x.shape) * std.nan_to_num()

    @property
    def lags_used(self) -> list[int]:
        return self.window_lags[self.window_lags > 0].unique().tolist()

    @property
    def mixture(self) -> Mixture:
        """The Gaussians of one row, in the units of x. Under the paper's recipe, the states of the chain."""
        columns = torch.arange(len(self.scaler.std), device=self.device)
        spread = self.scaler.std * (
            (self.window_columns.unsqueeze(1) == columns) & (self.window_lags == 0).unsqueeze(1)
        )
        means = self.scaler.mean + self.window_means @ spread
        return Mixture(self.weights, means, spread.T @ self.window_covariances @ spread)

    @property
    def mean(self) -> Tensor:
        """(columns,), in the units of x."""
        return self.mixture.pooled().means[0]

    @property
    def covariance(self) -> Tensor:
        """(columns, columns), in the units of x."""
        return self.mixture.pooled().covariances[0]

    def get_extra_state(self) -> dict[str, Any]:
        return {"names": self.names, "history": self.history, "converged": self.converged}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.names, self.history, self.converged = state["names"], state["history"], state["converged"]

    def _rows(self, x: Any) -> Tensor:
        return as_gappy_rows(self, x, self.scaler.mean, self.names)

    def _tables(self, x: Tensor) -> Tensor:
        """Standardised, as (series, rows, columns). Unrelated rows make one series."""
        rows = x.shape[-2] if x.ndim > 1 and self.refiner.is_fitted else x.shape[:-1].numel()
        return self.scaler(x).reshape(-1, rows, x.shape[-1])

    def _fill(self, x: Tensor, spread: bool) -> list[Tensor]:
        """One row is made a table, or `torch.vmap` would pass its neighbours off as a series."""
        return [part.view(x.shape) for part in unmapped(partial(self._fill_rows, spread=spread), torch.atleast_2d(x))]

    def _fill_rows(self, x: Tensor, spread: bool) -> tuple[Tensor, ...]:
        """The filled values, and their std if `spread`."""
        missing = x.isnan()
        if not missing.any():
            return (x.clone(), torch.zeros_like(x)) if spread else (x.clone(),)
        if self.recipe == "paper":
            fills, variances = self._average(x)
        else:
            tables = [self._fill_table(z, spread) for z in self._tables(x)]
            fills, variances = tables[0] if len(tables) == 1 else map(torch.cat, zip(*tables, strict=True))
        values = torch.where(missing, fills.view(x.shape).mul_(self.scaler.std).add_(self.scaler.mean), x)
        if not spread:
            return (values,)
        # The root of 0 has no slope. A constant column gets its 0 back from its scale.
        std = variances.view(x.shape).masked_fill_(~missing | (self.scaler.std == 0), 1).sqrt_()
        return values, (std * (self.scaler.std * self.std_scales)).masked_fill_(~missing, 0)

    def _fill_table(self, z: Tensor, spread: bool) -> tuple[Tensor, Tensor]:
        z = without_spikes(z, self.spike_limits) if self.refiner.is_fitted and not self.causal else z
        fills, variances = fill_windows(self._mixture(), self._layout(), z, spread or self.refiner.is_fitted)
        if self.refiner.is_fitted:
            self.refiner(z, fills, variances)
        return fills, variances

    def _chain(self, x: Tensor, draws: int, generator: torch.Generator) -> Iterator[Tensor]:
        """Standardised completions of x."""
        for z in chain_draws(self._mixture(), self._tables(x)[0], self.window_columns, draws, generator):
            yield z.view(x.shape)

    def _average(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the chain's completions."""
        total, squares, draws = torch.zeros_like(x), torch.zeros_like(x), len(self.weights)
        for draw in self._chain(x, draws, self._generator()):
            total, squares = total + draw, squares + draw.square()
        return total / draws, (squares - total.square() / draws).clamp_min(0) / (draws - 1)

    def _given_effort(self) -> dict[str, int]:
        return {name: value for name in Effort._fields if (value := getattr(self, name)) is not None}

    def _mixture(self) -> Mixture:
        return Mixture(self.weights, self.window_means, self.window_covariances)

    def _layout(self) -> WindowLayout:
        return WindowLayout(self.window_columns, self.window_lags, len(self.window_columns))

    def _generator(self, seed: int | None = None) -> torch.Generator:
        return torch.Generator("cpu").manual_seed(self.seed if seed is None else check_seed(seed))


def _check_lags(lags: Any) -> int | str | list[int]:
    if isinstance(lags, str):
        return check_choice("lags", lags, ["auto"])
    if isinstance(lags, Sequence):
        return sorted({check_count("each of lags", lag) for lag in lags})
    return check_count("lags", lags, least=0)
