"""First-order linear recurrences, with many stretches of time advancing side by side."""

from itertools import pairwise

import torch
from torch import Tensor

LONGEST_CHUNK = 32
VALUES_A_STEP = 4096  # with fewer, the cost of calling an operation outweighs its work


def chunked(series: Tensor) -> Tensor:
    """(steps, ...) as a view (chunk, chunks, ...) that `accumulate` takes. Steps are padded with 0 to fill it."""
    chunk = min(2 ** (series.numel() // VALUES_A_STEP // 2).bit_length(), LONGEST_CHUNK)
    if spare := -len(series) % chunk:
        series = torch.cat([series, series.new_zeros(spare, *series.shape[1:])])
    return series.unflatten(0, (-1, chunk)).transpose(0, 1)


def accumulate(drive: Tensor, decay: float, start: Tensor) -> Tensor:
    """y_i = drive_i + decay y_(i-1), in place, where y_(-1) is `start`.

    All chunks run at once from 0. Their ends obey the same recurrence with a higher power of the decay, which is
    solved by doubling, and each end is then carried into the next chunk. Nothing is divided, so nothing overflows.

    Args:
        drive: (chunk, chunks, series), as from `chunked`; quickest when contiguous.
        decay: Between 0 and 1.
        start: (series,).
    """
    drive[0, 0].add_(start, alpha=decay)
    for before, now in pairwise(drive.unbind()):
        now.add_(before, alpha=decay)
    ends, reach, fade = drive[-1], 1, decay ** len(drive)
    while reach < len(ends) and fade > 1e-150:  # denormal products are slow
        ends[reach:].add_(ends[:-reach] * fade)
        reach, fade = 2 * reach, fade**2
    powers = decay ** torch.arange(1, len(drive), dtype=drive.dtype, device=drive.device)
    drive[:-1, 1:].addcmul_(powers.view(-1, 1, 1), ends[:-1])
    return drive
