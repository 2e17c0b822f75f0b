"""Input-driven systems that switch between linear laws, each by another kind of guard."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.errors import InputError

Array = NDArray[np.float64]


class HybridRecord(NamedTuple):
    """The measured output, the input, the output without measurement noise, and each row's mode; all (samples,)."""

    y: Array
    u: Array
    clean: Array
    modes: NDArray[np.int64]


class System(NamedTuple):
    """y[k] = laws[mode] . (y[k-1], y[k-2], u[k-1], 1).

    Attributes:
        laws: One row a mode.
        guard: The next mode from the last one, its age, y[k-1], u[k-1] and a uniform draw.
        hold: The mean number of rows for which the input keeps a value, drawn from -1 to 1.
    """

    laws: tuple[tuple[float, float, float, float], ...]
    guard: Callable[[int, int, float, float, float], int]
    hold: int


FIRST_ORDER = ((0.8, 0, 0.5, -0.1), (0.5, 0, -0.6, 0.2), (0.6, 0, 1.2, 0.4))
SECOND_ORDER = ((1.5, -0.7, 0.3, 0), (0.6, 0.2, -0.4, 0.1), (1.0, -0.5, 0.9, -0.2))
SYSTEMS = {
    "input": System(FIRST_ORDER, lambda mode, age, y, u, draw: int(u > -0.3) + int(u > 0.4), 8),
    "state": System(
        ((0.9, 0, 0.6, 0.1), (0.6, 0, 1.0, 0), (1.2, -0.5, 0.3, 0.25)),
        lambda mode, age, y, u, draw: int(y > -0.6) + int(y > 0.7),
        10,
    ),
    "hysteresis": System(
        ((0.97, 0, 0.02, 0.07), (0.95, 0, 0.04, -0.09)),
        lambda mode, age, y, u, draw: int(y > 1 or (mode == 1 and y > -1)),
        15,
    ),
    "sequence": System(
        FIRST_ORDER, lambda mode, age, y, u, draw: (mode + (u > 0.5, u < -0.5, age + 1 >= 30)[mode]) % 3, 1
    ),
    "clock": System(SECOND_ORDER, lambda mode, age, y, u, draw: (mode + (age + 1 >= (60, 90, 40)[mode])) % 3, 4),
    "random": System(SECOND_ORDER, lambda mode, age, y, u, draw: (mode + (draw < 0.02) + (draw < 0.01)) % 3, 4),
}


def hybrid_record(
    system: str | System = "input",
    *,
    samples: int = 3000,
    disturbance: float = 0.02,
    sensor_noise: float = 0.0,
    seed: int = 0,
) -> HybridRecord:
    """Drive a system with random steps.

    Args:
        system: A System, or one of ours, named for what switches it: "input" and "state" (thresholds, three modes),
            "hysteresis" (a thermostat, two), "sequence" (two thresholds on a white input, then a timer), "clock" and
            "random" (three of second order).
        samples: The length.
        disturbance: The standard deviation of noise that enters the state.
        sensor_noise: That of noise on the measurement alone.
        seed: Of the input, the noise and the switches.
    """
    if isinstance(system, str):
        if system not in SYSTEMS:
            raise InputError(f"system must be one of {', '.join(SYSTEMS)}, not {system!r}.")
        system = SYSTEMS[system]
    generator = np.random.default_rng(seed)
    u = generator.uniform(-1, 1, samples + 1)[(generator.random(samples) < 1 / system.hold).cumsum()]
    pushes, draws = disturbance * generator.normal(size=samples), generator.random(samples)
    mode, age, last, before, drive = 0, -1, 0.0, 0.0, 0.0
    clean, modes = np.empty(samples), np.empty(samples, np.int64)
    for row, (value, push, draw) in enumerate(zip(u.tolist(), pushes.tolist(), draws.tolist(), strict=True)):
        entered = system.guard(mode, age, last, drive, draw)
        mode, age = entered, (age + 1) * (entered == mode)
        first, second, gain, offset = system.laws[mode]
        last, before, drive = first * last + second * before + gain * drive + offset + push, last, value
        clean[row], modes[row] = last, mode
    return HybridRecord(clean + sensor_noise * generator.normal(size=samples), u, clean, modes)
