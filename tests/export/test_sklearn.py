import inspect
import pickle
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mts_torch as mts
from mts_torch.export import sklearn as adapters

# The checks fit each some fifty times, so the searches that take longest are spared.
QUICK = [
    adapters.MultiRateFuzzyRegressor(2, restarts=1),
    adapters.LSSVMRegressor(),
    adapters.LSSVMEnsembleRegressor(recipe="paper", inputs=10, smooth=False),
    adapters.SVRRegressor(C=10.0, gamma=1.0, epsilon=0.1),
    adapters.GaussianImputerTransformer(),
    adapters.DenoiserDetector(),
]
each = pytest.mark.parametrize("adapter", QUICK, ids=lambda adapter: type(adapter).__name__)


@pytest.fixture
def table():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["flow", "level"])
    return x.assign(twice=2 * x["flow"] + 0.01 * np.sin(x.index)), np.sin(2 * x["flow"]) + x["level"]


@each
def test_it_passes_scikit_learns_checks(adapter):
    results = check_estimator(adapter, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}


@each
def test_it_has_the_options_and_defaults_of_its_method(adapter):
    theirs = {name: own.default for name, own in inspect.signature(adapter.method).parameters.items()}
    ours = type(adapter)().get_params()
    ours["seed"] = ours.pop("random_state")
    ours.pop("contamination", None)
    assert ours == theirs


def test_a_pipeline_is_searched_and_pickled_with_its_names(table):
    x, y = table
    steps = adapters.GaussianImputerTransformer(), adapters.LSSVMRegressor(gamma=100.0)
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    gappy = x.assign(twice=x["twice"][::2])
    search = GridSearchCV(pipeline, {"lssvmregressor__width": [0.01, 2.0]}, cv=2, error_score="raise")
    best = pickle.loads(pickle.dumps(search.fit(gappy, y.where(y.index % 3 > 0)))).best_estimator_
    assert (search.best_params_, best[-1].model_.names) == ({"lssvmregressor__width": 2.0}, list(x))
    assert search.best_score_ > 0.8
    pd.testing.assert_frame_equal(best[0].transform(gappy), x, atol=0.05)
    assert (best.predict(gappy) == search.predict(gappy)).all()
    with pytest.raises(ValueError, match="same order"):
        best.predict(gappy.iloc[:, ::-1])


def test_answers_are_the_methods_own(table):
    x, y = table
    adapter = adapters.MultiRateFuzzyRegressor(2, random_state=3).fit(x, y[::2].reindex(y.index))
    assert (
        adapter.predict(x) == mts.MultiRateFuzzy(2, seed=3).fit(x, y[::2].reindex(y.index)).predict(x).numpy()
    ).all()
    x.loc[[5, 50], "twice"] = [30, -30]
    odd = adapters.DenoiserDetector().fit_predict(x) == -1
    assert odd[[5, 50]].all()
    assert (odd == mts.Denoiser().fit(x).flag(x).numpy()).all()
    assert (adapters.DenoiserDetector(contamination=0.1).fit_predict(x) == -1).sum() == 9


def test_a_failed_fit_names_the_column_and_leaves_no_model(table):
    imputer = clone(QUICK[4]).fit(table[0])
    with pytest.raises(mts.InputError, match="'empty'"):
        imputer.fit(table[0].assign(empty=np.nan))
    with pytest.raises(NotFittedError):
        imputer.transform(table[0])
    with pytest.raises(mts.InputError, match="contamination"):
        adapters.DenoiserDetector(contamination=2).fit(table[0])


def test_without_scikit_learn_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[sklearn\]'"):
        runpy.run_path(adapters.__file__)
