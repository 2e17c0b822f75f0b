"""The soft sensor's accuracy on the cases and on a new unit, and the agreement of its ways of running."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import mts_torch as mts
from benchmarks.harness.cases import (
    Case,
    case_files,
    estimate,
    load_cases,
    load_peers,
    record_of,
    score,
    sensor_for,
    sensor_words,
)
from benchmarks.harness.measuring import compile_sources, run_mts, scratch_folder
from benchmarks.harness.recording import Recording, largest_difference
from benchmarks.harness.scores import geometric_mean
from benchmarks.harness.tables import show, stream
from mts_torch.simulate.reactor import reactor

PEERS = ["careful", "linear", "last_lab"]


def read_estimates(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col="time", parse_dates=True, float_precision="round_trip", low_memory=False)


def backtests(
    cases: Path,
    *,
    on: Sequence[str] = (),
    simulated: Sequence[str] = (),
    model: str = "auto",
    record: Path | None = None,
    against: Path | None = None,
) -> None:
    """`mts backtest` on each case, with its seconds and memory. Peers' columns are our RMSE over theirs."""
    each, recording, rows = load_cases(cases, on), Recording("cases", record, against), {}
    peers = load_peers(cases)[PEERS]
    compile_sources()
    for name, (plant, split) in each:
        with scratch_folder() as scratch:
            options = [*sensor_words(plant), "--model", model, "--split", split, "--out", scratch]
            cost = run_mts("backtest", *case_files(cases / name), *options)
            estimates = read_estimates(scratch / "estimates.csv")
        recording.add(name, estimates, plant.truth.std())
        rows[name] = score(estimates, plant.truth) | {"s": cost.seconds, "GB": cost.megabytes / 1e3}
    table = pd.DataFrame(rows).T
    table = table.join(peers.rdiv(table["rmse"], axis=0))
    made_up = table.index.isin(simulated)
    groups = ({"real plants": table[~made_up], "simulated": table[made_up]} if made_up.any() else {}) | {"all": table}
    means = {f"geometric mean, {name}": geometric_mean(rows[PEERS]) for name, rows in groups.items()}
    show(pd.concat([table, pd.DataFrame(means).T]), form=".3g")
    recording.report()


def agreement(cases: Path, *, on: Sequence[str] = ("air_no2",)) -> None:
    """The largest difference from the backtest, in standard deviations of the target."""
    stream({"case": name} | differences(case, case_files(cases / name)) for name, case in load_cases(cases, on))


def differences(case: Case, files: list[Path]) -> dict[str, float]:
    plant, split = case
    with scratch_folder() as scratch:
        model = scratch / "model.mts"
        run_mts("backtest", *files, *sensor_words(plant), "--split", split, "--out", scratch)
        run_mts("fit", *files, *sensor_words(plant), "--until", split, "--out", model)
        run_mts("predict", model, *files, "--out", scratch / "predicted.csv")
        backtest, predicted = (read_estimates(scratch / name) for name in ("estimates.csv", "predicted.csv"))
        live, delay = mts.load(model).stream(), pd.Timedelta(plant.lab_delay)
    for sampled, value in plant.lab[plant.target][split - delay :].items():
        live.lab(sampled, value, known_at=sampled + delay)
    steps = pd.DataFrame([live.step(moment, row) for moment, row in plant.sensors[split:].iterrows()]).set_index("time")
    ways = {"fit then predict": predicted, "stream": steps}
    return {name: largest_difference(table[split:], backtest) / plant.truth.std() for name, table in ways.items()}


def transfer(*, seeds: int = 3) -> None:
    """RMSE on a new reactor with 20 lab results, over the next 21 or so."""
    rows = []
    for seed in range(seeds):
        unit, sister = reactor(7, activity=0.8, seed=seed), reactor(60, seed=100 + seed)
        at_lab = sister.sensors.loc[sister.lab.index]
        unrelated = sister._replace(
            lab=((at_lab["agitator_current"] - 31) ** 2 - 0.1 * at_lab["feed_flow"]).to_frame("y")
        )
        case = Case(unit, unit.lab.index[19] + pd.Timedelta(unit.lab_delay))
        references = {"alone": None} | {
            name: sensor_for(plant).fit(record_of(plant))
            for name, plant in {"sister": sister, "unrelated": unrelated}.items()
        }
        rows.append({name: score(estimate(case, other), unit.truth)["rmse"] for name, other in references.items()})
    mean = pd.DataFrame(rows).mean()
    show(pd.DataFrame({"rmse": mean, "over alone": mean / mean["alone"]}))
