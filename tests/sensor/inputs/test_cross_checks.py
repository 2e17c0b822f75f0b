import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.sensor.inputs.faults import FaultThresholds, fit_detector
from mts_torch.sensor.replay import Replay
from mts_torch.simulate.reactor import Plant, lagged, wander
from tests.plants import HOUR, SPLIT, assert_same, go_live, played, rmse, run

KEY, LATER = "inlet", SPLIT + 50 * HOUR


@pytest.fixture(scope="module")
def plant():
    """Two hidden states drive six tags. The key one also has a share of its own, which the target follows."""
    generator, clock = np.random.default_rng(0), pd.date_range("2024-01-01", periods=96 * 30, freq="15min", name="time")
    load, heat, own = (wander(generator, len(clock), memory) for memory in (10, 14, 6))
    mixtures = {"power": (1, 0), "flow": (0.9, -0.4), "jacket": (0, 1), "outlet": (0.3, 0.9), "draft": (-0.7, 0.7)}
    tags = {KEY: 0.7 * load + 0.7 * heat + 0.15 * own} | {n: a * load + b * heat for n, (a, b) in mixtures.items()}
    sensors = 100 + pd.DataFrame(tags, clock) + generator.normal(0, [0.02] + [0.1] * 5, (len(clock), 6))
    truth = pd.Series(lagged(2 * tags[KEY], 2, 1), clock)
    lab = truth.iloc[generator.integers(10, 18, 160).cumsum()]
    return Plant(sensors, (lab + generator.normal(0, 0.1, len(lab))).to_frame("purity"), truth, "2h")


@pytest.fixture(scope="module")
def sensor(plant):
    return mts.SoftSensor(plant.target, plant.lab_delay).fit(mts.read(plant.sensors, plant.lab), SPLIT)


def changed(plant, change, tag=KEY):
    return plant._replace(sensors=plant.sensors.assign(**{tag: plant.sensors[tag] + change}))


def after(plant, start=LATER):
    return (plant.sensors.index >= start).astype(float)


def replayed(sensor, plant, without=None):
    state = sensor.copy().state
    if without:
        setattr(state.inputs._memory, without, None)
    return played(Replay(state), mts.read(plant.sensors, plant.lab))


def named(rows, text):
    return rows["reason"].str.contains(text).mean()


def test_a_healthy_plant_raises_no_alarm(plant, sensor):
    assert named(replayed(sensor, plant), "faulty") == 0


def test_a_dead_tag_is_filled_from_the_live_ones_and_the_interval_widens(plant, sensor):
    dead, soon = changed(plant, np.where(after(plant), np.nan, 0)), slice(LATER + 2 * HOUR, LATER + 40 * HOUR)
    rows, held, alive = (replayed(sensor, *how)[soon] for how in ((dead,), (dead, "imputer"), (plant,)))
    assert rmse(rows, plant.truth) < 0.35 * rmse(held, plant.truth)
    assert (rows["upper"] - rows["lower"] > alive["upper"] - alive["lower"]).all()
    assert plant.truth[soon].between(rows["lower"], rows["upper"]).mean() > 0.8
    assert set(rows["reason"]) == {f"no valid reading: {KEY}"}


@pytest.mark.parametrize(("bias", "reason"), [(1, "reads high"), (-2, "reads low"), (60, "reads high")])
def test_a_biased_tag_is_named_and_replaced_until_it_is_mended(plant, sensor, bias, reason):
    end = LATER + 150 * HOUR
    biased = changed(plant, bias * (after(plant) - after(plant, end)))
    rows, unchecked = replayed(sensor, biased), replayed(sensor, biased, "detector")
    assert named(rows[LATER:end], f"faulty, {reason}: {KEY}") > 0.95
    assert set(rows["status"][LATER + HOUR : LATER + 5 * HOUR]) == {"uncertain"}
    assert (
        rows["status"][LATER + 30 * HOUR : end] == "good"
    ).mean() > 0.8  # results have shown that the estimate holds
    assert named(rows[end + 7 * HOUR :], "faulty") == 0  # by then a later result is known
    assert rmse(rows[LATER:], plant.truth) < 0.5 * rmse(unchecked[LATER:], plant.truth)


