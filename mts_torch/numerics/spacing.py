"""Evenly spaced samples of rows."""

import torch
from torch import Tensor


def spaced(rows: int, most: int, device: torch.device) -> Tensor:
    """At most `most` evenly spaced indices below `rows`."""
    count = min(rows, most)
    return torch.arange(count, device=device) * rows // max(count, 1)
