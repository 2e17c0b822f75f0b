"""What other libraries do for each job, as a call and as a script from file to file.

Imports are inside the functions, so that a missing library costs only its own rows.
The soft sensor's peer is in careful.py.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

LIBRARIES = (  # to import before a call is timed
    "anfis_toolbox",
    "hmmlearn.hmm",
    "lightgbm",
    "onnxruntime",
    "onnxscript",
    "ruptures",
    "scipy.signal",
    "skfuzzy",
    "skl2onnx",
    "sklearn.cross_decomposition",
    "sklearn.ensemble",
    "sklearn.experimental.enable_iterative_imputer",
    "sklearn.gaussian_process",
    "sklearn.kernel_ridge",
    "sklearn.neighbors",
    "sklearn.neural_network",
    "statsmodels.tsa.regime_switching.markov_regression",
    "torch._dynamo",  # torch's optimisers import it at their first step
)


def read_table(path: str | Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col=0, parse_dates=True)


def describe(path: str | Path) -> str:
    return read_table(path).sort_index().agg(["count", "min", "mean", "max"]).to_json(double_precision=15)


def anfis(x: np.ndarray, y: np.ndarray) -> Any:
    """On the complete rows, for one epoch: it gains nothing after its first least-squares solve."""
    from anfis_toolbox import ANFISRegressor

    complete = ~np.isnan(x).any(1)
    return ANFISRegressor(n_mfs=3, epochs=1, random_state=0).fit(x[complete], y[complete])


def neo_ls_svm(x: np.ndarray, y: np.ndarray) -> Any:
    from neo_ls_svm import NeoLSSVM

    return NeoLSSVM().fit(x, y)


def kernel_ridge(x: np.ndarray, y: np.ndarray) -> Any:
    """Not yet fitted, with the best of nine settings on the latest 300 rows. The columns should be of like size."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import StandardScaler

    grid = {"alpha": [1e-3, 1e-2, 1e-1], "gamma": np.array([0.05, 0.2, 0.8]) / x.var(0).sum()}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3, refit=False).fit(x[-300:], y[-300:] - y.mean())
    return TransformedTargetRegressor(KernelRidge(kernel="rbf", **search.best_params_), transformer=StandardScaler())


def gaussian_process(x: np.ndarray, y: np.ndarray) -> Any:
    """Not yet fitted, with a length scale for each column that is learned on the latest 400 rows."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    start = 1.0 * RBF(3 * x.std(0)) + WhiteKernel(0.1)
    tuned = GaussianProcessRegressor(start, normalize_y=True).fit(x[-400:], y[-400:]).kernel_
    return GaussianProcessRegressor(tuned, normalize_y=True, optimizer=None)


def to_onnx(model: Any, path: str | Path) -> None:
    """In its quickest form: float32, with onnxruntime's own operator for distances."""
    import skl2onnx

    row, options = np.zeros((1, model.n_features_in_), np.float32), {type(model): {"optim": "cdist"}}
    Path(path).write_bytes(skl2onnx.to_onnx(model, row, options=options).SerializeToString())


def tuned_svr(x: np.ndarray, y: np.ndarray) -> Any:
    """A three-fold grid of 60 settings over our swarm's box, like ours on at most 500 rows. y is standardised."""
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVR

    grid = {"C": np.logspace(-1, 2, 4), "gamma": np.logspace(-1, 3, 5), "epsilon": np.logspace(-2, 0, 3)}
    return SVR(**GridSearchCV(SVR(), grid, cv=3, refit=False).fit(x[:500], y[:500]).best_params_).fit(x, y)


def fuzzy_c_means(x: np.ndarray, clusters: int) -> np.ndarray:
    """The centres, at the tolerance that its manual uses."""
    from skfuzzy import cmeans

    return cmeans(x.T, clusters, 2, error=0.005, maxiter=300, seed=0)[0]


def impute(x: np.ndarray) -> np.ndarray:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    return IterativeImputer().fit_transform(x)


def impute_script(path: str, out: str) -> None:
    table = read_table(path)
    pd.DataFrame(impute(table.to_numpy()), table.index, table.columns).to_csv(out)


def isolation_scores(x: np.ndarray, seed: int = 0) -> np.ndarray:
    from sklearn.ensemble import IsolationForest

    return -IsolationForest(random_state=seed).fit(x).score_samples(x)


def local_outlier_factors(x: np.ndarray) -> np.ndarray:
    from sklearn.neighbors import LocalOutlierFactor

    return -LocalOutlierFactor().fit(x).negative_outlier_factor_


def denoise_script(path: str, out: str, scores_out: str) -> None:
    table = read_table(path)
    scores = pd.Series(isolation_scores(table.to_numpy()), table.index, name="score")
    table.mask(scores > 0.6, axis=0).to_csv(out)
    scores.to_csv(scores_out)


def r_statistic(x: np.ndarray) -> np.ndarray:
    """From the second row on."""
    from scipy.signal import lfilter

    start = (np.median(abs(np.diff(x[:50], axis=0)), 0, keepdims=True) / 0.6745) ** 2
    level = lfilter([0.2], [1, -0.8], x, axis=0, zi=0.8 * x[:1])[0]
    spread = lfilter([0.36], [1, -0.8], (x[1:] - level[:-1]) ** 2, axis=0, zi=0.8 * start)[0]
    return spread / lfilter([0.1], [1, -0.9], np.diff(x, axis=0) ** 2, axis=0, zi=0.9 * start)[0]


