"""Making a raw record fit to measure distances in: gaps bridged, and spikes marked."""

import torch
from torch import Tensor

from mts_torch.numerics.spacing import spaced
from mts_torch.selection.steadiness import block_rows

SAMPLE_ROWS = 20_000
SPIKE_STEPS = 3.0  # times a column's 90% step from row to row, which makes 7 standard deviations of white noise
LEAST_SPIKE = 0.1  # standard deviations of the column


def bridge_gaps(z: Tensor) -> None:
    """Hold each column's last value over its gaps, in place. Its first value stands for the rows before that."""
    rows = torch.arange(len(z), device=z.device)
    for column in z.sum(0).isnan().nonzero()[:, 0].tolist():
        missing = z[:, column].isnan()
        latest = torch.where(missing, missing.byte().argmin(), rows).cummax(0).values
        z[:, column] = z[latest, column].nan_to_num()


def spikes(z: Tensor) -> Tensor:
    """Which rows have a value far from the median of the five around it. A step has none; z has no gaps."""
    if len(z) < 10:
        return torch.zeros(len(z), dtype=torch.bool, device=z.device)
    sample = spaced(len(z) - 1, SAMPLE_ROWS, z.device)
    steps = (z[sample + 1] - z[sample]).abs_().kthvalue(int(0.9 * len(sample)), 0).values
    limits, found = (SPIKE_STEPS * steps).clamp_min(LEAST_SPIKE), []
    for rows in torch.arange(len(z), device=z.device).split(-(-block_rows(z) // 4)):
        padded = torch.arange(-2, len(rows) + 2, device=z.device) + rows[0]
        window = z[len(z) - 1 - (len(z) - 1 - padded.abs()).abs()]  # mirrored at both ends
        a, b, own, c, d = (window[shift : shift + len(rows)] for shift in range(5))
        # The median of five is the middle value, clamped between the second and third of the other four.
        inner = torch.maximum(a.minimum(b), c.minimum(d)), torch.minimum(a.maximum(b), c.maximum(d))
        median = own.clamp(torch.minimum(*inner), torch.maximum(*inner))
        found.append(((own - median).abs_() > limits).any(1))
    return torch.cat(found)
