import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.simulate.reactor import wander
from tests.plants import HOUR, SPLIT, assert_same, go_live, rmse

LATER, DELAY, ROW = SPLIT + 50 * HOUR, 2 * HOUR, HOUR / 4


@pytest.fixture(scope="module")
def times(plant):
    """Of the samples from LATER on."""
    return plant.lab[LATER:].index


def predicted(sensor, sensors, lab):
    return sensor.predict(mts.read(sensors, lab))[SPLIT + ROW :]


def fitted(plant, sensors, lab):
    return mts.SoftSensor(plant.target, plant.lab_delay, model="lssvm").fit(mts.read(sensors, lab), SPLIT)


def good(rows):
    return (rows["status"] == "good").mean()


def misled(rows, truth):
    far = (rows["estimate"] - truth[rows.index]).abs() > 1.5 * (rows["upper"] - rows["lower"])
    return (far & (rows["status"] == "good")).mean()


def test_a_healthy_plant_is_good(estimates):
    assert good(estimates[1:]) > 0.95
    assert not estimates["reason"].str.contains("degraded").any()


@pytest.mark.parametrize("half_widths", [2.8, 30], ids=["partly followed", "held back"])
def test_a_contradicting_result_is_named_until_a_later_one_agrees(plant, sensor, estimates, times, half_widths):
    lab, issued = plant.lab.copy(), estimates.loc[times[0]]
    lab.loc[times[0]] = issued["estimate"] + half_widths * (issued["upper"] - issued["estimate"])
    rows, value = predicted(sensor, plant.sensors, lab), lab.loc[times[0]].item()
    doubted = rows[times[0] + DELAY : times[1] + DELAY - ROW]
    assert set(doubted["status"]) == {"uncertain"}
    assert set(doubted["reason"]) == {f"the lab reported {value:g}, far from the estimate"}
    assert rows["status"][[times[0] + DELAY - ROW, times[2] + DELAY]].tolist() == ["good", "good"]


def test_a_late_or_withdrawn_contradiction_leaves_no_doubt(plant, sensor):
    live = sensor.stream()
    now = go_live(live, plant, SPLIT + ROW, SPLIT + 12 * HOUR).index[-1]
    live.lab(SPLIT + HOUR + ROW / 2, 52.0)
    assert live.step(now, {}).status == "good"
    live.lab(now - ROW / 2, 53.0)
    assert live.step(now, {}).reason == "the lab reported 53, far from the estimate"
    live.withdraw(now - ROW / 2)
    assert live.step(now, {}).status == "good"


def test_an_upset_that_is_sampled_during_a_restart_is_named_after_it(plant, sensor, times):
    sensors, lab = plant.sensors.drop(plant.sensors[times[0] - 3 * HOUR : times[0] - HOUR].index), plant.lab.copy()
    lab.loc[times[0]] = 25.0
    rows = predicted(sensor, sensors, lab)
    assert rows["reason"][times[1] + DELAY - ROW] == "the lab reported 25, far from the estimate"
    assert rows["status"][times[2] + DELAY] == "good"


def test_a_shift_is_uncertain_until_results_bear_it_out(plant, sensor, times):
    lab = plant.lab.copy()
    lab[times[0] :] += 6
    rows = predicted(sensor, plant.sensors, lab)
    assert good(rows[times[0] + DELAY : times[4] + DELAY - ROW]) == 0
    assert rows["reason"][times[2] + DELAY].startswith("the target has shifted")
    assert good(rows[times[5] + DELAY :]) > 0.9


def test_an_upset_that_grows_gradually_misleads_nobody(plant, sensor, times):
    growth = pd.Series(((plant.truth.index - times[0]) / (4 * HOUR)).to_numpy().clip(0, 12) / 2, plant.truth.index)
    rows = predicted(sensor, plant.sensors, plant.lab.add(growth[plant.lab.index], axis=0))
    assert misled(rows[times[1] + DELAY : times[14]], plant.truth + growth) < 0.02


@pytest.mark.parametrize("count", [3, 8])
def test_identical_impossible_values_are_no_shift(plant, sensor, times, count):
    lab, live = plant.lab.copy(), sensor.stream()
    lab.loc[times[:count]] = 0.0
    rows = live.feed(mts.read(plant.sensors, lab))[LATER:]
    without = predicted(sensor, plant.sensors, lab.drop(times[:count]))[LATER:]
    assert list(live.held_back().index) == list(times[:count])
    assert rmse(rows, plant.truth) < 1.02 * rmse(without, plant.truth)
    assert rows["reason"][times[0] + DELAY : times[count]].str.contains("the lab reported 0,").all()
    assert rows["status"][times[count] + DELAY] == "good"


def test_identical_impossible_values_at_the_end_of_training_are_held_back(plant):
    lab = plant.lab + 20
    zeros = lab[: SPLIT - DELAY].index[-4:]
    lab.loc[zeros] = 0.0
    assert list(fitted(plant, plant.sensors, lab).stream().held_back().index) == list(zeros)


