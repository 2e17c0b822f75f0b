"""Composite samples on simulated plants: told of, taken for grab samples, and beside true grab samples."""

import numpy as np
import pandas as pd

import mts_torch as mts
from benchmarks.harness.tables import show
from mts_torch.simulate.composites import blender
from mts_torch.simulate.reactor import Plant, reactor


def run(plant: Plant, composite: str | None) -> dict[str, float]:
    sensor = mts.SoftSensor(plant.target, plant.lab_delay, composite=composite)
    result = mts.backtest(sensor, mts.read(plant.sensors, plant.lab))
    estimates, judged = result.estimates, result.judged
    truth = plant.truth[estimates.index]
    return {
        "rmse": np.sqrt(np.square(estimates["estimate"] - truth).mean()),
        "truth inside": truth.between(estimates["lower"], estimates["upper"]).mean(),
        "results inside": judged["lab"].between(judged["lower"], judged["upper"]).mean(),
        "good": (estimates["status"] == "good").mean(),
    }


def plant_of(kind: str, period: str, seed: int) -> Plant:
    """With about 150 composites."""
    if kind != "reactor":
        return blender(period, curved=kind == "curved", seed=seed)
    plant, rows = (
        reactor(150 * pd.Timedelta(period) / pd.Timedelta("1D"), period="10min", seed=seed),
        6 * int(period[:-1]),
    )
    means = plant.truth.rolling(rows).mean().iloc[rows::rows]
    return plant._replace(lab=(means + np.random.default_rng(seed).normal(0, 0.08, len(means))).to_frame())


def figures(kind: str, period: str, seed: int) -> dict[str, float]:
    plant = plant_of(kind, period, seed)
    noise = plant.lab[plant.target] - plant.truth.rolling(period).mean()[plant.lab.index]
    grabs = plant._replace(lab=(plant.truth[plant.lab.index] + noise).to_frame(plant.target))
    told = run(plant, period)
    error = told.pop("rmse")
    return {"of ignoring": error / run(plant, None)["rmse"], "of grab samples": error / run(grabs, None)["rmse"]} | told


def composites(*, seed: int = 100, seeds: int = 2) -> None:
    """The RMSE against the instantaneous truth, as a share of two others; then the interval and the status."""
    plants = [(kind, period) for kind in ("linear", "curved", "reactor") for period in ("2h", "8h", "24h")]
    rows = {(*own, n): figures(*own, n) for own in plants for n in range(seed, seed + seeds)}
    by_plant = pd.DataFrame(rows).T.groupby(level=[0, 1], sort=False)
    show(by_plant.mean().assign(**{"worst of ignoring": by_plant["of ignoring"].max()}), form=".2f")
