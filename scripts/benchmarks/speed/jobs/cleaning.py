"""Clustering, filling gaps and finding odd rows."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import mts_torch as mts
from benchmarks import peers
from benchmarks.harness.scores import array, fill_rmse
from benchmarks.speed.jobs.tables import command_race, plant_table
from benchmarks.speed.racing import SHARE, Bench, Job, Race
from mts_torch.simulate.noisy_tables import clusters_with_noise, hide

CLUSTERS = 8


def fuzzy_c_means(rows: int, bench: Bench) -> Race:
    """With equal weights on the raw columns, which is the only distance that the peer has."""
    random = np.random.default_rng(bench.seed)
    centres = 4 * random.normal(size=(CLUSTERS, 10))
    x = centres[random.integers(CLUSTERS, size=rows)] + random.normal(size=(rows, 10))
    return Race(
        lambda: mts.FuzzyCMeans(CLUSTERS, weights=[1] * 10, device=bench.device).fit(x).centres,
        lambda: peers.fuzzy_c_means(x, CLUSTERS),
        lambda found: np.linalg.norm(array(found) - centres[:, None], axis=-1).min(1).mean(),
    )


def _gaps(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    x = plant_table(rows, bench.seed)
    gappy, hidden = hide(x, 0.1, seed=bench.seed)
    return gappy, lambda filled: fill_rmse(filled, x, hidden)


def impute(rows: int, bench: Bench) -> Race:
    x, error = _gaps(rows, bench)
    return Race(lambda: mts.GaussianImputer(device=bench.device).fit(x).transform(x), lambda: peers.impute(x), error)


def impute_command(rows: int, bench: Bench) -> Race:
    return command_race("impute", peers.impute_script, *_gaps(rows, bench), bench)


def _noise(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    x, is_noise = clusters_with_noise(rows - rows // 25, rows // 25, bench.seed)
    order = np.random.default_rng(bench.seed).permutation(rows)
    return x[order], lambda scores: 1 - roc_auc_score(is_noise[order], array(scores))


def denoise(rows: int, bench: Bench) -> Race:
    return _denoising(*_noise(rows, bench), peers.isolation_scores, bench)


def denoise_wide(rows: int, bench: Bench) -> Race:
    """A twenty-fifth of the rows have five of their hundred tags off. An isolation forest misses them."""
    x, random = plant_table(rows, bench.seed, 100), np.random.default_rng(bench.seed + 1)
    odd = random.random(rows) < 0.04
    x[np.flatnonzero(odd)[:, None], random.integers(100, size=(odd.sum(), 5))] += 3 * random.normal(size=(odd.sum(), 5))
    return _denoising(x, lambda scores: 1 - roc_auc_score(odd, array(scores)), peers.local_outlier_factors, bench)


def _denoising(x: np.ndarray, error: Any, peer: Any, bench: Bench) -> Race:
    return Race(lambda: mts.Denoiser(device=bench.device).fit(x).score(x), lambda: peer(x), error)


def denoise_command(rows: int, bench: Bench) -> Race:
    (x, error), files = _noise(rows, bench), ("result.csv", "scores.csv")
    return command_race("denoise", peers.denoise_script, x, lambda table: error(table["score"]), bench, files)


JOBS = [
    Job("fuzzy c-means", 150_000, "scikit-fuzzy", "centres off by", fuzzy_c_means),
    Job("impute", 50_000, "IterativeImputer", "RMSE", impute),
    Job("mts impute", 50_000, "IterativeImputer", "RMSE", impute_command),
    Job("denoise", 250_000, "IsolationForest", "1 - AUC", denoise, SHARE),
    Job("denoise, 100 tags", 20_000, "LocalOutlierFactor", "1 - AUC", denoise_wide, SHARE),
    Job("mts denoise", 100_000, "IsolationForest", "1 - AUC", denoise_command, SHARE),
]
