"""The soft sensor on the simulated reactor, beside the careful engineer's. Errors are after the split."""

from typing import Any, NamedTuple

import pandas as pd

import mts_torch as mts
from benchmarks.careful import CarefulSensor
from benchmarks.harness.cases import case_files, record_of, sensor_for, sensor_words
from benchmarks.harness.scores import rmse
from benchmarks.peers import read_table
from benchmarks.speed.jobs.tables import run_command
from benchmarks.speed.racing import Bench, Job, Race
from mts_torch.simulate.reactor import Plant, reactor

ROWS_A_DAY = 288
ROWS, WARMING_ROWS = 150 * ROWS_A_DAY, 10 * ROWS_A_DAY


class Unit(NamedTuple):
    """A plant, and the time by which 60% of it is known."""

    plant: Plant
    split: pd.Timestamp
    bench: Bench

    @property
    def tables(self) -> tuple[pd.DataFrame, pd.Series]:
        return self.plant.sensors, self.plant.lab[self.plant.target]

    def sensor(self) -> Any:
        return sensor_for(self.plant, device=self.bench.device)

    def fit(self) -> Any:
        return self.sensor().fit(record_of(self.plant), self.split)

    def fit_peer(self) -> CarefulSensor:
        return CarefulSensor(self.plant.lab_delay).fit(*self.tables, self.split)

    def error(self, estimates: pd.DataFrame) -> float:
        later = estimates["estimate"][estimates.index > self.split]
        return rmse(later, self.plant.truth[later.index].to_numpy())

    def error_as_fitted(self, sensor: Any) -> float:
        """Over the next six days, with no more lab results."""
        sensors = self.plant.sensors[: self.split + pd.Timedelta("6D")]
        if isinstance(sensor, CarefulSensor):
            return self.error(sensor.predict(sensors, self.tables[1][: self.split - sensor.delay]))
        return self.error(sensor.predict(mts.read(sensors[self.split :])))


def unit_of(rows: int, bench: Bench) -> Unit:
    plant = reactor(rows / ROWS_A_DAY, seed=bench.seed)
    return Unit(plant, plant.sensors.index[int(0.6 * rows)], bench)


def fit(rows: int, bench: Bench) -> Race:
    unit = unit_of(rows, bench)
    return Race(unit.fit, unit.fit_peer, unit.error_as_fitted)


def backtest(rows: int, bench: Bench) -> Race:
    unit = unit_of(rows, bench)
    return Race(
        lambda: mts.backtest(unit.sensor(), record_of(unit.plant), unit.split).estimates,
        lambda: unit.fit_peer().predict(*unit.tables),
        unit.error,
    )


def backtest_command(rows: int, bench: Bench) -> Race:
    """From file to file. Only this row pays for the findings and the report, which Python works out when asked."""
    files, out = case_files(bench.folder), bench.folder / "estimates.csv"

    def exported(rows: int) -> Unit:
        unit = unit_of(rows, bench)
        for table, path in zip(unit.tables, files, strict=True):
            table.to_csv(path)
        return unit

    def ours(unit: Unit) -> None:
        options = [*sensor_words(unit.plant), "--split", unit.split, "--device", bench.device]
        run_command("backtest", *files, *options, "--out", bench.folder)

    def peer() -> None:
        tables = read_table(files[0]), read_table(files[1]).squeeze()
        CarefulSensor(unit.plant.lab_delay).fit(*tables, unit.split).predict(*tables).to_csv(out)

    ours(exported(WARMING_ROWS))  # the report imports its libraries late
    unit = exported(rows)
    return Race(lambda: ours(unit), peer, lambda _: unit.error(read_table(out)))


JOBS = [
    Job("soft sensor: fit", ROWS, "careful", "RMSE", fit),
    Job("soft sensor: backtest", ROWS, "careful", "RMSE", backtest),
    Job("mts backtest", ROWS, "careful", "RMSE", backtest_command),
]
