"""Which results are scored, against whom, and how the time is shared out."""

from argparse import ArgumentParser

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.sensor_options import add_sensor_arguments, sensor_options
from mts_torch.sensor.backtest.inferential import Inferential
from mts_torch.sensor.backtest.scores import troubles
from mts_torch.sensor.backtest.unchecked import evenly_in_time
from mts_torch.sensor.periods import status_periods, time_shares
from tests.plants import HOUR, SPLIT, run, small_plant

ROW = pd.Timedelta("15min")


@pytest.fixture(scope="module")
def short():
    return small_plant(days=17)


def test_impossible_and_shutdown_results_are_left_out_even_if_unreported_at_the_end(short):
    sensors, lab = short.sensors.copy(), short.lab[:-1].copy()
    end = sensors.index[-1]
    sensors[end - 2 * ROW :] = 0
    lab.iloc[-20] = -5
    for time, value in {end - 5 * ROW: 900.0, end - ROW: 0.1, end + ROW / 3: 0.2, end + 9 * HOUR: 6.0}.items():
        lab.loc[time] = value
    result = run(short._replace(sensors=sensors, lab=lab.sort_index()), limits=(0, 100), model="lssvm")
    assert result.left_out["value"].tolist() == [-5, 900, 0.1, 0.2, 6]
    assert result.metrics["left_out"] == {
        "outside the physical limits": 2,
        "sampled while the unit was down": 2,
        "sampled after the last sensor row": 1,
    }
    assert result.metrics["results"] + 5 == (lab.index >= SPLIT).sum()
    assert result.metrics["rmse"] < 0.5


def test_shares_are_of_time_and_much_that_is_not_good_is_a_caution(short):
    start, end = SPLIT + 24 * HOUR, SPLIT + 72 * HOUR
    sensors = short.sensors.copy()
    sensors[start:end] = 0
    sensors = sensors.drop(sensors[start + ROW : end - ROW].index)  # a historian logs nothing while nothing changes
    result = run(short._replace(sensors=sensors), model="lssvm")
    assert (result.estimates["status"] == "bad").mean() < 0.02
    assert result.metrics["status"]["bad"] == pytest.approx(48.25 / 120)
    assert sum(result.metrics["status"].values()) == pytest.approx(1)
    assert any("not good" in caution and "unit down" in caution for caution in result.metrics["cautions"])


def test_contradicting_results_of_any_value_are_one_reason(short):
    lab = short.lab.copy()
    lab.iloc[[-20, -8], 0] = 52.5, -31
    periods = run(short._replace(lab=lab), model="lssvm").periods
    assert periods["reason"][periods["reason"].str.contains("lab reported")].nunique() >= 2
    assert "the lab reported a value far from the estimate" in troubles(periods)["reason"].tolist()


def test_a_gap_in_the_rows_is_bad_once_the_estimate_is_stale():
    clock = pd.date_range("2024-03-30", periods=100, freq="h", tz="Europe/Oslo", unit="ns").delete(range(10, 60))
    estimates = pd.DataFrame({"status": ["good"] * 40 + ["uncertain"] * 10, "reason": ""}, clock)
    periods = status_periods(estimates, 5 * HOUR.value)
    assert periods["status"].tolist() == ["good", "bad", "good", "uncertain"]
    assert periods["start"].tolist() == [clock[0], clock[9] + 5 * HOUR, clock[10], clock[40]]
    assert time_shares(periods).to_dict() == pytest.approx({"bad": 0.46, "good": 0.44, "uncertain": 0.1})
    assert time_shares(status_periods(estimates[:1], HOUR.value)).to_dict() == {"good": 1}
    assert time_shares(status_periods(estimates[:0], HOUR.value)).empty
    assert (evenly_in_time(np.arange(3), np.array([1, 8, 1])) == 1).mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("delay", ["2h", 0])
def test_a_member_on_its_own_has_the_estimates_of_a_sensor_with_no_other(short, delay):
    sensors = short.sensors.copy()
    sensors.loc[SPLIT + 30 * HOUR : SPLIT + 50 * HOUR, "reactor_temperature"] = np.nan
    result = run(short._replace(sensors=sensors), model="fuzzy", lab_delay=delay, limits=(0, 7))
    np.testing.assert_allclose(result.comparison["member: fuzzy"], result.comparison["estimate"], atol=1e-8)
    assert result.member_errors.keys() == result.members.keys() == result.metrics["member_errors"].keys()
    assert result.member_errors["fuzzy"] == pytest.approx(result.judgement.rmse)
    assert result.member_errors["lab results alone"] > 1.2 * result.judgement.rmse


