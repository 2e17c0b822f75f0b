"""Members of one family with their results in blocks, padded and stacked, so that one pass gives all their losses."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.sensor.model.kernel import Pairs, Points
from mts_torch.sensor.model.members import LabTensors, Member
from mts_torch.sensor.model.posterior import tuning_batch

SILENCE = 1e12  # the outlier variance of a row that pads a block
# Float32 would magnify the last digits, in which a stream's features differ from a backtest's. This drops them.
GRID = 2.0**-16


class Task(NamedTuple):
    """A member to be tuned on some results, for at most `steps`, until they gain less than `tolerance`."""

    member: Member
    labs: LabTensors
    steps: int
    tolerance: float

    @property
    def blocks(self) -> int:
        """Runs of results that are taken as independent, since the cost of one grows as the cube of its length."""
        return math.ceil(len(self.labs.value) / self.member.block_rows)

    @property
    def rows(self) -> int:
        return math.ceil(len(self.labs.value) / self.blocks)


class MemberStack:
    """Tasks whose members are of one family, and which have the same number of blocks.

    A member's point is its parameters, each padded to the largest of its name, in one row.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.members, rows = [task.member for task in tasks], max(task.rows for task in tasks)
        first, own = self.members[0], [dict(member.named_parameters(recurse=False)) for member in self.members]
        self._shapes = {name: _largest(each[name] for each in own) for name in own[0]}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        self.start = first.scalars.new_zeros(len(tasks), sum(self._sizes))
        for parameter, place in self._places(self.start):
            place.copy_(parameter)
        self._buffers = {
            name: _stacked([member.get_buffer(name) for member in self.members], fill).unsqueeze(1)
            for name, fill in (first.STACKED.items() if len(tasks) > 1 else ())
        }
        columns = zip(*(_in_blocks(task, rows) for task in tasks), strict=True)
        features, *self._columns = (_stacked(column, 0.0) for column in columns)
        self._features = features.flatten(3)
        self._parts: dict[torch.dtype, tuple[list[int], dict[str, Tensor], tuple[Pairs, Tensor, Tensor]]] = {}

    def losses(self, points: Tensor, places: list[int], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The negative log posteriors of the members at these places, and the most cancellation in each."""
        buffers, batch = self._part(places, dtype)
        lead = (len(places), 1) if buffers else ()
        parts = zip(self._shapes.items(), points.split(self._sizes, 1), strict=True)
        tensors = buffers | {name: part.view(*lead, *shape) for (name, shape), part in parts}
        evidence, cancellation = torch.func.functional_call(self.members[0], tensors, batch, tie_weights=False)
        evidence = evidence.view(len(places), -1).sum(1, dtype=points.dtype)
        return evidence.add_(points.square().sum(1), alpha=0.5), cancellation.view(len(places), -1).amax(1)

    def assign(self, points: Tensor) -> None:
        for parameter, place in self._places(points):
            parameter.copy_(place)

    def _part(self, places: list[int], dtype: torch.dtype) -> tuple[dict[str, Tensor], tuple[Pairs, Tensor, Tensor]]:
        """The buffers and the batch of some members, which are kept until others are asked for."""
        if dtype not in self._parts or self._parts[dtype][0] != places:
            index = torch.as_tensor(places, device=self.start.device) if self._buffers else 0
            time, shift_variance, outlier_variance, residual = (column[index] for column in self._columns)
            points = Points(self._features[index].to(dtype), time, shift_variance)
            buffers = {name: buffer[index] for name, buffer in self._buffers.items()}
            self._parts[dtype] = places, buffers, (Pairs.of(points, points), outlier_variance.to(dtype), residual)
        return self._parts[dtype][1:]

    def _places(self, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter of each member, and its part of the points."""
        for (name, shape), part in zip(self._shapes.items(), points.split(self._sizes, 1), strict=True):
            for member, padded in zip(self.members, part.unflatten(1, shape), strict=True):
                parameter = member.get_parameter(name).detach()
                yield parameter, padded[tuple(map(slice, parameter.shape))]


@torch.no_grad()
def present_loss(member: Member, labs: LabTensors) -> float:
    """The tuning loss of the member as it stands."""
    stack = MemberStack([Task(member, labs, 0, 0.0)])
    return float(stack.losses(stack.start, [0], torch.float64)[0])


@torch.no_grad()
def _in_blocks(task: Task, rows: int) -> list[Tensor]:
    """The columns of `tuning_batch` as (blocks, rows, ...)."""
    features, *others = tuning_batch(task.member, task.labs)
    blocks = []
    for column, fill in zip((task.member.feature_grid(features), *others), (0, 0, 0, SILENCE, 0), strict=True):
        column = _padded((column / GRID).round_().mul_(GRID), (task.blocks * task.rows, *column.shape[1:]), fill)
        column = column.unflatten(0, (task.blocks, task.rows))
        blocks.append(_padded(column, (task.blocks, rows, *column.shape[2:]), fill))
    return blocks


def _largest(tensors: Iterable[Tensor]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(tensor.shape for tensor in tensors), strict=True)))


def _padded(tensor: Tensor, shape: Sequence[int], fill: float) -> Tensor:
    ends = [end for size, own in zip(shape[::-1], tensor.shape[::-1], strict=True) for end in (0, size - own)]
    return torch.constant_pad_nd(tensor, ends, fill) if any(ends) else tensor


def _stacked(tensors: Sequence[Tensor], fill: float) -> Tensor:
    shape = _largest(tensors)
    return torch.stack([_padded(tensor, shape, fill) for tensor in tensors])
