"""Plants with many tags: a spectrometer, many weak causes, and a few causes among many idle tags."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.simulate.reactor import Plant, wander

ROWS_A_RESULT = 5


def spectrometer(results: int = 400, tags: int = 120, seed: int = 0) -> Plant:
    """The target is one of 12 substances whose bands overlap, under a baseline that moves ten times as much."""
    generator, rows = np.random.default_rng(seed), results * ROWS_A_RESULT
    amounts, position = _wandering(generator, rows, 14), np.linspace(0, 1, tags)
    bands = np.exp(-(((position - generator.permutation(np.linspace(0, 1, 12))[:, None]) / 0.12) ** 2))
    spectra = amounts @ np.vstack([bands, 10 + 0 * position, 10 * position])
    return _plant(spectra + 0.1 * generator.standard_normal(spectra.shape), amounts[:, 0], 0.05, generator)


def weak_causes(results: int = 400, tags: int = 60, seed: int = 0) -> Plant:
    """Every tag moves the target a little, two rows later."""
    generator = np.random.default_rng(seed)
    readings = _wandering(generator, results * ROWS_A_RESULT, tags)
    target = np.roll(readings, 2, axis=0) @ generator.standard_normal(tags) / np.sqrt(tags)
    return _plant(readings, target, 0.2, generator)


def curved_causes(results: int = 600, tags: int = 8, seed: int = 0) -> Plant:
    """Four tags act through curves and products, the others ever more weakly, and the lab has almost no noise."""
    generator = np.random.default_rng(seed)
    readings = _wandering(generator, results * ROWS_A_RESULT, tags)
    a, b, c, d, *rest = (pd.Series(own).ewm(alpha=generator.uniform(0.2, 1)).mean().to_numpy() for own in readings.T)
    weak = sum(0.15 * 0.7**place * own for place, own in enumerate(rest))
    target = np.sin(1.2 * a) + 0.5 * b * (1 + 0.6 * a) + 0.3 * c**2 + 0.25 * b * d + weak
    return _plant(readings, target, 0.01, generator)


def with_idle_tags(plant: Plant, count: int = 200, seed: int = 0) -> Plant:
    """With more tags that say nothing: white noise, slow wandering and random walks in turn."""
    generator, rows = np.random.default_rng([seed, count]), len(plant.sensors)
    kinds = (
        lambda: generator.standard_normal(rows),
        lambda: wander(generator, rows, 10 ** generator.uniform(1, 3)),
        lambda: generator.standard_normal(rows).cumsum(),
    )
    idle = pd.DataFrame({f"idle_{tag}": 1000 + kinds[tag % 3]() for tag in range(count)}, plant.sensors.index)
    return plant._replace(sensors=plant.sensors.join(idle))


def _wandering(generator: np.random.Generator, rows: int, tags: int) -> NDArray[np.float64]:
    return np.column_stack([wander(generator, rows, 10 ** generator.uniform(0.7, 1.7)) for _ in range(tags)])


def _plant(
    readings: NDArray[np.float64], target: NDArray[np.float64], noise: float, generator: np.random.Generator
) -> Plant:
    times = pd.date_range("2024-01-01", periods=len(target), freq="10min", name="time")
    sensors = pd.DataFrame(100 + readings, times, [f"tag_{tag}" for tag in range(readings.shape[1])])
    truth = pd.Series(10 + target + noise * generator.standard_normal(len(target)), times, name="quality")
    return Plant(sensors, truth.iloc[::ROWS_A_RESULT].to_frame(), truth, "30min")
