"""Computing in float64, and answering in the dtype that the user asked for."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from mts_torch.numerics.module import FittedModule
from mts_torch.numerics.nested import map_nested

Method = TypeVar("Method", bound=Callable[..., Any])


class _Running(threading.local):
    model: FittedModule | None = None


_running = _Running()  # torch.compile cannot trace a ContextVar


def is_autocast(device: torch.device) -> bool:
    """Whether autocast is on for the device. torch's own test raises on the meta device."""
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if is_autocast(device) else nullcontext()


def layer_dtype(x: Tensor) -> torch.dtype:
    """Of a layer's answer: that of x, but at least float32 for integers and under autocast."""
    follows = x.is_floating_point() and not is_autocast(x.device)
    return x.dtype if follows else torch.promote_types(x.dtype, torch.float32)


def precise(method: Method) -> Method:
    """Mark a public method of a `FittedModule`: it runs with autocast off, and answers in the model's `dtype`.

    When one such method calls another of the same model, only the outer one's results are rounded.
    """

    @wraps(method)
    def rounded(model: FittedModule, *args: Any, **kwargs: Any) -> Any:
        dtype, device = model.dtype, model.device
        if is_autocast(device):
            with without_autocast(device):
                return rounded(model, *args, **kwargs)
        if dtype == torch.float64 or _running.model is model:
            return method(model, *args, **kwargs)
        outer, _running.model = _running.model, model
        try:
            result = method(model, *args, **kwargs)
        finally:
            _running.model = outer
        return map_nested(Tensor, lambda values: values.to(dtype) if values.is_floating_point() else values, result)

    return cast(Method, rounded)
