"""Selection and sensor validation beside their peers.

    python scripts/benchmark_selection.py filters | training | large
    python scripts/benchmark_selection.py validation DATA_FOLDER

DATA_FOLDER holds gas_turbine/gt_2011.csv and gt_2012.csv (Kaya, Tüfekci & Uzun 2019, UCI, CC BY 4.0).
"""

import argparse
import resource
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

import mts_torch as mts
from mts_torch.selection.condensing import condense
from mts_torch.simulate.turbine import turbine


def timed(work, *arguments, repeats=1):
    """The result, and the seconds of the quickest run: the processor's, which other work on the machine spares."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work(*arguments)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def r_by_lfilter(x):
    from scipy.signal import lfilter

    start = (np.median(abs(np.diff(x[:50], axis=0)), 0, keepdims=True) / 0.6745) ** 2
    level = lfilter([0.2], [1, -0.8], x, axis=0, zi=0.8 * x[:1])[0]
    spread = lfilter([0.36], [1, -0.8], (x[1:] - level[:-1]) ** 2, axis=0, zi=0.8 * start)[0]
    return spread / lfilter([0.1], [1, -0.9], np.diff(x, axis=0) ** 2, axis=0, zi=0.9 * start)[0]


def filters(_):
    from imblearn.under_sampling import CondensedNearestNeighbour

    for rows in (14_000, 1_000_000):
        x = np.random.default_rng(0).normal(size=(rows, 6))
        (ours, seconds), (theirs, peer) = (timed(work, x, repeats=5) for work in (mts.r_statistic, r_by_lfilter))
        gap = abs(ours[1:].numpy() - theirs).max()
        print(f"R statistic, {rows:,} x 6: {seconds:.4f} s; lfilter {peer:.4f} s; they differ by {gap:.1e}")
    x = turbine(0, 14_000).x
    z = (x - x.mean(0)) / x.std(0)
    kept, seconds = timed(condense, torch.from_numpy(z), torch.full((len(z),), 0.15, dtype=torch.float64), repeats=5)
    _, whole = timed(mts.SampleSelector(0.1).select, x, repeats=5)
    # Hart's rule needs labels. These are the cheapest for it: two classes, with a clean border between them.
    _, peer = timed(CondensedNearestNeighbour(random_state=0).fit_resample, z, z[:, 0] > np.median(z[:, 0]))
    print(f"SWCNN, 14,000 x 6, keeping {len(kept):,}: {seconds:.4f} s; all of select {whole:.3f} s")
    print(f"imbalanced-learn's condensed nearest neighbour: {peer:.2f} s, {peer / seconds:.0f} times as long")


def training(_):
    _, start_up = timed(mts.AANN(6, steps=1).fit, turbine(0, 100).x)
    print(f"Lightning's import and first run: {start_up:.1f} s")
    rows = []
    for seed in range(5):
        (x, transient), fresh = turbine(seed), turbine(seed + 100)
        sets = {f"{share:.0%} selected": timed(mts.SampleSelector(share).select, x) for share in (0.08, 0.1)}
        places = {name: (chosen.indices, seconds) for name, (chosen, seconds) in sets.items()}
        places["passed the gate"] = sets["10% selected"][0].steady.numpy(), 0
        places["truly steady"] = ~transient, 0
        for name, (own, selecting) in places.items():
            network, seconds = timed(mts.AANN(6).fit, x[own])
            test = fresh.x[~fresh.transient]
            error = np.sqrt((((network(test).detach().numpy() - test) / x.std(0)) ** 2).mean(1)).mean()
            briefly = timed(mts.AANN(6, steps=200).fit, x[own])[1]
            rows.append(
                [name, 100 * len(x[own]) / len(x), 100 * transient[own].mean(), selecting, seconds, briefly, error]
            )
    table = pd.DataFrame(rows, columns=["set", "rows %", "transient %", "select s", "train s", "200 steps s", "RMSE"])
    print(table.groupby("set", sort=False).mean().round(5).to_string())


def large(_):
    generator, x = np.random.default_rng(0), np.empty((1_000_000, 50))
    loadings = generator.normal(size=(5, 50))
    for hold in x.reshape(-1, 500, 50):
        hold[:] = generator.normal(size=5) @ loadings + 0.05 * generator.normal(size=hold.shape)
    chosen, seconds = timed(mts.SampleSelector(0.1).select, x)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"1,000,000 x 50: kept {len(chosen.rows):,} in {seconds:.1f} s; peak {peak:.2f} GB with the table's 0.4")


class Contributions:
    """The usual linear method: reconstruction-based contributions to a quadratic index.

    It is favoured: its limit flags exactly 5% of the healthy test rows, which it is shown.
    """

    def __init__(self, test, components=None):
        self.test, self.components = test, components

    def fit(self, z):
        variances, axes = np.linalg.eigh(np.cov(z.T))
        weights = 1 / variances if self.components is None else np.arange(z.shape[1])[::-1] >= self.components
        self.metric = axes * weights @ axes.T
        self.limit = np.quantile((self.test @ self.metric * self.test).sum(1), 0.95)
        return self

    def check(self, z):
        pull = z @ self.metric
        gains, alarm = pull**2 / self.metric.diagonal(), (pull * z).sum(-1, keepdims=True) > self.limit
        faulty = alarm & (gains == gains.max(-1, keepdims=True))
        return SimpleNamespace(faulty=faulty, corrected=z - faulty * pull / self.metric.diagonal())


def validation(folder):
    models = {
        "default": mts.SensorValidator(),
        "steps=0": mts.SensorValidator(steps=0),
        "steps=0, regions=1": mts.SensorValidator(steps=0, regions=1),
        "paper": mts.SensorValidator(recipe="paper"),
    }
    mts.AANN(6, steps=1).fit(turbine(0, 100).x)  # Lightning's import is not fitting
    for year in (2011, 2012):
        x = pd.read_csv(folder / "gas_turbine" / f"gt_{year}.csv").to_numpy()[:, :9]
        split, own, rows = int(0.6 * len(x)), (np.arange(9), slice(None), np.arange(9)), {}
        train, test = np.split((x - x[:split].mean(0)) / x[:split].std(0), [split])
        peers = {"PCA, 5 components": Contributions(test, 5), "Mahalanobis": Contributions(test)}
        for name, model in (models | peers).items():
            row = rows[name] = {"fit s": timed(model.fit, train)[1]}
            verdict, seconds = timed(model.check, test, repeats=3)
            row |= {"rows/s": len(test) / seconds, "false %": 100 * np.asarray(verdict.faulty).any(1).mean()}
            for bias in (1, 2):
                verdict, seconds = timed(model.check, test + bias * np.eye(9)[:, None])
                row[f"named {bias} %"] = 100 * np.asarray(verdict.faulty)[own].mean()
                row[f"RMSE {bias}"] = np.sqrt(((np.asarray(verdict.corrected) - test) ** 2).sum(2).mean())
            row["faulty rows/s"] = test.size / seconds
        print(f"gt_{year}", pd.DataFrame(rows).T.round(3).to_string(), sep="\n")
        print(f"Weekly refits: {models['default'].follow(test, 168).faulty.any(1).double().mean():.1%} false alarms;")
        test[len(test) // 4 :, 5] += 1
        faulty = models["default"].follow(test, 168).faulty
        print(f"a lasting bias on TIT is still named in {faulty[-168:, 5].double().mean():.0%} of the last week")


def main():
    parts = {part.__name__: part for part in (filters, training, large, validation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.part == "validation" and arguments.data is None:
        parser.error("validation needs the data folder")
    torch.set_num_threads(1)  # like the peers
    parts[arguments.part](arguments.data)


if __name__ == "__main__":
    main()
