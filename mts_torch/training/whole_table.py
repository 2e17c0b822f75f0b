"""Full-batch training under Lightning."""

from collections.abc import Iterator
from typing import Any


class WholeTable:
    """A data loader with one batch, for a module that needs all the rows in order and chunks them by itself.

    Args:
        x, y: As for the model's `fit`: tensors, arrays or DataFrames.
        options: The other arguments of that `fit`.
    """

    def __init__(self, x: Any, y: Any = None, **options: Any) -> None:
        self.batch = (x, y, options) if options else (x, y)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        yield self.batch
