"""Torch's operations as ONNX nodes. Tables go by the name of the aten operation, without a trailing underscore."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from mts_torch.export.graph import Graph

ELEMENTWISE = {
    "abs": "Abs",
    "add": "Add",
    "bitwise_and": "And",
    "bitwise_not": "Not",
    "bitwise_or": "Or",
    "div": "Div",
    "exp": "Exp",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "round": "Round",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}
TESTS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "isnan": "IsNaN", "le": "LessOrEqual", "lt": "Less"}
REDUCTIONS = {"amax": "ReduceMax", "amin": "ReduceMin", "sum": "ReduceSum"}
REARRANGEMENTS = ("flip", "index", "index_select", "repeat", "roll")


def _scaled(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * factor


def _plus(multiply: Callable[..., Tensor], a: Tensor, *factors: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _scaled(multiply(*factors), alpha)
    return product + _scaled(a, beta) if beta else product


def _clamp(a: Tensor, min: Any = None, max: Any = None) -> Tensor:
    a = a if min is None else a.maximum(torch.as_tensor(min, dtype=a.dtype))
    return a if max is None else a.minimum(torch.as_tensor(max, dtype=a.dtype))


def _pad(a: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    for place, width in enumerate(widths):
        dim, before = -1 - place // 2, place % 2 == 0
        edge = a.new_full((*a.shape[:dim], width, *a.shape[a.ndim + dim + 1 :]), value)
        a = torch.cat([edge, a] if before else [a, edge], dim) if width else a
    return a


def _solve_triangular(factor: Tensor, b: Tensor, *, left: bool = True, **options: bool) -> Tensor:
    """ONNX has no solver, so the factor must be a constant."""
    inverse = torch.linalg.solve_triangular(factor, torch.eye(len(factor), dtype=factor.dtype), **options)
    return b.mT.mm(inverse.mT).mT if left else b.mm(inverse)


# Operations in terms of others. They avoid @, for which torch would import sympy here.
REWRITES: dict[str, Callable[..., Tensor]] = {
    "addcmul": lambda a, b, c, value=1: a + _scaled(b * c, value),
    "addmm": partial(_plus, torch.mm),
    "addmv": partial(_plus, torch.mv),
    "all": lambda a, *where: (~a).sum(*where) == 0,
    "any": lambda a, *where: a.sum(*where) > 0,
    "baddbmm": partial(_plus, torch.bmm),
    "clamp": _clamp,
    "clamp_max": lambda a, high: _clamp(a, max=high),
    "clamp_min": _clamp,
    "constant_pad_nd": _pad,
    "dot": lambda a, b: (a * b).sum(),
    "expm1": lambda a: a.exp() - 1,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "linalg_solve_triangular": _solve_triangular,
    "log1p": lambda a: (a + 1).log(),
    "masked_fill": lambda a, mask, value: torch.where(mask, value, a),
    "mv": lambda a, b: a.mm(b.unsqueeze(1)).squeeze(1),
    "ne": lambda a, b: ~(a == b),
    "reciprocal": lambda a: a**-1,
    "rsub": lambda a, b: -(a - b),
    "sigmoid": lambda a: (1 + (-a).exp()) ** -1,
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
}


def _elementwise(operator: str, graph: Graph, result: Tensor, *operands: Any, alpha: float = 1) -> str:
    names = [graph.operand(operand, result.dtype, result.ndim) for operand in operands]
    if result.dtype == torch.bool:
        operator = {"Add": "Or", "Mul": "And"}.get(operator, operator)
    if alpha != 1:
        names[1] = graph.node("Mul", names[1], graph.constant(alpha, result.dtype))
    return graph.node(operator, *names)


def _test(operator: str, graph: Graph, result: Tensor, *operands: Any) -> str:
    dtype = torch.result_type(operands[0], operands[-1])
    return graph.node(operator, *(graph.operand(operand, dtype, result.ndim) for operand in operands))


def _reduce(operator: str, graph: Graph, result: Tensor, a: Tensor, dims: Any = None, keepdim: bool = False) -> str:
    name, axes = graph.operand(a, result.dtype), [_axis(a, dim) for dim in dims or range(a.ndim)]
    return graph.node(operator, name, graph.constant(axes), keepdims=int(keepdim), noop_with_empty_axes=1)


def _where(graph: Graph, result: Tensor, condition: Tensor, *choices: Tensor) -> str:
    names = (graph.operand(choice, result.dtype, result.ndim) for choice in choices)
    return graph.node("Where", graph.operand(condition, torch.bool, result.ndim), *names)


def _cat(graph: Graph, result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> str:
    names = (graph.batched(part, result.dtype, part.shape) for part in parts if part.numel())
    return graph.node("Concat", *names, axis=_axis(result, dim))


def _by_index(operator: str, graph: Graph, result: Tensor, a: Tensor, dim: int, *others: Tensor) -> str:
    return graph.node(operator, *(graph.batched(t, t.dtype, t.shape) for t in (a, *others)), axis=_axis(a, dim))


def _rearrange(operation: str, graph: Graph, result: Tensor, a: Tensor, *how: Any) -> str:
    """The same operation on the cells' places says where each one goes."""
    if any(map(graph.is_live, tree_leaves(how))):
        raise NotImplementedError(f"aten.{operation} has an ONNX form only for constant indices. Use gather.")
    return graph.read(a, getattr(torch.ops.aten, operation)(graph.places(a), *how))


def _copy(graph: Graph, result: Tensor, *tensors: Any, **options: Any) -> str:
    return graph.batched(tensors[-1], result.dtype, result.shape)


def _cumsum(graph: Graph, result: Tensor, a: Tensor, dim: int) -> str:
    return graph.node("CumSum", graph.operand(a, result.dtype), graph.constant(_axis(a, dim)))


def _axis(tensor: Tensor, dim: int) -> int:
    return dim % tensor.ndim + 1


# Each takes the graph, torch's result and the operation's arguments, and gives the result's name.
NODES: dict[str, Callable[..., str]] = {
    **{name: partial(_elementwise, operator) for name, operator in ELEMENTWISE.items()},
    **{name: partial(_test, operator) for name, operator in TESTS.items()},
    **{name: partial(_reduce, operator) for name, operator in REDUCTIONS.items()},
    **{name: partial(_rearrange, name) for name in REARRANGEMENTS},
    **dict.fromkeys(("bmm", "mm"), partial(_elementwise, "MatMul")),
    **dict.fromkeys(("_to_copy", "clone", "copy"), _copy),
    "_softmax": lambda graph, result, a, dim, half: graph.node("Softmax", graph.read(a), axis=_axis(a, dim)),
    "cat": _cat,
    "cumsum": _cumsum,
    "gather": partial(_by_index, "GatherElements"),
    "scatter": partial(_by_index, "ScatterElements"),
    "where": _where,
}
