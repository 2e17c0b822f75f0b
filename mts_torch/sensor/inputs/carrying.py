"""Carrying values from row to row, so that a batch gives what single rows do; and into a table of more tags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.arrivals import Flags


def carry(values: NDArray[Any], keep: Flags, last: NDArray[Any]) -> NDArray[Any]:
    """The latest kept value on each row, starting from `last`."""
    if len(keep) == 1 or keep.all() or not keep.any():
        return np.where(keep, values, last)
    rows = np.arange(1, len(keep) + 1).reshape(-1, *[1] * (keep.ndim - 1))
    stacked = np.concatenate([last, np.broadcast_to(values, keep.shape)])
    width = keep[0].size  # places in the flat table are quicker than `take_along_axis`
    return stacked.take(np.maximum.accumulate(rows * keep) * width + np.arange(width))


def previous(values: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    """The values of the row before, which for the first row are `last`."""
    return last if len(values) == 1 else np.concatenate([last, values[:-1]])


def with_columns(table: NDArray[Any], columns: list[int], values: Any) -> NDArray[Any]:
    """A copy with `values` at these places of its last axis, which grows to hold them."""
    wider = np.zeros((*table.shape[:-1], max(table.shape[-1], max(columns) + 1)), table.dtype)
    wider[..., : table.shape[-1]] = table
    wider[..., columns] = values
    return wider
