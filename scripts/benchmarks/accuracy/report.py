"""Checks of the backtest's report: the verdicts given, the leaks found, and the thinning estimate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import mts_torch as mts
from benchmarks.harness.cases import Case, backtest, load_cases, score, sensor_for
from benchmarks.harness.tables import show, stream
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.backtest.verdict import ratio_interval
from mts_torch.sensor.tag_roles import assign_roles
from mts_torch.simulate.reactor import Plant, lagged, reactor
from mts_torch.simulate.refinery import USEFUL_TAG, refinery

TRIALS = 1000


def intervals() -> None:
    """How often the interval lies below 1, for paired errors of known ratio."""
    generator = np.random.default_rng(0)
    stream(_interval_row(generator, *each) for each in product((10, 20, 50, 300), (0.0, 0.8), (100, 3)))


def _interval_row(generator: np.random.Generator, count: int, carry: float, freedom: int) -> dict[str, object]:
    kicks = generator.standard_t(freedom, (3 * TRIALS, count + 30))
    series = np.array([lagged(own, -1 / np.log(carry)) for own in kicks]) if carry else kicks
    shared, ours, theirs = series[:, -count:].reshape(3, TRIALS, count)
    pairs = zip(ours + shared / 2, theirs + shared / 2, strict=True)
    highs = np.array([ratio_interval(*pair)[1] for pair in pairs])
    shares = {f"better at {ratio}": f"{np.mean(ratio * highs < 1):.0%}" for ratio in (1, 0.5)}
    return {"results": count, "correlation": carry, "errors": f"t({freedom})"} | shares


def verdicts(*, seeds: int = 20) -> None:
    """Whole backtests. Tags are made useless by taking them from another run of the plant."""

    def small_reactor(seed: int) -> Plant:
        return reactor(22, period="15min", seed=seed)

    plants = {
        "reactor": small_reactor,
        "reactor, useless tags": lambda seed: small_reactor(seed)._replace(sensors=small_reactor(seed + 1000).sensors),
        "refinery": lambda seed: refinery(seed=seed),
        "refinery, useless tags": lambda seed: (p := refinery(seed=seed))._replace(
            sensors=p.sensors.drop(columns=USEFUL_TAG)
        ),
    }
    rows = {}
    for name, make in plants.items():
        judgements = [backtest(make(seed)).judgement for seed in range(seeds)]
        alone = sum(each.sensor_free.outcome == "better" for each in judgements)
        rows[name] = {**Counter(each.outcome for each in judgements), "better than lab values alone": alone}
    show(pd.DataFrame(rows).fillna(0).T)


def nulls(*, seeds: int = 30) -> None:
    """Whole backtests of targets that no tag explains: noise, and random walks, on a small reactor's tags."""
    rows = {}
    for name, make in {"noise": np.asarray, "random walk": np.cumsum}.items():
        outcomes = Counter[str]()
        for seed in range(seeds):
            plant = reactor(22, period="15min", seed=seed)
            kicks = np.random.default_rng([seed, len(rows) + 1]).standard_normal(len(plant.lab))
            outcomes[backtest(plant._replace(lab=plant.lab.assign(**{plant.target: make(kicks)}))).verdict] += 1
        rows[name] = {outcome: outcomes[outcome] for outcome in ("better", "not proven", "worse")}
    show(pd.DataFrame(rows).T)


def leaks(cases: Path, *, on: Sequence[str] = ()) -> None:
    """Each case's own tags that are taken for leaks; and of three that are computed from its lab, those found."""

    def found(sensors: pd.DataFrame, case: Case) -> list[str]:
        record = mts.read(sensors, case.plant.lab)
        return [leak.tag for leak in assign_roles(sensor_for(case.plant).config(), record, case.split.value).leaks]

    def row(case: Case) -> dict[str, str]:
        sensors, lab = case.plant.sensors, case.plant.lab[case.plant.target].dropna()
        key = sensors[sensors.columns[sensors.std() > 0][0]].ffill().bfill()
        model, held = (key - key.mean()) / key.std() / 2, lab.reindex(sensors.index, method="ffill")
        bias = (lab - lab.std() * model.reindex(lab.index, method="nearest")).ewm(alpha=0.5).mean()
        planted = {
            "bias update": lab.std() * model + bias.reindex(sensors.index, method="ffill"),
            "yield": held * (1 + model / 20),
            "average": 0.7 * held + 0.3 * held.shift(),
        }
        both = pd.concat([sensors, pd.DataFrame(planted)], axis=1)
        return {"own": ", ".join(found(sensors, case)), "planted": ", ".join(found(both, case))}

    stream({"case": name} | row(case) for name, case in load_cases(cases, on))


def thinning(cases: Path, *, on: Sequence[str] = ()) -> None:
    """The estimated growth of the error beside that of real backtests, scored on all the later results."""
    stream({"case": name} | row for name, case in load_cases(cases, on) for row in _growth(case))


def _growth(case: Case) -> Iterator[dict[str, float]]:
    whole = backtest(*case)
    for step, estimated in whole.error_growth.items():
        errors = [_thinned_error(case, whole, step, phase) for phase in (0, step // 2)]
        real = np.sqrt(np.mean(np.square(errors))) / whole.judgement.rmse
        yield {"every": step, "estimated": estimated, "real": real}


def _thinned_error(case: Case, whole: Backtest, step: int, phase: int) -> float:
    lab = case.plant.lab
    later = lab.index + pd.Timedelta(case.plant.lab_delay) > case.split
    estimates = whole.sensor.predict(mts.read(case.plant.sensors, pd.concat([lab[~later], lab[later][phase::step]])))
    return score(estimates[case.split :], whole.judged["lab"])["rmse"]
