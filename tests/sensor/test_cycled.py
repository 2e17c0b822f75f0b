import numpy as np

import mts_torch as mts
from mts_torch.sensor.cycled import CycledSensor
from mts_torch.sensor.inputs.lag_buffer import LagBuffer
from tests.plants import SPLIT, small_plant


def test_a_warmed_copy_takes_its_next_rows_without_rewriting_the_old_ones(monkeypatch):
    plant = small_plant(days=14)
    fitted = CycledSensor(mts.SoftSensor(plant.target, "2h").fit(mts.read(plant.sensors, plant.lab), SPLIT))
    rows, cold, warm = plant.sensors[SPLIT:][1:11], fitted.copy(), fitted.copy()
    readings = list(rows), rows.index.as_unit("ns").asi8, rows.to_numpy()
    warm.warm()
    expected = cold.take_rows(*readings, dated_back=False, last=10)
    monkeypatch.delattr(LagBuffer, "trim")
    found = warm.take_rows(*readings, dated_back=False, last=10)
    assert len(found) == 10
    np.testing.assert_array_equal([row.numbers for row in found], [row.numbers for row in expected])
