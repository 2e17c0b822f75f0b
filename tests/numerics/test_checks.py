"""What every method does with the tables and options that users pass."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import mts_torch as mts

X = np.random.default_rng(0).standard_normal((60, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2 + X[::-1, 2] / 20
FRAME = pd.DataFrame(X, columns=["flow", "level", "heat"])
REGRESSORS = [partial(mts.MultiRateFuzzy, 2), mts.LSSVM, mts.LSSVMEnsemble]
METHODS = [*REGRESSORS, partial(mts.FuzzyCMeans, 2)]


def fitted(method, x):
    model = method(seed=np.int64(1))
    return model.fit(x) if isinstance(model, mts.FuzzyCMeans) else model.fit(x, Y)


@pytest.mark.parametrize("method", METHODS)
def test_a_frame_is_read_by_its_column_names(method, tmp_path):
    mts.save(fitted(method, FRAME), tmp_path / "model")
    model, shuffled = mts.load(tmp_path / "model"), FRAME[["heat", "flow", "level"]].assign(note="text")
    assert torch.equal(model(shuffled), model(X))
    with pytest.raises(mts.InputError, match="no column 'level'"):
        model(FRAME.rename(columns={"level": "depth"}))
    if hasattr(model, "update"):
        by_position = fitted(method, X).update(X[0], 0.1)
        assert_close(model.update(shuffled.iloc[0], 0.1)(X), by_position(X))


def test_a_fuzzy_model_names_its_rules_and_matches_a_reference_by_name():
    sister = mts.MultiRateFuzzy(2).fit(FRAME, Y)
    assert "flow" in sister.rules()
    new = mts.MultiRateFuzzy().fit(FRAME.iloc[:12, ::-1], Y[:12], reference=sister)
    assert torch.equal(new(FRAME), mts.MultiRateFuzzy().fit(X[:12], Y[:12], reference=sister)(X))
    with pytest.raises(mts.InputError, match="no column 'flow'"):
        new.fit(FRAME.add_prefix("new_"), Y, reference=sister)
    with pytest.raises(mts.InputError, match="reference has 3 inputs"):
        new.fit(FRAME.assign(more=Y), Y, reference=sister)


@pytest.mark.parametrize("method", REGRESSORS)
def test_masked_and_nullable_values_are_gaps(method):
    gaps = np.arange(60) % 5 == 0
    x = FRAME.astype("Float64").mask(FRAME > 2)
    model = method().fit(x, np.ma.array(np.where(gaps, -999, Y), mask=gaps))
    assert torch.equal(model(X), method().fit(np.where(X > 2, np.nan, X), np.where(gaps, np.nan, Y))(X))


@pytest.mark.parametrize("method", REGRESSORS)
def test_fitting_under_inference_mode_gives_an_ordinary_model(method):
    with torch.inference_mode():
        model = method().fit(torch.tensor(X), torch.tensor(Y))
    plain = method().fit(X, Y)
    if hasattr(model, "update"):
        with torch.inference_mode():
            model.update(X[:35] + 0.1, Y[:35])
        model.update(X[40], Y[40])
        plain.update(X[:35] + 0.1, Y[:35]).update(X[40], Y[40])
    assert torch.equal(model(X), plain(X))


@pytest.mark.parametrize("method", [*METHODS, partial(mts.FuzzyNetwork, 3, 2)])
@pytest.mark.parametrize(("name", "value"), [("seed", None), ("seed", 1.5), ("seed", 2**70), ("recipe", ["paper"])])
def test_a_bad_seed_or_recipe_is_named(method, name, value):
    with pytest.raises(mts.InputError, match=f"{name} must be"):
        method(**{name: value})


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (mts.FuzzyCMeans, {"clusters": None}),
        (METHODS[-1], {"tol": None}),
        (METHODS[-1], {"fuzziness": "2"}),
        (mts.LSSVM, {"capacity": True}),
        (mts.LSSVMEnsemble, {"tolerance": None}),
        (partial(mts.FuzzyNetwork, 3, 2, recipe="paper"), {"consequents": "linear"}),
        (partial(mts.TransferLoss, mts.FuzzyNetwork(3, 2)), {"alpha": None}),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(method, options):
    with pytest.raises(mts.InputError, match=f"{next(iter(options))} must be"):
        method(**options)
