import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.automaton.merging import _shifted_errors
from mts_torch.automaton.recipes import operating_levels
from mts_torch.automaton.visits import stays
from mts_torch.simulate.reactor import wander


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


def test_a_flicker_goes_to_the_run_before_it():
    starts, labels = stays(np.array([2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 1, 1]), 3)
    assert (starts.tolist(), labels.tolist()) == ([0, 9], [0, 1])


@pytest.mark.parametrize("spare", [0, 1, 14])
def test_errors_along_a_curve_equal_those_taken_one_shift_at_a_time(spare):
    random = np.random.default_rng(0)
    values, curve = (torch.tensor(5 + random.normal(size=(rows, 2))) for rows in (50, 50 + spare))
    values[::7, 0] = torch.nan
    expected = [(values - curve[shift : shift + 50]).square().nanmean(0) for shift in range(spare + 1)]
    torch.testing.assert_close(_shifted_errors(values, curve), torch.stack(expected))
