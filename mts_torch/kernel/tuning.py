"""Learning kernel hyperparameters, as a stage of a plan."""

from collections.abc import Callable, Generator
from typing import Any

import torch
from torch import Tensor

from mts_torch.training.stages import Stage


class Descent(Stage):
    """A run of L-BFGS. The rows are few, so every process takes the same steps.

    Args:
        parameters: What it changes in place.
        descent: Pauses between steps, and ends by saying whether each problem converged.
        steps: The most steps for each problem.
        figures: Gives what to log.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        descent: Generator[None, None, Tensor],
        steps: int,
        figures: Callable[[], dict[str, float]],
    ) -> None:
        super().__init__("kernel", parameters, steps)
        self._descent, self._figures = descent, figures

    @property
    def done(self) -> bool:
        return bool(self.history) and "converged" in self.history[-1]

    @property
    def converged(self) -> bool:
        """Whether every problem settled within its steps."""
        return bool(self.history[-1]["converged"])

    def advance(self) -> None:
        try:
            next(self._descent)
            self.history.append({})
        except StopIteration as end:
            self.history.append({"converged": bool(end.value.all())})

    @torch.no_grad()
    def figures(self) -> dict[str, float]:
        return self._figures()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["history"] and "converged" in state["history"][-1]:
            super().load_state_dict(state)
            return
        for _ in state["history"]:  # a few steps, which rebuild the curvature that L-BFGS had gathered
            self.advance()
