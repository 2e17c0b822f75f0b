import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.sensor.model.distillation import REFERENCE_ROWS, _thinned
from mts_torch.sensor.training_data import GRID_ROWS
from mts_torch.simulate.grades import grades
from tests.plants import HOUR, assert_same, go_live, rmse, run

SPLIT = pd.Timestamp("2024-02-01")


@pytest.fixture(scope="module")
def unit():
    return grades(45, seed=1)


@pytest.fixture(scope="module")
def mixed(unit):
    return run(unit, SPLIT)


def test_modes_join_the_mixture_and_beat_one_model_for_all(unit, mixed):
    single = rmse(run(unit, SPLIT, model="lssvm").estimates, unit.truth)
    alone = run(unit, SPLIT, model="modes")
    assert alone.metrics["members"] == {"lab results alone": 0, "3 modes": 1}
    assert mixed.metrics["members"]["3 modes"] > 1 / len(mixed.metrics["members"])
    assert max(rmse(result.estimates, unit.truth) for result in (mixed, alone)) < min(0.135, 0.9 * single)


def test_a_saved_sensor_with_modes_runs_live(unit, mixed, tmp_path):
    mts.save(mixed.sensor, tmp_path / "modes.mts")
    rows = go_live(mts.load(tmp_path / "modes.mts").stream(), unit, SPLIT + HOUR / 4, SPLIT + 15 * HOUR)
    assert_same(rows, mixed.estimates[rows.index[0] : rows.index[-1]])


def test_the_tags_that_show_the_mode_count_as_important(unit, mixed):
    sensors = unit.sensors.copy()
    sensors.loc[SPLIT:, ["additive_flow", "pressure"]] = np.nan
    rows = mixed.sensor.predict(mts.read(sensors, unit.lab))[SPLIT + 2 * HOUR : SPLIT + 48 * HOUR]
    assert set(rows["status"]) == {"bad"}


def test_a_plant_with_one_mode_says_so(plant, sensor, estimates):
    result = run(plant, model="modes")
    assert result.metrics["members"]["1 mode"] == 1
    assert rmse(result.estimates, plant.truth) < 1.5 * rmse(estimates, plant.truth)
    assert not [member for member in sensor.state.mixture.members.values() if "mode" in member.name]


def test_thinning_a_long_history_keeps_a_rare_condition():
    inputs = torch.randn(GRID_ROWS, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    inputs[5000:5060] += 6
    kept = _thinned(torch.arange(len(inputs)), inputs, REFERENCE_ROWS)
    assert 0.9 * REFERENCE_ROWS < len(kept) <= REFERENCE_ROWS
    assert ((kept >= 5000) & (kept < 5060)).sum() > 30  # even spacing would keep 15
