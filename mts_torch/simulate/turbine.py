"""A gas turbine that holds one load after another: a stand-in for the private record of He et al."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

TAGS = (
    "power",
    "ambient_temperature",
    "compressor_temperature",
    "compressor_pressure",
    "turbine_inlet_temperature",
    "turbine_outlet_temperature",
)
NOISE = (0.4, 0.1, 0.4, 0.003, 1.2, 0.6)
LEVELS = (0.45, 0.6, 0.75, 0.9, 1.0)
LEVEL_SHARES = (0.05, 0.1, 0.15, 0.5, 0.2)
SHORTEST_HOLD, LONGEST_HOLD = 100, 399
SETTLED = 0.005  # of full load, from the set point


class TurbineRecord(NamedTuple):
    """The readings, (rows, 6) in the order of `TAGS`, and whether each row is truly in a transient."""

    x: Array
    transient: NDArray[np.bool_]


def turbine(seed: int = 0, rows: int = 14_385) -> TurbineRecord:
    """A record in time order. The load follows its set point, and the metal's heat follows the load."""
    generator = np.random.default_rng(seed)
    holds = generator.integers(SHORTEST_HOLD, LONGEST_HOLD + 1, rows // SHORTEST_HOLD + 1)
    levels = generator.choice(LEVELS, len(holds), p=LEVEL_SHARES) + generator.uniform(-0.05, 0.05, len(holds))
    set_point = levels.repeat(holds)[:rows]
    load = _lag(set_point, 0.1)
    heat = _lag(load, 0.04)
    row = np.arange(rows)
    ambient = 0.5 * np.sin(2 * np.pi * row / 1440) + 0.5 * np.sin(2 * np.pi * row / 9000)
    x = readings(load, heat, ambient) + NOISE * generator.normal(size=(rows, len(NOISE)))
    return TurbineRecord(x, np.maximum(abs(load - set_point), abs(heat - set_point)) > SETTLED)


def steady_grid() -> Array:
    """Noise-free steady readings at 30 loads and 20 ambient temperatures, (600, 6)."""
    load, ambient = (axis.ravel() for axis in np.meshgrid(np.linspace(0.42, 1.03, 30), np.linspace(-0.9, 0.9, 20)))
    return readings(load, load, ambient)


def readings(load: Array, heat: Array, ambient: Array) -> Array:
    """What the six tags read without noise. Load and heat are shares of full load; ambient is within -1 and 1."""
    return np.column_stack(
        [
            130 * load,
            15 + 10 * ambient,
            300 + 80 * heat + 14 * ambient,
            0.6 + 0.6 * load - 0.03 * ambient * load,
            900 + 380 * load - 130 * heat**2 + 10 * ambient,
            470 + 70 * np.tanh(4 * (heat - 0.5)) + 9 * ambient,
        ]
    )


def _lag(drive: Array, gain: float) -> Array:
    response, state = [], float(drive[0])
    for value in drive.tolist():
        state += gain * (value - state)
        response.append(state)
    return np.array(response)
