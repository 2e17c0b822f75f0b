import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.sensor.arrivals import LabResult
from mts_torch.sensor.backtest.baselines import NAMES
from mts_torch.sensor.backtest.comparison import compare_fitted
from mts_torch.sensor.backtest.repeatability import repeatability
from mts_torch.sensor.backtest.scores import alarms
from mts_torch.sensor.backtest.unchecked import unchecked_conditions
from tests.plants import HOUR, SPLIT, run, small_plant

HIGH = 7.5


@pytest.fixture(scope="module")
def result(plant):
    return run(plant, spec=(None, HIGH))


def test_a_good_sensor_is_better_and_the_figures_are_strict_json(result, plant):
    metrics = json.loads(json.dumps(result.metrics, allow_nan=False))
    assert metrics == result.metrics
    assert metrics["verdict"] == result.verdict == "better"
    assert metrics["judged"]["sensor_free"]["rmse"] == min(metrics["baselines"][name] for name in NAMES[:3])
    lab = plant.lab[plant.target][SPLIT:]
    broken, raised = lab > HIGH, result.estimates["estimate"][lab.index] > HIGH
    assert 5 < broken.sum() < len(lab) - 5
    counts = [(broken & raised).sum(), (broken & ~raised).sum(), (~broken & raised).sum()]
    assert list(metrics["alarms"]["estimate"].values()) == counts
    assert sum(row["results"] for row in metrics["by_status"].values()) == len(lab)


def test_useless_tags_are_not_called_better_though_the_sensor_alone_sees_through_typing_errors(plant):
    lab = plant.lab.copy()
    lab.iloc[[-40, -25, -10]] *= 10
    result = run(plant._replace(sensors=small_plant(seed=5).sensors, lab=lab), model="lssvm")
    believed = result.metrics["baselines_without_held_back"]
    assert result.metrics["rmse_without_held_back"] < 0.85 * min(believed.values())
    assert result.judgement.results == result.metrics["results"] - 3
    assert result.verdict != "better"
    assert result.judgement.sensor_free.ratio > 0.9


def test_the_main_input_keeps_its_sign_and_shows_its_dead_time(result):
    (temperature,) = (effect for effect in result.inputs if effect.tag == "reactor_temperature")
    assert temperature.gain < 0
    assert temperature.agreeing_periods == len(temperature.period_gains) > 3
    assert 30 <= temperature.dead_time / 60e9 <= 45


def test_a_gain_that_turns_shows_in_its_periods(plant):
    sensors = plant.sensors[["feed_flow"]]
    effect = (sensors["feed_flow"] - 120) * np.where(sensors.index < "2024-01-12", 1, -1)
    lab = (0.1 * effect[plant.lab.index] + plant.lab[plant.target] / 20).to_frame(plant.target)
    (flow,) = run(plant._replace(sensors=sensors, lab=lab), model="lssvm", inputs=["feed_flow"]).inputs
    gains = list(flow.period_gains.values())
    assert (gains[0], gains[-1]) == pytest.approx((0.1, -0.1), abs=0.04)


def test_the_growth_of_the_error_is_near_that_of_a_thinned_replay(result, plant):
    later, squares = plant.lab.index + 2 * HOUR > SPLIT, []
    for phase in (0, 2):
        lab = pd.concat([plant.lab[~later], plant.lab[later][phase::4]])
        estimates = result.sensor.predict(mts.read(plant.sensors, lab))["estimate"]
        squares.append(((estimates - result.judged["lab"]) ** 2).mean())
    assert 1 < result.error_growth[2] < result.error_growth[4] < result.error_growth[8]
    assert result.error_growth[4] == pytest.approx(np.sqrt(np.mean(squares)) / result.judgement.rmse, rel=0.15)


