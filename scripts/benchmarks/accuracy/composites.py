"""Composite samples on a simulated blender: told of, taken for grab samples, and beside true grab samples."""

import numpy as np
import pandas as pd

import mts_torch as mts
from benchmarks.harness.tables import show
from mts_torch.simulate.composites import blender
from mts_torch.simulate.reactor import Plant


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


def figures(period: str, curved: bool, seed: int) -> dict[str, float]:
    plant = blender(period, curved=curved, seed=seed)
    noise = plant.lab[plant.target] - plant.truth.rolling(period).mean()[plant.lab.index]
    grabs = plant._replace(lab=(plant.truth[plant.lab.index] + noise).to_frame(plant.target))
    told = run(plant, period)
    error = told.pop("rmse")
    return {"of ignoring": error / run(plant, None)["rmse"], "of grab samples": error / run(grabs, None)["rmse"]} | told


def composites(*, seed: int = 100, seeds: int = 2) -> None:
    """The RMSE against the instantaneous truth, as a share of two others; then the interval and the status."""
    plants = [(kind, period) for kind in ("linear", "curved") for period in ("2h", "8h", "24h")]
    rows = {(*own, n): figures(own[1], own[0] == "curved", n) for own in plants for n in range(seed, seed + seeds)}
    by_plant = pd.DataFrame(rows).T.groupby(level=[0, 1], sort=False)
    show(by_plant.mean().assign(**{"worst of ignoring": by_plant["of ignoring"].max()}), form=".2f")
