import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.sensor.inputs.condition import holds, parse_condition
from mts_torch.simulate.reactor import wander
from mts_torch.simulate.refinery import USEFUL_TAG, refinery
from tests.plants import HOUR, NUMBERS, SPLIT, assert_same, rmse, run

KEY = "reactor_temperature"
LATER = SPLIT + 50 * HOUR


def test_mistyped_results_are_held_back(plant, estimates):
    lab, rows = plant.lab.copy(), [10, 41, 42, 80, 101]
    lab.iloc[rows] *= np.array([[10], [10], [0.1], [1e9], [10]])
    result = run(plant._replace(lab=lab))
    assert list(result.held_back.index) == list(lab.index[rows])
    assert rmse(result.estimates, plant.truth) < 1.2 * rmse(estimates, plant.truth)


def test_several_results_on_one_side_are_a_shift(plant, estimates):
    lab, first = plant.lab.copy(), plant.lab[LATER:].index[0]
    lab[first:] += 6
    result, settled = run(plant._replace(lab=lab)), lab[first:].index[4]
    assert rmse(result.estimates[settled:], plant.truth + 6) < 1.4 * rmse(estimates[settled:], plant.truth)
    assert result.held_back.empty
    assert result.estimates["reason"].str.endswith("the latest lab results are held back").any()


def test_spikes_are_missing_readings(plant):
    draws = np.random.default_rng(0).random(plant.sensors.shape)
    spiky = plant.sensors.mask(draws < 0.004, 1e6).mask(draws > 0.996, -5.7e31).mask(abs(draws - 0.5) < 0.001, 900)
    gappy = plant.sensors.where(spiky == plant.sensors)
    errors = [rmse(run(plant._replace(sensors=table)).estimates, plant.truth) for table in (spiky, gappy)]
    assert errors[0] < 1.03 * errors[1]


@pytest.mark.parametrize("running", [None, "feed_flow > 50"])
def test_a_shutdown_is_bad_sensor_free_and_harmless(plant, estimates, running):
    sensors, lab, truth = (part.copy() for part in plant[:3])
    for start in (SPLIT - 150 * HOUR, LATER):
        period = slice(start, start + 12 * HOUR)
        sensors.loc[period], lab.loc[period], truth.loc[period] = [0, 0, 0, 16, 0, 12], 0, np.nan
    result = run(plant._replace(sensors=sensors, lab=lab), running=running)
    down = result.estimates[period]
    assert set(down["status"]) == {"bad"}
    assert down["estimate"].between(plant.truth.quantile(0.05), plant.truth.quantile(0.95)).all()
    assert [(row.start, row.end) for row in result.masked.itertuples()] == [(period.start, period.stop)]
    assert set(lab.index[lab[plant.target] == 0]) <= set(result.held_back.index)
    assert result.estimates["reason"][period.stop :].iloc[1].endswith("restarting after a shutdown or a gap")
    later = period.stop + 4 * HOUR
    assert rmse(result.estimates[later:], truth) < 1.25 * rmse(estimates[later:], truth)


def test_a_deep_upset_is_not_a_shutdown(plant):
    sensors = (plant.sensors - plant.sensors.min()) / (plant.sensors.max() - plant.sensors.min()) * 0.3 + 0.55
    sensors[LATER : LATER + 3 * HOUR] = sensors[LATER : LATER + 3 * HOUR] * 0.25
    assert run(plant._replace(sensors=sensors)).masked.empty


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "no valid reading"), (0.0, "no valid reading"), (85.0, "frozen")]
)
def test_a_dead_key_sensor_is_named_and_widens_the_interval(plant, sensor, estimates, value, cause):
    sensors = plant.sensors.copy()
    sensors.loc[LATER:, KEY] = value
    rows = sensor.predict(mts.read(sensors, plant.lab))[LATER + 4 * HOUR :]
    assert "good" not in set(rows["status"])
    assert rows["reason"].str.contains(f"{cause}: {KEY}").all()
    assert plant.truth[rows.index].between(rows["lower"], rows["upper"]).mean() > 0.8
    assert rmse(rows, plant.truth) < plant.truth.std()


def test_a_key_tag_that_moved_during_an_outage_is_not_good_until_its_windows_have_settled(plant, sensor):
    sensors = plant.sensors.copy()
    moves = sensors[KEY].diff(24).abs()[LATER:]
    back = moves.iloc[:-100].idxmax()
    sensors.loc[back - 6 * HOUR + pd.Timedelta("1min") : back - pd.Timedelta("1min"), KEY] = np.nan
    rows = sensor.predict(mts.read(sensors, plant.lab))[back : back + 8 * HOUR]
    assert rows["reason"].iloc[0] == f"back after an outage: {KEY}"
    assert rows["status"].iloc[[0, -1]].tolist() == ["uncertain", "good"]
    misses = (rows["estimate"] - plant.truth[rows.index]).abs() / (rows["upper"] - rows["estimate"])
    assert misses.max() < 2


