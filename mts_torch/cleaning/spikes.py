"""Readings that jump away from their neighbours in time and straight back, while the other tags stay put.

One is enough to distort a likelihood: EM gives the gaps beside it whatever values best explain it.
"""

import torch
from torch import Tensor

from mts_torch.numerics.chunks import column_spans
from mts_torch.numerics.robust import trimmed_rms_of

STEPS, SPREADS = 10, 6  # the jump from an adjacent row, and the most that is asked of one across a gap
FEWEST_SAMPLES, SPREAD_SAMPLES = 20, 10_000


def spike_limits(x: Tensor) -> Tensor:
    """Each column's least jump from an adjacent row and from a distant one, as (2, columns), in the units of x.

    A column whose jumps mostly come with those of others has no limit: they are the plant's, and inform the fills.
    """
    limits = torch.full_like(x[:1], torch.inf).repeat(2, 1)
    columns, steps, offsets = [], [], []
    for column, values in enumerate(x.T):
        samples = values[~values.isnan()]
        if len(samples) >= FEWEST_SAMPLES:
            stride = len(samples) // SPREAD_SAMPLES + 1
            columns.append(column)
            steps.append(samples.diff()[::stride].contiguous())
            offsets.append(samples[::stride] - samples[::stride].median())
    if columns:
        near = STEPS * trimmed_rms_of(steps)
        limits[:, columns] = torch.stack([near, torch.maximum(near, SPREADS * trimmed_rms_of(offsets))])
    jumps = _jumps(x, limits)
    return limits.masked_fill(2 * jumps[jumps.sum(1) > 1].sum(0) > jumps.sum(0), torch.inf)


def without_spikes(x: Tensor, limits: Tensor) -> Tensor:
    """x, (rows, columns), with NaN for each jump that is the only one in its row."""
    jumps = _jumps(x.detach(), limits)
    spikes = jumps & (jumps.sum(1, keepdim=True) == 1)
    return x.masked_fill(spikes, torch.nan) if spikes.any() else x


def _jumps(x: Tensor, limits: Tensor) -> Tensor:
    """The cells that are beyond three of the four nearest samples on the same side, which a step never is."""
    jumps = torch.zeros_like(x, dtype=torch.bool)
    for span in column_spans(x):
        columns, rows = (~x[:, span].isnan()).T.nonzero().unbind(1)  # the columns' samples, end to end
        samples, (near, far) = x[:, span][rows, columns], limits[:, span].index_select(1, columns)
        votes = torch.zeros_like(samples)
        for apart in 1, 2:
            rises = samples[apart:] - samples[:-apart]
            allowed = (near[apart:] * (rows[apart:] - rows[:-apart]) / apart).minimum(far[apart:])
            signs = rises.sign() * ((rises.abs() > allowed) & (columns[apart:] == columns[:-apart]))
            votes[apart:] += signs
            votes[:-apart] -= signs
        edges = torch.nn.functional.pad(columns, (1, 1), value=-1).diff() != 0
        # A column's ends have only two neighbours.
        jumps[:, span][rows, columns] = votes.abs() >= torch.where(edges[1:] | edges[:-1], 2, 3)
    return jumps
