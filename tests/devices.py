"""Checks of device code that need no GPU."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
HOST_READ = torch.ops.aten._local_scalar_dense.default


def any_meta(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_meta:
                return True
        elif isinstance(value, (list, tuple)) and any_meta(value):
            return True
    return False


class DeviceWatch(TorchDispatchMode):
    """Raises on any meta tensor, and counts operations and reads of single numbers by the host."""

    host_reads = operations = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled under the watch, and turning the compiler off would slow every operation

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operations += 1
        self.host_reads += func is HOST_READ
        if any_meta(args) or (kwargs and any_meta(kwargs.values())):
            raise AssertionError(f"{func} got a tensor that was made without device=")
        return func(*args, **(kwargs or {}))


@contextmanager
def strict_devices():
    """Inside, a tensor made without `device=` fails on first use, as it would beside CUDA tensors."""
    with torch.device("meta"), DeviceWatch() as watch:
        yield watch
