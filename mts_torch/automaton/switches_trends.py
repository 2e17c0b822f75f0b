"""The default search on a record without inputs: trends in correlated noise, learnt together with the cuts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from mts_torch.automaton.hinges import find_cuts
from mts_torch.automaton.noise import (
    Channel,
    Noise,
    noise_floor,
    noise_from_differences,
    noise_from_residuals,
    without_holds,
    without_spikes,
)
from mts_torch.automaton.noise_wander import fit_wander
from mts_torch.automaton.partition import edges_of
from mts_torch.automaton.partition_costs import Prices, TrendCost, prices_for
from mts_torch.automaton.partition_grid import Grid

SHORTEST = 5
BLOCK = 4
MOST_PASSES = 4
SETTLED = 0.1  # change in the logarithm of the long-run noise
STEP_SHARE = 0.6  # of a cut's margin, which one step must reach to be proposed
WANDER_ROWS = 40
# What trends are charged when weighed against wandering: about what each part gains on a random walk in noise.
# Such a walk is mostly cut into slopes, so levels come cheap.
CUT_CHARGE, LEVEL_CHARGE, TERM_CHARGE = 4.5, 1.5, 11.0


class Trends(NamedTuple):
    """Cuts as places in the grid, and for each channel the noise around its trends and their coefficients."""

    cuts: Tensor
    noises: list[Noise]
    fitted: list[int]


def trend_switches(channels: Sequence[Channel]) -> tuple[Tensor, Tensor]:
    """For each cut, the last row that was judged before it and the first after it."""
    channels = [without_holds(channel) for channel in channels]
    floors = [noise_floor(channel.values) for channel in channels]
    channels = [without_spikes(channel, floor) for channel, floor in zip(channels, floors, strict=True)]
    grid = Grid([channel.rows for channel in channels])
    trends = _fit_trends(grid, channels, floors)
    whitened = [
        _whitened_if_wandering(*each, len(trends.cuts), len(channels))
        for each in zip(channels, trends.noises, trends.fitted, strict=True)
    ]
    if any(new is not old for new, old in zip(whitened, channels, strict=True)):
        trends = _fit_trends(grid, whitened, floors)
    return grid.around(trends.cuts)


def _fit_trends(grid: Grid, channels: Sequence[Channel], floors: Sequence[float]) -> Trends:
    noises = [noise_from_differences(channel.values, floor) for channel, floor in zip(channels, floors, strict=True)]
    steps = grid.standard_table([channel.values.diff(prepend=channel.values[:1]) for channel in channels])
    prices = prices_for(grid.rows, grid.eigenvalues(steps))
    sudden = _sudden_steps(steps, prices)
    cuts = sudden[:0]
    for _ in range(MOST_PASSES):
        groups = grid.groups(4)
        parts = [TrendCost(grid.times, grid.places[group], channels[group], noises[group]) for group in groups]
        cuts = find_cuts(parts, torch.cat([sudden, cuts]), prices, BLOCK, SHORTEST)
        fits = [
            fit
            for part, group in zip(parts, groups, strict=True)
            for fit in part.residuals(edges_of(cuts, grid.rows), channels[group], noises[group], prices)
        ]
        before, noises = noises, [noise_from_residuals(*fit, floor) for fit, floor in zip(fits, floors, strict=True)]
        if max(map(_change, before, noises)) < SETTLED:
            break
    return Trends(cuts, noises, [fitted for _, _, fitted in fits])


def _sudden_steps(steps: Tensor, prices: Prices) -> Tensor:
    """Rows of unusually large steps. The scan tries only every few rows, too few for a jump far above the noise."""
    sizes = steps.square().sum(0)
    peaks = sizes == max_pool1d(sizes.unsqueeze(0), 3, 1, 1)[0]
    return (peaks & (sizes > prices.cut(STEP_SHARE))).nonzero().flatten()


def _change(old: Noise, new: Noise) -> float:
    """In the size of the noise, over one row and over about ten."""
    growth = math.log(new.std / old.std)
    return max(abs(growth), abs(growth + math.log((1.1 - old.correlation) / (1.1 - new.correlation))))


def _whitened_if_wandering(channel: Channel, noise: Noise, fitted: int, cuts: int, channels: int) -> Channel:
    count = len(channel.values)
    if count < WANDER_ROWS or noise.std <= noise.floor:
        return channel
    wander = fit_wander(channel, noise.floor, prices_for(count, channel.values.new_ones(1)).cut())
    variance = noise.std**2 * (1 - min(fitted / count, 0.5))
    charge = (CUT_CHARGE / channels + LEVEL_CHARGE) * cuts + TERM_CHARGE * max(fitted - cuts - 1, 0)
    as_trends = count * math.log(variance) + charge
    as_wander = count * math.log(wander.variance) + wander.price + (CUT_CHARGE + LEVEL_CHARGE) * wander.jumps
    return wander.channel if as_wander + math.log(count) < as_trends else channel
