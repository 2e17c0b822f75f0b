"""Long dead times that the soft sensor must find, beside the same plant with its tags shifted by hand."""

import pandas as pd

from benchmarks.harness.cases import halved, record_of, score, sensor_for
from benchmarks.harness.tables import show
from mts_torch.simulate.reactor import Plant
from mts_torch.simulate.transport import shifted_by_hand, transport

PLANTS = {  # each tag's dead time, the rows of the record, and the rows between lab samples
    "400": ((400, 0), 6000, 18),
    "400, 55 results": ((400, 0), 4000, 36),
    "60": ((60, 0), 4000, 18),
    "400, 150 and 700": ((400, 150, 700), 8000, 18),
    "4000": ((4000, 0), 40_000, 100),
}


def run(plant: Plant, model: str) -> tuple[float, list[int]]:
    """The RMSE over the second half, and the dead times that were found, in rows."""
    record, split = record_of(plant), halved(plant).split
    sensor = sensor_for(plant, model=model).fit(record, split)
    found = [time // plant.sensors.index.freq for _, time in sorted(sensor.dead_times.items())]
    return score(sensor.predict(record)[split:], plant.truth)["rmse"], found


def dead_times(*, seed: int = 100, seeds: int = 3, model: str = "auto") -> None:
    table = {}
    for name, (dead_rows, rows, apart) in PLANTS.items():
        for own in range(seed, seed + seeds):
            plant = transport(dead_rows, rows=rows, apart=apart, seed=own)
            (error, found), (by_hand, _) = run(plant, model), run(shifted_by_hand(plant, dead_rows), model)
            table[name, own] = {"found": str(found), "rmse": error, "over by hand": error / by_hand}
    show(pd.DataFrame.from_dict(table, orient="index"), form=".3f")
