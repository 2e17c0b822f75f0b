"""A stirred reactor with dead time, a fouling catalyst and a late lab."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class Plant(NamedTuple):
    """A simulated record: tags and lab results by sample time, the target at every row's time, and the delay."""

    sensors: pd.DataFrame
    lab: pd.DataFrame
    truth: pd.Series
    lab_delay: str

    @property
    def target(self) -> str:
        return str(self.lab.columns[0])


def wander(generator: np.random.Generator, rows: int, memory: float) -> NDArray[np.float64]:
    """Noise of unit variance that forgets over `memory` rows."""
    keep = np.exp(-1 / memory)
    kicks = generator.standard_normal(rows) * np.sqrt((1 + keep) / (1 - keep))
    kicks[0] = generator.standard_normal()
    return lagged(kicks, memory)


def lagged(signal: NDArray[np.float64], memory: float, dead_rows: int = 0) -> NDArray[np.float64]:
    """A first-order lag after a dead time."""
    delayed = pd.Series(signal).shift(dead_rows, fill_value=signal[0])
    return delayed.ewm(alpha=1 - np.exp(-1 / memory), adjust=False).mean().to_numpy()


def _set_points(generator: np.random.Generator, rows: int, hold: float) -> NDArray[np.float64]:
    moves = np.cumsum(generator.random(rows) < 1 / hold)
    return lagged(generator.uniform(-1, 1, moves[-1] + 1)[moves], 2)


def reactor(days: float = 30, *, period: str = "5min", activity: float = 1.0, seed: int = 0) -> Plant:
    """A first-order reaction in a cooled tank. The target is the unconverted feed in the product, in percent.

    The product reaches the sample point 30 minutes after it leaves the tank, whose contents turn over in 40. The lab
    samples about every 4 hours and reports 2 hours later. Two of the six tags have no bearing on the target.

    Args:
        activity: The catalyst's activity; sister units differ in it.
    """
    generator = np.random.default_rng(seed)
    clock = pd.date_range("2024-01-01", periods=int(pd.Timedelta(days=days) / pd.Timedelta(period)), freq=period)
    rows, hour = len(clock), pd.Timedelta("1h") / pd.Timedelta(period)

    def noise(size: float) -> NDArray[np.float64]:
        return size * generator.standard_normal(rows)

    feed = 120 + 22 * _set_points(generator, rows, 5 * hour) + 2 * wander(generator, rows, hour)
    coolant = 40 + 9 * _set_points(generator, rows, 4 * hour)
    strength = 2 + 0.12 * wander(generator, rows, 10 * hour)
    temperature = 86 + lagged(0.05 * (feed - 120) - 0.6 * (coolant - 40) + 9 * (strength - 2), hour / 4)
    temperature = temperature + 0.8 * wander(generator, rows, 2 * hour)
    fouling = np.exp(0.08 * wander(generator, rows, 240 * hour) - 0.12 * np.minimum(np.arange(rows) / (720 * hour), 2))
    rate = 14 * activity * fouling * np.exp(7500 * (1 / 359.15 - 1 / (temperature + 273.15))) * 120 / feed
    truth = lagged(50 * strength / (1 + rate), 2 * hour / 3, round(hour / 2))

    columns = {
        "feed_flow": feed + noise(0.6),
        "feed_strength": strength + noise(0.01),
        "coolant_flow": coolant + noise(0.3),
        "reactor_temperature": temperature + noise(0.15),
        "agitator_current": 31 + 0.8 * wander(generator, rows, 3 * hour) + noise(0.2),
        "ambient_temperature": 12 + 5 * np.sin(2 * np.pi * np.arange(rows) / (24 * hour)) + noise(0.2),
    }
    samples = np.cumsum(np.ceil(generator.uniform(3, 5, int(8 * days) + 1) * hour)).astype(int)
    samples = samples[samples < rows]
    lab = pd.DataFrame({"unconverted": truth[samples] + noise(0.08)[samples]}, index=clock[samples])
    frames = (pd.DataFrame(columns, index=clock), lab, pd.Series(truth, index=clock, name="unconverted"))
    sensors, lab, series = (frame.round(4).rename_axis("time") for frame in frames)
    return Plant(sensors, lab, series, "2h")
