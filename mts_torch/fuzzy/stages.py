"""A stage is one run of one optimiser. A recipe is a generator of stages, which Lightning trains in turn."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from mts_torch.fuzzy.least_squares import FuzzyLeastSquares, Layout, Rows
from mts_torch.training.levenberg_marquardt import LevenbergMarquardt

SETTLED_STEPS = 4
SETTLED_GAIN = 0.01  # the share of the objective that those steps must remove together
FREEDOM_PRICE = 1.4  # at 1, generalised cross-validation overfits few rows


class Fitted(NamedTuple):
    """One trained network, in standardised units.

    Attributes:
        source: The stage that trained it, or "sister" for a transfer from another unit.
        layout: Its shape.
        vector: Its parameters.
        anchor: The parameters that it was pulled towards.
        alpha: The precision of its errors.
        beta: The precision of the pull.
        score: An estimate of its mean squared error on new rows.
    """

    source: str
    layout: Layout
    vector: Tensor
    anchor: Tensor
    alpha: float
    beta: float
    score: float


class Stage:
    """Training with one optimiser until `done`; `history` has each step's rmse, alpha and beta."""

    optimizer: torch.optim.Optimizer

    def __init__(self, name: str, parameters: list[Tensor], steps: int) -> None:
        self.name, self.parameters, self.steps = name, parameters, steps
        self.history: list[dict[str, float]] = []

    @property
    def done(self) -> bool:
        return len(self.history) >= self.steps

    def advance(self, step: Callable[[], Any]) -> None:
        """Take one step; `step` calls the optimiser."""
        raise NotImplementedError

    def best(self) -> Fitted:
        """The best network so far."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        parameters = [parameter.detach().clone() for parameter in self.parameters]
        state = {"parameters": parameters, "optimizer": self.optimizer.state_dict(), "history": list(self.history)}
        return {"name": self.name, **state}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for parameter, saved in zip(self.parameters, state["parameters"], strict=True):
            parameter.copy_(saved)
        self.optimizer.load_state_dict(state["optimizer"])
        self.history = list(state["history"])


Result = TypeVar("Result")
Plan = Generator[Stage, None, Result]


@dataclass(frozen=True)
class Task:
    """What a recipe is asked to fit. Tables are standardised and in time order, with NaN for gaps.

    Attributes:
        x: (rows, inputs).
        y: (rows, outputs).
        fill: The caller's values and variance for y.
        sister: Another unit's network.
        rules: The rule count, or None for the recipe's choice.
        linear: Whether consequents are linear.
        restarts: Starts for each network, or None for the recipe's choice.
        transfer: False trains on the slow rows alone.
        seed: Seeds every random choice.
    """

    x: Tensor
    y: Tensor
    fill: tuple[Tensor, Tensor] | None
    sister: tuple[Layout, Tensor] | None
    rules: int | None
    linear: bool
    restarts: int | None
    transfer: bool
    seed: int

    @property
    def slow(self) -> Tensor:
        """Which rows have every input and at least one output measured."""
        return ~(self.x.isnan().any(1) | self.y.isnan().all(1))

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def layout(self, rules: int) -> Layout:
        return Layout(self.x.shape[1], rules, self.y.shape[1], self.linear)

    def shuffled(self, chosen: Tensor) -> Tensor:
        """The indices of the chosen rows in random order."""
        rows = chosen.nonzero().squeeze(1)
        return rows[torch.randperm(len(rows), generator=self.generator(), device="cpu").to(rows.device)]

    def measured(self, index: Tensor) -> Rows:
        """Those rows, with no weight on the outputs that were not sampled."""
        y = self.y[index]
        return Rows(self.x[index], y.nan_to_num(), (~y.isnan()).to(y.dtype), torch.zeros_like(y), index)


class LeastSquaresStage(Stage):
    """Levenberg-Marquardt on a batch of starts, (starts, P), until it settles or `steps` are taken."""

    optimizer: LevenbergMarquardt

    def __init__(
        self, name: str, layout: Layout, rows: Rows, starts: Tensor, *, steps: int, anchor: Tensor, **precisions: Any
    ) -> None:
        super().__init__(name, [starts.clone(memory_format=torch.contiguous_format)], steps)
        self.layout, self.total_weight = layout, float(rows.weight.sum())
        self.optimizer = LevenbergMarquardt(
            self.parameters[0],
            FuzzyLeastSquares(layout, rows),
            anchor=anchor.expand_as(starts),
            count=rows.count,
            hidden_error=float((rows.weight * rows.doubt).sum()),
            **precisions,
        )

    @property
    def done(self) -> bool:
        latest = self.history[-SETTLED_STEPS:]
        return super().done or (len(latest) == SETTLED_STEPS and sum(step["gain"] for step in latest) < SETTLED_GAIN)

    def advance(self, step: Callable[[], Any]) -> None:
        step()
        state = self.optimizer.progress
        *starts, gain = torch.stack([state[name] for name in ("squared_error", "alpha", "beta", "gain")]).tolist()
        error, alpha, beta = min(zip(*starts, strict=True))
        self.history.append(
            {"rmse": (error / self.total_weight) ** 0.5, "alpha": alpha, "beta": beta, "gain": max(gain)}
        )

    def best(self) -> Fitted:
        optimizer, state = self.optimizer, self.optimizer.progress
        scores = cross_validated(state["squared_error"], state["freedom"], optimizer.count)
        scores = scores + optimizer.hidden_error / optimizer.count
        start = int(scores.argmin())
        numbers = torch.stack([state["alpha"], state["beta"], scores])[:, start].tolist()
        return Fitted(self.name, self.layout, self.parameters[0][start], optimizer.anchor[start], *numbers)


def cross_validated(squared_error: Tensor, freedom: Tensor, count: int) -> Tensor:
    """Generalised cross-validation: the mean squared error that new rows would show."""
    spent = (freedom / count).clamp_max(1 - 0.5 / count)
    return squared_error / count / (1 - spent) ** (2 * FREEDOM_PRICE)
