"""Cleaning's error, speed and memory beside scikit-learn and scikit-fuzzy (the `peers` extra)."""

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import skfuzzy
import torch
from cleaning_data import air_quality, rates, rmse, turbine, wisconsin
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import roc_auc_score

import mts_torch as mts
from mts_torch.cleaning.series import NORMAL_90
from mts_torch.simulate.noisy_tables import chain, clusters_with_noise, hide

SEEDS = 3
# With OMP_NUM_THREADS=1, processor time, which other work on the machine does not stretch.
clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter


def race(ours: Callable[[], object], peer: Callable[[], object]) -> str:
    """The quickest of three runs each, in turn."""
    times = np.empty((3, 2))
    for run, place in np.ndindex(times.shape):
        start = clock()
        (ours, peer)[place]()
        times[run, place] = clock() - start
    mine, theirs = times.min(0)
    return f"{mine:.3f} s against {theirs:.3f} s, {theirs / mine:.1f} times"


def impute(x: np.ndarray, **options: object) -> np.ndarray:
    return mts.GaussianImputer(**options).fit(x).transform(x).numpy()


def iterative(x: np.ndarray) -> np.ndarray:
    return IterativeImputer().fit_transform(x)


def denoise(x: np.ndarray) -> np.ndarray:
    return mts.Denoiser().fit(x).score(x).numpy()


def forest(x: np.ndarray, seed: int = 0) -> np.ndarray:
    return -IsolationForest(random_state=seed).fit(x).score_samples(x)


def filling(data: Path | None) -> None:
    if not data:
        return
    for name, x in (
        ("turbine 2011", turbine(data)),
        ("air quality", air_quality(data)),
        ("turbine 2012", turbine(data, 2012)),
    ):
        for run in 1, 24:
            results = []
            for seed in range(SEEDS):
                gappy, hidden = hide(x, run=run, seed=seed)
                start = clock()
                values, std = (part.numpy() for part in mts.GaussianImputer("auto").fit(gappy).fill(gappy))
                took = clock() - start
                covered = (np.abs(values - x) <= NORMAL_90 * std)[hidden].mean()
                others = impute(gappy, lags="auto", causal=True), impute(gappy), iterative(gappy)
                results.append([covered, took, *(rmse(filled, x, hidden) for filled in (values, *others))])
            covered, took, auto, causal, plain, peer = np.mean(results, 0)
            print(
                f"{name}, runs of {run}: RMSE {auto:.3f} (worst {np.max(results, 0)[2]:.3f}), covered {covered:.1%}, "
                f"{took:.1f} s; causal {causal:.3f}; no lags {plain:.3f}; IterativeImputer {peer:.3f}",
                flush=True,
            )


def detection(data: Path | None) -> None:
    clean = [clusters_with_noise(noise=0, seed=seed)[0] for seed in range(20)]
    flagged = [mts.Denoiser().fit(x).flag(x).numpy().mean() for x in clean]
    print(f"Clean clusters: {np.mean(flagged):.2%} flagged, at worst {max(flagged):.2%}")
    if not data:
        return
    results = []
    for x, malignant in (wisconsin(data, seed) for seed in range(20)):
        model = mts.Denoiser().fit(x)
        tenths = [score >= np.quantile(score, 0.9) for score in (model.score(x).numpy(), forest(x))]
        results.append([rates(flags, malignant) for flags in (*tenths, model.flag(x).numpy())])
    for name, (found, false) in zip(("top tenth", "forest's top tenth", "flags"), np.mean(results, 0), strict=True):
        print(f"Wisconsin, {name}: {found:.1%} found, {false:.1%} false alarms")
    for path in sorted((data / "outliers").glob("*.npz")):
        x, y = (np.load(path)[key] for key in "Xy")
        peer = np.mean([roc_auc_score(y, forest(x, seed)) for seed in range(10)])
        print(f"{path.stem}: AUC {roc_auc_score(y, denoise(x)):.3f}, isolation forest {peer:.3f}")


def clustering(data: Path | None) -> None:
    random = np.random.default_rng(0)
    noise = random.normal(size=(100_000, 10))
    blobs = noise + 4 * random.normal(size=(10, 10))[random.integers(10, size=len(noise))]
    for name, x in ("ten blobs", blobs), ("one cloud", noise):
        for rounds in 10, 20, 100:
            ours = partial(mts.FuzzyCMeans(10, max_iter=rounds, tol=0).fit, x)
            peer = partial(skfuzzy.cmeans, x.T, 10, 2, error=0, maxiter=rounds, seed=0)
            print(f"Fuzzy c-means, {name}, {rounds} rounds: {race(ours, peer)}", flush=True)


def speed(data: Path | None) -> None:
    tables = {f"{rows} x {columns}": chain(rows, columns)[0] for rows, columns in [(300, 5), (5000, 30), (100_000, 10)]}
    tables |= {"turbine 2011": turbine(data), "air quality": air_quality(data)} if data else {}
    for name, x in tables.items():
        gappy, hidden = hide(x)
        errors = " against ".join(f"{rmse(fill(gappy), x, hidden):.4f}" for fill in (impute, iterative))
        print(f"Imputing {name}: {race(partial(impute, gappy), partial(iterative, gappy))}; RMSE {errors}")
        x = np.nan_to_num(x)
        print(f"Scoring {name}: {race(partial(denoise, x), partial(forest, x))}", flush=True)


def memory(data: Path | None) -> None:
    """The peak is the process's, so this part comes first."""
    x = chain(1_000_000, 20)[0]
    for column in range(1, 20, 2):
        x[:, column] = np.convolve(x[:, column], np.ones(10), "same")  # gives the lags something to find
    x = hide(x)[0]
    for lags in 0, "auto":
        start = clock()
        mts.GaussianImputer(lags).fit(x).fill(x)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"1,000,000 x 20, lags={lags}: {clock() - start:.1f} s, peak {peak:.2f} GB", flush=True)


PARTS = {part.__name__: part for part in (memory, filling, detection, clustering, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="folder with the tables of cleaning_data.py and outliers/")
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in [arguments.only] if arguments.only else PARTS:
        PARTS[name](arguments.data)


if __name__ == "__main__":
    main()
