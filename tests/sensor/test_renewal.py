import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.export.frozen import FrozenSensor
from mts_torch.simulate.reactor import Plant, wander
from tests.plants import assert_same, go_live, rmse

EVERY, TAG = 6, "set_point"  # rows between two results


def waking(trained=60, idle=2, level=40.0, noise=0.0, move=10.0, later=48):
    """A plant whose set point stands still for the training and 5 results more, and then steps every few results."""
    generator, rows = np.random.default_rng(0), np.arange((trained + later) * EVERY)
    clock = pd.date_range("2024-01-01", periods=len(rows), freq="20min")
    heat, feed = (wander(generator, len(rows), 8) for _ in range(2))
    moved = (rows > (trained + 5) * EVERY) * (rows // 27 % 2)
    tags = {"heat": 80 + heat, "twin": 60 + heat + generator.normal(0, 0.1, len(rows)), "feed": 100 + feed}
    tags |= {f"idle_{number}": 50 + wander(generator, len(rows), 8) for number in range(idle)}
    tags[TAG] = level + move * moved + generator.normal(0, noise, len(rows))
    truth = pd.Series(10 + heat - 0.5 * feed + 5 * moved, clock)
    lab = (truth + generator.normal(0, 0.1, len(rows)))[::EVERY].to_frame("quality")
    return Plant(pd.DataFrame(tags, clock), lab, truth, "40min"), clock[trained * EVERY]


def fitted(plant, split, model="lssvm"):
    return mts.SoftSensor("quality", plant.lab_delay, model=model).fit(mts.read(plant.sensors, plant.lab), split)


def assert_taken_up(plant, live):
    fit_error = live.health.fit_error
    late = live.feed(mts.read(plant.sensors, plant.lab))[-12 * EVERY :]
    assert live.health.fit_error == pytest.approx(fit_error)  # a new fit does not lower the bar
    assert TAG in live.sensor.tags
    assert rmse(late, plant.truth) < 0.3
    assert (late["status"] == "good").mean() > 0.8


@pytest.fixture(scope="module")
def case():
    plant, split = waking(later=50)
    return plant, split, fitted(plant, split)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({"level": 0.0, "move": 5e4}, "fuzzy"),
        ({"noise": 1e-4}, "modes"),
        ({"noise": 0.3, "idle": 200}, "lssvm"),
        ({"trained": 505, "later": 26}, "lssvm"),
    ],
    ids=["off in training", "tightly held", "one of 200", "after 500 results"],
)
def test_a_tag_that_starts_to_matter_is_taken_up(options, model):
    plant, split = waking(**options)
    assert_taken_up(plant, fitted(plant, split, model).stream())


def test_steps_saves_and_one_long_run_agree(case, tmp_path):
    plant, split, sensor = case
    live, parts, cuts = sensor.stream(), [], plant.sensors[split:].index[[1, 61, 200]]
    for start, end in zip(cuts[:-1], cuts[1:] - pd.Timedelta("1s"), strict=True):
        parts.append(go_live(live, plant, start, end))
        mts.save(live, tmp_path / "live.mts")
        live = mts.load(tmp_path / "live.mts")
    assert TAG in live.sensor.tags
    assert TAG not in sensor.tags
    steps = pd.concat(parts)
    assert_same(steps, sensor.predict(mts.read(plant.sensors, plant.lab)).loc[steps.index], 1e-6)


def test_the_guards_and_the_export_follow(case):
    plant, _, sensor = case
    live, end = sensor.stream(), plant.sensors.index[-60]
    live.feed(mts.read(plant.sensors[:end], plant.lab[:end]))

    def last_rows(**changed):
        return live.predict(mts.read(plant.sensors.assign(**changed)[end:], plant.lab))[-30:]

    assert last_rows(**{TAG: np.nan})["reason"].str.contains(f"no valid reading: {TAG}").all()
    assert rmse(last_rows(heat=np.nan, twin=plant.sensors["twin"]), plant.truth) < 0.4
    assert last_rows(heat=plant.sensors["heat"] + 2)["reason"].str.contains("faulty").mean() > 0.8
    frozen, now = FrozenSensor(live), torch.zeros((), dtype=torch.float64)
    for moved in (40.0, 50.0):
        history = plant.sensors.assign(**{TAG: moved})[live.sensor.tags][:end][-frozen.rows :]
        expected = plant.truth[end] + (moved - plant.sensors[TAG][end]) / 2
        assert frozen(torch.tensor(history.to_numpy()), now, now)["estimate"] == pytest.approx(expected, abs=0.4)


