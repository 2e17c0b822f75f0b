"""Whether `good` means good: on the cases as they are, with mishaps put into them, and on healthy simulated plants."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness.cases import Case, load_cases, record_of, score, sensor_for
from benchmarks.harness.tables import show, stream
from mts_torch.simulate.grades import grades
from mts_torch.simulate.reactor import Plant, reactor

FIRST = 20  # mishaps begin at this result after the split
HEALTHY_RESULTS = 500


def shares(estimates: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """Of the true values: those under a `good` or a degraded estimate, and of the former those missed by far."""
    truth = truth[estimates.index[0] : estimates.index[-1]].dropna()
    issued = estimates.reindex(truth.index, method="ffill")
    good, far = (
        issued["status"] == "good",
        (issued["estimate"] - truth).abs() > 1.5 * (issued["upper"] - issued["lower"]),
    )
    return {
        "good": good.mean(),
        "degraded": issued["reason"].str.contains("degraded").mean(),
        "good but far": (good & far).sum() / max(good.sum(), 1),
        "misled": (good & far).mean(),
    }


def fitted(case: Case) -> Any:
    return sensor_for(case.plant).fit(record_of(case.plant), case.split)


def status(cases: Path, *, on: Sequence[str] = ()) -> None:
    """Percent of rows: `good`, degraded, and `good` yet over three half-widths off, of the `good` ones and of all."""
    rows, errors = {}, {}
    for name, case in load_cases(cases, on):
        estimates = fitted(case).predict(record_of(case.plant))[case.split :]
        rows[name], errors[name] = shares(estimates, case.plant.truth), score(estimates, case.plant.truth)["rmse"]
    table = 100 * pd.DataFrame(rows).T
    show(pd.concat([table.assign(rmse=errors), table.agg(["median", "mean", "min", "max"])]))


def alarms(cases: Path, *, on: Sequence[str] = ("air_no2", "debutanizer", "sulfur_recovery", "turbine_nox")) -> None:
    """The share of rows that are `good` but far off once the lab has reported a mishap; for the last two, `good`."""
    stream({"case": name} | mishaps(case, fitted(case)) for name, case in load_cases(cases, on))


def mishaps(case: Case, sensor: Any) -> dict[str, float]:
    plant, target = case.plant, case.plant.lab[case.plant.target].dropna()
    times, std, delay = target[case.split :].index[FIRST:], target.std(), pd.Timedelta(plant.lab_delay)

    def judged(changed: Plant, first: int, last: int, sensor: Any = sensor) -> dict[str, float]:
        end = times[min(last, len(times) - 1)] - pd.Timedelta(1)
        record = record_of(changed._replace(sensors=changed.sensors[:end], lab=changed.lab[:end]))
        return shares(sensor.predict(record)[times[first] + delay :], changed.truth)

    def upset(sizes: Sequence[float], last: int) -> float:
        """The target is off by so many deviations at the results from the first on, and stays at the last."""

        def added(index: pd.Index) -> np.ndarray:
            return std * np.interp(index.as_unit("ns").asi8, times[: len(sizes)].as_unit("ns").asi8, sizes, left=0)

        changed = plant._replace(
            lab=plant.lab.add(added(plant.lab.index), axis=0), truth=plant.truth + added(plant.truth.index)
        )
        return judged(changed, 0, last + len(target[times[0] : times[0] + delay]))["misled"]

    zeros, scrambled = plant.lab.copy(), plant.sensors.copy()
    zeros.loc[times[:6]] = target.mean() - 10 * std
    scrambled[times[0] :] = np.roll(plant.sensors, len(scrambled) // 3, axis=0)[-len(scrambled[times[0] :]) :]
    cold = with_stops(plant, [target[: case.split].index[[-30, -24]], times[[0, 8]]])
    return {
        "upset": upset([8], 1),
        "small upset": upset([2], 1),
        "lasting": upset([4], 12),
        "growing": upset(np.linspace(0.5, 8, 10).tolist(), 12),
        "placeholders": judged(plant._replace(lab=zeros), 0, 14)["misled"],
        "cold": judged(cold, 0, 8, fitted(Case(cold, case.split)))["good"],
        "scrambled": judged(plant._replace(sensors=scrambled), 15, 80)["good"],
    }


def with_stops(plant: Plant, stops: list[pd.Index]) -> Plant:
    """Tags fall by ten deviations, and the lab takes no sample."""
    sensors, lab = plant.sensors.copy(), plant.lab
    for start, end in stops:
        sensors[start:end] -= 10 * plant.sensors.std()
        lab = lab.drop(lab[start:end].index)
    return plant._replace(sensors=sensors, lab=lab)


def health(*, seeds: int = 20) -> None:
    """Healthy plants, fitted on 30 to 150 results: how many are ever called degraded in the next 500."""
    rows = []
    for seed in range(seeds):
        for kind, plant in {
            "reactor": reactor(115, period="15min", seed=seed),
            "grades": grades(170, seed=seed),
        }.items():
            trained = (30, 60, 100, 150)[seed % 4]
            split, end = plant.lab.index[[trained, trained + HEALTHY_RESULTS]]
            estimates = fitted(Case(plant, split)).predict(record_of(plant))[split:end]
            found = shares(estimates, plant.truth)
            rows.append({"plant": kind, "ever degraded": found["degraded"] > 0, "good": found["good"]})
    show(pd.DataFrame(rows).groupby("plant").mean(), form=".1%")
