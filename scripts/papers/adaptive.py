"""Shi & Cheng's (2017) comparison of static and incremental LSSVM ensembles, on a simulated stand-in for their data.

Trains on 800 rows, then predicts each of 250 more before learning it. Prints the table and draws adaptive.png.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import mts_torch as mts
from benchmarks.harness.figures import BLACK, BLUE, GREY, IMAGES, ORANGE, picture
from benchmarks.harness.measuring import timed
from benchmarks.harness.tables import show
from mts_torch.simulate.regimes import ROWS, SHIFT_ROW, TRAINING_ROWS, drifting_regimes

LARGE_ERROR = 0.05
STEADY = SHIFT_ROW - TRAINING_ROWS
BUFFERS = (0, 5, 10, 20, 40)
# Options, and whether the model learns the later rows.
MODELS = {
    "static, paper": ({"recipe": "paper"}, False),
    "incremental, paper": ({"recipe": "paper"}, True),
    "incremental, paper, unsmoothed": ({"recipe": "paper", "smooth": False}, True),
    "incremental, paper, spacing of all rows": ({"recipe": "paper", "spacing": "all"}, True),
    "static, default": ({}, False),
    "incremental, default": ({}, True),
}
DRAWN = {"static, paper": GREY, "incremental, paper": ORANGE, "incremental, default": BLUE}


def run(seed: int, options: dict, learns: bool) -> tuple[np.ndarray, float]:
    """The estimates of the later rows, and the milliseconds that an update took."""
    x, y = drifting_regimes(seed)
    model = mts.LSSVMEnsemble(**options).fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
    estimates, seconds = [], 0.0
    for row in range(TRAINING_ROWS, ROWS):
        estimates.append(float(model.predict(x[row])))
        if learns:
            seconds += timed(model.update, x[row], y[row])[1]
    return np.array(estimates), 1e3 * seconds / len(estimates)


def mean_rmse(errors: np.ndarray) -> float:
    return np.sqrt(np.mean(errors**2, axis=-1)).mean()


def comparison(truth: np.ndarray, estimates: dict[str, np.ndarray]) -> pd.DataFrame:
    """Means over the seeds. Arrays are (seeds, later rows)."""
    large = {name: (abs(values - truth)[:, STEADY:] > LARGE_ERROR).sum(1) for name, values in estimates.items()}
    rows = {}
    for name, values in estimates.items():
        errors, static = values - truth, large["static, paper"]
        rows[name] = {
            "RMSE, first 50": mean_rmse(errors[:, :STEADY]),
            "RMSE, last 200": mean_rmse(errors[:, STEADY:]),
            "relative error, last 200": abs(errors / truth)[:, STEADY:].mean(),
            f"errors over {LARGE_ERROR}": large[name].mean(),
            "share of static paper's": large[name].sum() / static.sum(),
            "on the worst seed": (large[name] / static).max(),
        }
    return pd.DataFrame(rows).T


def draw(
    path: Path, truth: np.ndarray, estimates: dict[str, np.ndarray], buffers: list[tuple[np.ndarray, float]]
) -> None:
    """The paper's figures, for one seed."""
    rows = np.arange(TRAINING_ROWS, ROWS)
    with picture(path, "aa;bb;cd", 7.2, height_ratios=[3, 3, 2]) as (values, errors, times, rmses):
        for name, colour in DRAWN.items():
            values.plot(rows, estimates[name], color=colour, linewidth=1, label=name)
            errors.plot(rows, estimates[name] - truth, color=colour, linewidth=1)
        values.plot(rows, truth, "o", color=BLACK, markersize=2.5, label="measured")
        errors.axhspan(-LARGE_ERROR, LARGE_ERROR, color=BLUE, alpha=0.12, linewidth=0)
        for axes in values, errors:
            axes.axvline(SHIFT_ROW, color=BLACK, linestyle=":")
        values.set(title="Estimates (the process starts to drift at the dotted line)")
        errors.set(title=f"Estimate minus measurement (the band is ±{LARGE_ERROR})", xlabel="row")
        for axes, title, curve in [
            (times, "Paper recipe: ms for an update", [ms for _, ms in buffers]),
            (rmses, "Paper recipe: RMSE", [mean_rmse(own - truth) for own, _ in buffers]),
        ]:
            axes.plot(BUFFERS, curve, "o-", color=ORANGE)
            axes.set(title=title, xlabel="buffer length", ylim=(0, 1.2 * max(curve)))


def adaptive(*, seeds: int = 5, out: Path = IMAGES) -> None:
    truth = np.array([drifting_regimes(seed)[1][TRAINING_ROWS:] for seed in range(seeds)])
    estimates = {name: np.array([run(seed, *model)[0] for seed in range(seeds)]) for name, model in MODELS.items()}
    show(comparison(truth, estimates), form=".3g")
    buffers = [run(0, {"recipe": "paper", "buffer": length}, True) for length in BUFFERS]
    first = {name: values[0] for name, values in estimates.items()}
    draw(out / "adaptive.png", truth[0], first, buffers)
