"""A unit that makes three grades in campaigns, each with gains of its own."""

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import Plant, lagged, wander

RECIPES = np.array([[20.0, 3.0], [26.0, 3.6], [32.0, 2.8]])  # the additive flow and the pressure of each grade
GAINS = np.array([[1.0, 0.3, 0.0], [-0.8, 0.9, 0.0], [0.2, -0.5, 1.0]])  # on feed, temperature and recycle
OFFSETS = np.array([50.0, 52.5, 49.0])


def grades(days: float = 60, *, seed: int = 0) -> Plant:
    """Rows are 15 minutes apart and campaigns last 1 to 3 days. The lab samples about every 6 hours, 2 hours late."""
    generator = np.random.default_rng(seed)
    clock = pd.date_range("2024-01-01", periods=int(96 * days), freq="15min", name="time")
    rows, campaigns = len(clock), int(days) + 1
    grade = (generator.integers(1, 3, campaigns).cumsum() % 3).repeat(generator.integers(96, 288, campaigns))[:rows]
    moves = np.column_stack([wander(generator, rows, memory) for memory in (12, 30, 20, 40, 60)])
    truth = lagged(OFFSETS[grade] + (GAINS[grade] * moves[:, :3]).sum(1), 3, 2)
    columns = {
        "feed_flow": 120 + 8 * moves[:, 0],
        "temperature": 180 + 3 * moves[:, 1],
        "recycle_flow": 40 + 4 * moves[:, 2],
        "additive_flow": lagged(RECIPES[grade, 0], 1) + 0.5 * moves[:, 3],
        "pressure": lagged(RECIPES[grade, 1], 1) + 0.08 * moves[:, 4],
    }
    sensors = pd.DataFrame(columns, clock)
    sensors += generator.standard_normal(sensors.shape) * 0.03 * sensors.std().to_numpy()
    samples = generator.integers(18, 31, int(6 * days)).cumsum()
    samples = samples[samples < rows]
    lab = pd.DataFrame({"viscosity": truth[samples] + generator.normal(0, 0.1, len(samples))}, clock[samples])
    return Plant(sensors.round(4), lab.round(4), pd.Series(truth, clock, name="viscosity"), "2h")
