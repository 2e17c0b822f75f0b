"""Tags that are computed from the lab's results, and lab stamps that are report times."""

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.sensor.backtest.explanation import explain
from mts_torch.sensor.backtest.timing import timing_cautions
from mts_torch.sensor.tag_roles import assign_roles
from tests.plants import HOUR, assert_same, go_live, run, small_plant

REAL = small_plant(days=30)
TARGET, CLOCK, ROW, SPLIT = REAL.target, REAL.sensors.index, HOUR / 4, pd.Timestamp("2024-01-22")
NOISE = REAL._replace(lab=REAL.lab * 0 + np.random.default_rng(1).normal(5, 1, REAL.lab.shape).round(3))
MODEL = (REAL.sensors["reactor_temperature"] - 86) / 8


def held(series):
    return series.reindex(CLOCK, method="ffill")


def interpolated(series):
    return series.reindex(CLOCK).interpolate(limit_area="inside")


def noise(size):
    return size * np.random.default_rng(2).standard_normal(len(CLOCK))


def bias(lab):
    return (lab - MODEL[lab.index]).ewm(alpha=0.5).mean()


def with_tag(plant, tag):
    return plant._replace(sensors=plant.sensors.assign(AI=tag.round(4)))


def delays(plant, until=SPLIT, **options):
    config = mts.SoftSensor(TARGET, **{"lab_delay": "2h"} | options).config()
    roles = assign_roles(config, mts.read(plant.sensors, plant.lab), until.value)
    assert all(roles.delays[leak.tag] == leak.delay for leak in roles.leaks)
    return {leak.tag: pd.Timedelta(leak.delay) for leak in roles.leaks}


LEAKS = {  # each with the rows by which it is early
    "bias update": (lambda lab: MODEL + held(bias(lab)), 0),
    "yield": (lambda lab: held(lab) * (1 + MODEL / 20), 0),
    "averaged": (lambda lab: 0.7 * held(lab) + 0.3 * held(lab).shift(), 0),
    "centred average": (lambda lab: held(lab).rolling(3, center=True).mean(), 1),
    "filtered": (lambda lab: held(lab).ewm(alpha=0.3).mean(), 0),
    "exact": (held, 0),
    "noisy, scaled and negated": (lambda lab: 7e4 - 300 * (held(lab) + noise(0.5)), 0),
    "two rows early": (lambda lab: held(lab).shift(-2) + noise(0.1), 2),
    "a row late": (lambda lab: held(lab).shift() + noise(0.1), 0),
    "interpolated, with noise": (lambda lab: interpolated(lab) + noise(0.05), 20),
    "interpolated": (interpolated, 0),  # the reader keeps only its corners
}


@pytest.mark.parametrize("plant", [NOISE, REAL], ids=["noise", "real"])
@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_delayed_with_the_lab(kind, plant):
    make, early = LEAKS[kind]
    assert delays(with_tag(plant, make(plant.lab[TARGET]))) == {"AI": 2 * HOUR + early * ROW}


def test_real_tags_are_no_leaks_however_well_they_tell_the_result():
    lab = REAL.truth.iloc[8::16]  # on the analysers' clock
    emptied = pd.concat([0 * lab, lab.shift(freq=-ROW)]).sort_index()
    honest = {
        "truth": REAL.truth,
        "analyser": held(REAL.truth.iloc[::4]),
        "slow_analyser": held(REAL.truth.iloc[::8]) + noise(0.01),
        "updated_when_reported": MODEL + held(bias(lab).shift(freq=2 * HOUR)),
        "set_an_hour_before": held(lab.shift(freq=-HOUR)) + noise(0.01),
        "emptied_as_sampled": interpolated(emptied) + noise(0.05),
        "upset_by_sampling": MODEL + held(lab * 0 + noise(1)[: len(lab)]),
    }
    assert delays(REAL._replace(sensors=REAL.sensors.assign(**honest), lab=lab.to_frame())) == {}


def test_with_a_row_a_sample_nothing_is_a_leak():
    sensors = with_tag(REAL, REAL.truth).sensors.loc[REAL.lab.index]
    assert delays(REAL._replace(sensors=sensors)) == {}


def test_a_jump_across_the_night_is_no_leak():
    sensors = with_tag(REAL, REAL.truth).sensors.between_time("08:00", "15:00")
    assert delays(REAL._replace(sensors=sensors, lab=REAL.truth.at_time("08:00").to_frame()), CLOCK[-1]) == {}


