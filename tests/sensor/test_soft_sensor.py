import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mts_torch as mts
from mts_torch.simulate.reactor import reactor, wander
from mts_torch.simulate.refinery import USEFUL_TAG, refinery
from tests.devices import needs_cuda, strict_devices
from tests.plants import HOUR, NUMBERS, SPLIT, assert_same, rmse, run, small_plant


def test_beats_what_plants_run_today_and_covers_the_truth(plant, backtest):
    assert backtest.metrics["rmse"] < 0.5 * min(backtest.metrics["baselines"].values())
    estimates = backtest.estimates
    assert 0.83 < plant.truth[SPLIT:].between(estimates["lower"], estimates["upper"]).mean() < 0.995
    assert (estimates["status"] == "good").mean() > 0.9


def test_learns_the_dead_time_the_gain_signs_and_the_idle_tags(backtest):
    inputs = {effect.tag: effect for effect in backtest.inputs}
    temperature = inputs["reactor_temperature"]
    assert 30 <= temperature.main_lag / 60e9 <= 80
    assert abs(temperature.response[0]) < 0.15 * abs(temperature.gain)
    assert temperature.gain < 0 < inputs["feed_flow"].gain
    assert sum(inputs[tag].importance for tag in inputs.keys() & {"agitator_current", "ambient_temperature"}) < 0.01


@settings(max_examples=8)
@given(minutes=st.integers(0, 8 * 24 * 60), seed=st.integers(0, 99), cut=st.booleans())
def test_what_became_known_after_t_changes_no_estimate_up_to_t(plant, estimates, minutes, seed, cut):
    t, generator = SPLIT + pd.Timedelta(minutes=minutes), np.random.default_rng(seed)
    sensors, lab = plant.sensors.copy(), plant.lab.copy()
    later_rows, later_labs = sensors.index > t, lab.index + 2 * HOUR > t
    sensors[later_rows] *= generator.choice([0, 1, 1.3, 1e6, np.nan], sensors[later_rows].shape)
    lab[later_labs] += generator.normal(0, 20, lab[later_labs].shape)
    if cut:
        sensors, lab = sensors[~later_rows], lab[~later_labs]
    assert_same(run(plant._replace(sensors=sensors, lab=lab)).estimates[:t], estimates[:t], 1e-12)


def test_a_lab_result_counts_from_the_moment_it_is_known(plant, sensor, estimates):
    lab, sampled = plant.lab.copy(), plant.lab[SPLIT:].index[5]
    lab.loc[sampled] += 0.3
    change = (sensor.predict(mts.read(plant.sensors, lab))[SPLIT:]["estimate"] - estimates["estimate"]).abs()
    assert change.index[change > 1e-9][0] == sampled + 2 * HOUR


def test_fit_then_predict_is_the_backtest_and_leaves_the_model_alone(plant, record, sensor, estimates, backtest):
    assert_same(backtest.estimates, estimates, 0)
    again = sensor.predict(record)
    assert_same(again[SPLIT:], estimates, 0)
    assert list(again.index) == list(plant.sensors.index)
    earlier = again[again.index < SPLIT]
    assert set(earlier["status"]) == {"training"}
    assert rmse(earlier[100:], plant.truth) < 0.3 * plant.truth.std()


def test_predict_needs_only_the_new_rows(plant, sensor, estimates):
    assert_same(sensor.predict(mts.read(plant.sensors[SPLIT:], plant.lab[SPLIT - 2 * HOUR :])), estimates)


def test_predict_without_lab_results_says_so_in_time(plant, sensor):
    estimates = sensor.predict(mts.read(plant.sensors[SPLIT:]))
    assert estimates["status"].iloc[0] == "good"
    assert estimates["reason"].iloc[-1] == "no lab result for too long"
    assert rmse(estimates, plant.truth) < 0.5 * plant.truth.std()


def test_chunk_size_changes_nothing(monkeypatch, plant, estimates):
    monkeypatch.setattr("mts_torch.sensor.arrivals.CHUNK_VALUES", 1000)
    assert_same(run(plant).estimates, estimates)


