"""The hybrid automaton paper's experiment on its stand-ins, with smoothing, one-step and free-run errors apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import mts_torch as mts
from benchmarks.harness.figures import BLACK, BLUE, GREEN, GREY, IMAGES, ORANGE, picture
from benchmarks.harness.tables import show
from mts_torch.changepoints.wavelets import wavelet_transform
from mts_torch.kernel.svr import SVR
from mts_torch.simulate.switching import switching_record

ROWS, CYCLE = 400, 300
TIME = np.arange(ROWS)[:, None] / 100
FRESH = 10_000  # added to a seed, for new noise on the same signal
STYLES = {
    "one SVR": {"color": GREEN, "label": "one SVR"},
    "paper": {"color": ORANGE, "label": "paper's recipe"},
    "default": {"color": BLUE, "label": "default"},
}
DOTS = {"color": BLACK, "markersize": 2, "alpha": 0.5, "label": "measurements"}
Curves = dict[str, np.ndarray]


def mse(estimates, truth) -> float:
    return float(np.mean((np.asarray(estimates) - truth) ** 2))


def errors(seed: int) -> tuple[dict[str, dict[str, float]], Curves, Curves]:
    """Each model's errors on one record, its smoothed curve, and a free run. The SVR knows only the time."""
    record, fresh = switching_record(seed=seed), switching_record(samples=ROWS + CYCLE, seed=seed + FRESH)
    curves = {"one SVR": SVR(recipe="paper", seed=seed).fit(TIME, record.y).predict(TIME).numpy()}
    table: dict[str, dict[str, float]] = {"one SVR": {}}
    free_runs = {}
    for recipe in "paper", "default":
        model = mts.HybridAutomaton(recipe=recipe, seed=seed).fit(record.y)
        curves[recipe] = model.smooth(record.y).numpy()
        runs = model.simulate(CYCLE, runs=20)
        free_runs[recipe] = runs[0].numpy()
        table[recipe] = {
            "one step": mse(model.predict(fresh.y[ROWS:], state=model.end_state), fresh.y[ROWS:]),
            "free run": mse(runs, fresh.clean[ROWS:]),
        }
    for name, curve in curves.items():
        smoothing = {"training": record.y, "fresh noise": fresh.y[:ROWS], "clean": record.clean}
        table[name] = {against: mse(curve, truth) for against, truth in smoothing.items()} | table[name]
    return table, curves, free_runs


def draw_fits(path: Path, curves: Curves, free_runs: Curves) -> None:
    with picture(path, "ab", sharey=True, width_ratios=[ROWS, CYCLE]) as (fit, run):
        later = np.arange(ROWS, ROWS + CYCLE)
        fit.plot(switching_record().y, "o", **DOTS)
        for name, curve in curves.items():
            fit.plot(curve, **STYLES[name])
        clean = switching_record(samples=ROWS + CYCLE).clean[ROWS:]
        run.plot(later, clean, color="#cccccc", linewidth=5, label="true signal")
        for name, curve in free_runs.items():
            run.plot(later, curve, **STYLES[name])
        fit.set(title="Fit to the training record", xlabel="row", ylabel="output")
        run.set(title="One free run from its end", xlabel="row")


def draw_switches(path: Path) -> None:
    """Each record with the change points of both recipes, above the wavelet coefficients that the paper reads."""
    with picture(path, "ac;bd", height=4.6, sharex=True, height_ratios=[2, 1]) as panels:
        for (variant, wavelet, scale), trend, details in zip(
            [("jump", "gaus1", 2), ("kink", "mexh", 16)], panels[::2], panels[1::2], strict=True
        ):
            record = switching_record(variant)
            trend.plot(record.y, "o", **DOTS)
            trend.vlines(record.switches, -2, 2, color=GREY, linestyle=":", label="true change point")
            for recipe, height in ("default", 2.2), ("paper", 2.55):
                cuts = mts.find_switches(record.y, recipe=recipe).tolist()
                trend.plot(cuts, [height] * len(cuts), "v", markersize=7, **STYLES[recipe])
            details.plot(wavelet_transform(record.y, [scale], wavelet)[0], color=ORANGE)
            trend.set(title=f"{variant.capitalize()}s", ylabel="output")
            details.set(title=f"Wavelet transform: {wavelet} at scale {scale}", xlabel="row", ylabel="coefficient")


def automaton(*, seeds: int = 10, mode_seeds: int = 200, out: Path = IMAGES) -> None:
    for variant in ("jump", "kink") if mode_seeds else ():
        records = (switching_record(variant, seed=seed) for seed in range(mode_seeds))
        right = [mts.HybridAutomaton().fit(each.y).labels.equal(torch.tensor([0, 1, 2, 0])) for each in records]
        print(f"{variant}: modes 0, 1, 2, 0 in {np.mean(right):.1%} of {len(right)} runs", flush=True)
    results = [errors(seed) for seed in range(seeds)]
    means = sum(pd.DataFrame(table).T for table, *_ in results) / len(results)
    show(means, form=".4f")
    show((100 * (1 - means / means.loc["one SVR"])).iloc[1:, :3], "Per cent below one SVR", ".1f")
    draw_fits(out / "automaton.png", *results[0][1:])
    draw_switches(out / "switches.png")
