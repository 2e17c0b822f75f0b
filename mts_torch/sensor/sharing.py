"""Work that is done once for all the sensors of a group that ask for it with the same arguments.

Arguments are compared by their contents, so sharing never changes a result, whatever the sensors' options.
"""

import hashlib
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Once:
    """A result that the first thread works out, while the others wait."""

    def __init__(self) -> None:
        self._lock, self._found = threading.Lock(), list[Any]()

    def get(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            self._found = self._found or [work()]
        return deepcopy(self._found[0])


_results: ContextVar[dict[tuple[Any, bytes], _Once] | None] = ContextVar("shared results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Remember the results of `shared` functions until the end of the block."""
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function whose result depends on nothing but its arguments. Each caller gets a copy of its own.

    The arguments are arrays and plain values, and must cost much less to read than the function takes.
    """

    @wraps(function)
    def once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (results := _results.get()) is None:
            return function(*args, **kwargs)
        digest = hashlib.sha256()
        digest.update(pickle.dumps((args, kwargs), 5, buffer_callback=lambda array: digest.update(array.raw())))
        return results.setdefault((function, digest.digest()), _Once()).get(lambda: function(*args, **kwargs))

    return once
