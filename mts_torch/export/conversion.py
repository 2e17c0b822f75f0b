"""A frozen module to an ONNX model, which is run and compared with the live model before anyone gets it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.extras import how_to_install

if TYPE_CHECKING:
    from onnx import ModelProto

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
OPSET, IR_VERSION = 18, 8
TOLERANCE = 1e-4  # of the target's spread; rounding alone comes near it only under a very weak ridge
ROUNDING = 1e-12  # of an answer's own size, for a target that has no spread


class Reference(NamedTuple):
    """What the live model answered on at least two rows like its training data. Tensors go by their ONNX names.

    Attributes:
        spread: Of the target, in its own units; a number, or one for each output column.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    spread: Tensor | float


def check_packages() -> None:
    if missing := [name for name in PACKAGES if find_spec(name) is None]:
        raise InputError(f"Writing ONNX needs {', '.join(missing)}. {how_to_install('onnx')}")


def convert(module: nn.Module, reference: Reference, kind: str) -> "ModelProto":
    """The module as a model with any batch size, which has given the reference's answers in onnxruntime."""
    try:
        with _quietly():
            proto = _exported(module, reference, kind)
        problem = _difference(proto, reference)
    except MemoryError:
        raise
    except Exception as error:  # the exporter and the runtime have many kinds, with no common base
        raise InputError(_refusal(kind, _first_cause(error))) from error
    if problem:
        raise InputError(_refusal(kind, problem))
    return proto


def _exported(module: nn.Module, reference: Reference, kind: str) -> "ModelProto":
    from onnxscript import optimizer

    program = torch.onnx.export(
        module.eval(),
        tuple(values[:2].clone() for values in reference.inputs.values()),
        input_names=list(reference.inputs),
        output_names=list(reference.outputs),
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(reference.inputs),
        opset_version=OPSET,
        dynamo=True,
        optimize=False,  # its rewrites take 1e-9 for 0 and 1.000001 for 1
        verbose=False,
    )
    assert program is not None
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    proto = program.model_proto
    graph = proto.graph
    # The exporter's notes hold the paths of this machine, and need a later IR version than many runtimes read.
    del graph.value_info[:]
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        del part.metadata_props[:]
    for value in *graph.input, *graph.output:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    graph.name, proto.ir_version = kind, IR_VERSION
    return proto


def _difference(proto: "ModelProto", reference: Reference) -> str | None:
    """How onnxruntime's answers differ from the reference's, for all of its rows at once or for the first alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    for rows in slice(None), slice(1):
        answers = session.run(None, {name: values[rows].numpy() for name, values in reference.inputs.items()})
        for answer, (name, values) in zip(answers, reference.outputs.items(), strict=True):
            expected = values[rows].numpy()
            if (answer.shape, answer.dtype) != (expected.shape, expected.dtype):
                return f"{name} is {answer.dtype} {answer.shape} in onnxruntime, not {expected.dtype} {expected.shape}"
            allowed = 0 if expected.dtype == bool else TOLERANCE * np.asarray(reference.spread)
            if (wrong := ~np.isclose(answer, expected, ROUNDING, allowed, equal_nan=True)).any():
                return f"{name} is {answer[wrong][0]} in onnxruntime, where the model gives {expected[wrong][0]}"
    return None


def _refusal(kind: str, cause: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxscript", "onnxruntime"))
    return (
        f"This {kind} cannot be written as ONNX: {cause}. Nothing was written. "
        f"Try other versions than {versions}; model files open under any."
    )


def _first_cause(error: BaseException) -> str:
    """The exporter wraps it in a page of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of torchvision."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
