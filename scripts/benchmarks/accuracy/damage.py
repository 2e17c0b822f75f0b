"""What a plant's mishaps cost the soft sensor: RMSE on damaged cases over that on the undamaged ones."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness.arguments import chosen
from benchmarks.harness.cases import Case, backtest, estimate, halved, load_cases, score
from benchmarks.harness.recording import Recording
from benchmarks.harness.tables import show
from mts_torch.simulate.reactor import Plant, wander
from mts_torch.simulate.refinery import USEFUL_TAG, refinery

CASES = ("debutanizer", "evaporator", "air_no2", "sulfur_recovery")


def mistyped(case: Case, generator: np.random.Generator) -> Plant:
    """3% of the lab results are ten times too large."""
    lab = case.plant.lab.copy()
    lab.iloc[generator.choice(len(lab), round(0.03 * len(lab)), replace=False)] *= 10
    return case.plant._replace(lab=lab)


def spikes(case: Case, generator: np.random.Generator) -> Plant:
    """0.2% of the readings are 1e6, and as many 1e31."""
    draws = generator.random(case.plant.sensors.shape)
    return case.plant._replace(sensors=case.plant.sensors.mask(draws < 0.002, 1e6).mask(draws > 0.998, 1e31))


def shutdown(case: Case, generator: np.random.Generator) -> Plant:
    """Everything reads zero for 4% of the rows, once before the split and once after; those rows are not scored."""
    sensors, lab, truth = (part.copy() for part in case.plant[:3])
    split, length = sensors.index.searchsorted(case.split), len(sensors) // 25
    for low, high in ((length, split - 2 * length), (split + length, len(sensors) - 2 * length)):
        start = generator.integers(low, high)
        period = slice(sensors.index[start], sensors.index[start + length])
        sensors.loc[period], lab.loc[period], truth.loc[period] = 0.0, 0.0, np.nan
    return case.plant._replace(sensors=sensors, lab=lab, truth=truth)


def step(case: Case, generator: np.random.Generator) -> Plant:
    """The target steps by 5 standard deviations; scored from ten results later."""
    lab, truth = case.plant.lab.copy(), case.plant.truth.copy()
    later = lab.index[lab.index > case.split]
    first, size = generator.integers(len(later) // 10, len(later) // 3), 5 * lab[: case.split].iloc[:, 0].std()
    lab.loc[later[first] :] += size
    return case.plant._replace(lab=lab, truth=truth[later[first + 10] :] + size)


def irrelevant(case: Case, generator: np.random.Generator) -> Plant:
    """200 more tags that wander at various speeds."""
    sensors = case.plant.sensors
    tags = {f"other_{i}": 50 + wander(generator, len(sensors), 10 ** generator.uniform(-0.5, 3)) for i in range(200)}
    return case.plant._replace(sensors=sensors.join(pd.DataFrame(tags, index=sensors.index)))


def faster(case: Case, generator: np.random.Generator) -> Plant:
    """Each row is logged 20 times, with noise of 2% of the tag's standard deviation."""
    sensors = case.plant.sensors
    period = (sensors.index[1] - sensors.index[0]) / 20
    fast = sensors.reindex(pd.date_range(sensors.index[0], sensors.index[-1], freq=period), method="ffill")
    return case.plant._replace(sensors=fast + 0.02 * sensors.std().to_numpy() * generator.standard_normal(fast.shape))


DAMAGES = {damage.__name__: damage for damage in (mistyped, spikes, shutdown, step, irrelevant, faster)}
KEY_FAULTS = {"dead": ("missing", "frozen", "zero"), "faulty": ("missing", "biased", "drifting")}


def fault_start(case: Case) -> pd.Timestamp:
    """A quarter of the way after the split."""
    after = case.plant.sensors[case.split :].index
    return after[len(after) // 4]


def with_fault(case: Case, tag: str, fault: str) -> Case:
    """The tag is missing, frozen or zero, biased by 2 standard deviations, or drifting by up to 3."""
    readings, start = case.plant.sensors[tag], fault_start(case)
    since, std = np.cumsum(readings.index >= start), readings[: case.split].std()
    faulty = {
        "missing": np.nan,
        "frozen": readings.asof(start),
        "zero": 0.0,
        "biased": readings + 2 * std,
        "drifting": readings + 3 * std * since / since[-1],
    }
    sensors = case.plant.sensors.assign(**{tag: readings.mask(since > 0, faulty[fault])})
    return case._replace(plant=case.plant._replace(sensors=sensors))


def damage_column(name: str, case: Case, wanted: list[str], seed: int, recording: Recording) -> dict[str, float]:
    """RMSEs over the undamaged run's on the same rows, and the share of rows that name a faulty key tag."""

    def recorded(what: str, estimates: pd.DataFrame) -> pd.DataFrame:
        recording.add(f"{name}, {what}", estimates, truth.std())
        return estimates

    truth, start, whole = case.plant.truth, fault_start(case), backtest(*case)
    clean, key = recorded("undamaged", whole.estimates), whole.inputs[0].tag
    column = {"good": score(clean, truth)["good"]}
    for harm in filter(DAMAGES.get, wanted):
        plant = DAMAGES[harm](case, np.random.default_rng(seed))
        rmse = score(recorded(harm, estimate(case._replace(plant=plant))), plant.truth)["rmse"]
        column[harm] = rmse / score(clean, truth[plant.truth.dropna().index])["rmse"]
    for fault in dict.fromkeys(fault for group in wanted for fault in KEY_FAULTS.get(group, ())):
        rows = recorded(f"key {fault}", estimate(with_fault(case, key, fault)))[start:]
        column[f"key {fault}"] = score(rows, truth)["rmse"] / score(clean[start:], truth)["rmse"]
        if fault in KEY_FAULTS["dead"]:
            named = rows["reason"].str.contains(key, regex=False)
        else:
            named = rows["reason"].str.contains(f"reads (?:high|low): {re.escape(key)}")
        column[f"named if {fault}"] = named.mean()
    return column


def damage(
    cases: Path,
    *,
    only: Sequence[str] = (),
    on: Sequence[str] = CASES,
    seed: int = 0,
    record: Path | None = None,
    against: Path | None = None,
) -> None:
    wanted, recording = chosen([*DAMAGES, *KEY_FAULTS], only), Recording("damage", record, against)
    columns = {name: damage_column(name, case, wanted, seed, recording) for name, case in load_cases(cases, on)}
    show(pd.DataFrame(columns), form=".3f")
    recording.report()


def refineries(*, seed: int = 0, seeds: int = 8, record: Path | None = None, against: Path | None = None) -> None:
    """A simulated unit with one useful tag among 45: the RMSE over that of a sensor which is told the tag."""
    recording, rows = Recording("refinery", record, against), {}
    for own in range(seed, seed + seeds):
        case, scores = halved(refinery(seed=own)), []
        for way, inputs in {"free": None, "told": [USEFUL_TAG]}.items():
            estimates = estimate(case, inputs=inputs)
            recording.add(f"seed {own}, {way}", estimates, case.plant.truth.std())
            scores.append(score(estimates, case.plant.truth))
        rows[f"seed {own}"] = scores[0] | {"rmse": scores[0]["rmse"] / scores[1]["rmse"]}
    table = pd.DataFrame(rows).T.rename(columns={"rmse": "rmse over --inputs"})
    table.loc["mean"] = table.mean()
    show(table, form=".3f")
    recording.report()
