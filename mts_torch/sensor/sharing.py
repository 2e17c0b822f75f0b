"""Work that is done once for all the sensors of a group that ask for it with the same arguments.

Arguments are compared by their contents, so sharing never changes a result, whatever the sensors' options.
"""

import hashlib
import io
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FOR_EACH_TAG = 4096  # results to keep of a function whose results are small


class _Once:
    """A result that the first thread works out, while the others wait."""

    def __init__(self) -> None:
        self._lock, self._found = threading.Lock(), list[Any]()

    def get(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            self._found = self._found or [work()]
        return deepcopy(self._found[0])


class _Results:
    """The latest results of each function."""

    def __init__(self) -> None:
        self._lock, self._kept = threading.Lock(), dict[Any, dict[bytes, _Once]]()

    def entry(self, function: Any, digest: bytes, most: int) -> _Once:
        with self._lock:
            kept = self._kept.setdefault(function, {})
            kept[digest] = kept.pop(digest, _Once())  # the latest goes last
            if len(kept) > most:
                del kept[next(iter(kept))]
            return kept[digest]


class _Contents(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A tensor's own pickle holds its address."""
        if isinstance(value, Tensor):
            return tuple, ((value.contiguous().numpy(force=True), str(value.device)),)
        return NotImplemented


_results: ContextVar[_Results | None] = ContextVar("shared results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Remember the results of `shared` functions until the end of the block."""
    token = _results.set(_Results())
    try:
        yield
    finally:
        _results.reset(token)


def shared(most: int = 4) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Mark a function whose result depends only on its positional arguments. Each caller gets a copy of its own.

    Those arguments are arrays, tensors and plain values, and must cost much less to read than the function takes.

    Args:
        most: How many of its results to keep.
    """

    def mark(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if (results := _results.get()) is None:
                return function(*args, **kwargs)
            return results.entry(function, _digest(args), most).get(lambda: function(*args, **kwargs))

        return once

    return mark


def _digest(values: Any) -> bytes:
    digest, rest = hashlib.sha256(), io.BytesIO()
    _Contents(rest, 5, buffer_callback=lambda array: digest.update(array.raw())).dump(values)
    digest.update(rest.getbuffer())
    return digest.digest()
