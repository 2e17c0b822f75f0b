"""The Mackey-Glass experiment of Liu, Han & Yang (2023): its table and its figures, beside the default recipe.

Prints the table and draws multirate.png. The paper describes its three baseline fills in a sentence each, so their
details here are our own.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from benchmarks.harness.figures import BLACK, BLUE, GREEN, GREY, IMAGES, ORANGE, PURPLE, picture
from benchmarks.harness.scores import fill_rmse, rmse
from benchmarks.harness.tables import show
from mts_torch import MultiRateFuzzy
from mts_torch.numerics.k_means import k_means
from mts_torch.simulate.mackey_glass import SLOW_INPUTS, mackey_glass

PAPER, DEFAULT = "fuzzy transfer, paper recipe", "fuzzy transfer, default recipe"
DRAWN = {"adaptive fill, gradient descent": GREY, PAPER: ORANGE, DEFAULT: BLUE}
SHOWN_ROWS = 50


class Run(NamedTuple):
    model: MultiRateFuzzy
    filled: np.ndarray | None  # the training inputs as the method filled them


def neighbourhood(x, y, column):
    """What a baseline may regress on: the fast channels of the row, and the slow channel one period ago."""
    samples = np.flatnonzero(~np.isnan(x[:, column]))
    previous = np.interp(np.arange(len(x)) - (samples[1] - samples[0]), samples, x[samples, column])
    table = np.column_stack([x[:, SLOW_INPUTS:], y, previous])
    return (table - table.mean(0)) / table.std(0)


def adaptive_fill(x, y, rng, rounds=300, rate=0.1):
    """Gradient boosting of stumps, each on a random half of the samples."""
    filled = x.copy()
    for column in range(SLOW_INPUTS):
        table, known = neighbourhood(x, y, column), ~np.isnan(x[:, column])
        cuts = np.quantile(table, np.linspace(0.05, 0.95, 19), axis=0)
        stumps = (table[:, None, :] > cuts).reshape(len(x), -1).astype(float)
        estimate = np.full(len(x), x[known, column].mean())
        for _ in range(rounds):
            rows = rng.permutation(np.flatnonzero(known))[: known.sum() // 2]
            centred = stumps - stumps[rows].mean(0)
            along, size = (x[rows, column] - estimate[rows]) @ centred[rows], (centred[rows] ** 2).sum(0) + 1e-9
            best = np.argmax(along**2 / size)
            estimate += rate * along[best] / size[best] * centred[:, best]
        filled[~known, column] = estimate[~known]
    return filled


def evolutionary_fill(x, y, rng, nearest=20, population=10, generations=5):
    """For each gap, a genetic search among linear models of the samples nearest in time; genes switch predictors on."""
    filled = x.copy()
    for column in range(SLOW_INPUTS):
        table, samples = neighbourhood(x, y, column), np.flatnonzero(~np.isnan(x[:, column]))
        for gap in np.flatnonzero(np.isnan(x[:, column])):
            near = samples[np.argsort(abs(samples - gap), kind="stable")[:nearest]]
            genes = rng.random((population, table.shape[1])) < 0.5
            for _ in range(generations):
                # Centred on the gap, a model's intercept is its fill.
                design = np.pad(
                    (table[near] - table[gap]) * genes[:, None], ((0, 0), (0, 0), (1, 0)), constant_values=1
                )
                solver = np.linalg.solve(design.mT @ design + np.diag([0] + [0.1] * table.shape[1]), design.mT)
                hat = design @ solver
                left_out = (x[near, column] - hat @ x[near, column]) / (1 - np.diagonal(hat, axis1=1, axis2=2))
                ranking = np.argsort((left_out**2).mean(1))
                filled[gap, column] = solver[ranking[0], 0] @ x[near, column]
                parents = genes[ranking[: population // 2]]
                children = np.where(rng.random(parents.shape) < 0.5, parents, rng.permutation(parents))
                genes = np.concatenate([parents, children ^ (rng.random(parents.shape) < 0.1)])
    return filled


def k_means_fill(x, y, rng, clusters=20):
    """The slow values of the cluster whose centre is nearest in the fast channels."""
    table, generator = np.column_stack([x, y]), torch.Generator().manual_seed(int(rng.integers(2**31)))
    centres = k_means(torch.from_numpy(table[~np.isnan(x).any(1)]), clusters, generator=generator)[0].numpy()
    nearest = np.nansum((table[:, None] - centres) ** 2, axis=2).argmin(1)
    return np.where(np.isnan(x), centres[nearest, :-1], x)


def run_methods(data, seed):
    def fit(x, **options):
        return MultiRateFuzzy(20, seed=seed, **options).fit(x, data.y)

    runs = {}
    for name, fill in [("adaptive", adaptive_fill), ("evolutionary", evolutionary_fill), ("k-means", k_means_fill)]:
        filled = fill(data.x, data.y, np.random.default_rng(seed))
        runs[f"{name} fill, gradient descent"] = Run(fit(filled, recipe="paper"), filled)
    for name, recipe, optimiser in [(PAPER, "paper", "gradient descent"), (DEFAULT, "default", "Levenberg-Marquardt")]:
        runs[f"slow rows only, {optimiser}"] = Run(fit(data.x, recipe=recipe, transfer=False), None)
        model = fit(data.x, recipe=recipe)
        runs[name] = Run(model, model.fill(data.x, data.y)[0].numpy())
    # The paper's method trains three networks in turn, so this is the baseline with as many steps.
    longer = fit(data.x, recipe="paper", transfer=False, iterations=3000)
    runs["slow rows only, three times the descent"] = Run(longer, None)
    runs["every value known, Levenberg-Marquardt"] = Run(fit(data.x_complete), None)
    return runs


def scores(run, data):
    gappy_test = np.where(np.isnan(data.x), np.nan, data.x_test)
    return {
        "fill RMSE": np.nan if run.filled is None else fill_rmse(run.filled, data.x_complete, np.isnan(data.x)),
        "train RMSE": rmse(run.model.predict(data.x_complete), data.y),
        "test RMSE": rmse(run.model.predict(data.x_test), data.y_test),
        "test RMSE, gaps kept": rmse(run.model.predict(gappy_test), data.y_test),
    }


def draw(path, runs, data):
    shown = slice(SHOWN_ROWS)
    with picture(path, "ab;cd;ef", 7.2) as (fills, fill_errors, outputs, errors, training, precisions):
        for name, colour in DRAWN.items():
            model, filled = runs[name]
            output = model.predict(data.x_test).numpy()
            fills.plot(filled[shown, 0], color=colour, label=name.removeprefix("fuzzy transfer, "))
            fill_errors.plot((filled - data.x_complete)[shown, 0], color=colour)
            outputs.plot(output[shown], color=colour)
            errors.plot((output - data.y_test)[shown], color=colour)
            training.semilogy([step["rmse"] * data.y.std() for step in model.history], color=colour)
        fills.plot(data.x_complete[shown, 0], "o", color=BLACK, markerfacecolor="white")
        fills.plot(data.x[shown, 0], "o", color=BLACK)
        outputs.plot(data.y_test[shown], "o", color=BLACK, label="measured")
        for name, colour in ("alpha", GREEN), ("beta", PURPLE):
            values = [step[name] for step in runs[PAPER].model.history if step["stage"] == "transfer"]
            precisions.semilogy(values, color=colour)
            precisions.annotate(name, (300, values[300]), (4, -12), textcoords="offset points", color=colour)
        fills.set(title="A slow input (open circles were not sampled)", xlabel="training row")
        fill_errors.set(title="Error of its fill", xlabel="training row")
        outputs.set(title="Output", xlabel="test row")
        errors.set(title="Error of the output", xlabel="test row")
        training.set(title="Training RMSE, over all stages", xlabel="iteration")
        precisions.set(title="Precisions in the paper recipe's transfer", xlabel="iteration")


def multirate(*, ratio: int = 2, noise: float = 0.0, seeds: int = 3, out: Path = IMAGES) -> None:
    rows = []
    for seed in reversed(range(seeds)):  # the picture shows the last run, seed 0
        data = mackey_glass(ratio=ratio, noise=noise, seed=seed)
        runs = run_methods(data, seed)
        rows += [{"method": name, **scores(run, data)} for name, run in runs.items()]
    table = pd.DataFrame(rows).groupby("method", sort=False).mean()
    show(table, f"Ratio {ratio}, noise {noise}, 20 rules, mean of {seeds} seeds", ".4f")
    print("Published at ratio 2, train / test: 0.0541 / 0.0594; its baselines 0.0682 / 0.0763 and 0.0725 / 0.0799")
    draw(out / "multirate.png", runs, data)
