"""An ensemble of LSSVMs that follows a process as its labels arrive (after Shi & Cheng 2017)."""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mts_torch.kernel.bias_filter import BiasFilter
from mts_torch.kernel.experts import Experts, PLSExperts
from mts_torch.kernel.gates import SPACINGS, Gate, Sample, SampleTests, ShiftGate, Thresholds
from mts_torch.kernel.inputs import as_labelled, as_times, as_training, later_times
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.kernel.preparation import select_inputs, smooth
from mts_torch.numerics.checks import (
    as_rows,
    by_name,
    check_choice,
    check_count,
    check_positive,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.derivatives import not_differentiable
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.precision import precise

EXTRA_STATE = ("flat", "timed", "names", "outcomes")  # saved beside the tensors
MOST_CLUSTERS = 8
ROOM = 1.5  # automatic clusters hold this many times the training rows, since they are never equal


class EnsembleRecipe(NamedTuple):
    """The parts of an ensemble."""

    smooths: bool
    inputs: int | None
    clusters: int | None
    experts: type[Experts]
    drifts: bool
    tests_samples: bool
    bias_gains: tuple[float, ...]


RECIPES = {
    "default": EnsembleRecipe(
        smooths=False,
        inputs=None,
        clusters=None,
        experts=Experts,
        drifts=True,
        tests_samples=False,
        bias_gains=(0.0, 0.1, 0.3, 0.7),
    ),
    "paper": EnsembleRecipe(
        smooths=True, inputs=5, clusters=3, experts=PLSExperts, drifts=False, tests_samples=True, bias_gains=(0.0,)
    ),
}


class LSSVMEnsemble(FittedModule):
    """Predicts the next row, then learns its label. Without `times`, the order of the rows is their time.

    The default is one LSSVM with a drift kernel and a bias filter. It tunes again as labels accumulate, and holds
    back an outlier in y until the next two confirm it. With more training rows than `capacity` it has an expert for
    each fuzzy cluster, weighted by squared memberships. `recipe="paper"` smooths the training rows, selects inputs by
    PLS, combines three experts by PLS and learns only the samples that pass its outlier, error and novelty tests.

    Args:
        clusters: The number of experts; fewer if a cluster would have under 3 rows.
        inputs: Keep this many columns, chosen by PLS. The default keeps all, the paper 5.
        capacity: The most rows that an expert holds; the oldest leave first.
        smooth: Whether to smooth the training rows with a five-point cubic. The paper does.
        tolerance: For the paper's error test: the relative error up to which a sample only enters the buffer.
        buffer: The length of the paper's buffer; 0 for none.
        outlier: For the paper's outlier test: a sample is discarded if its nearest centre is farther than this many
            times the mean distance between centres.
        novelty: For the paper's novelty test: a sample is added if its nearest row is farther than this many times
            the `spacing`. Otherwise it replaces that row.
        spacing: The mean distance from a held row to its "nearest" one, or as published to "all" the others.
        width: Of every expert, as for `LSSVM`.
        gamma: Likewise.
        recipe: "default" or "paper".
        seed: Of the clusters and the experts.
        device: Where to compute.

    Attributes:
        columns: The columns of x in use.
        outcomes: What the last `update` did with each row: "added", "replaced", "buffered", "discarded" (an outlier
            in x), "held" (an outlier in y) or "skipped" (missing values).
    """

    columns: Tensor
    last_row: Tensor  # of x in training, which fixes the columns that later rows must have
    clock: Tensor  # the next row's time, or with `times` the latest, (1, 1)
    experts: Experts
    gate: Gate
    bias: BiasFilter

    def __init__(
        self,
        *,
        clusters: int | None = None,
        inputs: int | None = None,
        capacity: int = 2000,
        smooth: bool | None = None,
        tolerance: float = 0.012,
        buffer: int = 10,
        outlier: float = 1.0,
        novelty: float = 1.0,
        spacing: str = "nearest",
        width: float | None = None,
        gamma: float | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.clusters = optional(check_count, "clusters", clusters)
        self.inputs = optional(check_count, "inputs", inputs)
        self.capacity, self.buffer = check_count("capacity", capacity), check_count("buffer", buffer, least=0)
        self.smooth, self.tolerance = smooth, check_positive("tolerance", tolerance)
        self.outlier, self.novelty = check_positive("outlier", outlier), check_positive("novelty", novelty)
        self.spacing = check_choice("spacing", spacing, SPACINGS)
        expert = LSSVM(width=width, gamma=gamma)  # which checks them
        self.width, self.gamma = expert.width, expert.gamma
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.names: list[str] | None = None
        self.register_fitted("last_row", "clock")
        self.register_fitted("columns", dtype=torch.long)
        self.flat, self.timed = True, False
        self.outcomes: list[str] = []
        self.experts, self.gate, self.bias = self._parts(outputs=0)

    @not_differentiable
    @job
    @torch.inference_mode(False)
    def fit(self, x: Any, y: Any, *, times: Any = None) -> Self:
        """Fit to x, (rows, columns), and y, (rows,) or (rows, outputs). NaN is not sampled.

        Rows are oldest first, unless `times` gives a number or a datetime for each. The default recipe leaves out a
        lone label that is far from what all the others imply.
        """
        recipe, names, timed = RECIPES[self.recipe], column_names(x), times is not None
        x, y, flat, usable = as_training(self, x, y)
        times = as_times(self, times if timed else usable.cumsum(0) - 1, x).detach()
        order = times[:, 0].argsort(stable=True)
        x, y, times = (table[order[usable[order]]] for table in (x, y, times))
        if recipe.smooths if self.smooth is None else self.smooth:
            x, y = smooth(x), smooth(y)
        columns = select_inputs(x, y, self.inputs or recipe.inputs or x.shape[1])
        enough = 1 if len(x) <= self.capacity else min(math.ceil(ROOM * len(x) / self.capacity), MOST_CLUSTERS)
        experts, gate, bias = self._parts(y.shape[1])
        experts.fit(x[:, columns], y, times, self.clusters or recipe.clusters or enough)
        self.experts, self.gate, self.bias = experts, gate, bias
        self.columns, self.last_row, self.clock = columns, x[-1].clone(), times[-1:] + (not timed)
        self.flat, self.timed, self.names, self.outcomes = flat, timed, names, []
        return self

    @job
    def forward(self, x: Any, *, times: Any = None) -> Tensor:
        """Estimates for x, (..., columns), as (...) or (..., outputs), at `times` or else as if each row came next."""
        x = as_rows(self, x, self.last_row, self.names)
        rows = x.reshape(-1, x.shape[-1])[:, self.columns]
        times = self.clock if times is None else later_times(self, times, rows, self.timed)
        estimates = self.experts(rows, times) + self.bias.offset
        return estimates.reshape(x.shape[:-1] if self.flat else (*x.shape[:-1], len(self.bias.offset)))

    predict = forward

    @not_differentiable
    @precise
    @torch.inference_mode(False)
    @torch.no_grad()
    def update(self, x: Any, y: Any, *, times: Any = None) -> Self:
        """Take in labelled rows, oldest first, or one row. Several at once give the same as one at a time."""
        x, y = as_labelled(self, by_name(x, self.names), y, self.last_row, len(self.bias.offset))
        times = later_times(self, times, x, self.timed).detach()
        self.outcomes = []
        for row, target, time in zip(x[:, None, self.columns], y[:, None], times[:, None], strict=True):
            if row.isnan().any() or target.isnan().all():
                self.outcomes.append("skipped")
            else:
                sample = Sample(row, target, time if self.timed else self.clock)
                self.outcomes.append(self.gate.offer(sample, self.experts, self.bias))
                self.clock = self.clock.maximum(time) if self.timed else self.clock + 1
        return self

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in EXTRA_STATE}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.flat, self.timed, self.names, self.outcomes = (state[name] for name in EXTRA_STATE)

    def _parts(self, outputs: int) -> tuple[Experts, Gate, BiasFilter]:
        recipe, device = RECIPES[self.recipe], self.device
        options = {name: getattr(self, name) for name in ("capacity", "width", "gamma", "recipe", "seed")}
        make_model = partial(LSSVM, **options, device=device)
        thresholds = Thresholds(*(getattr(self, name) for name in Thresholds._fields))
        gate = SampleTests(device, thresholds) if recipe.tests_samples else ShiftGate(device, outputs)
        return recipe.experts(device, make_model, recipe.drifts), gate, BiasFilter(device, recipe.bias_gains, outputs)
