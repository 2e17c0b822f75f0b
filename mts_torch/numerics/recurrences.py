"""First-order linear recurrences as matrix products, with no loop over time."""

from functools import lru_cache

import torch
from torch import Tensor

CHUNK = 32  # a product costs this many operations a value, and shortens the recurrence as many times


def accumulate(drive: Tensor, decay: float, start: Tensor) -> Tensor:
    """y_i = drive_i + decay y_(i-1) along the last dimension, where y_(-1) is `start`.

    The values at the ends of chunks obey the same recurrence with decay^CHUNK. Once they are known, each chunk is one
    product with a Toeplitz matrix. Nothing is divided by a power of the decay, so nothing overflows.

    Args:
        drive: (..., steps), finite, with at least one step. It is used up.
        decay: Between 0 and 1.
        start: (...).
    """
    steps, powers = drive.shape[-1], _powers(decay, drive.dtype, drive.device)
    if steps <= CHUNK:
        drive[..., 0].add_(start, alpha=decay)
        return drive @ powers[:steps, :steps]
    if steps % CHUNK:
        drive = torch.nn.functional.pad(drive, (0, -steps % CHUNK))
    chunks = drive.unflatten(-1, (-1, CHUNK))
    chunks[..., 0, 0].add_(start, alpha=decay)
    ends = accumulate(chunks @ powers[:, -1].contiguous(), decay**CHUNK, torch.zeros_like(start))
    chunks[..., 1:, 0].add_(ends[..., :-1], alpha=decay)
    return (chunks @ powers).flatten(-2)[..., :steps]


@lru_cache(64)
@torch.inference_mode(False)
def _powers(decay: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """decay^(column - row) on and above the diagonal."""
    places = torch.arange(CHUNK, dtype=dtype, device=device)
    powers = (decay ** (places - places.unsqueeze(1)).clamp_min(0)).triu()
    return powers.masked_fill(powers < torch.finfo(dtype).eps ** 4, 0)  # denormal products are slow
