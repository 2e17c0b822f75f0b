"""The soft sensor that a careful engineer builds from scikit-learn and LightGBM.

It takes the best by validation of 60 set-ups: four learners, three sets of inputs and five gains of a bias update. In
use it is refitted ten times, and the bias follows each lab result once that is known. It gives no interval or status.
"""

import itertools
from typing import Any, Self

import numpy as np
import pandas as pd

LAGS, SPANS = (1, 2, 4, 6, 9, 14), (4, 12, 36, 108)
BIAS_GAINS = (0, 0.1, 0.3, 0.6, 1)
INPUTS = ("current", "lagged", "filtered")


class CarefulSensor:
    def __init__(self, lab_delay: str) -> None:
        self.delay = pd.Timedelta(lab_delay)

    def fit(self, sensors: pd.DataFrame, lab: pd.Series, until: pd.Timestamp) -> Self:
        sensors, lab = sensors[:until], lab[: until - self.delay]
        self.until, self.mean, self.std = until, sensors.mean(), sensors.std()
        self.level, self.spread = lab.mean(), lab.std()
        y, trials = self._scaled(lab), []
        checked = lab.index[int(0.6 * len(lab)) :]
        early = (lab.index + self.delay).searchsorted(checked[0], "right")
        for inputs in INPUTS:
            x = self._inputs(sensors, inputs).reindex(lab.index, method="ffill")
            for learner in _tuned_learners(x.to_numpy()[:early], y[:early]):
                raw, residuals = self._replay(learner, x.loc[checked], x, y, refits=3)
                for gain in BIAS_GAINS:
                    errors = raw + _biases(residuals, gain) - y[-len(checked) :]
                    trials.append((np.mean(errors**2), inputs, learner, gain, x.to_numpy()))
        _, self.inputs, self.learner, self.gain, x = min(trials, key=lambda trial: trial[0])
        self.learner.fit(x, y)
        return self

    def predict(self, sensors: pd.DataFrame, lab: pd.Series) -> pd.DataFrame:
        """Estimates after the end of training."""
        from sklearn.base import clone

        x = self._inputs(sensors, self.inputs)
        later, at_lab = x[x.index > self.until], x.reindex(lab.index, method="ffill")
        raw, residuals = self._replay(clone(self.learner), later, at_lab, self._scaled(lab), refits=10)
        return pd.DataFrame({"estimate": self.level + self.spread * (raw + _biases(residuals, self.gain))}, later.index)

    def _scaled(self, lab: pd.Series) -> np.ndarray:
        return (lab.to_numpy() - self.level) / self.spread

    def _inputs(self, sensors: pd.DataFrame, kind: str) -> pd.DataFrame:
        z = ((sensors.ffill() - self.mean) / self.std).fillna(0)
        more = [z.shift(lag, fill_value=0) for lag in LAGS if kind == "lagged"]
        more += [z.ewm(span=span, adjust=False).mean() for span in SPANS if kind == "filtered"]
        return pd.concat([z, *more], axis=1)

    def _replay(self, learner: Any, rows: pd.DataFrame, at_lab: pd.DataFrame, y: np.ndarray, refits: int) -> tuple:
        """The estimates without a bias; and for each refit its residuals, with how many each of its rows knows."""
        x, known = at_lab.to_numpy(), (at_lab.index + self.delay).searchsorted(rows.index, "right")
        raw, residuals = [], []
        for block, counts in zip(np.array_split(rows.to_numpy(), refits), np.array_split(known, refits), strict=True):
            learner.fit(x[: counts[0]], y[: counts[0]])
            raw.append(learner.predict(block).ravel())
            residuals.append((y[: counts[-1]] - learner.predict(x[: counts[-1]]).ravel(), counts))
        return np.concatenate(raw), residuals


def _biases(residuals: list[tuple[np.ndarray, Any]], gain: float) -> np.ndarray:
    def follow(errors: np.ndarray) -> np.ndarray:
        return pd.Series(errors).ewm(alpha=gain, adjust=False).mean().to_numpy() if gain else 0 * errors

    return np.concatenate([follow(errors)[np.subtract(counts, 1)] for errors, counts in residuals])


def _tuned_learners(x: np.ndarray, y: np.ndarray) -> list[Any]:
    from lightgbm import LGBMRegressor
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
    from sklearn.svm import SVR

    def best(learner: Any, **grid: Any) -> Any:
        search = GridSearchCV(learner, grid, scoring="neg_mean_squared_error", cv=TimeSeriesSplit(3), refit=False)
        return learner.set_params(**search.fit(x, y).best_params_)

    components = list(itertools.takewhile(lambda count: count <= min(x.shape[1], len(x) // 4), (1, 2, 4, 8)))
    trees = {"num_leaves": 15, "min_child_samples": 10, "colsample_bytree": 0.7, "n_jobs": 1, "verbose": -1}
    return [
        RidgeCV(np.logspace(-3, 4, 15)),
        best(PLSRegression(scale=False), n_components=components),
        best(SVR(epsilon=0.05), C=[0.3, 3, 30], gamma=np.array([0.03, 0.2, 1]) / x.shape[1]),
        LGBMRegressor(n_estimators=200, learning_rate=0.05, **trees),
    ]
