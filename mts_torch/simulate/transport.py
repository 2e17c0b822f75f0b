"""A plant whose feeds reach the product through long pipes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import Plant, lagged, wander

MEMORIES = (25, 15, 40, 80, 10, 200)  # of the six tags, in rows
GAINS = (1.0, -0.4, 0.15)
TIME_CONSTANTS = (5, 2, 12)


def transport(dead_rows: Sequence[int] = (400, 0), *, rows: int = 6000, apart: int = 18, seed: int = 0) -> Plant:
    """Six tags, a row every 10 minutes, of which up to three act; each less than the one before.

    Args:
        dead_rows: The dead time of each tag that acts.
        apart: The rows between two lab samples.
    """
    random, lead_in = np.random.default_rng(seed), max(dead_rows)
    *tags, drift = (wander(random, lead_in + rows, memory) for memory in (*MEMORIES, 500))
    paths = zip(GAINS, tags, TIME_CONSTANTS, dead_rows, strict=False)
    truth = 0.05 * drift + sum(gain * lagged(tag, lag, dead) for gain, tag, lag, dead in paths)
    times = pd.date_range("2024-01-01", periods=rows, freq="10min", name="time")
    readings = np.array(tags).T[lead_in:] + 0.02 * random.normal(size=(rows, len(tags)))
    quality = pd.Series(50 + truth[lead_in:], times, name="quality")
    lab = quality[::apart] + 0.05 * random.normal(size=len(times[::apart]))
    return Plant(pd.DataFrame(20 + readings, times, [f"feed_{n}" for n in range(1, 7)]), lab.to_frame(), quality, "1h")


def shifted_by_hand(plant: Plant, dead_rows: Sequence[int]) -> Plant:
    """The plant as an engineer who knew the dead times would export it, without the results that lack inputs."""
    late = {tag: plant.sensors[tag].shift(rows) for tag, rows in zip(plant.sensors, dead_rows, strict=False)}
    return plant._replace(sensors=plant.sensors.assign(**late), lab=plant.lab[plant.sensors.index[max(dead_rows)] :])