def test_a_drifting_tag_is_named_and_left_to_the_bias(plant, sensor):
    drifting = changed(plant, 2.5 * after(plant).cumsum() / after(plant).sum())
    rows, unchecked = replayed(sensor, drifting), replayed(sensor, drifting, "detector")
    assert named(rows.tail(500), f"faulty, reads high: {KEY}") > 0.95
    assert rmse(rows, plant.truth) < 1.1 * rmse(unchecked, plant.truth)


def test_lab_results_clear_a_tag_that_is_right_after_all(plant, sensor):
    step = pd.Series(lagged(2.4 * after(plant), 2, 1), plant.truth.index)
    moved = changed(plant, 1.2 * after(plant))._replace(lab=plant.lab.add(step[plant.lab.index], axis=0))
    rows = replayed(sensor, moved)
    assert named(rows[LATER + HOUR : LATER + 3 * HOUR], "faulty") == 1
    doubted = rows[LATER + HOUR : LATER + 3 * HOUR]
    assert (doubted["upper"] - doubted["lower"] > 3).all()  # either reading may be right
    assert named(rows[LATER + 12 * HOUR :], "faulty") == 0
    assert rmse(rows[LATER + 12 * HOUR :], plant.truth + step) < 0.2


def test_live_and_batch_agree_through_faults_and_a_save(plant, sensor, tmp_path):
    start, middle, end = SPLIT + 3 * HOUR, SPLIT + 14 * HOUR, SPLIT + 30 * HOUR
    damaged = changed(changed(plant, 2 * after(plant, start)), np.where(after(plant, middle), np.nan, 0), "power")
    live = sensor.stream()
    first = go_live(live, damaged, SPLIT + HOUR / 4, middle)
    mts.save(live, tmp_path / "live.mts")
    rows = pd.concat([first, go_live(mts.load(tmp_path / "live.mts"), damaged, middle + HOUR / 4, end)])
    assert named(rows, "faulty") > 0.8
    assert_same(rows, sensor.predict(mts.read(damaged.sensors, damaged.lab))[rows.index[0] : end])


def test_results_on_odd_rows_lose_weight_in_training(plant, monkeypatch):
    glitches = pd.Series(0.0, plant.sensors.index)
    spoilt = plant.lab[:SPLIT].index[3::16]
    for time in spoilt:
        glitches[time - HOUR / 2 : time] = np.random.default_rng(time.value).choice([-6.0, -4.0, 5.0, 7.0])
    sensor = run(changed(plant, glitches))
    labs = sensor.sensor.state.labs.table
    discounted = set(pd.to_datetime(labs.sampled[labs.missing_input_variance > 0]))
    assert len(discounted & set(spoilt)) > 0.6 * len(spoilt)
    assert len(discounted - set(spoilt)) <= 1
    monkeypatch.setattr("mts_torch.sensor.fit._odd_results", lambda *_: np.zeros(len(labs), bool))
    assert rmse(sensor.estimates, plant.truth) < 0.5 * rmse(run(changed(plant, glitches)).estimates, plant.truth)


def test_limits_from_few_rows_of_many_tags_allow_for_chance_relations():
    alarms = 0
    for generator in map(np.random.default_rng, range(4)):
        rows = generator.normal(size=(400, 3)) @ generator.normal(size=(3, 24))
        rows += 0.5 * np.column_stack([wander(generator, 400, 8) for _ in range(24)])
        windows = ((rows - rows[:100].mean(0)) / rows[:100].std(0))[:, None].repeat(2, 1)
        validator, thresholds = mts.SensorValidator(steps=0, regions=1), FaultThresholds(np.ones(24), np.zeros(24))
        detector = fit_detector(validator, windows[:100], np.arange(3), 100)
        detector = detector.as_it_stood(detector.standing())
        faults = detector.find(validator, windows[100:150], np.zeros((50, 24), bool), thresholds)
        alarms += 0 if faults is None else faults.sizes.any((1, 2)).sum()
    assert alarms < 30  # 41 with limits from the rows that the relations were fitted to