def test_gaps_and_wild_values_hide_no_leak():
    lab = NOISE.lab[TARGET]
    sensors = with_tag(NOISE, MODEL + held(bias(lab))).sensors.drop(CLOCK[900:1000])
    sensors.iloc[5::300, -1] = 1e18
    mistyped = lab.where(np.arange(len(lab)) % 40 != 9, 100 * lab)
    assert delays(NOISE._replace(sensors=sensors, lab=mistyped.to_frame())) == {"AI": 2 * HOUR}


def test_only_what_was_known_counts_and_the_user_has_the_last_word():
    copy = held(NOISE.lab[TARGET]) + noise(0.1)
    later = with_tag(NOISE, copy.where(CLOCK > "2024-01-08", MODEL))
    assert delays(later, pd.Timestamp("2024-01-08")) == {}
    assert delays(later) == {"AI": 2 * HOUR}
    assert delays(later, delays={"AI": 0}) == {}
    assert delays(later, lab_delay=0) == {"AI": pd.Timedelta(1)}


def test_noise_is_not_better_and_the_saved_sensor_keeps_the_delay(tmp_path):
    lab = NOISE.lab[TARGET]
    plant = with_tag(NOISE, held(lab) + noise(0.1))
    assert run(plant, SPLIT, model="lssvm", delays={"AI": 0}).judgement.sensor_free.outcome == "better"
    result = run(plant, SPLIT, model="lssvm", inputs=["AI", "feed_flow"])
    assert result.judgement.sensor_free.outcome != "better"
    assert result.cautions[0].startswith("AI jumps")
    assert result.metrics["leaks"] == {"AI": 7200}
    mts.save(result.sensor, tmp_path / "m.mts")
    sensor = mts.load(tmp_path / "m.mts")
    assert sensor.leaks == {"AI": 2 * HOUR}
    assert_same(sensor.predict(mts.read(plant.sensors, plant.lab))[SPLIT:], result.estimates)
    live = plant._replace(sensors=plant.sensors.assign(AI=plant.sensors["AI"].shift(8)))  # as the plant shows it
    span = slice(SPLIT + ROW, SPLIT + 12 * HOUR)
    assert_same(go_live(sensor.stream(), live, span.start, span.stop), result.estimates[span])


def test_a_leak_waits_for_a_result_that_is_reported_unusually_late():
    lab, odd = REAL.lab[TARGET], REAL.lab[SPLIT:].index[5]
    lateness = pd.to_timedelta(np.random.default_rng(0).integers(4, 13, len(lab)) * ROW).where(
        lab.index != odd, 9 * HOUR
    )

    def record(lab):
        return mts.read(with_tag(REAL, held(lab)).sensors, lab.to_frame().assign(reported=lab.index + lateness))

    sensor = mts.SoftSensor(TARGET, model="lssvm", inputs=["AI"]).fit(record(lab), SPLIT)
    assert sensor.leaks == {"AI": 3 * HOUR}
    first, second = (sensor.predict(record(own))["estimate"] for own in (lab, lab + (lab.index == odd)))
    assert (first - second).abs().gt(1e-12).idxmax() == odd + 9 * HOUR


def test_a_fit_names_the_leak_and_asks_about_late_stamps(tmp_path, capsys):
    stamped = REAL.lab[:SPLIT].shift(freq=2 * HOUR)
    with_tag(REAL, held(stamped[TARGET]) + noise(0.1)).sensors[:SPLIT].to_csv(tmp_path / "sensors.csv")
    stamped.to_csv(tmp_path / "lab.csv")
    files = [str(tmp_path / name) for name in ("sensors.csv", "lab.csv")]
    options = ["--target", TARGET, "--lab-delay", "2h", "--model", "lssvm", "--out", str(tmp_path / "m.mts")]
    assert main(["fit", *files, *options]) == 0
    said = capsys.readouterr().out
    assert "! AI jumps" in said
    assert "Are the lab's time stamps the times when results were reported?" in said


def test_a_backtest_asks_about_late_stamps_only():
    late = run(REAL._replace(lab=REAL.lab.shift(freq=2 * HOUR)), SPLIT, lab_delay=0, model="lssvm")
    assert "time stamps" in late.cautions[0]
    mixture = (
        mts.SoftSensor(TARGET, "2h", model="lssvm").fit(mts.read(REAL.sensors, REAL.lab), SPLIT).snapshot().mixture
    )
    assert not list(timing_cautions(mixture.config, explain(mixture, by_period=False)))
