"""The one error that bad input raises, and the many that a lack of memory does."""

import errno
import re
from typing import Any, Self

# Only the words tell these from other errors: those of torch, C++, Python, Arrow, the library loader and numpy.
NO_MEMORY = re.compile(
    "DefaultCPUAllocator|CUDA (error: )?out of memory|bad.alloc|Cannot allocate memory|can't start new thread"
    "|Failed to launch worker thread|failed to map segment|size calculation overflowed|array is too big"
)


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy; `mts` prints it and exits with 2."""


class PartialFailure(InputError):
    """Some of several targets failed. The others' work is kept.

    Attributes:
        failures: The error of each target that failed.
        results: What the call would have returned for each of the others.
    """

    def __init__(self, message: str, failures: dict[str, Exception], results: dict[str, Any]) -> None:
        super().__init__(message)
        self.failures, self.results = failures, results

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.failures, self.results)


class NetworkError(InputError):
    """A network cannot be used. The message names it."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"The network {name!r} {fault}")
        self.name, self.fault = name, fault

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.name, self.fault)


def out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation failed, in this error or in one that it was raised from."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return (not isinstance(error, InputError) and bool(NO_MEMORY.search(str(error)))) or out_of_memory(error.__cause__)
