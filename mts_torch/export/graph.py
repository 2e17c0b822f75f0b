"""An ONNX graph under construction, and which of its values each torch tensor holds.

Torch runs on one example. A tensor that depends on it is *live*: its value in the graph has a batch dimension in
front. Every other tensor is a constant. Values are kept by storage, so views and writes in place need no rules.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

TYPES = {torch.float64: TensorProto.DOUBLE, torch.int64: TensorProto.INT64, torch.bool: TensorProto.BOOL}


class Contents(NamedTuple):
    """What a storage holds: for each of its cells, the place in the flattened value `name`."""

    name: str
    shape: tuple[int, ...]
    places: Tensor
    owner: Tensor  # keeps the storage alive, so that no other takes its address


class Graph:
    """Nodes and constants. Values go by name; shapes leave out the batch."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[Any, ...], TensorProto] = {}
        self._storages: dict[int, Contents] = {}
        self._batch = ""

    def node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], name=output, **attributes))
        return output

    def constant(self, values: Any, dtype: torch.dtype = torch.int64) -> str:
        array = np.asarray(torch.as_tensor(values, dtype=dtype).detach().numpy(), order="C")
        key = dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name

    def take_input(self, example: Tensor, name: str) -> None:
        self._batch = self._batch or self.node("Shape", name, end=1)
        self.write(example, name)

    def is_live(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.numel() > 0 and _address(value) in self._storages

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", name, self.constant([-1, *shape]))

    def read(self, tensor: Tensor, order: Tensor | None = None) -> str:
        """A live tensor's value, or the cells of it that `order` gives in place of `places(tensor)`."""
        name, shape, _, _ = self._storages[_address(tensor)]
        order = self.places(tensor) if order is None else order
        first, count, size = int(order.flatten()[0]), order.numel(), int(np.prod(shape))
        if not torch.equal(order.flatten(), torch.arange(first, first + count)):
            return self.node("Gather", self.reshape(name, [size]), self.constant(order), axis=1)
        if count < size:
            ends = (self.constant([number]) for number in (first, first + count, 1))
            name = self.node("Slice", self.reshape(name, [size]), *ends)
        return name if order.shape == shape else self.reshape(name, order.shape)

    def places(self, tensor: Tensor) -> Tensor:
        """Where each cell of a live tensor is in its storage's value."""
        return _view(self._storages[_address(tensor)].places, tensor)

    def operand(self, value: Any, dtype: torch.dtype, rank: int = 0) -> str:
        """A tensor or number as `dtype`, ready to broadcast against live tensors of `rank` dimensions."""
        if not self.is_live(value):
            return self.constant(value, dtype)
        name = self.read(value[(None,) * (rank - value.ndim)])
        return name if value.dtype == dtype else self.node("Cast", name, to=TYPES[dtype])

    def batched(self, value: Any, dtype: torch.dtype, shape: Sequence[int]) -> str:
        """`operand`, expanded to `shape` and to the batch."""
        if isinstance(value, Tensor) and not self.is_live(value):  # what torch only repeats is stored once
            value = value[tuple(slice(None if stride else 1) for stride in value.stride())]
        name = self.operand(value, dtype, len(shape))
        if self.is_live(value) and value.shape == tuple(shape):
            return name
        return self.node("Expand", name, self.node("Concat", self._batch, self.constant(list(shape)), axis=0))

    def write(self, tensor: Tensor, name: str) -> None:
        """From now on, the tensor holds the value `name`. The rest of its storage stays as it was."""
        size, count = tensor.untyped_storage().nbytes() // tensor.element_size(), tensor.numel()
        shape, kept = tuple(tensor.shape), size if count < size else 0
        if kept:
            whole = self.batched(tensor.as_strided([size], [1], 0), tensor.dtype, [size])
            name, shape = self.node("Concat", whole, self.reshape(name, [count]), axis=1), (size + count,)
        places = torch.arange(size)
        _view(places, tensor).copy_(torch.arange(kept, kept + count).view(tensor.shape))
        self._storages[_address(tensor)] = Contents(name, shape, places, tensor)

    def without_unused(self, outputs: Sequence[str]) -> tuple[list[NodeProto], list[TensorProto]]:
        """The nodes and constants that the outputs need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], [constant for constant in self.constants.values() if constant.name in needed]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _view(cells: Tensor, like: Tensor) -> Tensor:
    return cells.as_strided(like.shape, like.stride(), like.storage_offset())
