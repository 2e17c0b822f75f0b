import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mts_torch as mts
from mts_torch.kernel.preparation import select_inputs, smooth
from mts_torch.simulate.regimes import TRAINING_ROWS, drifting_regimes
from tests.devices import strict_devices

X, Y = drifting_regimes(1)
recipes = pytest.mark.parametrize("recipe", ["default", "paper"])


def follow(model, x, y):
    """Each row's estimate from before its label was learnt."""
    estimates = []
    for row, label in zip(x, y, strict=True):
        estimates.append(model.predict(row))
        model.update(row, label)
    return torch.stack(estimates).numpy()


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def fitted():
    models = {recipe: mts.LSSVMEnsemble(recipe=recipe).fit(X[:200], Y[:200]) for recipe in ("default", "paper")}
    return lambda recipe="default": copy.deepcopy(models[recipe])


def test_the_default_has_far_fewer_large_errors_than_the_static_paper_recipe():
    x, y, later_x, later_y = X[:TRAINING_ROWS], Y[:TRAINING_ROWS], X[TRAINING_ROWS:], Y[TRAINING_ROWS:]
    paper = mts.LSSVMEnsemble(recipe="paper").fit(x, y)
    static = (paper.predict(later_x).numpy() - later_y)[50:]
    incremental = (follow(paper, later_x, later_y) - later_y)[50:]
    default = (follow(mts.LSSVMEnsemble().fit(x, y), later_x, later_y) - later_y)[50:]
    assert (abs(default) > 0.05).sum() <= 0.35 * (abs(static) > 0.05).sum()
    assert rmse(default) < rmse(incremental) < 0.85 * rmse(static)


def test_a_mistyped_label_is_held_and_then_dropped(fitted):
    model, clean = fitted(), fitted()
    assert model.update(X[200:203], Y[200:203] * [1, 10, 1]).outcomes == ["added", "held", "added"]
    assert_close(model.predict(X[:50]), clean.update(X[200:203:2], Y[200:203:2]).predict(X[:50]), atol=2e-3, rtol=0)
    assert not len(model.gate.waiting)


def test_three_wild_labels_on_one_side_are_a_shift(fitted):
    model = fitted()
    assert model.update(X[200:203], Y[200:203] + 2).outcomes == ["held", "held", "added"]
    assert len(model.experts.models[0].x) == 203
    assert rmse(follow(model, X[203:260], Y[203:260] + 2) - Y[203:260] - 2) < 0.06
    assert fitted().update(X[200:204], Y[200:204] + np.array([2, -2, 2, -2])).outcomes == ["held"] * 4


def test_it_grows_from_ten_rows_by_tuning_again():
    x, y = X[:300].copy(), Y[:300]
    x[:10, 0] = x[:10, 0].mean()  # the input that matters most looks constant at first
    model = mts.LSSVMEnsemble(capacity=150).fit(x[:10], y[:10])
    assert rmse((follow(model, x[10:], y[10:]) - y[10:])[-100:]) < 0.05
    assert len(model.experts.models[0].x) == 150


def test_more_rows_than_the_capacity_go_to_local_experts():
    model = mts.LSSVMEnsemble(capacity=250).fit(X[:450], Y[:450])
    assert len(model.experts.models) == 3
    assert sum(len(expert.x) for expert in model.experts) == 450
    assert rmse(follow(model, X[450:500], Y[450:500]) - Y[450:500]) < 0.05


def test_the_paper_tests_each_sample(fitted):
    model = fitted("paper")
    held = model.experts.models[0].x[0]
    novel = held + torch.tensor([0, 0, 1.2, -1.2, 0])

    def offer(x, error):
        before = sum(len(expert.x) for expert in model.experts)
        outcome = model.update(x, model.predict(x) * (1 + error)).outcomes[0]
        return outcome, sum(len(expert.x) for expert in model.experts) - before, len(model.gate.waiting)

    assert offer(held + 30, 0.1) == ("discarded", 0, 0)
    assert offer(held + 0.01, 0.02) == ("replaced", 0, 0)
    assert not (model.experts.models[0].x == held).all(1).any()
    assert offer(novel, 0.02) == ("added", 1, 0)
    assert [offer(held, 0.0118) for _ in range(12)][-1] == ("buffered", 0, 10)
    offer(held + 0.02, -0.2)
    assert not len(model.gate.waiting)
    assert any((expert.x == held).all(1).any() for expert in model.experts)  # it no longer fitted, so it was learnt


def test_smoothing_is_the_least_squares_cubic():
    values = torch.tensor(X[:9])
    for row in range(9):
        first = min(max(row - 2, 0), 4)
        cubic = np.polyfit(np.arange(first, first + 5) - row, X[first : first + 5], 3)
        assert_close(smooth(values)[row], torch.tensor(cubic[-1]))


def test_pls_selects_the_inputs_that_matter():
    x = np.random.default_rng(0).normal(size=(200, 12)) * np.logspace(-4, 4, 12)
    y = (x / x.std(0))[:, [0, 3, 4, 8, 10]].sum(1)
    assert mts.LSSVMEnsemble(recipe="paper").fit(x, y).columns.tolist() == [0, 3, 4, 8, 10]
    assert select_inputs(torch.tensor(x), torch.ones(200, 1).double(), 2).tolist() == [0, 1]


@recipes
def test_outputs_with_gaps_are_each_followed(recipe):
    truth = np.stack([Y, 100 * X[:, 1]], 1)[:240]
    y = truth.copy()
    y[::3, 0] = y[::4, 1] = np.nan
    model = mts.LSSVMEnsemble(recipe=recipe, smooth=False).fit(X[:200], y[:200])
    errors = follow(model, X[200:240], y[200:]) - truth[200:]
    assert (errors.std(0) < 0.4 * truth.std(0)).all()