def test_a_dead_idle_sensor_is_no_alarm(plant, sensor):
    sensors = plant.sensors.copy()
    sensors.loc[LATER:, "agitator_current"] = np.nan
    assert (sensor.predict(mts.read(sensors, plant.lab))[LATER:]["status"] == "good").mean() > 0.9


def test_a_controlled_tag_that_moves_143_deviations_has_a_bounded_pull(plant, estimates):
    noise = np.random.default_rng(0).normal(0, 0.007, len(plant.sensors))
    sensors = plant.sensors.assign(controlled=27 + noise - (plant.sensors.index >= LATER))
    moved = run(plant._replace(sensors=sensors)).estimates
    assert rmse(moved, plant.truth) < 1.3 * rmse(estimates, plant.truth)


def test_real_drift_is_followed_far_outside_the_training_range(plant):
    clock, generator = plant.sensors.index, np.random.default_rng(0)
    x = wander(generator, len(clock), 8) + np.maximum((clock - SPLIT) / HOUR, 0).to_numpy() / 6
    sensors, truth = pd.DataFrame({"x": 100 + x}, clock), pd.Series(2 * x, clock)
    lab = (truth[plant.lab.index] + generator.normal(0, 0.1, len(plant.lab))).to_frame(plant.target)
    assert rmse(run(plant._replace(sensors=sensors, lab=lab)).estimates, truth) < 0.4


def test_a_key_tag_far_out_of_range_is_named(plant, sensor):
    sensors = plant.sensors.copy()
    sensors.loc[LATER : LATER + HOUR, KEY] += 25
    reason = sensor.predict(mts.read(sensors, plant.lab))["reason"][LATER + HOUR]
    assert reason == f"faulty, reads high: {KEY}; outside the known range: {KEY}"


def test_excluded_periods_teach_nothing(plant):
    periods = [(SPLIT - 90 * HOUR, SPLIT - 60 * HOUR), (LATER, LATER + 20 * HOUR)]
    sensors, lab = plant.sensors.copy(), plant.lab.copy()
    for start, end in periods:
        sensors[start:end] += 3
        lab[start:end] += 0.5
    results = [run(p, exclude_periods=periods) for p in (plant, plant._replace(sensors=sensors, lab=lab))]
    assert_same(results[0].estimates, results[1].estimates, 1e-6)
    assert set(results[0].estimates["reason"][LATER : LATER + 20 * HOUR]) == {"excluded period"}


def test_physical_limits_bound_estimates_and_refuse_results(plant):
    result = run(plant, limits=(None, 8.5))
    assert result.estimates[NUMBERS].max().tolist() == [8.5] * 3
    beyond = plant.lab.index[plant.lab[plant.target] > 8.5]
    assert beyond[-1] + 2 * HOUR > plant.sensors.index[-1]  # one that is reported after the last row is screened too
    assert list(result.held_back.index) == list(beyond)


@pytest.mark.parametrize(("sign", "holds_back"), [("+", True), ("-", False)])
def test_a_gain_never_takes_the_wrong_sign(plant, sign, holds_back):
    sensor = run(plant, gain_signs={KEY: sign}).sensor
    hotter = plant.sensors.assign(**{KEY: plant.sensors[KEY] + 1})
    base, changed = (sensor.predict(mts.read(table[SPLIT:]))["estimate"] for table in (plant.sensors, hotter))
    change = (changed - base)[SPLIT + 120 * HOUR :]
    assert change.min() > -1e-5 if holds_back else change.max() < -0.1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("feed > 50", [False, True, True, True]),
        ("feed>=6e1 AND top and side < -1.5", [False, True, False, False]),
        ("feed < 50 or 'top and side' != 0 and feed == 70", [True, False, False, True]),
    ],
)
def test_running_conditions(text, expected):
    readings = np.array([[10, 0], [60, -2], [60, 0], [70, 3]], float)
    assert holds(parse_condition(text), ["feed", "top and side"], readings).tolist() == expected


@pytest.mark.parametrize("text", ["", "feed", "feed > fast", "feed > 5 and", "feed = 5", "print(1)", "feed > 5 + 1"])
def test_unreadable_conditions(text):
    with pytest.raises(mts.InputError, match="running condition"):
        parse_condition(text)


