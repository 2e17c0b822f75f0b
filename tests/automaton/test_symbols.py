import numpy as np
import pytest
import torch

from mts_torch.automaton.symbols import (
    DEEPEST,
    equal_width_edges,
    learn_outcomes,
    maximum_entropy_edges,
    symbolise,
    words,
)


def next_symbol_machine(symbols, depth=None):
    return learn_outcomes(words(symbols, depth or DEEPEST, 3)[:-1], symbols[1:], 3, depth, 3)


def test_equal_width_symbols_follow_the_formula_and_hold_beyond_the_range():
    x = torch.from_numpy(np.random.default_rng(0).exponential(size=500))
    edges = equal_width_edges(x)
    assert symbolise(x, edges).equal((8 * (x - x.min()) / (x.max() - x.min())).floor().clamp_max(7).long())
    assert symbolise(x.new_tensor([-9, 99]), edges).tolist() == [0, 7]


def test_maximum_entropy_symbols_are_equally_common():
    x = torch.from_numpy(np.random.default_rng(0).exponential(size=800))
    edges = maximum_entropy_edges(torch.cat([x, x.new_tensor([torch.nan])]))
    assert symbolise(x, edges).bincount().tolist() == [100] * 8


def test_a_word_has_the_newest_symbol_last():
    assert words(torch.tensor([1, 2, 3]), 2, alphabet=10).tolist() == [11, 12, 23]
    assert words(torch.tensor([1, 2, 3]), 0).tolist() == [0, 0, 0]


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_depth_of_a_source_is_found(depth):
    generator = np.random.default_rng(depth)
    symbols = [0, 0]
    for noise in generator.random(6000):
        follows = (sum(symbols[len(symbols) - depth :]) + 1) % 3
        symbols.append(follows if noise < 0.7 else int(generator.integers(3)))
    machine = next_symbol_machine(torch.tensor(symbols))
    assert machine.depth == depth
    assert machine.counts.sum() == len(symbols) - 1
    assert machine.probabilities.amax(1).tolist() == pytest.approx([0.8] * 3**depth, abs=0.07)


def test_an_unseen_word_falls_back_on_the_shorter_one():
    machine = next_symbol_machine(torch.tensor([0, 1] * 50), depth=2)
    assert machine.counts[2 * 3 + 1].sum() == 0
    assert machine.probabilities[2 * 3 + 1].tolist() == pytest.approx([1, 0, 0], abs=0.02)
