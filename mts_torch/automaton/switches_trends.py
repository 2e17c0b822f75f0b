"""The default search on a record without inputs: trends in correlated noise, learnt together with the cuts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from mts_torch.automaton.hinges import settle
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
from mts_torch.automaton.partition import best_cuts, edges_of, propose
from mts_torch.automaton.partition_costs import Prices, TrendCost, prices_for
from mts_torch.automaton.partition_grid import Grid

SHORTEST = 5
BLOCK = 4
MOST_PASSES = 3
SETTLED = 0.1  # change in the logarithm of the long-run noise
STEP_SHARE = 0.6  # of a cut's price, which one step must reach to be proposed
WANDER_ROWS = 40
# Beside wandering, trends are charged little: cuts that were chosen at their full price already fit a wandering
# channel worse than its own model does, and a missed switch costs more than an extra one.
CUT_CHARGE, TERM_CHARGE, JUMP_CHARGE = 3.0, 2.0, 3.0


class Trends(NamedTuple):
    """Cuts as places in the grid, and for each channel the noise around its trends and their coefficients."""

    cuts: Tensor
    noises: list[Noise]
    fitted: list[int]


def trend_switches(channels: Sequence[Channel]) -> tuple[Grid, Tensor]:
    """The rows that were judged, and the cuts among them."""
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
    return grid, trends.cuts


def _fit_trends(grid: Grid, channels: Sequence[Channel], floors: Sequence[float]) -> Trends:
    noises = [noise_from_differences(channel.values, floor) for channel, floor in zip(channels, floors, strict=True)]
    steps = grid.standard_table([channel.values.diff(prepend=channel.values[:1]) for channel in channels])
    prices = prices_for(grid.rows, grid.eigenvalues(steps))
    # Until the cuts are placed, a parabola costs nearly as much as a cut, or it would swallow gentle kinks.
    searching = prices._replace(curve=2.5 * prices.slope)
    sudden = _sudden_steps(steps, prices)
    cuts = sudden[:0]
    for _ in range(MOST_PASSES):
        groups = grid.groups(4)
        parts = [TrendCost(grid.times, grid.places[group], channels[group], noises[group]) for group in groups]
        proposals = torch.cat([propose(parts, searching, BLOCK), sudden, cuts])
        cuts = settle(parts, best_cuts(parts, proposals, searching, SHORTEST), prices, SHORTEST)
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
    return (peaks & (sizes > STEP_SHARE * prices.cut)).nonzero().flatten()


def _change(old: Noise, new: Noise) -> float:
    """In the size of the noise, over one row and over about ten."""
    growth = math.log(new.std / old.std)
    return max(abs(growth), abs(growth + math.log((1.1 - old.correlation) / (1.1 - new.correlation))))


def _whitened_if_wandering(channel: Channel, noise: Noise, fitted: int, cuts: int, channels: int) -> Channel:
    count = len(channel.values)
    if count < WANDER_ROWS or noise.std <= noise.floor:
        return channel
    wander = fit_wander(channel, noise.floor, prices_for(count, channel.values.new_ones(1)).cut)
    variance = noise.std**2 * (1 - min(fitted / count, 0.5))
    as_trends = count * math.log(variance) + CUT_CHARGE * cuts / channels + TERM_CHARGE * fitted
    as_wander = count * math.log(wander.variance) + wander.price + (JUMP_CHARGE + TERM_CHARGE) * wander.jumps
    return wander.channel if as_wander + math.log(count) < as_trends else channel
