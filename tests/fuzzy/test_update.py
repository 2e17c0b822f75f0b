"""Learning from slow samples one at a time, and the paper's options."""

import copy

import numpy as np
import pytest
import torch

import mts_torch as mts
from tests.fuzzy.test_multirate import X_SLOW, X_TEST, Y_TEST, X, Y, process, rmse, wander

NEW = wander(60, seed=7, memory=0)
NOISE = 0.05 * wander(600, 1, seed=8, memory=0)[:, 0]


@pytest.fixture(scope="module", params=["default", "paper"])
def trained(request):
    options = {"iterations": 300} if request.param == "paper" else {}
    return mts.MultiRateFuzzy(4, recipe=request.param, **options).fit(X_SLOW, Y + NOISE)


def test_a_changed_plant_is_followed_and_an_unchanged_one_is_not_harmed(trained):
    changed = copy.deepcopy(trained).update(NEW, 1.2 * process(NEW) + 0.6 + NOISE[:60])
    truth, share = 1.2 * Y_TEST + 0.6, {"default": 0.2, "paper": 0.75}[trained.recipe]  # the paper takes 60 small steps
    assert rmse(changed.predict(X_TEST), truth) < share * rmse(trained.predict(X_TEST), truth)
    same = copy.deepcopy(trained).update(NEW, process(NEW) + NOISE[:60])
    assert rmse(same.predict(X_TEST), Y_TEST) < 1.15 * rmse(trained.predict(X_TEST), Y_TEST)


def test_samples_one_by_one_across_a_saved_file_equal_a_block(trained, tmp_path):
    y, model = process(NEW[:5]) + 0.5, copy.deepcopy(trained)
    y[1] = np.nan
    for row, value in zip(NEW, y, strict=False):
        mts.save(model.update(row, value), tmp_path / "model.mts")
        model = mts.load(tmp_path / "model.mts")
    torch.testing.assert_close(model.predict(X_TEST), copy.deepcopy(trained).update(NEW[:5], y).predict(X_TEST))
    assert (model.predict(X_TEST) - trained.predict(X_TEST)).mean() > 0.05
    assert model.fit(X[:5], Y[:5]).recent is None


def test_a_bad_sample_is_named_and_changes_nothing(trained):
    model = copy.deepcopy(trained)
    for x, y, message in [
        (NEW[0, :2], 1.0, r"x has shape \(2,\)"),
        (NEW[:3], [1.0, 2.0], "y has shape"),
        (NEW[0], np.inf, "y is infinite"),
        (torch.ones(3, requires_grad=True), 1.0, "cannot carry a gradient"),
    ]:
        with pytest.raises(mts.InputError, match=message):
            model.update(x, y)
    assert torch.equal(model.predict(X_TEST), trained.predict(X_TEST))


def test_an_output_that_never_changed_in_the_fit_can_still_be_learnt():
    model = mts.MultiRateFuzzy(1).fit(X[:20], np.full(20, 5.0)).update(NEW, 5 + NEW[:, 0])
    assert rmse(model.predict(X_TEST), 5 + X_TEST[:, 0]) < 0.05


def test_each_of_the_papers_options_has_its_effect():
    def fit(**options):
        return mts.MultiRateFuzzy(3, recipe="paper", **{"iterations": 4} | options).fit(X_SLOW[:60], Y[:60])

    model = fit(initial_alpha=0.6, initial_beta=0.4)
    assert len(model.history) == 12
    assert (model.history[8]["alpha"], model.history[8]["beta"]) == pytest.approx((0.6, 0.4))
    assert mts.MultiRateFuzzy(**model.config()).config() == model.config()
    plain = fit().predict(X)
    for options in {"learning_rate": 0.05}, {"precision_rate": 0.5}, {"candidates": 3}:
        assert not torch.equal(fit(**options).predict(X), plain)
    with pytest.raises(mts.InputError, match="diverged"):
        fit(learning_rate=1e6, iterations=100)
    with pytest.raises(mts.InputError, match="candidates belongs to the paper's recipe"):
        mts.MultiRateFuzzy(candidates=10)


def test_a_wild_sample_counts_only_once_two_more_bear_it_out():
    fitted = mts.MultiRateFuzzy(2).fit(X[:150], (Y + NOISE)[:150])
    y, before = process(NEW[:8]), fitted.predict(X_TEST)
    assert torch.equal(copy.deepcopy(fitted).update(NEW[0], 1000.0).predict(X_TEST), before)
    wild, missing = (copy.deepcopy(fitted).update(NEW[:8], np.where(np.arange(8) == 4, v, y)) for v in (1000, np.nan))
    torch.testing.assert_close(wild.predict(X_TEST), missing.predict(X_TEST))
    assert (fitted.update(NEW[:3], y[:3] + 10).predict(X_TEST) - before).mean() > 8
