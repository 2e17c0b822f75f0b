import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.output import describe_fit
from mts_torch.errors import InputError
from mts_torch.export.frozen import FrozenSensor
from mts_torch.export.reduction import reduce_sensor
from mts_torch.sensor.backtest.explanation import explain
from mts_torch.sensor.progress import quiet
from mts_torch.sensor.training_data import prepare_training_data
from mts_torch.simulate.reactor import reactor, wander
from mts_torch.simulate.transport import shifted_by_hand, transport
from tests.plants import assert_same, go_live, rmse

ROW = pd.Timedelta("10min")
SPLIT = pd.Timestamp("2024-01-01") + 2000 * ROW


def record_of(plant):
    return mts.read(plant.sensors, plant.lab)


def fitted(plant, **options):
    return mts.SoftSensor(plant.target, plant.lab_delay, model="lssvm", **options).fit(record_of(plant), SPLIT)


def basis(plant, lent=None, **options):
    arguments = mts.SoftSensor(plant.target, plant.lab_delay, **options).arguments()
    data = prepare_training_data(arguments, record_of(plant), None, lent or {}, torch.device("cpu"), quiet, 0)
    return data.config.basis


@pytest.fixture(scope="module")
def piped():
    return transport((400, 0), rows=2700)


@pytest.fixture(scope="module")
def late(piped):
    return fitted(piped)


@pytest.fixture(scope="module")
def issued(piped, late):
    return late.predict(record_of(piped))[SPLIT + ROW :]


def test_a_dead_time_of_400_rows_costs_little_more_than_a_shift_by_hand(piped, issued):
    by_hand = shifted_by_hand(piped, [400])
    best = rmse(fitted(by_hand).predict(record_of(by_hand))[SPLIT + ROW :], piped.truth)
    assert rmse(issued, piped.truth) <= 1.3 * best < 0.1


def test_it_is_named_and_reported(late, capsys):
    assert list(late.dead_times) == ["feed_1"]
    assert 392 <= late.dead_times["feed_1"] / ROW <= 400
    first, second = explain(late.snapshot().mixture, by_period=False)[:2]
    assert (first.dead_time / ROW.value, first.gain) == (pytest.approx(400, abs=3), pytest.approx(1, abs=0.1))
    assert second.dead_time < 3 * ROW.value
    describe_fit(late)
    assert "Found long dead times: feed_1 (2.7" in capsys.readouterr().out


def test_each_tag_gets_its_own_even_one_that_the_others_hide():
    found = basis(transport((400, 150, 700), rows=4000)).dead_rows
    assert found == pytest.approx({"feed_1": 396, "feed_2": 146, "feed_3": 692}, abs=6)


def test_weak_tags_share_the_dead_time_of_strong_ones():
    plant = reactor(35, period="15min")
    found = basis(plant._replace(sensors=plant.sensors.shift(-400)[:-400])).dead_rows
    acting = ["coolant_flow", "feed_flow", "reactor_temperature", "feed_strength"]
    assert found == pytest.approx(dict.fromkeys(acting, 396), abs=6)


def test_half_of_a_composites_period_is_no_dead_time(piped):
    means = piped.truth.rolling(48).mean().to_frame()[48::24] + np.random.default_rng(0).normal(0, 0.05, (111, 1))
    assert basis(piped._replace(lab=means), composite="8h").dead_rows == pytest.approx({"feed_1": 394}, abs=6)


def test_slow_and_periodic_tags_get_none_by_chance(piped):
    random, times = np.random.default_rng(0), piped.sensors.index
    cycle = np.arange(len(times)) / 23
    sensors = pd.DataFrame({f"slow_{n}": 50 + wander(random, len(times), 300) for n in range(15)}, times)
    walk = pd.DataFrame({"y": random.normal(size=len(times)).cumsum() / 30 + np.sin(cycle + 2)}, times)
    assert not basis(piped._replace(sensors=sensors.assign(daily=50 + np.sin(cycle)), lab=walk[::12])).dead_rows


def test_a_saved_stream_and_a_short_export_need_only_the_present_rows(piped, late, issued, tmp_path):
    live, middle = late.stream(), SPLIT + 30 * ROW
    assert_same(go_live(live, piped, SPLIT + ROW, middle), issued[:middle])
    mts.save(live, tmp_path / "live.mts")
    export = mts.read(piped.sensors[middle + ROW :], piped.lab[middle - 6 * ROW :])
    assert_same(mts.load(tmp_path / "live.mts").feed(export), issued[middle + ROW :])


def test_a_shutdown_shows_at_once_and_a_dead_tag_when_it_acts(piped, late):
    sensors = piped.sensors.copy()
    sensors.iloc[2020:2040] = 0.0
    sensors.iloc[2100:2150, 0] = np.nan
    estimates = late.predict(record_of(piped._replace(sensors=sensors)))
    assert estimates["reason"].iloc[2020:2040].str.startswith("unit down").all()
    assert (estimates["status"].iloc[2110:2150] == "good").all()
    assert estimates["reason"].iloc[2510:2540].str.contains("no valid reading: feed_1").all()


def test_datasets_and_the_offer_have_the_same_shifted_windows(piped, late):
    dataset, state = mts.LagDataset(record_of(piped), piped.target, piped.lab_delay, SPLIT), late.state
    stored, statistics = state.labs.table, state.config.statistics
    assert dataset.dead_times[0] == late.dead_times["feed_1"]
    np.testing.assert_allclose(dataset[:][0].flip(1)[-50:], stored.lag_features[-50:], atol=1e-5)
    for offered in state.inputs.offered.noted, state.inputs.offered.lag_features:
        features = (offered(stored.sampled[-50:]) - statistics.centre) / statistics.scale
        np.testing.assert_allclose(features[:, :8], stored.lag_features[-50:, :8], atol=0.01)


def test_both_exports_go_back_by_the_dead_time_themselves(piped, late):
    frozen, inputs = FrozenSensor(late), late.state.inputs
    history = torch.tensor(piped.sensors[late.tags][:SPLIT].to_numpy()[None, -frozen.rows :])
    live = inputs.samples(np.array([SPLIT.value])).lag_features
    np.testing.assert_allclose(frozen.module.inputs(history)[0], live, atol=1e-9)
    formula = reduce_sensor(frozen, "linear", None)
    unbiased = formula.run(lambda column: piped.sensors.to_numpy()[:, column], np.arange(2000, 2700))
    assert np.std(unbiased - piped.truth.to_numpy()[2000:]) < 0.1


def test_a_unit_with_a_short_record_takes_its_sisters(piped):
    short = piped._replace(sensors=piped.sensors[:900], lab=piped.lab[:50])
    assert basis(short, {"feed_1": 398 * ROW.value, "feed_2": 0}).dead_rows == {"feed_1": 398}


def test_the_longest_lag_caps_dead_times_and_windows(piped):
    capped = basis(piped, longest_lag="2h")
    assert (capped.dead_rows, capped.responses().shape[1]) == ({}, 13)
    assert list(basis(piped, longest_lag="3D").dead_rows) == ["feed_1"]


def test_a_longest_lag_of_zero_leaves_the_present_row(piped):
    sensor = fitted(piped, longest_lag=0)
    assert sensor.state.config.basis.window_count == 1
    assert np.isfinite(sensor.predict(record_of(piped))["estimate"]).all()


@pytest.mark.parametrize("wrong", [400, "-2h", "long"])
def test_a_longest_lag_must_be_a_duration(wrong):
    with pytest.raises(InputError, match=r"longest_lag: .* is not a duration"):
        mts.SoftSensor("y", "1h", longest_lag=wrong)
