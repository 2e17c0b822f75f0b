"""Running a public method or function on the device that suits its size."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from mts_torch.numerics.chunks import NoRoomError, shrinking_chunks
from mts_torch.numerics.derivatives import needs_derivative
from mts_torch.numerics.module import FittedModule
from mts_torch.numerics.nested import map_nested
from mts_torch.numerics.precision import precise
from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.numerics.transfer import to_host


class Crossover(NamedTuple):
    """The values in a job's first argument from which a GPU is faster, counting the copies both ways."""

    running: float  # once CUDA has started
    starting: float  # when the job must start it


# From `scripts/benchmark.py devices gpu --sizes`. Under "auto", a job that is not listed stays on the CPU.
CROSSOVERS = {
    name: Crossover(*sizes)
    for names, sizes in {
        "AANN.fit": (3e4, 6e5),
        "Denoiser.fit Denoiser.assess Denoiser.explain": (2e5, 8e7),
        "FuzzyCMeans.fit": (1e5, 2.5e6),
        "FuzzyCMeans.forward": (1e6, 6e7),
        "GaussianImputer.fit GaussianImputer.forward GaussianImputer.fill GaussianImputer.sample": (2e5, 3e6),
        "LSSVM.fit": (1.5e4, 1.2e5),
        "LSSVM.forward LSSVM.predict_std SVR.forward": (3e5, 1.5e6),
        "LSSVMEnsemble.fit": (2e5, 5e5),
        "LSSVMEnsemble.forward": (3e4, 2e5),
        "MultiRateFuzzy.fit": (1e4, 5e4),
        "MultiRateFuzzy.predict MultiRateFuzzy.fill": (1e6, 3e7),
        "SampleSelector.select": (5e5, 4e6),
        "SensorValidator.fit": (1e5, math.inf),
        "SensorValidator.check SensorValidator.fill SensorValidator.follow": (5e4, 3e6),
        "SVR.fit": (2e4, 2e5),
        "find_switches": (7e4, 1e6),
        "r_statistic": (5e5, 1.3e8),
        "wavelet_transform lipschitz_exponents": (1e4, 4e6),
    }.items()
    for name in names.split()
}

Job = TypeVar("Job", bound=Callable[..., Any])


def job(function: Job) -> Job:
    """Mark a method of a `FittedModule`, or a function that takes `device=`, as work that may be large.

    It runs again in smaller chunks if memory runs out, so a failed call must not spoil the next. Under the device
    "auto" it visits the GPU if its first argument is large enough, and the model and results come back to the CPU.
    A method is also made `precise`.
    """
    is_method, data_name = _first_argument(function)

    @wraps(function)
    def placed(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        model: FittedModule | None = args[0] if is_method else None
        automatic = kwargs.get("device") == "auto" if model is None else model.automatic and model.device.type == "cpu"
        if automatic:
            data = args[is_method] if len(args) > is_method else kwargs.get(data_name)
            if _is_large(function.__qualname__, data) and torch.cuda.is_available():
                with suppress(NoRoomError):
                    return shrinking_chunks(partial(_visit_gpu, function, model, args, kwargs))
        with numpy_on_one_thread():
            return shrinking_chunks(partial(function, *args, **kwargs))

    return cast(Job, precise(placed) if is_method else placed)


def _first_argument(function: Callable[..., Any]) -> tuple[bool, str]:
    names = list(inspect.signature(function).parameters)
    is_method = names[0] == "self"
    return is_method, names[is_method]


def _is_large(name: str, data: Any) -> bool:
    if name not in CROSSOVERS or needs_derivative(data):  # a graph cannot follow a model that moves
        return False
    return _size(data) >= (CROSSOVERS[name].running if torch.cuda.is_initialized() else CROSSOVERS[name].starting)


def _size(data: Any) -> int:
    if hasattr(data, "shape"):
        return math.prod(data.shape)
    return len(data) * _size(data[0]) if isinstance(data, list | tuple) and data else 1


def _visit_gpu(function: Callable[..., Any], model: FittedModule | None, args: Any, kwargs: Any) -> Any:
    if model is None:
        result = function(*args, **kwargs | {"device": "cuda"})
    else:
        try:
            _move(model, "cuda")
            result = function(*args, **kwargs)
        finally:
            _move(model, "cpu")
    return map_nested(Tensor, to_host, result)


@torch.inference_mode(False)  # or the model's state could never again be updated in place
def _move(model: FittedModule, device: str) -> None:
    model.to(device)
