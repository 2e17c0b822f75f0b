"""A process with three operating regimes that later drifts: a stand-in for Shi & Cheng's (2017) private data."""

import numpy as np
from numpy.typing import NDArray

CENTRES = np.array([[-2, 0, 1, 0, -1], [0, 2, -1, 1, 0], [2, -1, 0, -1, 1]])
SHIFT = np.array([1, 1, 0, 0, -1])
ROWS = 1050
TRAINING_ROWS = 800
SHIFT_ROW = 850
NOISE = 0.03


def drifting_regimes(seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Inputs (1050, 5) and target (1050,), in time order.

    The regime is drawn anew every 10 rows. At row 850 the inputs move to new ground, and over the next 100 rows the
    target gains an offset and a steeper slope in the second input.
    """
    generator = np.random.default_rng(seed)
    row = np.arange(ROWS)
    x = CENTRES[generator.integers(len(CENTRES), size=ROWS // 10).repeat(10)] + 0.6 * generator.normal(size=(ROWS, 5))
    x[SHIFT_ROW:] += SHIFT
    steady = 5 + 0.3 * np.sin(x[:, 0]) + 0.1 * x[:, 1] + 0.05 * x[:, 2] * x[:, 3] + 0.15 * np.tanh(x[:, 4])
    drift = np.clip((row - SHIFT_ROW) / 100, 0, 1) * (0.15 + 0.05 * x[:, 1])
    return x, steady + drift + NOISE * generator.normal(size=ROWS)
