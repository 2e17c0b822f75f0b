"""What a recipe is asked to fit, and the stages that train its networks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mts_torch.fuzzy.least_squares import FuzzyLeastSquares, Layout, Rows
from mts_torch.training.levenberg_marquardt import LevenbergMarquardt
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Stage

# A stage has settled once that many steps together remove less than that share of the objective.
SETTLED = (4, 0.01)
SETTLED_SOONER = (3, 0.015)  # for costly steps
SETTLED_AT_ONCE = (1, 0.002)  # where alpha and beta are fixed, so that no update of theirs is still to come
COSTLY = 1e8  # rows x parameters^2
SHUFFLED_ROWS = 2**16  # more than any stage takes as a sample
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


class NetworkStage(Stage):
    """Trains networks; `history` has each step's rmse, alpha and beta."""

    def best(self) -> Fitted:
        """The best network so far."""
        raise NotImplementedError

    def figures(self) -> dict[str, float]:
        last = self.history[-1]
        return {"train_rmse": last["rmse"], "alpha": last["alpha"], "beta": last["beta"]}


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
        ranks: The processes that share the work.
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
    ranks: Ranks

    @cached_property
    def slow(self) -> Tensor:
        """Which rows have every input and at least one output measured."""
        return ~(self.x.sum(1).isnan() | self.y.isnan().all(1))

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def layout(self, rules: int) -> Layout:
        return Layout(self.x.shape[1], rules, self.y.shape[1], self.linear)

    def shuffled(self, chosen: Tensor) -> Tensor:
        """The indices of the chosen rows: a random draw, then any others in time order, which is quicker to copy."""
        rows = chosen.nonzero().squeeze(1)
        order = torch.randperm(len(rows), generator=self.generator(), device="cpu")
        drawn = rows[order[:SHUFFLED_ROWS].to(rows.device)]
        return torch.cat([drawn, chosen.index_fill(0, drawn, False).nonzero().squeeze(1)])

    def measured(self, index: Tensor) -> Rows:
        """Those rows, with no weight on the outputs that were not sampled."""
        x, y = self.x.index_select(0, index), self.y[index]
        return Rows(x, y.nan_to_num(), (~y.isnan()).to(y.dtype), torch.zeros_like(y), index, self.ranks)


class LeastSquaresStage(NetworkStage):
    """Levenberg-Marquardt on a batch of starts, (starts, P), until it settles or `steps` are taken."""

    optimizer: LevenbergMarquardt

    def __init__(
        self, name: str, layout: Layout, rows: Rows, starts: Tensor, *, steps: int, anchor: Tensor, **precisions: Any
    ) -> None:
        super().__init__(name, [starts.clone(memory_format=torch.contiguous_format)], steps)
        self.layout, self.total_weight = layout, float(rows.weight.sum())
        problem = FuzzyLeastSquares(layout, rows)
        self.optimizer = LevenbergMarquardt(
            self.parameters[0],
            problem,
            reduce=problem.shards.all_reduce,
            ranks=rows.ranks,
            anchor=anchor.expand_as(starts),
            count=rows.count,
            hidden_error=float((rows.weight * rows.doubt).sum()),
            **precisions,
        )
        learning = SETTLED_SOONER if is_costly(layout, rows) else SETTLED
        self.settled = learning if self.optimizer.learn_precisions else SETTLED_AT_ONCE

    @property
    def done(self) -> bool:
        steps, gain = self.settled
        latest = self.history[-steps:]
        return super().done or (len(latest) == steps and sum(step["gain"] for step in latest) < gain)

    def advance(self) -> None:
        self.optimizer.step()
        latest = self.optimizer.latest
        error, alpha, beta = min(zip(latest["squared_error"], latest["alpha"], latest["beta"], strict=True))
        self.history.append(
            {"rmse": (error / self.total_weight) ** 0.5, "alpha": alpha, "beta": beta, "gain": max(latest["gain"])}
        )

    def best(self) -> Fitted:
        optimizer, state = self.optimizer, self.optimizer.progress
        scores = cross_validated(state["squared_error"], state["freedom"], optimizer.count)
        scores = scores + optimizer.hidden_error / optimizer.count
        start = int(scores.argmin())
        numbers = torch.stack([state["alpha"], state["beta"], scores])[:, start].tolist()
        return Fitted(self.name, self.layout, self.parameters[0][start], optimizer.anchor[start], *numbers)


def is_costly(layout: Layout, rows: Rows) -> bool:
    """Whether a step takes long enough that the last per cent of error is not worth it."""
    return len(rows) * layout.size**2 > COSTLY


def cross_validated(squared_error: Tensor, freedom: Tensor, count: int) -> Tensor:
    """Generalised cross-validation: the mean squared error that new rows would show."""
    spent = (freedom / count).clamp_max(1 - 0.5 / count)
    return squared_error / count / (1 - spent) ** (2 * FREEDOM_PRICE)
