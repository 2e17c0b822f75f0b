"""Many lab quantities on the tags of one reactor."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import lagged, reactor


class Site(NamedTuple):
    """Tags, lab results by sample time with a column for each target, and the targets at every row's time."""

    sensors: pd.DataFrame
    lab: pd.DataFrame
    truth: pd.DataFrame
    lab_delay: str


def site(targets: int = 3, days: float = 20, *, period: str = "5min", together: bool = True, seed: int = 0) -> Site:
    """Each target is a curved function of three tags, each after a dead time and a lag of its own.

    Args:
        together: One sample, about every 4 hours, gives all the targets. Otherwise each has sample times of its own.
    """
    plant, generator = reactor(days, period=period, seed=seed), np.random.default_rng(seed)
    clock, tags = plant.sensors.index, ((plant.sensors - plant.sensors.mean()) / plant.sensors.std()).to_numpy().T
    sampled, truth, lab = clock.searchsorted(plant.lab.index), {}, {}
    for name in (f"quality_{number + 1}" for number in range(targets)):
        chosen = generator.choice(tags, 3, replace=False)
        a, b, c = (lagged(tag, generator.uniform(1, 12), int(generator.integers(6))) for tag in chosen)
        truth[name] = pd.Series(10 + a + 0.6 * np.tanh(b) + 0.3 * a * c, clock)
        rows = sampled if together else sampled - generator.integers(np.diff(sampled, prepend=0))
        lab[name] = truth[name].iloc[rows] + 0.1 * generator.standard_normal(len(rows))
    return Site(plant.sensors, pd.concat(lab, axis=1, sort=True).round(4), pd.DataFrame(truth), plant.lab_delay)
