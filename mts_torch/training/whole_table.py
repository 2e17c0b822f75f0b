"""Full-batch training under Lightning."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any


class WholeTable:
    """A data loader with one batch, for a module that needs all the rows in order and chunks them by itself."""

    def __init__(self, x: Any, y: Any, **options: Any) -> None:
        # In a dict, Lightning would move a reference model to this one's device.
        self.batch = (x, y, SimpleNamespace(**options)) if options else (x, y)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        yield self.batch