def test_units_offsets_and_column_order_change_nothing(plant, estimates):
    sensors = (plant.sensors * [1e-9, 1, 1e4, 1.8, 1, 1] + [0, 101_325, 0, 32, 0, 0]).iloc[:, ::-1]
    other = run(plant._replace(sensors=sensors, lab=plant.lab * 1e4 + 7), model="lssvm").estimates
    np.testing.assert_allclose((other[NUMBERS] - 7) / 1e4, run(plant, model="lssvm").estimates[NUMBERS], atol=2e-3)


def test_a_refit_forgets_the_last_fit_and_no_global_state_changes(plant, record, estimates):
    other = small_plant(seed=1)
    sensor, before = mts.SoftSensor(plant.target, "2h"), torch.get_rng_state()
    sensor.fit(mts.read(other.sensors, other.lab)).fit(record, SPLIT)
    assert_same(sensor.float().predict(record)[SPLIT:], estimates, 0)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("model", ["lssvm", "fuzzy", "ensemble"])
def test_each_method_works_alone(plant, model):
    result = run(plant, model=model)
    assert result.metrics["rmse"] < 0.6 * result.metrics["baselines"]["linear"]
    assert result.metrics["members"].get(model, 1) == 1
    assert ("fuzzy" in result.metrics["members"]) == (model == "fuzzy")


def test_inputs_are_those_named(plant):
    result = run(plant, inputs=["Reactor_Temperature ", "ambient_temperature"])
    assert result.sensor.tags == ["reactor_temperature", "ambient_temperature"]
    assert "feed_flow" not in run(plant, exclude_tags=["feed_flow"], model="lssvm").sensor.tags


def test_tags_that_say_nothing_do_no_harm(plant):
    ratios = []
    for seed in range(3):
        lab = plant.lab * 0 + np.random.default_rng(seed).normal(50, 1, plant.lab.shape)
        result = run(plant._replace(lab=lab))
        ratios.append(result.metrics["rmse"] / result.metrics["baselines"]["mean_lab"])
    assert np.mean(ratios) < 1.06


def test_constant_tags_leave_the_lab_alone(plant):
    result = run(plant._replace(sensors=plant.sensors * 0 + 14.62))
    assert result.inputs == []
    assert result.metrics["rmse"] < result.metrics["baselines"]["last_lab"]


