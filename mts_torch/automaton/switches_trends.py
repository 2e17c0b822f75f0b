"""The default search on a record without inputs: trends in correlated noise, learnt together with the cuts."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.automaton.hinges import find_cuts, hinge_count
from mts_torch.automaton.noise import (
    Channel,
    Noise,
    neighbourhood_max,
    noise_floor,
    noise_from_differences,
    noise_from_residuals,
    without_holds,
    without_spikes,
)
from mts_torch.automaton.noise_wander import Wander, fit_wander
from mts_torch.automaton.partition import edges_of
from mts_torch.automaton.partition_costs import Prices, TrendCost, prices_for
from mts_torch.automaton.partition_grid import Grid
from mts_torch.automaton.partition_transients import at_corners, without_transients

SHORTEST = 5
BLOCK = 4
MOST_PASSES = 4
SETTLED = 0.1  # change in the logarithm of the long-run noise
STEP_SHARE = 0.3  # of a cut's margin, which one step must reach to be proposed
WANDER_ROWS = 40
MOST_VERDICTS = 3
PLAIN_ROWS, PLAIN_CORRELATION, PLAIN_TERMS = 200, 0.1, 0.25  # the least rows and the most slopes, for each cut
# What trends are charged when weighed against wandering: about what each part gains on a random walk in noise.
PLACE_CHARGE = 2.5  # times the logarithm of the rows for each cut
HINGE_CHARGE = 0.6  # as a share of that: the fits to a random walk seldom meet
TERM_CHARGE = 11.0  # for each slope and curve


class Trends(NamedTuple):
    """Cuts as places in the grid; for each channel the noise around its trends and their coefficients; the costs."""

    cuts: Tensor
    noises: list[Noise]
    fitted: list[int]
    parts: list[TrendCost]
    prices: Prices


def trend_switches(channels: Sequence[Channel]) -> tuple[Tensor, Tensor]:
    """For each cut, the last row that was judged before it and the first after it."""
    channels = [without_holds(channel) for channel in channels]
    floors = [noise_floor(channel.values) for channel in channels]
    channels = measured = [without_spikes(channel, floor) for channel, floor in zip(channels, floors, strict=True)]
    grid = Grid([channel.rows for channel in channels])
    trends = _fit_trends(grid, channels, floors)
    wander = cache(lambda index: fit_wander(measured[index], floors[index]))
    doubtful = {index for index, channel in enumerate(channels) if len(channel.values) >= WANDER_ROWS}
    # Cuts that one wandering channel brought flatter the others, so those are judged again without them.
    for _ in range(MOST_VERDICTS):
        judged = [index for index in doubtful if not _is_plain(trends, index, grid.rows)]
        hinges = hinge_count(trends.parts, trends.cuts, trends.prices) if judged else 0
        wandering = {index for index in judged if _wanders(wander(index), trends, index, hinges)}
        if not wandering:
            break
        channels = [wander(i).channel if i in wandering else channel for i, channel in enumerate(channels)]
        trends, doubtful = _fit_trends(grid, channels, floors), doubtful - wandering
    before, after = grid.around(without_transients(trends.parts, trends.cuts, trends.prices))
    sharp = at_corners(measured, floors, after)
    return before[sharp], after[sharp]


def _fit_trends(grid: Grid, channels: Sequence[Channel], floors: Sequence[float]) -> Trends:
    noises = [noise_from_differences(channel.values, floor) for channel, floor in zip(channels, floors, strict=True)]
    steps = grid.standard_table([channel.values.diff(prepend=channel.values[:1]) for channel in channels])
    eigenvalues = grid.eigenvalues(steps)
    prices = prices_for(grid.rows, eigenvalues)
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
        before, noises = (
            noises,
            [noise_from_residuals(*fit, floor, trends=True) for fit, floor in zip(fits, floors, strict=True)],
        )
        lasting = grid.with_shared_drift(eigenvalues, [residuals for residuals, _, _ in fits], noises)
        paid, prices = prices, prices_for(grid.rows, lasting, cuts=len(cuts))
        changes = list(map(_change, before, noises))
        if max(fmean(changes), max(changes) / 3, abs(math.log(paid.margin / prices.margin))) < SETTLED:
            break
    return Trends(cuts, noises, [fitted for _, _, fitted in fits], parts, prices)


def _sudden_steps(steps: Tensor, prices: Prices) -> Tensor:
    """Rows of unusually large steps. The scan tries only every few rows, too few for a jump far above the noise."""
    sizes = steps.square().sum(0)
    peaks = sizes == neighbourhood_max(sizes)
    return (peaks & (sizes > prices.cut(STEP_SHARE))).nonzero().flatten()


def _change(old: Noise, new: Noise) -> float:
    """In the size of the noise, over one row and over about ten, and in the weight of its tails."""
    growth = math.log(new.std / old.std)
    lasting = growth + math.log((1.1 - old.correlation) / (1.1 - new.correlation))
    return max(abs(growth), abs(lasting), abs(math.log((3 + new.tails) / (3 + old.tails))))


def _is_plain(trends: Trends, index: int, rows: int) -> bool:
    """Whether a channel is fitted exactly, or is long levels in white noise. Wandering leaves neither."""
    noise, cuts = trends.noises[index], len(trends.cuts)
    terms = (trends.fitted[index] - cuts - 1) * len(trends.noises)
    levels = rows >= PLAIN_ROWS * cuts and terms <= PLAIN_TERMS * cuts
    return noise.std <= noise.floor or (levels and noise.correlation < PLAIN_CORRELATION)


def _wanders(wander: Wander, trends: Trends, index: int, hinges: int) -> bool:
    """Whether wandering describes a channel more briefly than its trends do."""
    count, cuts, fitted = len(wander.channel.values), len(trends.cuts), trends.fitted[index]
    noise = trends.noises[index]
    variance = noise.std**2 * (1 - min(fitted / count, 0.5))
    # In correlated noise a cut gains more by chance, since it also lowers the correlation that is believed.
    place = PLACE_CHARGE * math.log(count / (cuts + 1)) * (1 + noise.correlation)
    # Channels share a cut's place, but each gains from it. One cut in white noise has the benefit of the doubt.
    places = max(cuts - (1 - HINGE_CHARGE) * hinges - (1 - noise.correlation) ** 2, 0) / len(trends.noises) ** 0.25
    charge = place * places + TERM_CHARGE * max(fitted - cuts - 1, 0)
    return count * math.log(wander.variance / variance) + wander.price + place * wander.jumps < charge
