"""Tables with known gaps and known noise, for trying the imputer and the denoiser."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def chain(rows: int = 300, columns: int = 5, seed: int = 0) -> tuple[Values, Values, Values]:
    """Normal rows, with their true mean (0, 1, ...) and covariance (0.8 to the power of the columns' distance)."""
    mean = np.arange(columns, dtype=float)
    covariance = 0.8 ** np.abs(mean - mean[:, None])
    return np.random.default_rng(seed).multivariate_normal(mean, covariance, rows, method="cholesky"), mean, covariance


def hide(x: Values, share: float = 0.2, run: int = 1, seed: int = 0) -> tuple[Values, NDArray[np.bool_]]:
    """x with about `share` of its values hidden, in runs of rows within each column, and which those are."""
    draws = np.random.default_rng([seed, 1]).random((-(-len(x) // run), x.shape[1]))
    hidden = (draws < share).repeat(run, 0)[: len(x)] & ~np.isnan(x)
    return np.where(hidden, np.nan, x), hidden


def clusters_with_noise(rows: int = 670, noise: int = 30, seed: int = 0) -> tuple[Values, NDArray[np.bool_]]:
    """Three unit normal clusters in five columns, followed by uniform noise, and which rows are noise."""
    random = np.random.default_rng(seed)
    ordinary = random.normal(size=(rows, 5)) + 6 * np.eye(5)[np.arange(rows) % 3]
    return np.concatenate([ordinary, random.uniform(-6, 12, (noise, 5))]), np.arange(rows + noise) >= rows
