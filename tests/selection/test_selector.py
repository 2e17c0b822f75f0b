import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.simulate.turbine import turbine
from tests.devices import strict_devices

X = turbine(3, 4000).x


@pytest.mark.parametrize("seed", range(4))
def test_a_tenth_of_the_turbine_is_kept_and_it_is_steady(seed):
    x, transient = turbine(seed)
    chosen = mts.SampleSelector(share=0.1).select(x)
    assert len(chosen.rows) == 1438
    assert transient[chosen.indices].mean() < 0.05
    assert np.array_equal(chosen.rows, x[chosen.indices])
    assert chosen.steady[chosen.indices].all()
    assert not chosen.synthetic.any()
    assert not chosen.notes


def test_a_rare_operating_point_keeps_more_than_its_share():
    levels = np.repeat([0.0, 5, 0], [3000, 200, 3000])[:, None]
    x = levels + 0.1 * np.random.default_rng(0).normal(size=(6200, 2))
    chosen = mts.SampleSelector(count=40).select(x)
    rare = chosen.rows[:, 0] > 2
    assert rare.double().mean() > 0.2
    assert chosen.weights[rare].sum() > 0.3 * chosen.weights.sum()


def test_units_column_order_and_idle_columns_do_not_matter():
    idle = np.c_[np.full(len(X), 14.62), np.full(len(X), np.nan)]
    other = np.c_[X[:, ::-1] * [1e-9, 1, 1e6, 2, 3, 4] + [0, 101_325, 0, 0, 0, 0], idle]
    assert torch.equal(mts.SampleSelector().select(X).indices, mts.SampleSelector().select(other).indices)


def test_spikes_are_dropped_even_when_steadiness_is_ignored():
    x, spiked = X.copy(), np.arange(0, 4000, 333)
    x[spiked, 3] += 0.3
    chosen = mts.SampleSelector(count=300, steady=False).select(x)
    assert len(chosen.rows) == 300
    assert not np.isin(spiked, chosen.indices).any()
    assert turbine(3, 4000).transient[chosen.indices].mean() > 0.3


@pytest.mark.parametrize(("missing", "complete"), [(0.02, True), (0.4, False)])
def test_rows_with_gaps_are_kept_only_where_complete_ones_are_too_few(missing, complete):
    x = np.where(np.random.default_rng(0).random(X.shape) < missing, np.nan, X)
    x[1000:1200] = np.nan
    chosen = mts.SampleSelector().select(x)
    assert len(chosen.rows) == 400
    assert chosen.rows.isfinite().all() == complete
    assert not chosen.steady[1000:1200].any()
    assert turbine(3, 4000).transient[chosen.indices].mean() < 0.15


def test_the_paper_recipe_adds_rows_between_their_parents():
    chosen = mts.SampleSelector(0.05, recipe="paper").select(X)
    assert (~chosen.synthetic).sum() == 200 < chosen.synthetic.sum()
    ends = torch.from_numpy(X)[chosen.parents]
    assert ((ends.amin(1) <= chosen.rows) & (chosen.rows <= ends.amax(1))).all()
    torch.testing.assert_close(chosen.weights[:200], 1 / chosen.factor[chosen.indices[:200]].clamp_min(1))
    assert torch.equal(chosen.rows, mts.SampleSelector(0.05, recipe="paper").select(X).rows)
    assert not torch.equal(chosen.rows, mts.SampleSelector(0.05, recipe="paper", seed=1).select(X).rows)


def test_a_shortfall_is_named():
    assert "Too few rows are steady" in mts.SampleSelector(0.9).select(X).notes[0]
    chosen = mts.SampleSelector(count=50, steady=False).select(np.tile(np.eye(3), (100, 1)))
    assert len(chosen.rows) == 3
    assert "Only 3 distinct rows" in chosen.notes[0]
    assert len(mts.SampleSelector(count=50, steady=False).select(X[:2]).rows) == 2


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, np.arange(2000.0)[:, None] * [1, 2] + 0.01 * X[:2000, :2], "no steady period"),
        ({}, np.ones((500, 3)), "frozen"),
        ({}, X[:30], "too few to judge"),
        ({}, X[:, 0], "shape"),
        ({}, np.r_[X, np.full((1, 6), np.inf)], "infinite"),
        ({"share": 10}, X, "at most 1"),
        ({"share": 0.1, "count": 5}, X, "one of them"),
    ],
)
def test_bad_input_is_named(options, x, message):
    with pytest.raises(mts.InputError, match=message):
        mts.SampleSelector(**options).select(x)


def test_it_leaves_its_input_the_global_generator_and_other_devices_alone():
    x, state = torch.tensor(X), torch.get_rng_state()
    x[100, 0] = torch.nan
    before = x.clone()
    with strict_devices():
        mts.SampleSelector(oversample=True).select(x)
    torch.testing.assert_close(x, before, equal_nan=True, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())
