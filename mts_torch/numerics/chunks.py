"""How much to work on at a time, and what to do when a GPU has no room for it."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import torch

from mts_torch.errors import InputError

GPU_VALUES = 2**26  # in one working table: enough to fill a large card, and 0.5 GB in float64
COLUMN_VALUES = 2**16
DIVISORS = (1, 8, 64, 512, 4096)

Result = TypeVar("Result")
_divisor: ContextVar[int | None] = ContextVar("divisor", default=None)


class NoRoomError(InputError):
    """A job does not fit on its GPU even in the smallest chunks."""


def chunk_rows(cpu_values: int, width: int, device: torch.device, least: int = 1) -> int:
    """Rows to take at a time, when each needs `width` values and the CPU's cache suits `cpu_values` in all."""
    values = cpu_values if device.type == "cpu" else GPU_VALUES
    divisor = None if torch.compiler.is_compiling() else _divisor.get()
    return max(values // (divisor or 1) // max(width, 1), least)


def spans(rows: int, step: int) -> Iterator[slice]:
    """Slices of `step` rows that cover them all. There is always one."""
    return (slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step))


def column_spans(x: torch.Tensor) -> Iterator[slice]:
    """Runs of the columns of x, (rows, columns): one at a time if it is long, and many at once if it is short."""
    return spans(x.shape[1], chunk_rows(COLUMN_VALUES, len(x), x.device))


def shrinking_chunks(work: Callable[[], Result]) -> Result:
    """The result of `work`, which is run again with smaller `chunk_rows` each time that it runs out of memory.

    So it must be safe to run again. Of nested calls, the outermost repeats.
    """
    if _divisor.get():
        return work()
    for divisor in DIVISORS:
        token = _divisor.set(divisor)
        try:
            return work()
        except torch.OutOfMemoryError:
            pass  # leaving the handler frees the failed attempt's tensors
        finally:
            _divisor.reset(token)
    raise NoRoomError("The GPU has too little free memory for this job, even in chunks. Use the device cpu or auto.")
