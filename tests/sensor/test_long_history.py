"""More results than the store holds. It is made small here, so that a fit is quick."""

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.sensor.labs.retention import retained
from tests.plants import HOUR, SPLIT, assert_same, go_live, rmse

CAPACITY, LATEST = 130, 150
MINUTES = np.arange(20_000) * 60 * 10**9


def test_thinning_keeps_the_latest_and_the_oldest_in_order():
    for sampled in MINUTES, MINUTES[:2000].repeat(3), MINUTES[:2000][::-1], np.zeros(600, np.int64):
        kept = retained(sampled, 500)
        assert len(kept) == 500
        assert (np.diff(kept) > 0).all()
        assert kept[-LATEST:].tolist() == list(range(len(sampled) - LATEST, len(sampled)))
        assert sampled[:-LATEST].min() in sampled[kept]
    assert retained(MINUTES[:500], 500).tolist() == list(range(500))


def test_a_dense_spell_does_not_push_out_the_sparse_years():
    daily = np.arange(400) * 1440 * MINUTES[1]
    kept = retained(np.concatenate([daily, daily[-1] + MINUTES[1:]]), 500)
    assert np.count_nonzero(kept < 400) > 250  # most of the store


def test_thinning_favours_no_time_of_day():
    kept = retained(MINUTES[:3000] * 180, 500)[:-LATEST]  # eight a day
    assert np.bincount(kept % 8).max() < 0.2 * len(kept)


def test_rare_conditions_are_kept_more_closely():
    rows = np.random.default_rng(0).standard_normal((3000, 2, 3))
    rows[1000:1060] *= 5
    plain, informed = (retained(MINUTES[:3000], 500, own) // 20 for own in (None, rows))
    assert np.isin(informed, [50, 51, 52]).sum() > 3 * np.isin(plain, [50, 51, 52]).sum()


@pytest.fixture(scope="module")
def analysed(plant):
    """An analyser gives a result on every row until the split, and again after four days of lab results."""
    dense = plant.truth + 0.05 * np.random.default_rng(0).standard_normal(len(plant.truth))
    back = SPLIT + 96 * HOUR
    lab = pd.concat([dense[: SPLIT - HOUR / 4], plant.lab[plant.target][SPLIT : back - HOUR], dense[back:][:80]])
    plant = plant._replace(lab=lab.to_frame(plant.target))
    record = mts.read(plant.sensors, plant.lab)
    with pytest.MonkeyPatch.context() as patch:
        for module in "labs.store", "training_data":
            patch.setattr(f"mts_torch.sensor.{module}.CAPACITY", CAPACITY)
        sensor = mts.SoftSensor(plant.target, plant.lab_delay).fit(record, SPLIT)
        yield plant, record, sensor, sensor.predict(record)[SPLIT:]


def test_an_analyser_that_stops_leaves_a_better_sensor_than_the_lab_alone(analysed, estimates):
    plant, _, sensor, found = analysed
    assert sensor.state.labs.table.sampled.min() == plant.lab.index[0].value
    end = SPLIT + 96 * HOUR
    assert rmse(found[:end], plant.truth) < rmse(estimates[:end], plant.truth)


def test_a_stream_that_is_saved_on_the_way_agrees_with_predict(analysed, tmp_path):
    plant, _, sensor, expected = analysed
    live, middle = sensor.stream(), SPLIT + 100 * HOUR
    live.feed(mts.read(plant.sensors[:middle], plant.lab[: middle - HOUR * 2]))
    mts.save(live, tmp_path / "live.mts")
    live = mts.load(tmp_path / "live.mts")
    found = go_live(live, plant, middle + HOUR / 4, middle + 12 * HOUR)
    assert len(live.sensor.state.labs.table) < len(sensor.state.labs.table) + 50
    assert_same(found, expected[found.index[0] : found.index[-1]], 1e-7)


def test_no_result_is_learnt_twice_and_an_old_stored_one_can_be_withdrawn(analysed):
    plant, _, sensor, _ = analysed
    live, before = sensor.stream(), sensor.state.labs.table
    live.feed(mts.read(plant.sensors[:SPLIT], plant.lab[: SPLIT - 2 * HOUR]))
    assert live.sensor.state.labs.table.sampled.tolist() == before.sampled.tolist()
    live.withdraw(pd.Timestamp(before.sampled[5]))
    assert live.sensor.state.labs.table.sampled.tolist() == np.delete(before.sampled, 5).tolist()
