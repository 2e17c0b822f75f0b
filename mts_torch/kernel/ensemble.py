"""An ensemble of LSSVMs that follows a process as its labels arrive (after Shi & Cheng 2017)."""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mts_torch.kernel.bias_filter import BiasFilter
from mts_torch.kernel.experts import Experts, PLSExperts
from mts_torch.kernel.gates import Gate, Sample, SampleTests, ShiftGate
from mts_torch.kernel.inputs import as_labelled, as_training
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.kernel.preparation import select_inputs, smooth
from mts_torch.numerics.checks import as_rows, check_count, check_positive, check_recipe
from mts_torch.numerics.module import Device, FittedModule

MOST_CLUSTERS = 8
ROOM = 1.5  # automatic clusters hold this many times the training rows, since they are never equal


class Recipe(NamedTuple):
    """The parts of an ensemble."""

    smooths: bool
    inputs: int | None
    clusters: int | None
    experts: type[Experts]
    drifts: bool
    tests_samples: bool
    bias_gains: tuple[float, ...]


RECIPES = {
    "default": Recipe(
        smooths=False,
        inputs=None,
        clusters=None,
        experts=Experts,
        drifts=True,
        tests_samples=False,
        bias_gains=(0.0, 0.1, 0.3, 0.7),
    ),
    "paper": Recipe(
        smooths=True, inputs=5, clusters=3, experts=PLSExperts, drifts=False, tests_samples=True, bias_gains=(0.0,)
    ),
}


class LSSVMEnsemble(FittedModule):
    """Predicts the next row, then learns its label. The order of the rows is their time.

    The default is one LSSVM with a drift kernel and a bias filter. It tunes again as labels accumulate, and holds
    back a wild label until the next two confirm it. With more training rows than `capacity` it has an expert for each
    fuzzy cluster, weighted by squared memberships. `recipe="paper"` smooths the training rows, selects inputs by PLS,
    combines three experts by PLS and learns only the samples that pass its outlier, error and novelty tests.

    Args:
        clusters: The number of experts; fewer if a cluster would have under 3 rows.
        inputs: Keep this many columns, chosen by PLS. The default keeps all, the paper 5.
        capacity: The most rows that an expert holds; the oldest leave first.
        smooth: Whether to smooth the training rows with a five-point cubic. The paper does.
        tolerance: For the paper's error test: the relative error up to which a sample only enters the buffer.
        buffer: The length of the paper's buffer; 0 for none.
        recipe: "default" or "paper".
        seed: Of the clusters and the experts.
        device: Where to compute.

    Attributes:
        columns: The columns of x in use.
        outcomes: What the last `update` did with each row: "added", "replaced", "buffered", "discarded" (an outlier
            in x), "held" (a wild label) or "skipped" (missing values).
    """

    columns: Tensor
    last_row: Tensor  # of x in training, which fixes the columns that later rows must have
    clock: Tensor  # the next row's time, (1, 1)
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
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        check_recipe(recipe, RECIPES)
        check_count(clusters=clusters, inputs=inputs, capacity=capacity or 0, buffer=buffer or None)
        check_positive(tolerance=tolerance)
        self.clusters, self.inputs, self.capacity, self.smooth = clusters, inputs, capacity, smooth
        self.tolerance, self.buffer, self.recipe, self.seed = tolerance, buffer, recipe, seed
        self.register_fitted("last_row", "clock")
        self.register_fitted("columns", dtype=torch.long)
        self.flat = True
        self.outcomes: list[str] = []
        self.experts, self.gate, self.bias = self._parts(outputs=0)

    def fit(self, x: Any, y: Any) -> Self:
        """Fit to x, (rows, columns), and y, (rows,) or (rows, outputs), oldest first. NaN is not sampled."""
        recipe = RECIPES[self.recipe]
        x, y, flat, usable = as_training(self, x, y)
        x, y = x[usable], y[usable]
        if recipe.smooths if self.smooth is None else self.smooth:
            x, y = smooth(x), smooth(y)
        columns = select_inputs(x, y, self.inputs or recipe.inputs or x.shape[1])
        enough = 1 if len(x) <= self.capacity else min(math.ceil(ROOM * len(x) / self.capacity), MOST_CLUSTERS)
        times = torch.arange(len(x) + 1, dtype=x.dtype, device=self.device).unsqueeze(1)
        experts, gate, bias = self._parts(y.shape[1])
        experts.fit(x[:, columns], y, times[:-1], self.clusters or recipe.clusters or enough)
        self.experts, self.gate, self.bias = experts, gate, bias
        self.columns, self.last_row, self.clock = columns, x[-1].clone(), times[-1:].clone()
        self.flat, self.outcomes = flat, []
        return self

    def forward(self, x: Any) -> Tensor:
        """Estimates for x, (..., columns), as (...) or (..., outputs), each as if its row came next."""
        x = as_rows(self, x, self.last_row)
        estimates = self.experts(x.reshape(-1, x.shape[-1])[:, self.columns], self.clock) + self.bias.offset
        return estimates.reshape(x.shape[:-1] if self.flat else (*x.shape[:-1], len(self.bias.offset)))

    predict = forward

    @torch.no_grad()
    def update(self, x: Any, y: Any) -> Self:
        """Take in labelled rows, oldest first, or one row. Several at once give the same as one at a time."""
        x, y = as_labelled(self, x, y, self.last_row, len(self.bias.offset))
        self.outcomes = []
        for row, target in zip(x[:, self.columns].unsqueeze(1), y.unsqueeze(1), strict=True):
            if row.isnan().any() or target.isnan().all():
                self.outcomes.append("skipped")
            else:
                self.outcomes.append(self.gate.offer(Sample(row, target, self.clock), self.experts, self.bias))
                self.clock = self.clock + 1
        return self

    def get_extra_state(self) -> dict[str, Any]:
        return {"flat": self.flat, "outcomes": self.outcomes}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.flat, self.outcomes = state["flat"], state["outcomes"]

    def _parts(self, outputs: int) -> tuple[Experts, Gate, BiasFilter]:
        recipe, device = RECIPES[self.recipe], self.device
        make_model = partial(LSSVM, capacity=self.capacity, recipe=self.recipe, seed=self.seed, device=device)
        gate = SampleTests(device, self.tolerance, self.buffer) if recipe.tests_samples else ShiftGate(device, outputs)
        return recipe.experts(device, make_model, recipe.drifts), gate, BiasFilter(device, recipe.bias_gains, outputs)