def test_no_member_knows_a_result_before_its_report(short):
    lab, time = short.lab.copy(), short.lab.index[-12]
    lab[time:] += 0.4
    own, changed = (
        run(short._replace(lab=x), model="lssvm").comparison.filter(like="member") for x in (short.lab, lab)
    )
    assert own.shape[1] > 2
    np.testing.assert_allclose(own[:time], changed[:time], atol=1e-8)
    assert ((changed - own).iloc[-1].abs() > 1e-3).all()


def test_the_present_inferential_is_a_rival_and_no_input(short):
    present = short.lab[short.target].reindex(short.sensors.index).interpolate().bfill()  # hard to beat
    present[SPLIT + 24 * HOUR : SPLIT + 48 * HOUR] = np.nan
    plant = short._replace(sensors=short.sensors.assign(**{"AI 7": present + 0.01}))
    result = run(plant, compare="ai_7", spec=(None, 7), model="lssvm")
    contest, lacking = result.judgement.inferential, result.comparison["inferential"].isna().sum()
    assert "AI 7" not in result.sensor.tags
    assert (result.verdict, result.judgement.sensor_free.outcome) == ("worse", "better")
    assert lacking > 3
    assert (contest.results, contest.outcome) == (result.judgement.results - lacking, "worse")
    assert f"AI 7 had no value for {lacking} of" in " ".join(result.cautions)
    assert result.metrics["compare"] == "AI 7"
    assert result.metrics["alarms"]["inferential"]["caught"] > 0


def test_each_target_has_its_own_rival_by_option_or_config_key(tmp_path):
    parser, config = ArgumentParser(), tmp_path / "sensor.yaml"
    add_sensor_arguments(parser)
    config.write_text("target: [a, b]\ncompare: {a: AI}")
    for words in (
        ["--config", str(config)],
        ["--target", "a", "--target", "b", "--compare", "AI", "--compare", "none"],
    ):
        options = sensor_options(parser.parse_args(words))
        assert [mts.SoftSensor(**own).compare for own in options.values()] == ["AI", None]


def inferential(plant, column, name="AI", unit="", **options):
    record = mts.read(plant.sensors.assign(**{name: column}), plant.lab.add_suffix(unit))
    return Inferential.of(mts.SoftSensor(plant.target, "2h", compare="AI", **options), record)


def test_an_inferential_counts_as_it_was_known_and_in_the_labs_unit(short):
    model, lab = short.sensors["feed_flow"] / 20, short.lab[short.target]
    times, sampled = lab.index[3:], lab.index[3:].as_unit("ns").asi8
    np.testing.assert_allclose(inferential(short, model).at(sampled), model[times])
    np.testing.assert_allclose(inferential(short, model * 1e4, "AI [ppm]", " [%]").at(sampled), model[times])
    np.testing.assert_allclose(inferential(short, model, delays={"A?": "1h"}).at(sampled), model[times - HOUR])
    hourly = model.resample("h").first().reindex(model.index, method="ffill")
    assert not inferential(short, hourly).dated_back
    hindsight = model + (lab - model[lab.index]).reindex(model.index).ffill()
    np.testing.assert_allclose(inferential(short, hindsight).at(sampled), hindsight[times - ROW])
    with pytest.raises(mts.InputError, match="Export it in °C"):
        inferential(short, model, "AI [°F]", " [°C]")


def test_an_inferential_beside_the_lab_results_is_not_as_late_as_they_are(short):
    lab = short.lab.assign(AI=short.lab[short.target] + 1, reported=short.lab.index + 2 * HOUR)
    lab.iloc[5, 1] = np.nan
    found = Inferential.of(mts.SoftSensor(short.target, compare="AI"), mts.read(short.sensors, lab))
    np.testing.assert_allclose(found.at(lab.index.as_unit("ns").asi8), lab["AI"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "feed_flw"}, "nearest names are 'feed_flow'"),
        ({"compare": "unconverted"}, "is the target"),
        ({"compare": "feed_flow", "inputs": ["feed_flow"]}, "is an input"),
        ({"compare": ["a", "b"]}, "name of one tag"),
    ],
)
def test_a_wrong_rival_is_refused(short, options, message):
    with pytest.raises(mts.InputError, match=message):
        run(short, **options)
