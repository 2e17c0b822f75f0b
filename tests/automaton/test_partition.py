from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

from mts_torch.automaton.noise import Channel, Noise
from mts_torch.automaton.partition import SEARCH_SHARE, best_cuts
from mts_torch.automaton.partition_costs import Prices, TrendCost
from mts_torch.automaton.partition_grid import Grid

PRICES = Prices(chance=1, margin=8, slope=3, curve=3, variance=torch.inf)


def trend_cost(rows, values, correlation):
    channel = Channel(torch.tensor(rows), torch.tensor(values))
    grid = Grid([channel.rows])
    return TrendCost(grid.times, grid.places, [channel], [Noise(correlation, 1.0, 0.0)])


def whitened(rows, values, correlation, origin):
    """Powers of time and the values, whitened by the dense covariance."""
    covariance = correlation ** abs(rows[:, None] - rows) / (1 - correlation**2)
    table = np.c_[np.vander(rows - origin, 3, increasing=True), values]
    return np.linalg.solve(np.linalg.cholesky(covariance), table)


def squared_error(x, y):
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def slow_cost(rows, values, correlation):
    table = whitened(rows, values, correlation, rows[0])
    return min(squared_error(table[:, : degree + 1], table[:, -1]) + 3 * degree for degree in range(3))


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.99])
def test_costs_equal_generalised_least_squares_even_late_in_a_gappy_record(correlation):
    random = np.random.default_rng(0)
    rows = 1_000_000 + np.sort(random.choice(80, 64, replace=False))
    values = random.normal(size=64) + 0.03 * (rows - rows[30]) ** 2
    part, edges = trend_cost(rows, values, correlation), torch.tensor([0, 7, 30, 64])
    costs = part.costs(part.sums(edges), edges[:-1], edges[1:], PRICES)
    assert costs.tolist() == pytest.approx([slow_cost(rows[a:b], values[a:b], correlation) for a, b in pairwise(edges)])


def test_a_hinge_costs_what_the_constrained_regression_does():
    rows = np.arange(60)
    values = abs(rows - 25.0) + np.random.default_rng(0).normal(size=60)
    part, edges = trend_cost(rows, values, 0.0), torch.tensor([0, 25, 60])
    left, right = part.sums(edges).split(1, -1)
    _, joined = part.cut_costs(left, right, edges.split(1), PRICES._replace(curve=torch.inf))
    hinge = np.c_[np.ones(60), rows, np.maximum(rows - 25, 0)]
    assert joined.item() == pytest.approx(squared_error(hinge, values) + 2 * PRICES.slope)


@pytest.mark.parametrize("seed", range(3))
def test_the_recursion_finds_the_cheapest_of_all_subsets(seed):
    random, rows, proposals = np.random.default_rng(seed), np.arange(70), [6, 10, 20, 23, 30, 40, 52, 60]
    values = np.repeat(random.normal(scale=3, size=7), 10) + random.normal(size=70)
    spans = {
        (a, b): slow_cost(rows[a:b], values[a:b], 0.3) for a, b in combinations([0, *proposals, 70], 2) if b - a > 4
    }

    def total(cuts):
        return sum(spans.get(span, np.inf) + PRICES.cut(SEARCH_SHARE) for span in pairwise([0, *cuts, 70]))

    best = min((cuts for count in range(9) for cuts in combinations(proposals, count)), key=total)
    assert best_cuts([trend_cost(rows, values, 0.3)], torch.tensor(proposals), PRICES, 5).tolist() == list(best)


def test_a_segment_may_span_any_number_of_proposals():
    rows = np.arange(3000)
    part = trend_cost(rows, 5.0 * (rows >= 1234), 0.0)
    assert best_cuts([part], torch.tensor(rows), PRICES, 5).tolist() == [1234]
