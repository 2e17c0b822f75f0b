"""The base of every fitted model."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.numerics.transfer import to_device

Device = str | torch.device | None


def resolve_device(device: Device) -> torch.device:
    """Where a model lives: "cpu" (the default), "cuda" or "cuda:N". Under "auto" it is the CPU; see `jobs.job`."""
    try:
        chosen = torch.device("cpu" if device in (None, "auto") else device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"{device!r} is not a device. Use auto, cpu, cuda or cuda:N.")
    if chosen.type == "cuda" and not 0 <= (chosen.index or 0) < (count := torch.cuda.device_count()):
        if count:
            raise InputError(f"There is no device {device}: the last GPU is cuda:{count - 1}. Use that, auto or cpu.")
        cause = "torch finds no GPU" if torch.backends.cuda.is_built() else "this torch was built without CUDA"
        raise InputError(f"There is no device {device}: {cause}. Use auto or cpu.")
    return chosen


class FittedModule(nn.Module):
    """A module whose state takes its shape from the data.

    Loading a `state_dict` resizes buffers and parameters to fit. Fitted facts that are not tensors go through
    `get_extra_state` as JSON; `set_extra_state` runs before the children load, so it may build them.

    `.float()`, on the module or a parent, changes its own parameters and the `dtype` of its answers. Buffers and
    nested fitted models stay as they are, since factors and offsets need float64.
    """

    _anchor: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__()
        anchor = torch.empty(0, dtype=torch.float64, device=resolve_device(device))
        self.register_buffer("_anchor", anchor, persistent=False)
        self.automatic = device == "auto"
        self.register_load_state_dict_pre_hook(_loading_hook)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def dtype(self) -> torch.dtype:
        """Of the answers: float64 until `.float()` or `.to(dtype)`. See `precision.precise`."""
        return self._anchor.dtype

    def register_fitted(self, *names: str, dtype: torch.dtype = torch.float64) -> None:
        """Declare buffers that stay empty until `fit` assigns them."""
        for name in names:
            self.register_buffer(name, torch.empty(0, dtype=dtype, device=self.device))

    def as_tensor(self, values: Any) -> Tensor:
        """Values as float64 on this module's device. Tensors keep their gradients; NA and masked values are NaN."""
        if isinstance(values, Tensor):
            return to_device(values, self.device).double()
        if isinstance(values, list | tuple) and values and all(getattr(part, "ndim", 0) > 1 for part in values):
            if len(shapes := {tuple(part.shape) for part in values}) > 1:
                raise InputError(f"The tables have shapes {sorted(shapes)}. Pad the shorter ones with rows of NaN.")
            if all(isinstance(part, Tensor) for part in values):
                return self.as_tensor(torch.stack(list(values)))
        _check_no_times(values)
        try:
            if hasattr(values, "iloc"):
                values = values.to_numpy(np.float64, na_value=np.nan)
            elif isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(np.float64), np.nan)
            # A DataFrame's values lie column by column, and a GPU turns them sooner than the host.
            by_columns = self.device.type == "cuda" and isinstance(values, np.ndarray) and np.isfortran(values)
            values = np.require(values, np.float64, ["F" if by_columns else "C", "W"])
        except (TypeError, ValueError) as error:
            raise InputError(f"Expected a table of numbers: {error}") from error
        return to_device(torch.from_numpy(values), self.device).contiguous()

    def config(self) -> dict[str, Any]:
        """The constructor's arguments but the device, read from attributes of the same names."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters if name != "device"}

    def _before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Make room for the saved tensors, whose keys start with `prefix`."""
        buffers = self.named_buffers(recurse=False, remove_duplicate=False)
        for name, tensor in (*buffers, *self.named_parameters(recurse=False, remove_duplicate=False)):
            saved = state_dict.get(prefix + name)
            if saved is not None and saved.shape != tensor.shape:
                tensor.data = tensor.new_empty(saved.shape)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        parts = [part for part in self.modules() if isinstance(part, FittedModule) and part is not self]
        nested = [tensor for part in parts for weight in part.parameters() for tensor in (weight, weight.grad)]
        exact = {id(tensor): tensor for tensor in (*self.buffers(), *nested) if tensor is not self._anchor}

        def convert(old: Tensor) -> Tensor:
            new = fn(old)
            return old.to(new.device) if id(old) in exact and new.dtype != old.dtype else new

        return super()._apply(convert, recurse)


def _check_no_times(values: Any) -> None:
    """As numbers they would count in whatever unit each table happens to hold them in, from seconds to nanoseconds."""
    is_frame = hasattr(values, "iloc") and values.ndim == 2
    for name, dtype in values.dtypes.items() if is_frame else [(None, getattr(values, "dtype", None))]:
        if getattr(dtype, "kind", "") in ("M", "m"):
            place = "The values are" if name is None else f"Column {name!r} holds"
            raise InputError(f"{place} times, not numbers. Make them the index, or convert them, such as to hours.")


def _loading_hook(module: FittedModule, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    module._before_loading(state_dict, prefix)