def test_a_grade_whose_results_are_all_zero_is_learnt(plant):
    clean = pd.Series(np.arange(len(plant.sensors)) // 96 % 4 == 0, plant.sensors.index)
    sensors, lab = (
        plant.sensors.assign(additive=5.0 + 3 * clean),
        (plant.lab + 20).mask(clean[plant.lab.index], 0, axis=0),
    )
    assert (fitted(plant, sensors, lab).stream().held_back()["value"] == 0).sum() < 3


def test_a_cold_unit_is_not_good_although_it_was_cold_in_training(plant):
    sensors, lab = plant.sensors + 300, plant.lab
    for start in (SPLIT - 150 * HOUR, LATER):
        sensors[start : start + 16 * HOUR] -= 20 * plant.sensors.std()
        lab = lab.drop(lab[start : start + 19 * HOUR].index)
    rows = predicted(fitted(plant, sensors, lab), sensors, lab)
    assert rows["reason"][LATER + HOUR : LATER + 16 * HOUR].str.contains("outside the known range").all()
    assert good(rows[LATER + HOUR : LATER + 16 * HOUR]) == 0
    assert good(rows[LATER + 30 * HOUR :]) > 0.9


def test_tags_outside_their_range_are_good_once_a_result_there_agrees(plant, sensor, times):
    sensors = plant.sensors.copy()
    sensors.loc[times[0] + HOUR :, ["agitator_current", "ambient_temperature"]] += [7, 25]
    rows = predicted(sensor, sensors, plant.lab)
    assert rows["reason"][times[0] + 2 * HOUR].startswith("outside the known range")
    assert good(rows[times[2] + DELAY :]) > 0.9


def test_the_wait_for_a_result_follows_the_present_rhythm(plant, sensor):
    lab = pd.concat([plant.lab[:SPLIT], plant.lab[SPLIT:][::9]])
    overdue = predicted(sensor, plant.sensors, lab)["reason"].str.contains("no lab result for too long")
    assert not overdue[lab[SPLIT:].index[2] + DELAY :].any()


def test_the_wait_is_too_long_sooner_if_the_target_drifts(plant):
    clock, generator, waits = plant.sensors.index, np.random.default_rng(0), []
    for drift in (0, 3):
        values = plant.sensors["feed_flow"] / 10 + drift * wander(generator, len(clock), 800)
        lab = (values[plant.lab[:SPLIT].index] + generator.normal(0, 0.1, len(plant.lab[:SPLIT]))).to_frame(
            plant.target
        )
        rows = predicted(fitted(plant, plant.sensors, lab), plant.sensors, lab)
        patient = ~rows["reason"][lab.index[-1] :].str.contains("no lab result for too long")
        waits.append(patient.sum() * (clock[1] - clock[0]) / HOUR)  # an odd input may widen the interval for a row
    assert 20 < waits[1] < 30 < 45 < waits[0] < 72  # the lab samples every 4 hours


def test_scrambled_tags_stay_degraded_however_wide_the_interval(plant, sensor, times, tmp_path):
    sensors, live = plant.sensors.copy(), sensor.stream()
    sensors[LATER:] = plant.sensors.to_numpy()[: len(sensors[LATER:])]
    healthy, whole = live.health, predicted(sensor, sensors, plant.lab)
    live.feed(mts.read(sensors[: times[20]], plant.lab[: times[20]]))
    mts.save(live, tmp_path / "live.mts")
    live = mts.load(tmp_path / "live.mts")
    rows = live.feed(mts.read(sensors, plant.lab))[times[20] + ROW :]
    assert_same(rows, whole[rows.index[0] :], 1e-6)
    assert whole["reason"][times[15] :].str.contains("degraded").all()
    assert good(whole[times[15] :]) == 0
    assert not healthy.degraded
    assert healthy.fit_error == healthy.running_error == live.health.fit_error < 0.5 * plant.truth.std()
    assert live.health.degraded
    assert live.health.running_error > 3 * healthy.fit_error
    assert live.health == live.sensor.snapshot().health


def test_a_new_combination_of_known_readings_is_uncertain_until_a_result_is_sampled_there():
    random, clock = np.random.default_rng(0), pd.date_range("2024-01-01", periods=3000, freq="min")
    first = np.arange(3000) // 100 % 2  # the two feeds take turns, until both run at once
    feeds = pd.DataFrame(random.uniform(0, 2, (150, 2)).repeat(20, 0) * np.c_[first, 1 - first], clock, ["a", "b"])
    feeds.iloc[2600:] = 1.8
    feeds += 50 + 0.02 * random.normal(size=feeds.shape)
    lab = (feeds.sum(axis=1) + 0.05 * random.normal(size=3000)).rename("q").iloc[[*range(10, 2600, 20), 2800]]
    record = mts.read(feeds, lab.to_frame())
    sensor = mts.SoftSensor("q", "10min", model="lssvm").fit(record, clock[2000])
    rows = sensor.predict(record)
    assert good(rows[clock[2001] : clock[2599]]) > 0.97
    unchecked = rows[clock[2600] : clock[2809]]
    assert set(unchecked["status"]) == {"uncertain"}
    assert set(unchecked["reason"]) <= {f"new combination of readings: {tags}" for tags in ("a, b", "b, a")}
    assert good(rows[clock[2810] :]) == 1
