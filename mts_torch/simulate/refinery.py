"""An unkind record: few lab results, many idle tags, and shutdowns that cool to ambient."""

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import Plant, lagged, wander

USEFUL_TAG = "temperature_0"
ROWS_A_WEEK = 112


def refinery(weeks: int = 100, *, seed: int = 0) -> Plant:
    """45 tags logged every 90 minutes and a weekly lab result, which follows the latest value of one tag.

    The others are temperatures, flows, tightly controlled tags whose set point moves once, and idle tags. `truth`
    is NaN while the unit is down, and then no sample is taken.
    """
    generator = np.random.default_rng(seed)
    rows = weeks * ROWS_A_WEEK
    clock = pd.date_range("2021-01-04", periods=rows, freq="90min", name="time")
    down = np.zeros(rows, bool)
    for share in (0.15, 0.4, 0.68, 0.88):
        start = int((share + generator.uniform(-0.03, 0.03)) * rows)
        down[start : start + int(0.012 * rows)] = True
    warmth = lagged(1.0 - down, 1.5)

    columns = {}
    for number in range(18):
        running = generator.uniform(90, 240) + 2.5 * wander(generator, rows, generator.uniform(8, 300))
        columns[f"temperature_{number}"] = 16 + (running - 16) * warmth + 0.1 * generator.standard_normal(rows)
        if not number:
            signal = (running - running.mean()) / 2.5
    for number in range(11):
        flow = generator.uniform(20, 300) * (1 + 0.07 * wander(generator, rows, generator.uniform(8, 300)))
        columns[f"flow_{number}"] = flow * ~down
    for number in range(8):
        moved = np.arange(rows) > generator.uniform(0.3, 1.4) * rows
        columns[f"controlled_{number}"] = 27 - moved + 0.007 * generator.standard_normal(rows)
    for number in range(8):
        changes = np.cumsum(generator.random(rows) < 0.002 * (number % 4))
        columns[f"idle_{number}"] = generator.integers(0, 4, changes[-1] + 1)[changes] * 5.0

    truth = pd.Series(60 + 6 * signal + 1.5 * wander(generator, rows, 10 * ROWS_A_WEEK), index=clock, name="purity")
    truth = truth.mask(down | (warmth < 0.99))
    samples = np.arange(weeks) * ROWS_A_WEEK + generator.integers(0, 32, weeks)
    lab = (truth.iloc[samples] + 3 * generator.standard_normal(weeks)).dropna().round(1).to_frame()
    return Plant(pd.DataFrame(columns, index=clock).round(3), lab, truth, "1D")