def test_spare_tags_may_be_left_out_or_change_their_unit():
    plant, split = waking(idle=30, move=0.0)
    sensors = plant.sensors.rename(columns={TAG: f"{TAG} [K]"})
    plant = plant._replace(sensors=sensors, lab=plant.lab[: split + pd.Timedelta("6h")])
    sensor = fitted(plant, split)
    whole = sensor.predict(mts.read(sensors, plant.lab))[split:]
    assert len(sensor.tags) == 24
    for table in sensors[sensor.tags], sensors.rename(columns={f"{TAG} [K]": f"{TAG} [degC]"}):
        assert_same(sensor.predict(mts.read(table, plant.lab))[split:], whole)


def test_a_degraded_sensor_takes_up_no_tag_that_does_not_explain_it(case):
    plant, _, sensor = case
    live, late = sensor.stream(), plant.sensors.index > plant.sensors.index[-190]
    live.feed(mts.read(plant.sensors.assign(**{TAG: 40 + late * (np.arange(len(late)) // 71 % 2)}), plant.lab))
    assert live.sensor.state.last_look is not None
    assert live.sensor.tags == sensor.tags


def test_a_new_fit_that_fails_leaves_the_sensor_as_it_was(case, monkeypatch):
    def fail(*_):
        raise mts.InputError("No network for these tags.")

    plant, split, sensor = case
    record = mts.read(plant.sensors[: 80 * EVERY], plant.lab)
    monkeypatch.setattr("mts_torch.sensor.renewal.fit_members", fail)
    with pytest.warns(UserWarning, match="carries on with the tags that it had"):
        failed = sensor.predict(record)[split:]
    monkeypatch.setattr("mts_torch.sensor.replay.look_again", lambda _: None)
    assert_same(failed, sensor.predict(record)[split:], 1e-6)


def test_of_too_many_tags_the_constant_ones_stay_on_offer(monkeypatch):
    monkeypatch.setattr("mts_torch.sensor.inputs.offer.MOST_OFFERED", 26)
    offer = fitted(*waking(idle=30)).state.config.offer
    assert len(offer.tags) == 26
    assert {"heat", "feed", TAG} <= set(offer.tags)


def test_the_offers_lag_features_are_the_pipelines_but_for_a_spike(case):
    plant, _, sensor = case
    sensors, live = plant.sensors[: plant.sensors.index[385]].copy(), sensor.stream()
    sensors.iloc[375, -1] = 1e9
    live.feed(mts.read(sensors, plant.lab))
    state, times = live.sensor.state, sensors.index[[-5, -1]].as_unit("ns").asi8
    statistics, labs, offered = state.config.statistics, state.labs.table, state.inputs.offered
    for plain, screened in [
        (offered.noted(labs.sampled[20:]), state.inputs.samples(labs.sampled[20:]).lag_features),
        (offered.lag_features(times), state.inputs.samples(times).lag_features),
    ]:
        assert np.abs((plain[..., :-1] - statistics.centre) / statistics.scale - screened).mean() < 0.02
        assert (plain[..., -1] == 40).all()


def test_a_move_across_the_new_fit_is_explained(case):
    plant, split, sensor = case
    record = mts.read(plant.sensors, plant.lab)
    estimates, end = sensor.predict(record)["estimate"], plant.sensors[TAG].iloc[::-1].idxmax()
    parts = sensor.explain(record, split, end)
    assert parts.sum() == pytest.approx(estimates[end] - estimates[split])
    assert parts[TAG] == pytest.approx(5, abs=0.3)
    assert parts["heat"] == pytest.approx(plant.sensors["heat"][end] - plant.sensors["heat"][split], abs=0.3)
