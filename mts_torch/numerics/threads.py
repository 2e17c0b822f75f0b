"""Leaving the cores to torch's threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np  # noqa: F401  # its library must be loaded to be found
from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def numpy_on_one_thread() -> Iterator[None]:
    """NumPy's idle threads spin beside torch's, which costs a quarter of the time where the two take turns.

    The limit holds for the whole process, so the last of any nested or concurrent uses lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_own_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@cache
def _own_blas() -> ThreadpoolController:
    """That of NumPy's wheels. Any other may be torch's too."""
    return ThreadpoolController().select(prefix="libscipy_openblas")
