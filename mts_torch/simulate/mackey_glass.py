"""The Mackey-Glass experiment of Liu, Han & Yang (2023)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.errors import InputError

DELAY = 17
LAGS = (6, 12, 18, 24)
FIRST_TIME = 300  # after the start has died away
FAST_PERIOD = 6
SLOW_INPUTS = 2


class MackeyGlass(NamedTuple):
    """Inputs x(t-6), x(t-12), x(t-18), x(t-24) and the output x(t).

    Attributes:
        x: Training inputs, (rows, 4); the first two columns are NaN between slow samples.
        y: Training output, (rows,).
        x_complete: The training inputs with no gaps, for scoring fills.
        x_test: The inputs of the next `rows` rows, with no gaps.
        y_test: Their output, without noise.
    """

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    x_complete: NDArray[np.float64]
    x_test: NDArray[np.float64]
    y_test: NDArray[np.float64]


def mackey_glass_series(steps: int) -> NDArray[np.float64]:
    """x(t+1) = 0.9 x(t) + 0.2 x(t-17) / (1 + x(t-17)^10), with x = 1.2 up to t = 0."""
    x = [1.2] * (DELAY + 1)
    for _ in range(steps - 1):
        delayed = x[-1 - DELAY]
        x.append(0.9 * x[-1] + 0.2 * delayed / (1 + delayed**10))
    return np.array(x[DELAY:])


def mackey_glass(*, ratio: int = 2, rows: int = 500, noise: float = 0.0, seed: int = 0) -> MackeyGlass:
    """The experiment's tables.

    Args:
        ratio: Fast rows per sample of the slow inputs; the paper has 2, and 1 leaves no gaps.
        rows: Rows for training; as many follow for testing.
        noise: The standard deviation of the noise on each measurement.
        seed: Seeds the noise.
    """
    if ratio < 1 or rows < 1 or noise < 0:
        raise InputError(f"Give ratio and rows of 1 or more and noise of 0 or more, not {ratio}, {rows} and {noise}.")
    times = FIRST_TIME + FAST_PERIOD * np.arange(2 * rows)
    clean = mackey_glass_series(times[-1] + 1)[times[:, None] - np.array([*LAGS, 0])]
    measured = clean + noise * np.random.default_rng(seed).standard_normal(clean.shape)
    x = measured[:rows, :-1].copy()
    x[np.arange(rows) % ratio != 0, :SLOW_INPUTS] = np.nan
    return MackeyGlass(x, measured[:rows, -1], measured[:rows, :-1], measured[rows:, :-1], clean[rows:, -1])
