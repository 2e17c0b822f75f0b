"""The experiment of He, Wang, Chen, Ren & Si on a simulated turbine, with a random subset and PCA beside it.

Every model learns from the first 70% of a record. It is scored on the steady rows of the rest, on those of a second
record, and on a noise-free grid of loads and ambient temperatures. The picture shows the first seed.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import mts_torch as mts
from benchmarks.harness.figures import BLACK, BLUE, GREEN, GREY, IMAGES, ORANGE, PURPLE, picture
from benchmarks.harness.measuring import timed
from benchmarks.harness.tables import show
from mts_torch.numerics.pca import principal_components
from mts_torch.numerics.scaling import Scaler
from mts_torch.selection.balancing import grid_classes
from mts_torch.simulate.turbine import TAGS, steady_grid, turbine

TRAINING_SHARE = 0.7
INTERVALS = 8
STYLES = {
    "all steady rows": {"color": GREY, "label": "all steady rows"},
    "random steady rows": {"color": GREEN, "label": "random steady rows"},
    "default": {"color": BLUE, "label": "default"},
    "paper": {"color": ORANGE, "label": "paper's recipe"},
    "PCA, all steady rows": {"color": PURPLE, "label": "PCA"},
}
SHOWN_ROWS = 3000
BIASED = TAGS.index("compressor_pressure")


def training_sets(x, seed):
    """By name: the rows, their places in x, and the seconds that choosing them took."""
    ours, ours_seconds = timed(mts.SampleSelector(0.1).select, x)
    paper, paper_seconds = timed(mts.SampleSelector(0.04, recipe="paper", seed=seed).select, x)
    steady = ours.steady.nonzero()[:, 0]
    drawn = steady[torch.randperm(len(steady), generator=torch.Generator().manual_seed(seed))[: len(ours.rows)]]
    return {
        "all steady rows": (x[steady], steady, 0),
        "random steady rows": (x[drawn], drawn, 0),
        "default": (ours.rows, ours.indices, ours_seconds),
        "paper": (paper.rows, paper.indices, paper_seconds),
    }


def experiment(seed):
    """A row of results for each method, and the arguments of `draw`."""
    record, second = turbine(seed), turbine(seed + 100)
    split = int(TRAINING_SHARE * len(record.x))
    x, scaler = torch.from_numpy(record.x[:split]), Scaler().fit(record.x[:split])
    tests = {
        "later rows": torch.from_numpy(record.x[split:][~record.transient[split:]]),
        "second record": torch.from_numpy(second.x[~second.transient]),
        "grid": torch.from_numpy(steady_grid()),
    }
    axes, sets = principal_components(scaler(x)).axes[:, :2], training_sets(x, seed)
    span = scaler(sets["all steady rows"][0]) @ axes
    shares = {name: grid_classes(scaler(rows) @ axes, span).bincount() / len(rows) for name, (rows, *_) in sets.items()}
    intervals = pd.cut((scaler(tests["second record"]) @ axes[:, 0]).numpy(), INTERVALS, precision=1)
    results, by_score = [], {}

    def score(name, model, **facts):
        with torch.no_grad():
            errors = {
                test: (scaler(model(rows)) - scaler(rows)).square().mean(1).sqrt() for test, rows in tests.items()
            }
        results.append({"training set": name, **facts, **{test: own.mean().item() for test, own in errors.items()}})
        by_score[name] = pd.Series(errors["second record"].numpy()).groupby(intervals, observed=True).mean()

    for name, (rows, places, seconds) in sets.items():
        network, training = timed(mts.AANN(6, recipe="paper" if name == "paper" else "default", seed=seed).fit, rows)
        facts = {"rows %": 100 * len(rows) / len(x), "transient %": 100 * record.transient[places].mean()}
        score(name, network, **facts, **{"selection s": seconds, "training s": training})
    steady = scaler(sets["all steady rows"][0])
    centre, plane = steady.mean(0), principal_components(steady).axes[:, :2]
    score("PCA, all steady rows", lambda rows: scaler.inverse((scaler(rows) - centre) @ plane @ plane.T + centre))
    return results, (x[:, 0], sets["default"][1], shares, by_score)


def draw(path, power, kept, shares, by_score):
    with picture(path, "aa;bc", height=5.6) as (trend, classes, errors):
        kept = kept[kept < SHOWN_ROWS]
        trend.plot(power[:SHOWN_ROWS], color=BLACK, linewidth=0.6, label="record")
        trend.plot(kept, power[kept], "o", color=BLUE)
        trend.set(title="The rows that the default keeps", xlabel="row", ylabel="power (MW)")
        for name, share in shares.items():
            ranked = share[share > 0].sort(descending=True).values
            classes.plot(range(1, len(ranked) + 1), 100 * ranked, **STYLES[name])
        classes.set(title="Balance of the training set", xlabel="operating region, by size", ylabel="% of the rows")
        classes.locator_params("x", integer=True)
        for name, error in by_score.items():
            errors.plot([interval.mid for interval in error.index], error, marker="o", **STYLES[name])
        errors.set(title="Error on a second record", xlabel="first principal component", ylabel="RMSE", ylim=0)


def selection(*, seeds: int = 3, out: Path = IMAGES) -> None:
    torch.set_num_threads(1)  # so that the processor's seconds are those of a quiet machine's clock
    mts.AANN(6, steps=1).fit(steady_grid())  # Lightning's import is not training
    runs = [experiment(seed) for seed in range(seeds)]
    table = pd.DataFrame(np.concatenate([run[0] for run in runs]).tolist()).groupby("training set", sort=False).mean()
    show(table, form=".3g")
    draw(out / "selection.png", *runs[0][1])


def validation(*, out: Path = IMAGES) -> None:
    """Biases each tag in turn by one standard deviation, and measures how much of that is left after correction."""
    healthy, later = turbine(0).x, turbine(100, SHOWN_ROWS).x
    network = mts.AANN(6, recipe="paper").fit(mts.SampleSelector(0.04, recipe="paper").select(healthy).rows)
    validator, std, half = mts.SensorValidator().fit(healthy), healthy.std(0), SHOWN_ROWS // 2
    biased = np.stack([later] * len(TAGS))
    biased[:, half:] += np.diag(std)[:, None]
    with torch.no_grad():
        corrected = {"paper": network(biased).numpy(), "default": validator.check(biased).corrected.numpy()}
    left = {name: 100 * np.abs(own - later)[:, half:].mean(1).diagonal() / std for name, own in corrected.items()}
    show(pd.DataFrame(left, TAGS), "Mean absolute error after correction, % of the bias", ".0f")
    with picture(out / "validation.png", "ab", width_ratios=[2, 1]) as (trend, bars):
        rows, places = np.arange(half - 500, half + 500), np.arange(len(TAGS))
        trend.plot(rows, biased[BIASED, rows, BIASED], color=BLACK, label="reading")
        trend.plot(rows, later[rows, BIASED], color="#cccccc", linewidth=5, zorder=1, label="reading without the bias")
        for name, label, shift in ("paper", "output of the paper's AANN", -0.2), ("default", "corrected value", 0.2):
            trend.plot(rows, corrected[name][BIASED, rows, BIASED], color=STYLES[name]["color"], label=label)
            bars.barh(places + shift, left[name], 0.4, color=STYLES[name]["color"])
        trend.set(title=f"A bias from row {half:,} on", xlabel="row", ylabel="compressor pressure")
        bars.set_yticks(places, [tag.replace("_", " ").replace("temperature", "temp.") for tag in TAGS])
        bars.set(title="Error left, by biased tag", xlabel="% of the bias")
        bars.invert_yaxis()
