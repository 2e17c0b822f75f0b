"""The fuzzy and kernel regressors. Errors are against the noise-free value on fresh rows."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

import mts_torch as mts
from benchmarks import peers
from benchmarks.harness.measuring import MOST_RUNS
from benchmarks.harness.scores import rmse
from benchmarks.harness.simulated import friedman_1
from benchmarks.speed.racing import Bench, Job, Race
from mts_torch.simulate.mackey_glass import mackey_glass

FRESH, UPDATES = 1000, 40
FOLLOWED = 200  # rows; over a few dozen, chance decides which side has the smaller error


def friedman(rows: int, seed: int, columns: int = 10) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Friedman's first function, about standardised: the inputs, the noisy target and the clean one."""
    random = np.random.default_rng(seed)
    x = random.random((rows, columns))
    clean = friedman_1(x) / 5 - 3
    return x, clean + 0.2 * random.normal(size=rows), clean


def fresh_error(model: Any, seed: int, columns: int = 10) -> float:
    x, _, clean = friedman(FRESH, seed + 1, columns)
    return rmse(model.predict(x), clean)


def fuzzy(rows: int, bench: Bench) -> Race:
    data = mackey_glass(rows=rows, noise=0.005, seed=bench.seed)
    return Race(
        lambda: mts.MultiRateFuzzy(device=bench.device).fit(data.x, data.y),
        lambda: peers.anfis(data.x, data.y),
        lambda model: rmse(model.predict(data.x_test), data.y_test),
    )


def lssvm(rows: int, bench: Bench) -> Race:
    x, y, _ = friedman(rows, bench.seed)
    return Race(
        lambda: mts.LSSVM(device=bench.device).fit(x, y),
        lambda: peers.gaussian_process(x, y).fit(x, y),
        partial(fresh_error, seed=bench.seed),
    )


def lssvm_update(rows: int, bench: Bench) -> Race:
    """A moving window takes one row at a time. No peer updates, so this one solves again with its tuned settings."""
    x, y, _ = friedman(rows + UPDATES, bench.seed)
    fitted = mts.LSSVM(device=bench.device).fit(x[:rows], y[:rows])
    copies, process = [deepcopy(fitted) for _ in range(MOST_RUNS)], peers.gaussian_process(x[:rows], y[:rows])

    def update() -> Any:
        model = copies.pop()
        for row in range(UPDATES):
            model.update(x[rows + row], y[rows + row], replace=row)
        return model

    def refit() -> Any:
        for row in range(1, UPDATES + 1):
            process.fit(x[row : rows + row], y[row : rows + row])
        return process

    return Race(update, refit, partial(fresh_error, seed=bench.seed))


def ensemble(peer: Any, rows: int, bench: Bench) -> Race:
    """Fit to a drifting process, and then predict each new row before learning it."""
    x, y, clean = friedman(rows + FOLLOWED, bench.seed, 5)
    drift = 0.03 * np.random.default_rng(bench.seed + 2).normal(size=len(y)).cumsum()
    y, later = y + drift, range(rows, len(y))

    def follow() -> list[float]:
        model, estimates = mts.LSSVMEnsemble(device=bench.device).fit(x[:rows], y[:rows]), []
        for row in later:
            estimates.append(model.predict(x[row]).item())
            model.update(x[row], y[row])
        return estimates

    def refit() -> list[float]:
        """The usual moving window of 500 rows, with a bias from its latest ten."""
        model, estimates = peer(x[:rows], y[:rows]), []
        for row in later:
            window = slice(max(row - 500, 0), row)
            latest = model.fit(x[window], y[window]).predict(x[row - 10 : row + 1])
            estimates.append(latest[-1] + np.mean(y[row - 10 : row] - latest[:-1]))
        return estimates

    return Race(follow, refit, partial(rmse, truth=(clean + drift)[rows:]))


def svr(rows: int, bench: Bench) -> Race:
    x, y, _ = friedman(rows, bench.seed, 5)
    return Race(
        lambda: mts.SVR(device=bench.device).fit(x, y),
        lambda: peers.tuned_svr(x, y),
        partial(fresh_error, seed=bench.seed, columns=5),
    )


JOBS = [
    Job("fuzzy transfer", 5000, "anfis-toolbox", "RMSE", fuzzy),
    Job("LSSVM: fit", 2000, "GaussianProcessRegressor", "RMSE", lssvm),
    Job(f"LSSVM: {UPDATES} updates", 1000, "GaussianProcessRegressor", "RMSE", lssvm_update),
    *(
        Job(f"ensemble: fit, {FOLLOWED} updates", 2000, name, "RMSE", partial(ensemble, peer))
        for name, peer in (("GaussianProcessRegressor", peers.gaussian_process), ("KernelRidge", peers.kernel_ridge))
    ),
    Job("SVR tuning", 1000, "GridSearchCV", "RMSE", svr),
]
