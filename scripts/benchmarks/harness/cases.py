"""Case folders, and the soft sensor's backtest on a case.

A case's folder has sensors.csv, lab.csv, truth.csv, and case.json with target, split and lab_delay.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import mts_torch as mts
from benchmarks.harness.scores import rmse
from mts_torch.simulate.reactor import Plant


class Case(NamedTuple):
    plant: Plant
    split: pd.Timestamp


def halved(plant: Plant) -> Case:
    return Case(plant, plant.sensors.index[len(plant.sensors) // 2])


def load_case(folder: Path) -> Case:
    facts = json.loads((folder / "case.json").read_text())
    sensors, lab, truth = (
        pd.read_csv(folder / f"{part}.csv", index_col=0, parse_dates=True).astype(float)
        for part in ("sensors", "lab", "truth")
    )
    return Case(Plant(sensors, lab, truth.iloc[:, 0], facts["lab_delay"]), pd.Timestamp(facts["split"]))


def load_cases(cases: Path, on: Sequence[str] = ()) -> Iterator[tuple[str, Case]]:
    """The named cases or all, one at a time."""
    names = sorted(path.parent.name for path in cases.glob("*/case.json"))
    if not names:
        raise SystemExit(f"No folder in {cases} has a case.json.")
    if absent := [name for name in on if name not in names]:
        raise SystemExit(f"{cases} has no case {absent[0]}; it has {', '.join(names)}.")
    return ((name, load_case(cases / name)) for name in on or names)


def case_kind(folder: Path) -> str:
    """Whether its results are those of a "lab", an "analyser", or a "snapshot" with one on every row."""
    return json.loads((folder / "case.json").read_text()).get("kind", "lab")


def load_peers(cases: Path) -> pd.DataFrame:
    """The recorded errors of the careful engineer, the linear model and the last lab value, by case."""
    return pd.read_json(cases / "peers.jsonl", lines=True).set_index("case")


def case_files(folder: Path) -> list[Path]:
    return [folder / "sensors.csv", folder / "lab.csv"]


def sensor_words(plant: Plant) -> list[str]:
    """The options with which `mts` fits a sensor to the plant."""
    return ["--target", plant.target, "--lab-delay", plant.lab_delay]


def sensor_for(plant: Plant, **options: Any) -> Any:
    return mts.SoftSensor(plant.target, plant.lab_delay, **options)


def record_of(plant: Plant) -> Any:
    return mts.read(plant.sensors, plant.lab)


def backtest(plant: Plant, split: pd.Timestamp | None = None, reference: Any = None, **options: Any) -> Any:
    return mts.backtest(sensor_for(plant, **options), record_of(plant), split, reference=reference)


def estimate(case: Case, reference: Any = None, **options: Any) -> pd.DataFrame:
    """Estimates from the split on."""
    return backtest(*case, reference, **options).estimates


def score(estimates: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """Each true value from the first estimate on, against the latest estimate at or before its time."""
    truth = truth[estimates.index[0] :].dropna()
    issued = estimates.reindex(truth.index, method="ffill")
    return {
        "rmse": rmse(issued["estimate"], truth),
        "coverage": float(truth.between(issued["lower"], issued["upper"]).mean()),
        "good": float((issued["status"] == "good").mean()),
    }