@recipes
@pytest.mark.parametrize(("rows", "columns"), [(2, 1), (10, 1), (10, 24)])
def test_tiny_tables_work(recipe, rows, columns):
    x = np.random.default_rng(0).normal(size=(rows + 15, columns))
    y = 3 + x[:, 0]
    estimates = follow(mts.LSSVMEnsemble(recipe=recipe).fit(x[:rows], y[:rows]), x[rows:], y[rows:])
    assert abs(estimates - 3).max() < 6


@recipes
def test_units_change_nothing_and_batches_equal_single_rows(recipe, fitted):
    model = fitted(recipe)
    follow(model, X[200:220], Y[200:220])
    x = X * [1e-9, 1, 10, 1e5, 1] + [0, 101_325, 0, 0, 0]
    with strict_devices():
        other = mts.LSSVMEnsemble(recipe=recipe).fit(x[:200], 1e-3 * Y[:200]).update(x[200:220], 1e-3 * Y[200:220])
        estimates = other.predict(x[220:240])
    assert_close(1e3 * estimates, model.predict(X[220:240]), atol=1e-5, rtol=0)


def test_a_new_process_resumes_mid_stream_without_lightning(tmp_path):
    y = Y + (np.arange(len(Y)) >= 39)
    np.savez(tmp_path / "rows.npz", x=X[40:70], y=y[40:70])
    models = {recipe: mts.LSSVMEnsemble(recipe=recipe).fit(X[:30], y[:30]) for recipe in ("default", "paper")}
    for recipe, model in models.items():
        mts.save(model.update(X[30:40], y[30:40]), tmp_path / recipe)
    assert models["default"].outcomes[-1] == "held"
    code = """
import sys, numpy as np, mts_torch as mts
rows = np.load("rows.npz")
for recipe in "default", "paper":
    np.save(recipe, mts.load(recipe).update(rows["x"], rows["y"]).predict(rows["x"]).numpy())
assert "lightning" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for recipe, model in models.items():
        expected = model.update(X[40:70], y[40:70]).predict(X[40:70])
        assert_close(torch.tensor(np.load(tmp_path / f"{recipe}.npy")), expected, atol=1e-9, rtol=0)


def test_bad_rows_change_nothing(fitted):
    model = fitted()
    with pytest.raises(mts.InputError, match="y is infinite in row 1"):
        model.update(X[200:202], [5.0, np.inf])
    assert model.update([X[200], X[201] * np.nan], [np.nan, 5.0]).outcomes == ["skipped", "skipped"]
    assert torch.equal(model.predict(X[:9]), fitted().predict(X[:9]))
    with pytest.raises(mts.InputError, match="not fitted"):
        mts.LSSVMEnsemble().update(X[0], Y[0])


@recipes
def test_times_in_any_unit_and_order_stand_for_the_order_of_the_rows(recipe):
    minutes = np.arange(70).astype("timedelta64[m]")
    timed = mts.LSSVMEnsemble(recipe=recipe).fit(X[:60][::-1], Y[:60][::-1], times=minutes[:60][::-1])
    plain = mts.LSSVMEnsemble(recipe=recipe).fit(X[:60], Y[:60])
    timed.update(X[60:69], Y[60:69], times=minutes[60:69].astype("timedelta64[s]"))
    plain.update(X[60:69], Y[60:69])
    assert_close(timed.predict(X[69:80], times=minutes[69]), plain.predict(X[69:80]), atol=1e-5, rtol=0)
    with pytest.raises(mts.InputError, match="fitted with times"):
        timed.update(X[69], Y[69])
    with pytest.raises(mts.InputError, match="fitted without times"):
        plain.predict(X[69], times=1)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [({}, "added"), ({"spacing": "all"}, "replaced"), ({"novelty": 9.0}, "replaced"), ({"outlier": 0.1}, "discarded")],
)
def test_the_thresholds_of_the_paper_are_arguments(options, outcome):
    model = mts.LSSVMEnsemble(recipe="paper", width=3.0, gamma=100.0, **options).fit(X[:200], Y[:200])
    novel = model.experts.models[0].x[0] + torch.tensor([0, 0, 1.2, -1.2, 0])
    assert model.update(novel, 1.1 * model.predict(novel)).outcomes == [outcome]
    assert [(1 / float(expert.scales[0, 0]), 1 / float(expert.noise)) for expert in model.experts] == 3 * [(3, 100)]


@recipes
def test_experts_fitted_as_a_batch_are_those_of_their_own_rows(recipe):
    for expert in mts.LSSVMEnsemble(clusters=2, recipe=recipe).fit(X[:60], Y[:60]).experts:
        times = expert.times if recipe == "default" else None
        alone = mts.LSSVM(recipe=recipe).fit(expert.x, expert.y, times=times)
        assert_close(expert.predict(X[60:70]), alone.predict(X[60:70]), atol=1e-6, rtol=0)


def test_wild_training_labels_are_left_out_and_no_others(fitted):
    y = Y[:200].copy()
    y[[50, 120]] += np.array([1000, 5]) * Y[:200].std()
    model = mts.LSSVMEnsemble().fit(X[:200], y)
    assert [len(next(iter(own.experts)).y) for own in (model, fitted())] == [198, 200]
    assert rmse((model.predict(X[200:220]) - fitted().predict(X[200:220])).numpy()) < 0.05 * Y[:200].std()
