"""The default search on a record with inputs: each channel regressed on the inputs and on its own past (ARX)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mts_torch.automaton.hinges import find_cuts
from mts_torch.automaton.noise import Channel, Noise, local_std, noise_floor, noise_from_residuals
from mts_torch.automaton.partition import edges_of
from mts_torch.automaton.partition_costs import RegressionCost, eliminate, prices_for
from mts_torch.automaton.partition_grid import Grid
from mts_torch.automaton.switches_input import bridged

LAGS = 2
MOST_INPUTS = 4  # with coefficients of their own in each segment; the others share one
SPIKE_SIZE = 5.0  # spreads of the errors of one regression for the whole record
ANSWER_SIZE = 4.0  # standard deviations of the F statistic
SPIKE_ROUNDS = 4  # large spikes bend that regression, and hide smaller ones
MOST_CORRELATION = 0.9
RIDGE = 1e-10
MOST_PASSES = 4
SETTLED = 0.1  # change in the logarithm of the noise


def regression_switches(channels: Sequence[Channel], u: Tensor) -> tuple[Tensor, Tensor] | None:
    """For each cut, the last row that was judged before it and the first after it.

    None if no channel has rows for two regressions, or if none answers the inputs.

    Args:
        channels: The outputs.
        u: (rows, inputs), standardised, each with values that vary.
    """
    # An input on a slower clock would leave few complete rows, or none.
    u = torch.stack([bridged(column) if column.isnan().sum() > len(u) / 5 else column for column in u.mT])
    size = 2 + LAGS + (LAGS + 1) * min(len(u), MOST_INPUTS) + (len(u) > MOST_INPUTS)
    shortest = 2 * size
    tables = [table for channel in channels if (table := _clean_table(channel, u, 2 * shortest))]
    if not tables:
        return None
    grid, vectors = Grid([table.rows for table in tables]), [table.values for table in tables]
    floors = [noise_floor(each[-1]) or 1.0 for each in vectors]
    # Short stretches give the first estimate of the noise, since few of them hold a switch.
    cuts = torch.arange(2 * shortest, max(grid.rows - shortest, 2 * shortest), 2 * shortest, device=u.device)
    if not any(_answers(grid, *each, cuts) for each in zip(grid.places, vectors, strict=True)):
        return None
    noises, errors = _noise(grid, vectors, floors, cuts)
    prices = prices_for(grid.rows, grid.eigenvalues(grid.standard_table(errors)), size - 1)
    # Stretches that do hold one give the errors heavy tails.
    cuts, noises = cuts[:0], [noise._replace(tails=0.0) for noise in noises]
    for _ in range(MOST_PASSES):
        cuts = find_cuts(_parts(grid, vectors, noises), cuts, prices, size, shortest)
        before, (noises, _) = noises, _noise(grid, vectors, floors, cuts)
        if max(abs(math.log(new.std / old.std)) for new, old in zip(noises, before, strict=True)) < SETTLED:
            break
    return grid.around(cuts)


def _answers(grid: Grid, places: Tensor, table: Tensor, cuts: Tensor) -> bool:
    """Whether the inputs explain more of a channel than chance would, in the stretches between cuts (an F test)."""
    grams = _grams(grid, places, table, cuts)
    fits = eliminate(grams, len(table) - 1)
    without, left = (float(fits[last][-1, -1].sum()) for last in (LAGS, -1))
    terms = sum(int((fit[0, 0] > 1e-9).sum()) for fit in fits[LAGS:-1])
    spare = max(len(places) - terms - (1 + LAGS) * grams.shape[-1], 1)
    return (without - left) * spare > left * (terms + ANSWER_SIZE * math.sqrt(2 * terms * (1 + terms / spare)))


def _parts(grid: Grid, vectors: list[Tensor], noises: list[Noise]) -> list[RegressionCost]:
    scaled = [each / noise.std for each, noise in zip(vectors, noises, strict=True)]
    groups = grid.groups(len(vectors[0]))
    return [RegressionCost(grid.times, grid.places[group], scaled[group], noises[group]) for group in groups]


def _noise(grid: Grid, vectors: list[Tensor], floors: list[float], cuts: Tensor) -> tuple[list[Noise], list[Tensor]]:
    """Each channel's noise around a regression for each segment, sized as it adds up over many rows; and its errors."""
    noises, errors = [], []
    for places, table, floor in zip(grid.places, vectors, floors, strict=True):
        segments = torch.bucketize(places, cuts, right=True)
        coefficients = _coefficients(_grams(grid, places, table, cuts).movedim(-1, 0))
        errors.append(table[-1] - (coefficients[segments].mT * table[:-1]).sum(0))
        noise = noise_from_residuals(errors[-1], segments, coefficients.numel(), floor, trends=False)
        noises.append(noise._replace(std=noise.std / (1 - min(noise.correlation, MOST_CORRELATION))))
    return noises, errors


