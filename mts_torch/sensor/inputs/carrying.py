"""Carrying values from row to row, so that rows in a batch give what they would one at a time."""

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
    return np.take_along_axis(stacked, np.maximum.accumulate(rows * keep), axis=0)


def previous(values: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    """The values of the row before, which for the first row are `last`."""
    return last if len(values) == 1 else np.concatenate([last, values[:-1]])
