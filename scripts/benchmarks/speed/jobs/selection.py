"""Choosing rows and checking sensors, on the simulated gas turbine. Errors are in standard deviations."""

from typing import Any

import numpy as np

import mts_torch as mts
from benchmarks import peers
from benchmarks.harness.scores import array, rmse
from benchmarks.speed.jobs.tables import command_race
from benchmarks.speed.racing import Bench, Job, Race
from mts_torch.simulate.turbine import turbine

CHECKED = 2000  # rows of the R statistic, of which the first half let the start die away
REPEATS = 20  # of its record, which would take longer to simulate whole than to race on


def r_statistic(rows: int, bench: Bench) -> Race:
    x = np.tile(turbine(bench.seed, rows // REPEATS).x, (REPEATS, 1))
    level, spread, noise, exact = x[0].astype(np.longdouble), 0, 0, []
    for before, row in zip(x[-CHECKED - 1 : -1], x[-CHECKED:], strict=True):
        spread, noise = 0.2 * (row - level) ** 2 + 0.8 * spread, 0.1 * (row - before) ** 2 + 0.9 * noise
        level = 0.2 * row + 0.8 * level
        exact.append(1.8 * spread / noise)
    exact = np.array(exact[CHECKED // 2 :], float)
    return Race(
        lambda: mts.r_statistic(x, device=bench.device),
        lambda: peers.r_statistic(x),
        lambda r: rmse(r[-len(exact) :], exact),
    )


def _history(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    """A record, and how far its truly steady rows are from the nearest kept one, on average."""
    from scipy.spatial import KDTree

    x, transient = turbine(bench.seed, rows)
    return x, lambda kept: KDTree(array(kept) / x.std(0)).query(x[~transient] / x.std(0))[0].mean()


def select(rows: int, bench: Bench) -> Race:
    x, error = _history(rows, bench)
    return Race(lambda: mts.SampleSelector(device=bench.device).select(x).rows, lambda: x[peers.select(x)], error)


def select_command(rows: int, bench: Bench) -> Race:
    x, error = _history(rows, bench)
    return command_race("select", peers.select_script, x, lambda table: error(table.filter(regex=r"^x\d")), bench)


def _steady_rows(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    """Steady rows from a long record, and a network's error on others."""
    x, transient = turbine(bench.seed, 40_000)
    x = np.random.default_rng(bench.seed).permutation(x[~transient])
    fresh, std = x[-2000:], x.std(0)
    return x[:rows], lambda model: rmse(array(getattr(model, "predict", model)(fresh)) / std, fresh / std)


def aann(rows: int, bench: Bench) -> Race:
    x, error = _steady_rows(rows, bench)
    return Race(lambda: mts.AANN(6, device=bench.device).fit(x), lambda: peers.autoassociator(x), error)


def _faults(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    """A record whose second half has a bias of one deviation on each sensor in turn, and the error left there."""
    healthy = turbine(bench.seed, 4 * rows).x[::4]
    x, std, half = healthy.copy(), healthy.std(0), rows // 2
    for sensor, span in enumerate(np.array_split(np.arange(half, rows), 12)[1::2]):
        x[span, sensor] += std[sensor]
    return x, lambda corrected: rmse(array(corrected)[-half:] / std, healthy[-half:] / std)


def validate(rows: int, bench: Bench) -> Race:
    x, error = _faults(rows, bench)
    healthy, later = np.split(x, 2)
    return Race(
        lambda: mts.SensorValidator(device=bench.device).fit(healthy).check(later).corrected,
        lambda: peers.correct_by_autoencoder(healthy, later),
        error,
    )


JOBS = [
    Job("R statistic", 4_000_000, "lfilter", "RMSE", r_statistic),
    Job("select", 40_000, "lfilter, k-means++", "distance to a kept row", select),
    Job("mts select", 40_000, "lfilter, k-means++", "distance to a kept row", select_command),
    Job("AANN", 3000, "MLPRegressor", "RMSE", aann),
    Job("check sensors", 10_000, "autoencoder", "RMSE", validate),
]