def test_few_results_find_the_one_useful_tag_among_45():
    plant = refinery(seed=20)
    split = plant.sensors.index[len(plant.sensors) // 2]
    free, told = run(plant, split), run(plant, split, inputs=[USEFUL_TAG])
    assert free.inputs[0].tag == USEFUL_TAG
    assert rmse(free.estimates, plant.truth) < 1.15 * rmse(told.estimates, plant.truth)
    running = plant.truth[split:].notna()
    assert (free.estimates["status"][running] == "good").mean() > 0.8
    stopped = plant.sensors["flow_0"].rolling(2).max()[split:] == 0  # on the first row nothing has cooled yet
    assert free.estimates["reason"][stopped].str.startswith("unit down").all()


def test_few_results_at_the_start_are_made_up_for(plant, estimates):
    early = run(plant, plant.lab.index[14]).estimates
    assert rmse(early[SPLIT:], plant.truth) < 1.4 * rmse(estimates, plant.truth)


def test_old_results_leave_and_a_resumed_run_agrees(monkeypatch, plant, record):
    monkeypatch.setattr("mts_torch.sensor.labs.store.CAPACITY", 40)
    monkeypatch.setattr("mts_torch.sensor.labs.store.SLACK", 4)
    sensor = mts.SoftSensor(plant.target, "2h").fit(record, SPLIT)
    live, middle = sensor.stream(), SPLIT + 100 * HOUR
    live.feed(mts.read(plant.sensors[:middle], plant.lab[:middle]))
    assert len(live.sensor.state.labs.table) < 44
    assert_same(live.sensor.predict(record)[middle:], sensor.predict(record)[middle:])


def test_a_sister_unit_helps_and_a_stranger_does_no_harm():
    sister = reactor(60, seed=100)
    stranger = sister._replace(lab=sister.sensors.loc[sister.lab.index, ["agitator_current"]].add_prefix("lab_") ** 2)
    references = [mts.SoftSensor(p.target, "2h").fit(mts.read(p.sensors, p.lab)) for p in (sister, stranger)]
    errors = [
        [rmse(run(unit, unit.lab.index[19] + 2 * HOUR, other).estimates, unit.truth) for other in (None, *references)]
        for unit in (reactor(7, activity=0.8, seed=seed) for seed in range(3))
    ]
    alone, helped, misled = np.mean(errors, axis=0)
    assert helped < 0.75 * alone
    assert misled < 1.05 * alone


def test_a_reference_with_other_inputs_is_refused(plant, sensor):
    with pytest.raises(mts.InputError, match="reference reads 'reactor_temperature'"):
        run(plant._replace(sensors=plant.sensors.drop(columns="reactor_temperature")), reference=sensor)


def test_rules_are_in_plant_units(sensor):
    rules = sensor.rules()
    column = next(place for place, name in enumerate(rules.inputs) if name.startswith("reactor_temperature"))
    assert all(70 < rule.centres[column] < 100 for rule in rules.rules)
    assert "THEN unconverted =" in rules


def test_another_result_of_the_same_sample_is_as_late_as_the_target(plant):
    lab = plant.lab.assign(twin=plant.lab[plant.target] * 2)
    for record in (mts.read(plant.sensors, lab), mts.read(plant.sensors.join(lab))):
        sensor = mts.SoftSensor(plant.target, "2h", model="lssvm").fit(record, SPLIT)
        assert dict(zip(sensor.tags, sensor.state.config.delays, strict=True))["twin"] == 2 * HOUR.value
        assert sensor.state.config.delays.count(0) == 6


def test_a_delayed_tag_is_not_used_early(plant):
    sensors, t = plant.sensors.copy(), SPLIT + 30 * HOUR
    sensors.loc[t:, "reactor_temperature"] += 2
    a, b = (run(p, delays={"reactor_temperature": "1h"}).estimates for p in (plant, plant._replace(sensors=sensors)))
    assert (a["estimate"] - b["estimate"]).abs().gt(1e-12).idxmax() == t + HOUR


def test_with_no_delay_a_result_does_not_score_itself(plant):
    lab = plant.lab * 0 + np.random.default_rng(0).normal(size=plant.lab.shape).cumsum(0)
    result = run(plant._replace(lab=lab), lab_delay=0, model="lssvm")
    assert result.metrics["rmse"] > 0.7
    assert result.metrics["baselines"]["last_lab"] == pytest.approx(
        np.sqrt((lab.diff()[SPLIT:] ** 2).mean().item()), 0.05
    )


def test_zones_are_kept_and_not_mixed(plant, sensor, estimates):
    zoned = mts.read(*(frame.tz_localize("Asia/Tokyo") for frame in plant[:2]))
    own = mts.SoftSensor(plant.target, "2h").fit(zoned, SPLIT).predict(zoned)
    assert_same(own.tz_localize(None)[SPLIT:], estimates)
    with pytest.raises(mts.InputError, match="zone"):
        sensor.predict(zoned)


@pytest.mark.parametrize("model", ["auto", "ensemble"])
def test_every_tensor_is_made_on_the_models_device(plant, record, sensor, tmp_path, model):
    unwatched = sensor if model == "auto" else mts.SoftSensor(plant.target, "2h", model=model).fit(record, SPLIT)
    expected = unwatched.predict(record)
    with strict_devices():
        mts.save(mts.SoftSensor(plant.target, "2h", model=model).fit(record, SPLIT), tmp_path / "model.mts")
        assert_same(mts.load(tmp_path / "model.mts").predict(record), expected, 1e-6)


def test_the_host_reads_no_number_row_by_row(plant, sensor):
    with strict_devices() as watch:
        sensor.predict(mts.read(plant.sensors))
    assert watch.host_reads < 20


@needs_cuda
def test_cuda_matches_the_cpu(plant, record, estimates, tmp_path):
    sensor = mts.SoftSensor(plant.target, "2h", device="cuda").fit(record, SPLIT)
    np.testing.assert_allclose(sensor.predict(record)[SPLIT:][NUMBERS], estimates[NUMBERS], atol=1e-2)
    mts.save(sensor, tmp_path / "model.mts")
    assert_same(mts.load(tmp_path / "model.mts").predict(record), sensor.predict(record), 1e-4)


def test_a_new_process_predicts_the_same_without_lightning(plant, sensor, estimates, tmp_path):
    mts.save(sensor, tmp_path / "model.mts")
    plant.sensors.join(plant.lab).to_parquet(tmp_path / "data.parquet")
    script = """
import sys, mts_torch as mts
mts.load("model.mts").predict(mts.read("data.parquet")).to_parquet("out.parquet")
assert "lightning" not in sys.modules and "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_same(pd.read_parquet(tmp_path / "out.parquet")[SPLIT:], estimates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lab_delay": 2}, "with a unit"),
        ({"lab_delay": "-1h"}, "not a duration"),
        ({"lab_delay": None}, "--lab-delay"),
        ({"model": "forest"}, "no model 'forest'"),
        ({"inputs": ["unconverted"]}, "is the target"),
        ({"inputs": ["feed"]}, "feed_flow"),
        ({"limits": (5, 1)}, "lower first"),
        ({"gain_signs": {"feed_flow": "up"}}, "Use \\+ or -"),
        ({"exclude_periods": [("2024-01-05", "2024-01-02")]}, "ends before"),
        ({"exclude_periods": ["2024-01-05"]}, "pairs"),
        ({"running": "feed_flow > 1000"}, "unit was down"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"lab_delay": "100000D"}, "ten years"),
        ({"inputs": ["feed_flow"], "exclude_tags": ["feed_flow"]}, "both an input and excluded"),
    ],
)
def test_bad_options_name_their_cause(plant, options, message):
    with pytest.raises(mts.InputError, match=message):
        run(plant, **options)


def test_an_unfitted_sensor_and_a_constant_target_are_refused(plant, record):
    with pytest.raises(mts.InputError, match="not fitted"):
        mts.SoftSensor(plant.target, 0).predict(record)
    with pytest.raises(mts.InputError, match="nothing to learn"):
        run(plant._replace(lab=plant.lab * 0 + 3))


def test_with_no_delay_another_analysis_does_not_explain_its_own_sample(plant):
    twin = plant._replace(lab=plant.lab.assign(twin=2 * plant.lab[plant.target]))
    errors = [rmse(run(each, lab_delay=0).estimates, plant.truth) for each in (twin, plant)]
    assert errors[0] < 1.2 * errors[1]


@pytest.mark.parametrize("curve", [lambda a, c: c**2, lambda a, c: a * c])
def test_a_tag_that_acts_only_nonlinearly_is_found_among_many(plant, curve):
    generator, clock = np.random.default_rng(0), plant.sensors.index
    sensors = pd.DataFrame({f"tag_{i}": wander(generator, len(clock), 6) for i in range(60)}, clock)
    truth = sensors["tag_0"] + 0.4 * curve(sensors["tag_0"], sensors["tag_59"])
    lab = (truth[plant.lab.index] + generator.normal(0, 0.05, len(plant.lab))).to_frame(plant.target)
    result = run(plant._replace(sensors=sensors, lab=lab))
    assert {effect.tag for effect in result.inputs[:2]} == {"tag_0", "tag_59"}


def test_a_sister_with_offset_sensors_still_helps():
    sister, unit = reactor(60, seed=100), reactor(7, activity=0.8, seed=1)
    reference = mts.SoftSensor(sister.target, "2h").fit(mts.read(sister.sensors + 6 * sister.sensors.std(), sister.lab))
    alone, helped = (run(unit, unit.lab.index[19] + 2 * HOUR, other).estimates for other in (None, reference))
    assert rmse(helped, unit.truth) < 0.75 * rmse(alone, unit.truth)


def test_output_is_in_the_models_named_zone(plant):
    sensors, lab = (frame.tz_localize("US/Eastern") for frame in plant[:2])
    sensor = mts.SoftSensor(plant.target, "2h", model="lssvm").fit(mts.read(sensors, lab), SPLIT)
    assert str(sensor.predict(mts.read(sensors.tz_convert("UTC"))).index.tz) == "US/Eastern"
