"""What it costs to describe a stretch of rows by one regression: twice the negative log-likelihood, plus prices.

A stretch is summed up by the Gram matrix of its regressors and target. These are (size, size, channels, ...), with
the batch last so that elimination runs as a few long vector operations. Time counts from the stretch's own first row:
running sums over the whole record would lose a short stretch's curvature to rounding.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from mts_torch.automaton.noise import Channel, Noise
from mts_torch.numerics.order import median

SLOPE_PRICE, CURVE_PRICE, VARIANCE_PRICE = 1.4, 1.0, 1.3  # times one plus the logarithm of the rows
SPARSE_ROWS = 150  # between cuts; where they lie closer they cost less
TAIL_PRICE = 2.0  # a variance's further price, in its own, for each unit of `Noise.tails`
DEPENDENT = 1e-11  # a regressor with no more than this share of itself left adds nothing


class Prices(NamedTuple):
    """In units of twice the log-likelihood.

    Attributes:
        chance: What a cut at any one row gains on average, over all channels, where nothing changes.
        margin: What it must gain beyond that.
        slope, curve, variance: What a channel pays in a segment to have each.
    """

    chance: float
    margin: float
    slope: float
    curve: float
    variance: float

    def cut(self, share: float = 1.0) -> float:
        """The price of a cut, with a share of the margin."""
        return self.chance + share * self.margin


def prices_for(rows: int, eigenvalues: Tensor, freedom: int = 1, cuts: int = 0) -> Prices:
    """Prices that chance seldom pays, by Laurent and Massart's (2000) bound on sums of squared normal variables.

    Args:
        rows: The length of the record.
        eigenvalues: Of the correlation between the channels' noise. Copies of a channel so count as one.
        freedom: The coefficients that each channel gains by a cut.
        cuts: How many were found so far. Where they are frequent, one more is less of a surprise.
    """
    rarity = math.log(rows) + 1
    mean, squares, largest = freedom * eigenvalues.sum(), freedom * eigenvalues.square().sum(), eigenvalues.max()
    surprise = rarity - math.log(max(1, SPARSE_ROWS * cuts / rows))
    margin = float(2 * (squares * surprise).sqrt() + 2 * largest * surprise)
    return Prices(float(mean), margin, SLOPE_PRICE * rarity, CURVE_PRICE * rarity, VARIANCE_PRICE * rarity)


def eliminate(grams: Tensor, count: int) -> list[Tensor]:
    """What is left of Gram matrices after regressing on the first regressor, the first two, ..., the first `count`."""
    least, left = DEPENDENT * grams.diagonal().movedim(-1, 0), []
    for step in range(count):
        pivot, column = grams[0, 0], grams[0, 1:]
        ratios = column / pivot.where(pivot > least[step], torch.inf)
        grams = torch.addcmul(grams[1:, 1:], ratios.unsqueeze(1), column, value=-1)
        left.append(grams)
    return left


class RegressionCost:
    """Some channels, each regressed on regressors of its own, in white noise.

    Args:
        times: The row numbers that are in use, rising, and then one more.
        places: For each channel, which of `times` it has.
        vectors: For each channel, its regressors and last its target there, (size, n), in units of its noise.
        noises: For each channel; its floor and tails say how far to trust a segment's own variance.
    """

    def __init__(
        self, times: Tensor, places: Sequence[Tensor], vectors: Sequence[Tensor], noises: Sequence[Noise]
    ) -> None:
        self.times, self.places, self.rows = times, places, len(times) - 1
        self.vectors = self._spread(vectors)
        self.floors, self.tails = times.new_tensor(
            [((noise.floor / noise.std) ** 2, noise.tails) for noise in noises]
        ).mT
        self.counts = pad(self._spread([torch.ones_like(each[:1]) for each in vectors])[0].cumsum(-1), (1, 0))
        self._last: tuple[Tensor, Tensor] | None = None

    def without_curves(self) -> Self:
        """The same channels, where no stretch may be a parabola in time."""
        return self

    def sums(self, edges: Tensor) -> Tensor:
        """The Gram matrices of the stretches between edges, which rise from 0 to the number of rows."""
        if self._last is not None:
            # The search mostly goes on among the edges that it has just summed between, so the rows can be spared.
            finer, pieces = self._last
            if finer[torch.searchsorted(finer, edges)].equal(edges):
                owners = torch.searchsorted(edges[1:-1].contiguous(), finer[:-1], right=True)
                moved = self.move_(pieces.clone(), finer[:-1], edges[owners])
                return moved.new_zeros(*moved.shape[:-1], len(edges) - 1).index_add_(-1, owners, moved)
        stretches = self.stretches(edges)
        self._last = edges, self.grams(self._vectors_since(edges, stretches), stretches, len(edges) - 1)
        return self._last[1]

    def block_sums(self, block: int) -> tuple[Tensor, Tensor]:
        """Edges a block apart, and their `sums`."""
        edges = torch.arange(0, self.rows + block, block, device=self.times.device).clamp_max(self.rows)
        vectors = self._vectors_since(edges, torch.arange(self.rows, device=edges.device) // block)
        by_place = pad(vectors, (0, -self.rows % block)).unflatten(-1, (-1, block)).movedim(-1, 0).contiguous()
        grams = by_place[0].unsqueeze(1) * by_place[0]
        for vectors in by_place[1:]:
            grams.addcmul_(vectors.unsqueeze(1), vectors)
        return edges, grams

    def stretches(self, edges: Tensor) -> Tensor:
        """For each row, the stretch between edges that holds it."""
        return torch.repeat_interleave(edges.diff(), output_size=self.rows)

    @staticmethod
    def grams(vectors: Tensor, stretches: Tensor, count: int) -> Tensor:
        """The outer products of vectors, (size, channels, rows), summed over each of `count` stretches."""
        size, channels, _ = vectors.shape
        grams = vectors.new_zeros(size, size, channels, count)
        for row in range(size):
            grams[row, row:].scatter_add_(-1, stretches.expand(size - row, channels, -1), vectors[row] * vectors[row:])
            grams[row + 1 :, row] = grams[row, row + 1 :]
        return grams

    def move_(self, grams: Tensor, origins: Tensor, new_origins: Tensor) -> Tensor:
        """Make Gram matrices that count time from one row count it from another, in place."""
        return grams

    def costs(self, grams: Tensor, starts: Tensor, ends: Tensor, prices: Prices) -> Tensor:
        """The cost of each stretch, over all channels."""
        squares = eliminate(grams, len(grams) - 1)[-1][0, 0]
        return self.deviance(squares, starts, ends, prices)[0].sum(0)

    def cut_costs(self, left: Tensor, right: Tensor, edges: Sequence[Tensor], prices: Prices) -> Tensor:
        """The cost of two adjacent stretches, as (2, ...): apart, and if their fits must meet at the cut."""
        starts, cuts, ends = edges
        apart = self.costs(left, starts, cuts, prices) + self.costs(right, cuts, ends, prices)
        return torch.stack([apart, torch.full_like(apart, torch.inf)])

    def _vectors_since(self, edges: Tensor, stretches: Tensor) -> Tensor:
        return self.vectors

    def _counts_between(self, starts: Tensor, ends: Tensor) -> Tensor:
        """Each channel's known rows. `gather` is several times quicker than indexing."""
        before, through = (
            self.counts.gather(1, rows.reshape(1, -1).expand(len(self.counts), -1)).view(len(self.counts), *rows.shape)
            for rows in (starts, ends)
        )
        return through - before

    def _spread(self, vectors: Sequence[Tensor]) -> Tensor:
        """Each channel's columns at their places, as (size, channels, rows), with zeros in the gaps."""
        table = vectors[0].new_zeros(len(vectors[0]), len(vectors), self.rows)
        for channel, (places, columns) in enumerate(zip(self.places, vectors, strict=True)):
            if len(places) < self.rows:
                table[:, channel].scatter_(1, places.expand_as(columns), columns)
            else:
                table[:, channel] = columns
        return table

    def deviance(self, squares: Tensor, starts: Tensor, ends: Tensor, prices: Prices) -> tuple[Tensor, Tensor]:
        """Cost and variance, given the squared errors. A stretch has the usual variance or pays for its own."""
        counts = self._counts_between(starts, ends)
        squares = squares.clamp_min(0)
        floors, tails = (each.view(-1, *[1] * (counts.ndim - 1)) for each in (self.floors, self.tails))
        variances = ((squares + 1) / (counts + 1)).maximum(floors)
        own = torch.addcmul(squares / variances, counts, variances.log()).add_(
            prices.variance * (1 + TAIL_PRICE * tails)
        )
        return own.minimum(squares), variances.where(own < squares, 1)


