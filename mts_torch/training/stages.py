"""A stage is one run of one optimiser. A plan is a generator of stages, which go on from each other's results.

Plans are deterministic, so running one again over its saved stages restores everything between them.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import torch
from torch import Tensor


class Stage:
    """Steps that change `parameters` until `done`.

    Attributes:
        history: The figures of each step so far.
        epoch_steps: The most steps in an epoch, which costs Lightning about as much as one small step.
        autocast: The Trainer's mixed precision, if any. Only stages that train float32 networks heed it.
        preview: Given the stage after a step, leaves the plan's model usable as far as it is trained.
    """

    epoch_steps = 10
    autocast: torch.dtype | None = None
    optimizer: torch.optim.Optimizer | None = None

    def __init__(self, name: str, parameters: list[Tensor], steps: int) -> None:
        self.name, self.parameters, self.steps = name, parameters, steps
        self.history: list[dict[str, float]] = []
        self.preview: Callable[[Any], None] = lambda stage: None

    @property
    def done(self) -> bool:
        return len(self.history) >= self.steps

    def advance(self) -> None:
        """Take one step, and add it to the history."""
        raise NotImplementedError

    def finish(self) -> None:
        """Take all the steps that are left, without a Trainer."""
        while not self.done:
            self.advance()

    def figures(self) -> dict[str, float]:
        """What to log of the last step."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        parameters = [parameter.detach().clone() for parameter in self.parameters]
        optimizer = self.optimizer and self.optimizer.state_dict()
        return {"name": self.name, "parameters": parameters, "optimizer": optimizer, "history": list(self.history)}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for parameter, saved in zip(self.parameters, state["parameters"], strict=True):
            parameter.copy_(saved)
        if self.optimizer is not None:
            self.optimizer.load_state_dict(state["optimizer"])
        self.history = list(state["history"])


Result = TypeVar("Result")
Plan = Generator[Stage, None, Result]


def previewed(plan: Plan[Result], preview: Callable[[Any], None]) -> Plan[Result]:
    """The same plan, with this `preview` on every stage."""
    while True:
        try:
            stage = next(plan)
        except StopIteration as end:
            return end.value
        stage.preview = preview
        yield stage


def run_directly(plan: Plan[Result]) -> Result:
    """Train every stage without a Trainer, for the callers that must not import Lightning."""
    while True:
        try:
            stage = next(plan)
        except StopIteration as end:
            return end.value
        stage.finish()
