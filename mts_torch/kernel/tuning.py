"""Learning kernel parameters, as a stage of a plan."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mts_torch.training.lbfgs import minimising
from mts_torch.training.stages import Stage


class KernelStage(Stage):
    """L-BFGS on each objective in turn, in place. The rows are few, so every process takes the same steps.

    Args:
        objectives: Modules whose `forward` gives a scalar loss.
        batches: The arguments of each.
        steps: The most steps for each.
        tolerance: The gain in loss below which it stops.
        precisions: Gives alpha and beta, for the log.
    """

    def __init__(
        self,
        objectives: Sequence[nn.Module],
        batches: Sequence[Sequence[Tensor]],
        *,
        steps: int,
        tolerance: float,
        precisions: Callable[[], dict[str, float]] = dict,
    ) -> None:
        super().__init__("kernel", [part for objective in objectives for part in objective.parameters()], steps)
        self.losses = [partial(objective, *batch) for objective, batch in zip(objectives, batches, strict=True)]
        self.precisions = precisions
        self._steps = _in_turn(objectives, self.losses, steps, tolerance)

    @property
    def done(self) -> bool:
        return bool(self.history) and "converged" in self.history[-1]

    @property
    def converged(self) -> bool:
        """Whether every objective settled within its steps."""
        return bool(self.history[-1]["converged"])

    def advance(self) -> None:
        try:
            next(self._steps)
            self.history.append({})
        except StopIteration as end:
            self.history.append({"converged": end.value})

    @torch.no_grad()
    def figures(self) -> dict[str, float]:
        return {"train_loss": sum(float(loss()) for loss in self.losses), **self.precisions()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["history"] and "converged" in state["history"][-1]:
            super().load_state_dict(state)
            return
        for _ in state["history"]:  # a few steps, which rebuild the curvature that L-BFGS had gathered
            self.advance()


def _in_turn(
    objectives: Sequence[nn.Module], losses: Sequence[Callable[[], Tensor]], steps: int, tolerance: float
) -> Generator[None, None, bool]:
    converged = True
    for objective, loss in zip(objectives, losses, strict=True):
        converged &= yield from minimising(loss, objective.parameters(), steps=steps, tolerance=tolerance)
    return converged