def test_conditions_without_a_sample_are_found(result, plant, record):
    config, clock = result.sensor.state.config, plant.sensors.index.as_unit("ns")
    heat, flow = plant.sensors["reactor_temperature"], plant.sensors["feed_flow"]
    inputs = [replace(effect, importance=0.5) for effect in result.inputs if effect.tag in (heat.name, flow.name)]

    def found(sampled):
        return unchecked_conditions(config, record, inputs, clock.asi8[sampled][::3], clock.asi8)

    assert found(heat.notna()) == ([], 0)
    (hot,), share = found(heat < 88)
    assert (hot.tags, hot.high, hot.low) == ((heat.name,), None, pytest.approx(88, abs=0.1))
    assert (heat > 90).mean() < hot.share == share < (heat > 88).mean()
    (middle,), _ = found(~flow.between(110, 130))
    assert (middle.low, middle.high) == pytest.approx((110, 130), abs=0.5)
    (corner,), _ = found((heat < 84) | (flow > 130))
    assert corner.kind == "combination"
    (hours, days), _ = found((clock.hour >= 6) & (clock.day_of_week < 5))
    assert (hours.when, hours.share, days.when) == ((0, 1, 2, 3, 4, 5), 0.25, (5, 6))


def test_replicates_measure_the_lab_and_without_them_it_is_bounded():
    generator = np.random.default_rng(0)
    values = (50 + np.sin(np.arange(300) / 3)[:, None] + 0.4 * generator.standard_normal((300, 2))).round(1)
    results = [LabResult(time, time, value) for time, pair in enumerate(values) for value in pair]
    assert repeatability(results, 1.0).std == pytest.approx(0.4, rel=0.1)
    single = repeatability(results[::2], 1.0)
    assert (single.std, single.repeats, single.at_least) == (None, 0, pytest.approx(0.1 / 12**0.5))
    assert 0.37 < single.at_most < 0.5
    assert repeatability(results[::2], 0.3).at_most == 0.3


def test_an_alarm_on_the_wrong_side_catches_nothing():
    rows = {"lab": [11, 11, -1, 5, 10], "estimate": [12, -2, 1, 11, 9], "off_spec": [0.9, 0.9, 0.3, 0.7, 0.1]}
    counts = alarms(pd.DataFrame(rows).assign(**dict.fromkeys(NAMES, 5)), (0, 10))
    assert counts.loc[["estimate", "warning", "linear"]].to_numpy().tolist() == [[1, 2, 2], [2, 1, 2], [0, 3, 0]]


def test_a_fitted_sensor_is_compared_on_later_files_alone(result, plant):
    later = compare_fitted(result.sensor, mts.read(plant.sensors[SPLIT:], plant.lab[SPLIT - 2 * HOUR :]))
    np.testing.assert_allclose(later["estimate"], result.comparison["estimate"])
    assert later[list(NAMES)].isna().all(axis=None)


def test_a_gain_that_is_pinned_has_no_sign_to_change(plant):
    result = run(plant, gain_signs={"reactor_temperature": "+"}, inputs=["reactor_temperature"], model="lssvm")
    assert [(effect.gain, effect.period_gains) for effect in result.inputs] == [(0, {})]


def test_the_wrong_kind_of_model_is_refused(record):
    sensor = mts.SoftSensor("unconverted", "2h")
    for model in (mts.LSSVM(), mts.SensorGroup([sensor])):
        with pytest.raises(mts.InputError, match="needs a SoftSensor"):
            mts.backtest(model, record)
    for sensors in (sensor, []):
        with pytest.raises(mts.InputError, match="list of sensors"):
            mts.SensorGroup(sensors)


def test_a_split_after_the_sensors_is_refused_though_other_analyses_go_on(plant):
    shorter = plant._replace(sensors=plant.sensors[: SPLIT - 9 * HOUR], lab=plant.lab.assign(other=plant.lab**2))
    with pytest.raises(mts.InputError, match="earlier --split"):
        run(shorter, model="lssvm")


def test_findings_that_are_first_read_after_a_pickle_are_the_same(result):
    unread = pickle.loads(pickle.dumps(replace(result)))
    assert "inputs" not in vars(unread)
    with torch.inference_mode():
        assert unread.metrics == result.metrics


def test_findings_are_the_same_after_the_user_has_rearranged_the_tables(plant):
    edited = run(plant, spec=(None, HIGH), model="lssvm")
    expected = replace(edited).metrics
    for table in edited.estimates, edited.comparison, edited.judged:
        table.reset_index(inplace=True)
        table.pop("estimate")
    assert edited.metrics == expected
