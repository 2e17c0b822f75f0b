"""The imputation and denoising experiments of Li, Yang, Wu, Li, Chen & Fu, on stand-ins for their private data.

Prints the tables and draws cleaning.png.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import mts_torch as mts
from benchmarks.harness.data import wisconsin
from benchmarks.harness.figures import BLUE, GREEN, GREY, IMAGES, ORANGE, PURPLE, SKY, picture
from benchmarks.harness.measuring import timed
from benchmarks.harness.scores import fill_rmse, rates, rmse
from benchmarks.harness.tables import show
from mts_torch.cleaning.augmentation import search_gaussian
from mts_torch.numerics.fuzzy_rounds import fuzzy_c_means
from mts_torch.numerics.k_means import k_means
from mts_torch.numerics.scaling import Scaler
from mts_torch.simulate.noisy_tables import chain, clusters_with_noise, hide

SEARCHES = {"chaotic GA": "chaotic", "GA": "genetic", "EM": "em"}
IMPUTERS = {name: {"recipe": "paper", "search": search} for name, search in SEARCHES.items()} | {"default": {}}
SHARES = 0.1, 0.2, 0.3
COUNTS = 3, 10, 15, 20, 25, 30
MAP_ROUNDS = 30
SEARCH_STYLES = {
    "chaotic GA": {"color": ORANGE, "label": "paper's recipe"},
    "GA": {"color": SKY, "label": "plain genetic search"},
    "EM": {"color": BLUE, "label": "default"},
}
DETECTOR_STYLES = {
    "default": {"color": BLUE},
    "paper": {"color": ORANGE},
    "FCM": {"color": GREY, "label": "plain fuzzy c-means"},
    "k-means": {"color": GREEN, "label": "k-means"},
    "self-organising map": {"color": PURPLE, "label": "self-organising map"},
}


def searching(seeds: int) -> dict[str, list[float]]:
    """Convergence and parameter error of the three searches, with 20% missing. Returns the first seed's histories."""
    results, histories = [], {}
    for seed in range(seeds):
        x, mean, covariance = chain(seed=seed)
        gappy = torch.from_numpy(hide(x, seed=seed)[0])
        scaler = Scaler().fit(gappy)
        for name, search in SEARCHES.items():
            draws = torch.Generator().manual_seed(seed)
            (found, history, _), seconds = timed(search_gaussian, scaler(gappy), search, draws)
            spread = (found.covariances[0] * scaler.std.outer(scaler.std)).numpy()
            results.append(
                {
                    "search": name,
                    "seconds": seconds,
                    "iterations to within 1": int(np.argmax(np.array(history) > history[-1] - 1)) + 1,
                    "log-likelihood": history[-1],
                    "error of mean": rmse(scaler.inverse(found.means[0]), mean),
                    "error of covariance": rmse(spread, covariance),
                }
            )
            histories.setdefault(name, history)
    show(pd.DataFrame(results).groupby("search", sort=False).mean(), "Searches", ".3f")
    return histories


def impute(x: np.ndarray, seed: int, options: dict[str, str]) -> np.ndarray:
    return mts.GaussianImputer(seed=seed, **options).fit(x).transform(x).numpy()


def imputing(seeds: int) -> None:
    results = []
    for seed in range(seeds):
        x = chain(seed=seed)[0]
        for share in SHARES:
            gappy, hidden = hide(x, share, seed=seed)
            for name, options in IMPUTERS.items():
                filled, seconds = timed(impute, gappy, seed, options)
                results.append((name, f"{share:.0%}", seconds, fill_rmse(filled, x, hidden)))
    table = pd.DataFrame(results, columns=["imputer", "missing", "seconds", "RMSE"])
    show(table.pivot_table(["RMSE", "seconds"], "imputer", "missing", sort=False), "Imputation", ".3f")


def mean_rule(z: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    distances, nearest = torch.cdist(z, centres).min(1)
    return distances > (nearest.bincount(distances) / nearest.bincount())[nearest]


def self_organising_map(z: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Kohonen's batch map on a line of nodes, whose neighbourhood narrows from a quarter of the line to one node."""
    nodes, places = z[torch.randperm(len(z), generator=generator)[:count]], torch.arange(count, dtype=z.dtype)
    for width in np.geomspace(max(count / 4, 1), 0.3, MAP_ROUNDS):
        pull = (-0.5 * ((places.unsqueeze(1) - torch.cdist(z, nodes).argmin(1)) / width).square()).softmax(1)
        nodes = pull @ z
    return nodes


def random_start(z: torch.Tensor, count: int, generator: torch.Generator) -> torch.Tensor:
    """Plain fuzzy c-means: from random rows instead of k-means centres."""
    start = z[torch.randperm(len(z), generator=generator)[:count]]
    return fuzzy_c_means(z, start, fuzziness=2, max_iter=300, tol=1e-5)[0]


BASELINES = {
    "FCM": random_start,
    "k-means": lambda z, count, generator: k_means(z, count, generator=generator)[0],
    "self-organising map": self_organising_map,
}


def flags(method: str, x: np.ndarray, count: int, seed: int) -> torch.Tensor:
    """The baselines use the paper's mean-distance rule too. The default chooses its own count."""
    if method in BASELINES:
        z = Scaler().fit(x)(torch.from_numpy(x)).nan_to_num()
        return mean_rule(z, BASELINES[method](z, count, torch.Generator().manual_seed(seed)))
    return mts.Denoiser(count if method == "paper" else None, recipe=method, seed=seed).fit(x).flag(x)


def detecting(title: str, make: Callable[[int], tuple[np.ndarray, np.ndarray]], seeds: int) -> pd.DataFrame:
    """The means over the seeds, with a row for each method and measure, and a column for each count of clusters."""
    results = []
    for seed in range(seeds):
        x, is_noise = make(seed)
        for count in COUNTS:
            for method in "paper", *BASELINES, "default":
                found, seconds = timed(flags, method, x, count, seed)
                results.append((method, count, *rates(found.numpy(), is_noise), seconds))
    measures = ["found", "false alarms", "seconds"]
    table = pd.DataFrame(results, columns=["method", "clusters", *measures])
    means = table.pivot_table(measures, "method", "clusters", sort=False).stack(0)
    show(means, title, ".3f")
    return means


def draw(path: Path, histories: dict[str, list[float]], detection: pd.DataFrame) -> None:
    with picture(path, "abc") as (search, found, false):
        for name, history in histories.items():
            search.plot(range(1, len(history) + 1), history, **SEARCH_STYLES[name])
        search.set(title="Fitting the Gaussian", xlabel="iteration", ylabel="log-likelihood")
        for axes, measure, title in (found, "found", "Outliers found"), (false, "false alarms", "Normal rows flagged"):
            for method, style in DETECTOR_STYLES.items():
                axes.plot(100 * detection.loc[method, measure], marker="o", **style)
            axes.set(title=title, xlabel="clusters", ylabel="%", ylim=(0, 102))


def cleaning(data: Path | None = None, *, seeds: int = 8, out: Path = IMAGES) -> None:
    """With a data folder, the outliers are those of the Wisconsin table; without, they are simulated."""
    histories = searching(seeds)
    imputing(seeds)
    if data:
        detection = detecting("Wisconsin", lambda seed: wisconsin(data, seed), seeds)
    else:
        detection = detecting("Three clusters and noise", lambda seed: clusters_with_noise(seed=seed), seeds)
    draw(out / "cleaning.png", histories, detection)
