"""Tuning members as one batch of L-BFGS problems: those of one sensor, or of many."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mts_torch.kernel.tuning import Descent
from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.sensor.model.member_stack import MemberStack, Task, present_loss
from mts_torch.sensor.model.members import LabTensors, Member
from mts_torch.training.lbfgs import descending

STACK_ENTRIES = 2**18  # kernel values that are made at a time
GRAPH_TABLES = 8  # a GPU's share of them is less, since autograd keeps many tables of that size
MOST_CANCELLATION = 3e4  # beyond it, float32's rounding rivals the tolerance


class MemberTuning(Descent):
    """Maximises each member's marginal likelihood, in place. Each takes its own steps, and stops by its own rule.

    Nothing is worked out before the first step, and the members change only at the last.

    Args:
        parts: The stages that it stands for, which are done when it is.
    """

    def __init__(self, tasks: Sequence[Task], parts: Sequence[Descent] = ()) -> None:
        self.tasks, self._parts = tasks, parts
        parameters = [parameter for task in tasks for parameter in task.member.parameters()]
        super().__init__(parameters, _descending(tasks), max(task.steps for task in tasks), lambda: _figures(tasks))

    @classmethod
    def of(cls, members: Iterable[Member], labs: LabTensors, *, steps: int, tolerance: float) -> Self:
        return cls([Task(member, labs, steps, tolerance) for member in members])

    @classmethod
    def joined(cls, stages: Sequence[Self]) -> Self:
        """One stage that does the work of these, none of which has begun. Their members must be on one device."""
        return cls([task for stage in stages for task in stage.tasks], stages)

    def advance(self) -> None:
        super().advance()
        for part in self._parts if self.done else ():
            part.history = self.history[-1:]


class _Losses:
    """The tasks' losses, for `descending`. A member's is in float32 until that is too coarse for it.

    Attributes:
        tasks: In the order of the points.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        groups = _groups(tasks)
        self.tasks, self._stacks = [task for group in groups for task in group], [MemberStack(own) for own in groups]
        self._owners = [(number, place) for number, group in enumerate(groups) for place in range(len(group))]
        self._exact = np.zeros(len(tasks), bool)
        size = max(stack.start.shape[1] for stack in self._stacks)
        self.start = torch.cat(
            [torch.constant_pad_nd(own.start, (0, size - own.start.shape[1])) for own in self._stacks]
        )

    def __call__(self, points: Tensor, indices: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        problems = indices.numpy(force=True)
        values, gradients, cancellation = self._evaluate(points, problems)
        sound = (values.isfinite() & (cancellation < MOST_CANCELLATION)).numpy(force=True)
        if (coarse := ~(sound | self._exact[problems])).any():
            self._exact[problems[coarse]] = True
            again = torch.as_tensor(coarse.nonzero()[0], device=points.device)
            values[again], gradients[again], _ = self._evaluate(points[again], problems[coarse])
        return values, lambda: gradients

    def assign(self, points: Tensor) -> None:
        for stack, own in zip(self._stacks, points.split([len(stack.start) for stack in self._stacks]), strict=True):
            stack.assign(own[:, : stack.start.shape[1]])

    @torch.enable_grad()
    def _evaluate(self, points: Tensor, problems: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        passes: dict[tuple[int, bool], list[tuple[int, int]]] = defaultdict(list)
        for row, problem in enumerate(problems.tolist()):
            number, place = self._owners[problem]
            passes[number, self._exact[problem]].append((row, place))
        values, cancellation, gradients = *points.new_empty(2, len(points)), torch.zeros_like(points)
        for (number, exact), chosen in passes.items():
            stack, (rows, places) = self._stacks[number], map(list, zip(*chosen, strict=True))
            adjacent = rows[-1] - rows[0] < len(rows)
            index = slice(rows[0], rows[-1] + 1) if adjacent else torch.as_tensor(rows, device=points.device)
            own = points[index, : stack.start.shape[1]].detach().requires_grad_()
            losses, found = stack.losses(own, places, torch.float64 if exact else torch.float32)
            gradients[index, : own.shape[1]] = torch.autograd.grad(losses.sum(), own)[0]
            values[index], cancellation[index] = losses.detach(), found.to(cancellation.dtype)
        return values, gradients, cancellation


def _groups(tasks: Sequence[Task]) -> list[list[Task]]:
    """The tasks of each stack. Those of like size go together, and as many as the device takes at a time."""
    families: dict[Hashable, list[Task]] = defaultdict(list)
    for number, task in enumerate(tasks):
        families[task.member.family() or number, task.blocks].append(task)
    groups = []
    for family in families.values():
        family.sort(key=lambda task: (task.rows, len(task.member.tags)))
        entries, device = family[-1].blocks * family[-1].rows ** 2, family[0].member.device
        at_once = chunk_rows(STACK_ENTRIES * GRAPH_TABLES, entries * GRAPH_TABLES, device)
        groups += [family[span] for span in spans(len(family), at_once)]
    return groups


def _descending(tasks: Sequence[Task]) -> Generator[None, None, Tensor]:
    losses = _Losses(tasks)
    points, steps = losses.start, np.array([task.steps for task in losses.tasks])
    tolerance = points.new_tensor([task.tolerance for task in losses.tasks])
    converged = yield from descending(losses, points, steps=steps, tolerance=tolerance, whitened=True)
    losses.assign(points)
    return converged


def _figures(tasks: Sequence[Task]) -> dict[str, float]:
    """Each member alone, since rows that pad a block add to its loss."""
    return {"train_loss": sum(present_loss(task.member, task.labs) for task in tasks)}