class TrendCost(RegressionCost):
    """Some channels, each a level, a line or a parabola in time, in noise that is correlated from row to row.

    Rows are whitened by their predecessors. A stretch's first row has none (Prais & Winsten 1954), so a jump counts
    as much in a drifting channel as it should: by how far it exceeds one step.
    """

    def __init__(self, times: Tensor, places: Sequence[Tensor], channels: Sequence[Channel], noises: Sequence[Noise]):
        vectors = [_whitened(channel, noise) for channel, noise in zip(channels, noises, strict=True)]
        super().__init__(times, places, vectors, noises)
        self.correlated = any(noise.correlation for noise in noises)
        if self.correlated:
            weights = times.new_tensor([math.sqrt(1 - noise.correlation**2) for noise in noises]).unsqueeze(1)
            alone = [channel.values / noise.std for channel, noise in zip(channels, noises, strict=True)]
            self.alone = weights * self._spread([torch.stack([torch.ones_like(each), each]) for each in alone])
            # For each row, the channel's first known row from there on.
            lasts = self.counts[:, -1:] - 1
            firsts = self.counts.minimum(lasts).long()
            self.firsts = torch.stack([known[first] for known, first in zip(places, firsts, strict=True)])

    def without_curves(self) -> Self:
        straight = copy.copy(self)
        straight.vectors, straight._last = torch.cat([self.vectors[:2], self.vectors[3:]]), None
        return straight

    def move_(self, grams: Tensor, origins: Tensor, new_origins: Tensor) -> Tensor:
        delays = self.times.take(origins) - self.times.take(new_origins)
        _delay_(grams, delays)
        _delay_(grams.transpose(0, 1), delays)
        return grams

    def costs(self, grams: Tensor, starts: Tensor, ends: Tensor, prices: Prices) -> Tensor:
        return self.degree_costs(grams, starts, ends, prices).amin(0).sum(0)

    def degree_costs(self, grams: Tensor, starts: Tensor, ends: Tensor, prices: Prices) -> Tensor:
        """The cost as a level, a line and a parabola, (3, channels, ...)."""
        fits = eliminate(self._opened(grams, starts, ends), len(grams) - 1)
        return self._priced(torch.stack([fit[-1, -1] for fit in fits]), starts, ends, prices)[0]

    def cut_costs(self, left: Tensor, right: Tensor, edges: Sequence[Tensor], prices: Prices) -> Tensor:
        starts, cuts, ends = edges
        before = self._at_cut(left, starts, cuts, cuts, prices).unsqueeze(2)
        after = self._at_cut(right, cuts, ends, cuts, prices).unsqueeze(1)
        apart = before[0] + after[0]
        joined = apart + (before[1] - after[1]).square() / (before[2] + after[2]).clamp_min(1e-300)
        return torch.stack([apart.amin((0, 1)).sum(0), joined.amin((0, 1)).sum(0)])

    def residuals(
        self, edges: Tensor, channels: Sequence[Channel], noises: Sequence[Noise], prices: Prices
    ) -> list[tuple[Tensor, Tensor, int]]:
        """For each channel: what the segments' fits leave, each value's segment, and the number of coefficients."""
        starts, ends = edges[:-1], edges[1:]
        grams = self._opened(self.sums(edges), starts, ends)
        fits = [grams, *eliminate(grams, 3)]
        degrees = self._priced(torch.stack([fit[-1, -1] for fit in fits[1:]]), starts, ends, prices)[0].argmin(0)
        coefficients = grams.new_zeros(3, *degrees.shape)
        for power in 2, 1, 0:
            row = fits[power][0]
            explained = (row[1:-1] * coefficients[power + 1 :]).sum(0)
            used = (degrees >= power) & (row[0] > DEPENDENT * grams[power, power])
            coefficients[power] = ((row[-1] - explained) / row[0]).where(used, 0)
        results = []
        all_segments = self.stretches(edges)
        for index, (channel, noise) in enumerate(zip(channels, noises, strict=True)):
            segments = all_segments.index_select(0, self.places[index])
            level, slope, curve = (each.index_select(0, segments) for each in coefficients[:, index] * noise.std)
            ages = channel.rows - self.times[starts].index_select(0, segments)
            fitted = int((coefficients[:, index] != 0).sum())
            results.append((channel.values - level - ages * (slope + ages * curve), segments, fitted))
        return results

    def _vectors_since(self, edges: Tensor, stretches: Tensor) -> Tensor:
        return _delay_(self.vectors.clone(), self.times[:-1] - self.times[edges].index_select(0, stretches))

    def _opened(self, grams: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """With each stretch's first row freed from the row before it."""
        if not self.correlated:
            return grams
        firsts = self.firsts[:, starts]
        flat, shape = firsts.flatten(1), (-1, *firsts.shape)
        level, value = self.alone.gather(-1, flat.expand(2, -1, -1)).view(shape)
        ages = self.times[firsts] - self.times[starts]
        alone = torch.stack([level, level * ages, *([level * ages.square()] if len(grams) > 3 else []), value])
        chained = _delay_(self.vectors.gather(-1, flat.expand(len(grams), -1, -1)).view(shape), ages)
        change = (alone.unsqueeze(1) * alone).addcmul_(chained.unsqueeze(1), chained, value=-1)
        return torch.addcmul(grams, change, self._counts_between(starts, ends).clamp_max(1))

    def _priced(self, squares: Tensor, starts: Tensor, ends: Tensor, prices: Prices) -> tuple[Tensor, Tensor]:
        """Costs and variances by degree, (3, channels, ...)."""
        costs, variances = self.deviance(squares, starts, ends, prices)
        costs[1:] += prices.slope
        costs[2:] += prices.curve
        return costs, variances

    def _at_cut(self, grams: Tensor, starts: Tensor, ends: Tensor, cuts: Tensor, prices: Prices) -> Tensor:
        """Cost, the fit's value at the cut (negated) and that value's variance, each by degree."""
        ages = self.times[cuts] - self.times[starts]
        bordered = grams.new_zeros(5, 5, *grams.shape[2:])
        bordered[:4, :4] = self._opened(grams, starts, ends)
        bordered[:3, 4] = bordered[4, :3] = torch.stack([torch.ones_like(ages), ages, ages.square()]).unsqueeze(1)
        corners = torch.stack([fit[-2:, -2:] for fit in eliminate(bordered, 3)], 2)
        costs, variances = self._priced(corners[0, 0], starts, ends, prices)
        # A channel that is absent from a stretch can meet anything.
        return torch.stack([costs, corners[0, 1], (-corners[1, 1] * variances).where(corners[1, 1] < 0, torch.inf)])


def _whitened(channel: Channel, noise: Noise) -> Tensor:
    """(1, t, t^2, value) less what the previous row foretells of each, with t = 0 at the row itself."""
    values = channel.values / noise.std
    if not noise.correlation:
        return torch.stack([torch.ones_like(values), *[torch.zeros_like(values)] * 2, values])
    gaps = channel.rows.diff(prepend=channel.rows[:1]).to(values.dtype)
    carried = (gaps * (math.log(noise.correlation) / median(gaps))).clamp_min_(-50).exp_()
    carried[0] = 0
    weights = ((1 - noise.correlation**2) / (1 - carried.square())).sqrt_()
    return (
        torch.stack([1 - carried, carried * gaps, -carried * gaps.square(), values - carried * values.roll(1)])
        * weights
    )


def _delay_(powers: Tensor, delays: Tensor) -> Tensor:
    """Turn 1, t and any t^2 along the first dimension, which ends with the target, into those of t + delay."""
    ones, linear, squares = powers[0], powers[1], powers[2:-1]
    squares.addcmul_(linear, delays)
    linear.addcmul_(ones, delays)
    squares.addcmul_(linear, delays)
    return powers
