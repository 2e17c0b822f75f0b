"""Run torch code on one example, and get an ONNX model that does the same for a batch of them.

Torch's own exporter spends seconds on a model, and stops at our loops over chunks, branches on the data and
triangular solves. Here the code runs as it always does, and all that does not depend on the example is worked out once.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from onnx import ModelProto, helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mts_torch.export.graph import TYPES, Graph
from mts_torch.export.operations import NODES, REWRITES

OPSET, IR_VERSION = 18, 8


def trace(function: Callable[..., Mapping[str, Tensor]], example: Mapping[str, Tensor], name: str) -> ModelProto:
    """`function(**example)` as a model whose inputs and outputs have a batch dimension in front.

    Where the code branches on the data, the graph holds the example's branch, and gives NaN for a row that would
    take the other.
    """
    with torch.no_grad():
        function(**example)  # so that what it keeps from call to call is a constant
    graph, example = Graph(), {key: tensor.clone() for key, tensor in example.items()}
    for key, tensor in example.items():
        graph.take_input(tensor, key)
    with torch.no_grad(), _Recorder(graph) as recorder:
        outputs = dict(function(**example))
        for astray in recorder.astray:
            outputs |= {key: y.masked_fill(astray, torch.nan) for key, y in outputs.items() if y.is_floating_point()}
    if not recorder.calls:  # the graph would give the example's answer to every row
        raise NotImplementedError("torch did not show its operations.")
    for key, tensor in outputs.items():
        graph.node("Identity", graph.batched(tensor, tensor.dtype, tensor.shape), output=key)
    given, returned = (
        [helper.make_tensor_value_info(key, TYPES[tensor.dtype], ["batch", *tensor.shape]) for key, tensor in side]
        for side in (example.items(), outputs.items())
    )
    nodes, constants = graph.without_unused(list(outputs))
    whole = helper.make_graph(nodes, name, given, returned, constants)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


class _Recorder(TorchDispatchMode):
    """Adds each operation on a live tensor to the graph.

    Attributes:
        calls: How many operations torch has shown it.
        astray: For each branch on the data, whether a row would not take the example's side.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.calls, self.astray = graph, 0, list[Tensor]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would spend a second on importing its compiler, only to turn it off."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, options, name = self.graph, dict(kwargs or {}), func.overloadpacket.__name__
        self.calls += 1
        with self:  # composite operations come whole from the rewrites, and in inference mode
            if (parts := func.decompose(*args, **options)) is not NotImplemented:
                return parts
        if "empty" in name:  # or stray memory would end up in the file
            return func(*args, **options).zero_()
        reads_values = not (func.is_view or name == "_unsafe_view" or name.startswith("new_") or name.endswith("_like"))
        if not (reads_values and any(map(graph.is_live, tree_leaves((args, options))))):
            return func(*args, **options)
        if name == "_local_scalar_dense" and args[0].dtype == torch.bool:
            taken = func(*args)
            with self:
                self.astray.append((~args[0] if taken else args[0].clone()).view(()))
            return taken

        target = args[0] if name.endswith("_") else options.pop("out", None)
        result = self._record(name.removesuffix("_"), args, options)
        if target is None or not result.numel():
            return result if target is None else target
        graph.write(target.resize_as_(result), graph.batched(result, target.dtype, result.shape))
        return target.copy_(result)

    def _record(self, name: str, args: Any, options: dict[str, Any]) -> Tensor:
        if name in REWRITES:
            with self:
                return REWRITES[name](*args, **options)
        if name not in NODES:
            raise NotImplementedError(f"aten.{name} has no ONNX form in mts_torch.export.operations.")
        result = getattr(torch.ops.aten, name)(*args, **options).contiguous()
        if result.numel():
            self.graph.write(result, NODES[name](self.graph, result, *args, **options))
        return result
