"""Switches and operating modes. The peers are told the number of modes, and we are not."""

from functools import partial
from typing import Any

import numpy as np

import mts_torch as mts
from benchmarks import peers
from benchmarks.accuracy.switches import f1_score
from benchmarks.harness.scores import array
from benchmarks.speed.jobs.tables import command_race, plant_table
from benchmarks.speed.racing import SHARE, Bench, Job, Race
from mts_torch.simulate.hybrid import hybrid_record

ROWS_A_SHIFT, TRAINING = 500, 2000


def switches(channels: int, rows: int, bench: Bench) -> Race:
    random, count = np.random.default_rng(bench.seed), rows // ROWS_A_SHIFT
    starts = np.sort(random.choice(np.arange(50, rows, 50), count, replace=False))
    sizes = random.uniform(2, 5, (count + 1, channels)) * random.choice([-1, 1], (count + 1, channels))
    y = sizes.cumsum(0).repeat(np.diff([0, *starts, rows]), 0) + random.normal(size=(rows, channels))
    return Race(
        lambda: mts.find_switches(y, device=bench.device),
        lambda: peers.kernel_cpd(y),
        lambda cuts: 1 - f1_score([starts.tolist()], cuts.tolist()),
    )


def misnamed(found: Any, modes: np.ndarray) -> float:
    """The share of rows in the wrong mode, once the modes found are paired with the true ones."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(modes[-len(found) :], array(found))
    return 1 - counts[linear_sum_assignment(counts, maximize=True)].sum() / len(found)


def _levels(rows: int, bench: Bench) -> tuple[np.ndarray, Any]:
    random = np.random.default_rng(bench.seed + 1)
    modes = (random.integers(1, 3, rows // 100).cumsum() % 3).repeat(random.integers(100, 400, rows // 100))[:rows]
    return plant_table(rows, bench.seed) + 3 * random.normal(size=(3, 10))[modes], partial(misnamed, modes=modes)


def levels(rows: int, bench: Bench) -> Race:
    y, error = _levels(rows, bench)
    return Race(
        lambda: mts.HybridAutomaton(device=bench.device).fit(y).modes, lambda: peers.hidden_markov(y).predict(y), error
    )


def modes_command(rows: int, bench: Bench) -> Race:
    y, error = _levels(rows, bench)
    return command_race("modes", peers.modes_script, y, lambda table: error(table["mode"]), bench, ("rows.csv",))


def dynamics(rows: int, bench: Bench) -> Race:
    y, u, _, modes = hybrid_record("random", samples=rows, seed=bench.seed)
    return Race(
        lambda: mts.HybridAutomaton(device=bench.device).fit(y, u).modes,
        lambda: peers.markov_regression(y, u).fit(cov_type="none").smoothed_marginal_probabilities.argmax(1),
        partial(misnamed, modes=modes),
    )


def filtering(rows: int, bench: Bench) -> Race:
    """On a system that switches by the clock, so that our filter follows each mode's age."""
    y, u, _, modes = hybrid_record("clock", samples=TRAINING + rows, seed=bench.seed)
    early, later = (y[:TRAINING], u[:TRAINING]), (y[TRAINING:], u[TRAINING:])
    model = mts.HybridAutomaton(device=bench.device).fit(*early)
    settings = peers.markov_settings(peers.markov_regression(*early), modes[2:TRAINING])
    return Race(
        lambda: model.filter(*later, model.end_state)[0],
        lambda: peers.markov_regression(*later).filter(settings, return_raw=True).filtered_marginal_probabilities.T,
        lambda chances: misnamed(array(chances).argmax(1), modes),
    )


JOBS = [
    Job("switches, 1 channel", 400_000, "KernelCPD", "1 - F1", partial(switches, 1), SHARE),
    Job("switches, 5 channels", 400_000, "KernelCPD", "1 - F1", partial(switches, 5), SHARE),
    Job("modes: levels", 150_000, "hmmlearn", "share misnamed", levels, SHARE),
    Job("mts modes", 100_000, "hmmlearn", "share misnamed", modes_command, SHARE),
    Job("modes: dynamics", 5000, "MarkovRegression", "share misnamed", dynamics, SHARE),
    Job("modes: filter", 700_000, "MarkovRegression", "share misnamed", filtering, SHARE),
]
