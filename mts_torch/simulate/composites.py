"""A blender whose product is sampled by a composite sampler."""

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import Plant, wander

STEP = pd.Timedelta("10min")


def blender(composite: str = "8h", results: int = 150, *, curved: bool = False, seed: int = 0) -> Plant:
    """A plant whose lab reports, an hour late, the mean of each period. Its `truth` is instantaneous.

    Three of its five tags move the product within an hour or two, and a slow drift does too.

    Args:
        curved: The product also has a square and a product of tags.
    """
    generator, rows = np.random.default_rng(seed), pd.Timedelta(composite) // STEP
    times = pd.date_range("2024-01-01", periods=rows * results + 1, freq=STEP, name="time")
    names = ["feed", "steam", "additive", "level", "ambient"]
    tags = pd.DataFrame({name: wander(generator, len(times), 20) for name in names}, times)
    feed = tags["feed"].shift(2).bfill().ewm(span=6).mean()
    steam, additive = tags["steam"].ewm(span=3).mean(), tags["additive"].ewm(span=10).mean()
    truth = 50 + feed - 0.8 * steam + 0.6 * additive + 0.1 * wander(generator, len(times), 1500)
    if curved:
        truth += 0.25 * feed**2 + 0.3 * steam * additive
    lab = truth.rolling(rows).mean().iloc[rows::rows] + generator.normal(0, 0.04, results)
    sensors = 100 + 5 * (tags + generator.normal(0, 0.03, tags.shape))
    return Plant(sensors, lab.to_frame("quality"), truth, "1h")
