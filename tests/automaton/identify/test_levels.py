import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.automaton.identify.levels import operating_levels
from mts_torch.simulate.reactor import lagged, wander
from mts_torch.simulate.wide_tables import KINDS, wide_table


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_operating_levels_are_the_automatons_modes_and_leave_the_record_alone(gaps):
    random, modes = np.random.default_rng(0), np.tile([0, 1, 2], 4).repeat(200)
    y = np.column_stack([wander(random, len(modes), 30) for _ in range(4)]) + 10 * random.normal(size=(3, 4))[modes]
    y[random.random(y.shape) < gaps] = np.nan
    given = torch.tensor(y)
    found = operating_levels(given, seed=0)
    assert (found.numpy() == modes).mean() > 0.995
    assert found.equal(mts.HybridAutomaton().fit(y).modes)
    np.testing.assert_array_equal(given, y)


@pytest.mark.parametrize("seed", range(4))
def test_wandering_about_levels_is_not_taken_for_curves(seed):
    random = np.random.default_rng(seed)
    modes = np.tile([0, 1, 2], 6).repeat(random.integers(100, 400, 18))
    causes = np.column_stack([wander(random, len(modes), memory) for memory in (10, 30, 100)])
    y = causes @ random.normal(size=(3, 2)) / 3 + 0.2 * random.normal(size=(len(modes), 2))
    model = mts.HybridAutomaton().fit(y + np.array([[0, 0], [4, -3], [1, 5]])[modes])
    assert model.structure == "levels"
    assert (model.modes.numpy() == modes).mean() > 0.995


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_many_wandering_tags_add_no_levels_by_chance(kind, seed):
    y, modes = wide_table(kind, 2000, 90, seed=seed), np.arange(2000) * 9 // 2000 % 3
    y[:, :20] += 4 * np.random.default_rng(seed).normal(size=(3, 20))[modes]
    assert mts.HybridAutomaton().fit(y).labels.tolist() == [0, 1, 2] * 3


def test_a_few_slow_changes_between_distant_levels_are_found_among_many_tags():
    y = wide_table("independent", 3000, 30)
    y[:, :3] += lagged(6.0 * (np.arange(3000) // 300 % 2), 15)[:, None]
    assert mts.HybridAutomaton().fit(y).labels.tolist() == [0, 1] * 5
