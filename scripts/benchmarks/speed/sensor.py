"""The soft sensor's time on the cases, from a command's start, and for a live step. Run these alone on the machine."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import mts_torch as mts
from benchmarks.careful import CarefulSensor
from benchmarks.harness.cases import Case, backtest, case_files, case_kind, halved, load_cases, record_of, sensor_for
from benchmarks.harness.measuring import MTS, compile_sources, measure_command, scratch_folder, timed
from benchmarks.harness.scores import geometric_mean, rmse
from benchmarks.harness.simulated import wide_plant
from benchmarks.harness.tables import show
from mts_torch.simulate.reactor import reactor

STEPS, FED = 3000, 1_000_000


def backtests(cases: Path, *, on: Sequence[str] = (), model: str = "auto", peer: Path | None = None) -> None:
    """Seconds of `mts.backtest` with imports done, beside those of the careful engineer's search and refits.

    `time` and `error` are ours over the peer's, and `report` is what the metrics and cautions then take. Without --on
    it runs every case but the analyser histories, which slow the peer most. Without --peer, the peer is careful.py.
    """
    each, rows, small = load_cases(cases, on), {}, halved(reactor(10))
    backtest(*small).metrics  # noqa: B018  # the first run imports what it needs
    if peer is None:
        _careful(small)
    for name, case in each:
        if not on and case_kind(cases / name) == "analyser":
            continue
        result, seconds = timed(mts.backtest, sensor_for(case.plant, model=model), record_of(case.plant), case.split)
        if peer is None:
            estimates, peer_seconds = timed(_careful, case)
            peer_error = _error(estimates, case.plant.truth)
        else:
            told = json.loads(subprocess.check_output([sys.executable, peer, cases / name]))
            peer_seconds, peer_error = told["seconds"], told["careful"]
        rows[name] = {
            "backtest": seconds,
            "careful": peer_seconds,
            "time": seconds / peer_seconds,
            "error": _error(result.estimates, case.plant.truth) / peer_error,
            "report": timed(getattr, result, "metrics")[1],
        }
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = geometric_mean(table)
    show(table, form=".3g")


def _careful(case: Case) -> pd.DataFrame:
    plant, split = case
    record = plant.sensors, plant.lab[plant.target].dropna()
    return CarefulSensor(plant.lab_delay).fit(*record, split).predict(*record)


def _error(estimates: pd.DataFrame, truth: pd.Series) -> float:
    truth = truth[estimates.index[0] :].dropna()
    return rmse(estimates["estimate"].reindex(truth.index, method="ffill"), truth)


def start_up(cases: Path, *, on: Sequence[str] = (), model: str = "auto") -> None:
    """Seconds of `mts --help`, and of `mts predict` on each case beside importing torch: the least of three runs."""

    def least(*words: object) -> float:
        return min(measure_command(*words).seconds for _ in range(3))

    compile_sources()
    rows = {}
    for name, (plant, split) in load_cases(cases, on):
        files = case_files(cases / name)
        with scratch_folder() as scratch:
            mts.save(sensor_for(plant, model=model).fit(mts.read(*files), split), scratch / "model.mts")
            predict = least(MTS, "predict", scratch / "model.mts", *files, "--out", scratch / "predicted.csv")
        rows[name] = {"mts predict": predict, "import torch": least(sys.executable, "-c", "import torch")}
    table = pd.DataFrame(rows).T
    table["more"] = table["mts predict"] - table["import torch"]
    show(table, f"mts --help: {least(MTS, '--help'):.2f}", ".3g")


def live() -> None:
    """Milliseconds a step with 50 tags and 500 stored results, before and after a million rows have been fed."""

    def milliseconds(first: int) -> dict[str, float]:
        rows = plant.sensors[first : first + STEPS].to_dict("index")
        seconds = [timed(stream.step, moment, row)[1] for moment, row in rows.items()]
        return {"median": 1e3 * np.median(seconds), "mean, with learning": 1e3 * np.mean(seconds)}

    plant = wide_plant(330, "20s")
    start = plant.sensors.index.searchsorted(pd.Timestamp("2024-04-01"))
    stream = sensor_for(plant).fit(mts.read(plant.sensors[:start], plant.lab)).stream()
    at_first, later = milliseconds(start), start + STEPS + FED
    stream.feed(mts.read(plant.sensors[start + STEPS : later], plant.lab))
    show(pd.DataFrame({"at first": at_first, "a million rows later": milliseconds(later)}).T, form=".3g")
