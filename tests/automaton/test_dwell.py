import numpy as np
import pytest
import torch

from mts_torch.automaton.dwell import counted_hazard, timed_hazard

NONE = torch.zeros(0, dtype=torch.long)


def test_an_unfinished_visit_counts_as_staying():
    assert counted_hazard(torch.tensor([0.0, 1, 1]), torch.tensor([3])).tolist() == pytest.approx([0, 1 / 3, 1])


def test_equal_lengths_give_a_certain_exit():
    hazard, _ = timed_hazard(torch.tensor([5] * 4), NONE, trusting=False)
    assert hazard.tolist() == [0, 0, 0, 0, 1]


def test_lengths_that_chance_gives_have_no_clock():
    lengths = torch.from_numpy(np.random.default_rng(0).geometric(0.02, 100))
    assert timed_hazard(lengths, NONE, trusting=False) is None


def test_the_hazard_reproduces_uneven_lengths():
    lengths = torch.from_numpy(np.random.default_rng(0).integers(80, 121, 100))
    hazard, _ = timed_hazard(lengths, NONE, trusting=False)
    assert 1 + (1 - hazard).cumprod(0).sum() == pytest.approx(float(lengths.double().mean()), abs=1)
    assert hazard[:60].sum() < 0.01