def _grams(grid: Grid, places: Tensor, table: Tensor, cuts: Tensor) -> Tensor:
    """One channel's Gram matrices, (size, size, segments)."""
    return RegressionCost(grid.times, [places], [table], [Noise(0, 1, 0)]).sums(edges_of(cuts, grid.rows))[:, :, 0]


def _coefficients(grams: Tensor) -> Tensor:
    """Least squares from Gram matrices, (..., size, size), whose last row is the target's."""
    inner = grams[..., :-1, :-1].clone()
    inner.diagonal(dim1=-2, dim2=-1).mul_(1 + RIDGE).add_(RIDGE)
    return torch.linalg.solve(inner, grams[..., :-1, -1:]).squeeze(-1)


def _clean_table(channel: Channel, u: Tensor, least: int) -> Channel | None:
    """The regression's rows and its (size, rows) table, without spikes; None with fewer than `least` rows."""
    channel = channel.at(~u.isnan().any(0)[channel.rows])
    floor = noise_floor(channel.values) if len(channel.rows) >= least else 0
    for _ in range(SPIKE_ROUNDS):
        if len(channel.rows) < least + LAGS or len((table := _table(channel, u)).rows) < least:
            return None
        errors = table.values[-1] - _coefficients(table.values @ table.values.mT) @ table.values[:-1]
        wild = errors.abs() > SPIKE_SIZE * local_std(errors, floor)
        if not wild.any():
            break
        channel = channel.at(torch.isin(channel.rows, table.rows[wild], invert=True))
    return Channel(table.rows, _with_few_inputs(table.values, len(u)))


def _table(channel: Channel, u: Tensor) -> Channel:
    """1, the channel's last values, each input now and then, and the channel; in rows that follow no gap."""
    gaps = channel.rows.diff()
    unbroken = (gaps <= gaps.median()).unfold(0, LAGS, 1).all(-1)
    own = channel.values.unfold(0, len(unbroken), 1)
    inputs = u[:, channel.rows].unfold(1, len(unbroken), 1).flatten(0, 1)
    table = torch.cat([torch.ones_like(own[:1]), own[:-1], inputs, own[-1:]])
    return Channel(channel.rows[LAGS:][unbroken], table[:, unbroken])


def _with_few_inputs(table: Tensor, inputs: int) -> Tensor:
    """Of many inputs, keep those that act most over the whole record, and the sum of the others' effects."""
    if inputs <= MOST_INPUTS:
        return table
    span = slice(1 + LAGS, -1)
    lagged = table[span].unflatten(0, (inputs, -1))
    effects = (_coefficients(table @ table.mT)[1 + LAGS :].view(inputs, -1, 1) * lagged).sum(1)
    order = effects.var(1).argsort(descending=True)
    others = effects[order[MOST_INPUTS:]].sum(0, keepdim=True)
    return torch.cat([table[: 1 + LAGS], lagged[order[:MOST_INPUTS]].flatten(0, 1), others, table[-1:]])
