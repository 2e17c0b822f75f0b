"""Quantiles of columns with gaps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def column_quantiles(values: Tensor, shares: Sequence[float]) -> Tensor:
    """`torch.nanquantile` of each column of values, (rows, columns), as (shares, columns). Not differentiable."""
    columns = values.detach().T
    # NumPy sorts with vector instructions, ten times as fast as torch. Both put NaN last.
    ordered = torch.from_numpy(np.sort(columns.contiguous().numpy())) if columns.is_cpu else columns.sort().values
    gappy = ordered if not ordered.is_cpu or ordered[:, -1:].isnan().any() else ordered[:, :0]
    last = len(values) - 1 - gappy.isnan().sum(1, keepdim=True)
    places = last.clamp_min(0) * ordered.new_tensor(shares)
    below, above = (ordered.gather(1, whole.long()) for whole in (places.floor(), places.ceil()))
    return below.lerp(above, places.frac()).T