@pytest.mark.parametrize("factors", [[10, 100, 10], "replicates"])
def test_wrong_results_that_disagree_or_share_a_sample_are_no_shift(plant, estimates, factors):
    lab, first = plant.lab.copy(), len(plant.lab[:LATER])
    if factors == "replicates":
        lab = pd.concat([lab.drop(lab.index[first]), *(lab.iloc[[first]] * 10 + noise for noise in (0, 0.1, 0.2))])
    else:
        lab.iloc[first : first + 3, 0] *= factors
    result = run(plant._replace(lab=lab.sort_index()))
    assert len(result.held_back) == 3
    assert rmse(result.estimates, plant.truth) < 1.15 * rmse(estimates, plant.truth)


@pytest.mark.parametrize("results_before_the_split", [35, 8])
def test_a_shift_in_the_training_span_is_found(plant, estimates, results_before_the_split):
    lab = plant.lab.copy()
    lab[lab[:SPLIT].index[-results_before_the_split] :] += 6
    assert rmse(run(plant._replace(lab=lab)).estimates, plant.truth + 6) < 1.2 * rmse(estimates, plant.truth)


def test_results_above_a_detection_limit_are_believed(plant):
    lab = plant.lab.clip(lower=plant.lab.quantile(0.85).item())
    assert run(plant._replace(lab=lab)).held_back.empty


def test_a_shutdown_that_few_tags_show_is_found_and_stretches_no_range():
    plant = refinery(seed=21)
    steady = plant.sensors.filter(regex=r"^(temperature|flow)_([2-9]|1\d)$")
    generator = np.random.default_rng(0)
    sensors = plant.sensors.assign(**{tag: 100 + 3 * wander(generator, len(steady), 50) for tag in steady})
    result = run(plant._replace(sensors=sensors), sensors.index[len(sensors) // 2])
    statistics = result.sensor.state.config.statistics
    assert len(result.masked) == 2
    assert statistics.low[statistics.tags.index(USEFUL_TAG)] > sensors[USEFUL_TAG].median() - 15
    assert result.estimates["estimate"].between(10, 110).all()


def test_spare_pumps_that_are_off_while_the_lab_samples_are_no_shutdown(plant):
    generator, rows = np.random.default_rng(0), len(plant.sensors)
    others = {f"other_{i}": 100 + wander(generator, rows, 20) for i in range(12)}
    pump = {f"pump_{i}": (50 + generator.normal(size=rows)) * (np.arange(rows) % 400 > 100) for i in range(3)}
    assert run(plant._replace(sensors=plant.sensors.assign(**others, **pump))).masked.empty


def test_a_gap_in_the_rows_is_not_scored_and_its_end_is_uncertain(plant, backtest):
    gap = plant.sensors[LATER : LATER + 20 * HOUR].index
    result = run(plant._replace(sensors=plant.sensors.drop(gap)))
    assert result.comparison[LATER + 2 * HOUR : gap[-1]].empty
    assert result.estimates["reason"][gap[-1] :].iloc[0] == "restarting after a shutdown or a gap"
    assert result.metrics["rmse"] < 1.2 * backtest.metrics["rmse"]


@pytest.mark.parametrize(("left", "starts"), [(0.25, [LATER]), (0, [SPLIT - 150 * HOUR, LATER])])
def test_one_section_that_is_turned_down_while_the_lab_samples_is_no_shutdown(plant, left, starts):
    noise = np.random.default_rng(0).standard_normal((2, len(plant.sensors)))
    sensors = plant.sensors.assign(air=70 + noise[0] / 2, gas=30 + noise[1] / 5)
    for start in starts:
        sensors.loc[start : start + 40 * HOUR, ["air", "gas"]] *= [0.25, left]
    result = run(plant._replace(sensors=sensors))
    assert result.masked.empty
    assert result.held_back.empty


def test_the_estimate_does_not_jump_as_the_unit_stops(plant, sensor, estimates):
    start = estimates["estimate"][LATER:].idxmax()
    sensors = plant.sensors.copy()
    sensors[start:] = 0.0
    stopped = sensor.predict(mts.read(sensors, plant.lab))
    assert stopped["status"][start] == "bad"
    assert abs(stopped["estimate"][start] - plant.truth[start]) < 0.5 * plant.truth.std()


def test_a_shift_that_was_missed_as_it_came_is_found_at_the_next_tuning(plant, sensor, monkeypatch):
    monkeypatch.setattr("mts_torch.sensor.labs.outliers.shift_start", lambda *_: None)
    lab, live = plant.lab.copy(), sensor.stream()
    lab[LATER:] += 1.2
    live.feed(mts.read(plant.sensors, lab))
    labs = live.sensor.state.labs.table
    assert labs.sampled[labs.shift_variance > 0].min() == lab[LATER:].index[0].value
