"""Hampel's test for spikes, which a step passes."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad


def far_from_median(series: Tensor, limits: Tensor, half: int) -> Tensor:
    """Which values of (..., rows) are beyond their limit from the median of the 2 half + 1 around them.

    The ends are mirrored. Counting neighbours beyond the limit tells on which side of it the median lies, with no
    sorting.
    """
    rows = series.shape[-1]
    windows = pad(series.unsqueeze(0), (half, half), "reflect")[0].unfold(-1, rows, 1).movedim(-2, 0)
    above, below = windows > series + limits, windows < series - limits
    return torch.maximum(*(reduce(torch.add, side.view(torch.int8)) for side in (above, below))) > half
