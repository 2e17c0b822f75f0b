"""Runs of odd rows that are a rare state of the plant, which only the order of the rows can show."""

import numpy as np
from numpy.typing import NDArray

FEWEST_ROWS = 20
LONGEST_PAUSE = 2  # rows that are not odd, within one run
ROUGH = 4.0  # times a tag's usual step from row to row, beyond which it is noisy


def plant_states(x: NDArray[np.float64], odd_rows: NDArray[np.intp], blamed: NDArray[np.bool_]) -> list[slice]:
    """The lasting runs in which several tags are odd, yet move from row to row as they always do.

    A faulty transmitter is odd alone, and several that fail together freeze or scatter.

    Args:
        x: (rows, tags) in time order.
        odd_rows: Rising.
        blamed: The odd values of those rows, (odd rows, tags).

    Returns:
        Each run's part of `odd_rows`.
    """
    firsts = np.flatnonzero(np.diff(odd_rows, prepend=-np.inf) > LONGEST_PAUSE + 1)
    ends = np.append(firsts[1:], len(odd_rows))[: len(firsts)]
    lasting, states = ends - firsts >= FEWEST_ROWS, []
    usual: dict[int, float] = {}
    for run in map(slice, firsts[lasting], ends[lasting]):
        alive = np.zeros(x.shape[1], bool)
        for tag in np.flatnonzero(blamed[run].any(0)).tolist():
            usual[tag] = usual.get(tag) or _mean_step(x[:, tag])
            alive[tag] = 0 < _mean_step(x[odd_rows[run], tag]) <= ROUGH * usual[tag]
        if np.median(blamed[run][:, alive].sum(1)) >= 2:
            states.append(run)
    return states


def _mean_step(values: NDArray[np.float64]) -> float:
    """Without the largest tenth, which holds the spikes and the moves between states."""
    steps = np.sort(np.abs(np.diff(values[~np.isnan(values)])))
    return float(steps[: len(steps) - len(steps) // 10].sum()) / max(len(steps), 1)