def select(x: np.ndarray) -> np.ndarray:
    """The places of a tenth of the rows: a gate on the R statistic, then k-means++ seeds among those that pass."""
    from sklearn.cluster import kmeans_plusplus

    z = (x - x.mean(0)) / x.std(0)
    steady = 1 + np.flatnonzero(pd.Series(r_statistic(z).mean(1)).rolling(60, min_periods=1).max() < 4)
    return np.sort(steady[kmeans_plusplus(z[steady], len(x) // 10, random_state=0, n_local_trials=1)[1]])


def select_script(path: str, out: str) -> None:
    table = read_table(path)
    table.iloc[select(table.to_numpy())].to_csv(out)


def autoassociator(x: np.ndarray) -> Any:
    """The same layers, optimiser and most steps as our AANN."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPRegressor(hidden_layer_sizes=(16, 2, 16), activation="tanh", solver="lbfgs", max_iter=2500)
    model = make_pipeline(StandardScaler(), network.set_params(random_state=0))
    return TransformedTargetRegressor(model, transformer=StandardScaler()).fit(x, x)


class Contributions:
    """The usual linear check of sensors: reconstruction-based contributions to a quadratic index.

    The index is the Mahalanobis distance, or what lies outside the leading `components`. Rows are standardised.
    """

    def __init__(self, training: np.ndarray, healthy: np.ndarray, false_alarms: float, components: int = 0) -> None:
        variances, axes = np.linalg.eigh(np.cov(training.T))
        weights = np.arange(len(axes))[::-1] >= components if components else 1 / variances
        self.metric = axes * weights @ axes.T
        self.limit = np.quantile((healthy @ self.metric * healthy).sum(1), 1 - false_alarms)

    def check(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which values are faulty, and the corrected rows."""
        pull = z @ self.metric
        gains, alarm = pull**2 / self.metric.diagonal(), (pull * z).sum(-1, keepdims=True) > self.limit
        faulty = alarm & (gains == gains.max(-1, keepdims=True))
        return faulty, z - faulty * pull / self.metric.diagonal()


def correct_by_autoencoder(healthy: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A denoising autoencoder, taught to undo a bias on any one sensor. It replaces a row's worst reading, if far out.

    Of the networks tried, this one alone is as accurate as ours. With a bottleneck, three times the error is left.
    """
    from sklearn.neural_network import MLPRegressor

    mean, std, random = healthy.mean(0), healthy.std(0), np.random.default_rng(0)
    training, z = (healthy - mean) / std, (x - mean) / std
    clean = random.choice(training, 20_000)
    biases = random.choice(np.eye(len(std)), len(clean)) * random.normal(size=(len(clean), 1))
    network = MLPRegressor(hidden_layer_sizes=(64, 64), learning_rate_init=0.003, tol=1e-5, random_state=0)
    errors = training - network.fit(clean + biases, clean).predict(training)
    limit, expected = np.quantile(abs(errors / errors.std(0)).max(1), 0.97), network.predict(z)
    scores = abs(z - expected) / errors.std(0)
    return mean + std * np.where((scores > limit) & (scores == scores.max(1, keepdims=True)), expected, z)


def kernel_cpd(y: np.ndarray, u: np.ndarray | None = None, kernel: str = "linear") -> np.ndarray:
    """ruptures' C search with the usual penalties: BIC on noise from first differences, or ln n for the RBF kernel."""
    from ruptures import KernelCPD

    y = np.column_stack([y] if u is None else [y, u])
    y = np.where(np.isnan(y), np.nanmean(y, 0), y)
    y = y / (np.diff(y, axis=0).std(0) / np.sqrt(2))
    penalty = np.log(len(y)) * (y.shape[1] + 2 if kernel == "linear" else 1)
    return np.array(KernelCPD(kernel, min_size=5).fit(y).predict(pen=penalty)[:-1], int)


def hidden_markov(y: np.ndarray, modes: int = 3) -> Any:
    """It is told the number of modes."""
    from hmmlearn.hmm import GaussianHMM

    return GaussianHMM(modes, n_iter=100, random_state=0, implementation="scaling").fit(y)


def modes_script(path: str, out: str) -> None:
    table = read_table(path)
    pd.Series(hidden_markov(table.to_numpy()).predict(table.to_numpy()), table.index, name="mode").to_csv(out)


def markov_regression(y: np.ndarray, u: np.ndarray, modes: int = 3) -> Any:
    """Not yet fitted, for the rows from the third on. It is told the number of modes and the true lags."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    return MarkovRegression(y[2:], modes, exog=np.column_stack([y[1:-1], y[:-2], u[1:-1]]))


def markov_settings(model: Any, modes: np.ndarray) -> np.ndarray:
    """A MarkovRegression's parameters from the true modes, since its own fit may settle on wrong ones."""
    settings, residuals, places = np.zeros(model.k_params), [], model.parameters
    counts = pd.crosstab(modes[1:], modes[:-1]).to_numpy() + 0.01
    settings[places["regime_transition"]] = (counts / counts.sum(0))[:-1].ravel()
    for mode in range(model.k_regimes):
        x, y = model.exog[modes == mode], model.endog[modes == mode]
        settings[places[mode, "exog"]] = weights = np.linalg.lstsq(x, y)[0]
        residuals.append(y - x @ weights)
    settings[places["variance"]] = np.concatenate(residuals).var()
    return settings
