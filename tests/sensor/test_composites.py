import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.sensor.composites import instants
from mts_torch.simulate.composites import blender
from tests.plants import HOUR, assert_same, go_live, rmse

SPLIT, PERIOD = pd.Timestamp("2024-01-21 03:00"), 8 * HOUR
OPTIONS = {"target": "quality", "lab_delay": "1h", "model": "lssvm"}


@pytest.fixture(scope="module")
def plant():
    return blender("8h", 90)


@pytest.fixture(scope="module")
def record(plant):
    return mts.read(plant.sensors.assign(old=plant.truth + 1), plant.lab)


@pytest.fixture(scope="module")
def result(record):
    return mts.backtest(mts.SoftSensor(**OPTIONS, composite="8h", compare="old"), record, SPLIT)


def test_it_halves_the_error_of_taking_composites_for_grab_samples(plant, result):
    ignoring = mts.SoftSensor(**OPTIONS).fit(record := mts.read(plant.sensors, plant.lab), SPLIT).predict(record)
    assert rmse(result.estimates, plant.truth) < 0.5 * rmse(ignoring[SPLIT:], plant.truth)
    assert (result.estimates["status"] == "good").mean() > 0.95  # though the rows range wider than any mean


def test_a_backtest_compares_each_result_with_the_means_over_its_period(plant, result):
    comparison = result.comparison
    last_lab = plant.lab["quality"].shift(freq=HOUR).reindex(result.estimates.index, method="ffill")
    for name, series in {
        "estimate": result.estimates["estimate"],
        "last_lab": last_lab,
        "inferential": plant.truth + 1,
    }.items():
        np.testing.assert_allclose(comparison[name], series.rolling(PERIOD).mean()[comparison.index])
    mean_width = (result.estimates["upper"] - result.estimates["lower"]).rolling(PERIOD).mean()[comparison.index]
    assert (comparison["upper"] - comparison["lower"] < mean_width).all()
    assert comparison["lab"].between(comparison["lower"], comparison["upper"]).mean() > 0.8
    assert result.left_out["reason"].tolist() == ["collected partly before the split"]


def test_a_stream_agrees_and_takes_a_period_of_its_own(plant, result):
    live, end = result.sensor.stream(), SPLIT + 28 * HOUR
    assert_same(go_live(live, plant, SPLIT + pd.Timedelta("10min"), end), result.estimates[:end].iloc[1:])
    far = (plant.truth - plant.truth.rolling(PERIOD).mean())[end - 20 * HOUR : end].abs().idxmax()
    assert live.sensor.stream().lab(far, plant.truth[far]).startswith("held back")
    assert live.lab(far, plant.truth[far], composite=0) == "learnt"


def test_columns_of_start_and_end_say_what_the_option_does(plant, result, tmp_path):
    end = SPLIT + 30 * HOUR
    plant.sensors[:end].to_csv(tmp_path / "tags.csv")
    lab = plant.lab.rename_axis("Sample end").reset_index()
    lab.insert(0, "Sample start", lab["Sample end"] - PERIOD)
    lab.to_csv(tmp_path / "lab.csv", index=False)
    record = mts.read(tmp_path / "tags.csv", tmp_path / "lab.csv")
    assert_same(mts.SoftSensor(**OPTIONS).fit(record, SPLIT).predict(record)[SPLIT:], result.estimates[:end], 1e-4)


def test_a_period_is_held_back_only_if_much_of_it_is_a_stop(plant):
    sensors, (brief, long, excluded) = plant.sensors.copy(), plant.lab.index[[20, 30, 40]]
    sensors.loc[brief - 0.1 * HOUR : brief, "level"] = 0
    sensors.loc[long - 7 * HOUR : long - 4 * HOUR, "level"] = 0
    periods = [(excluded - 7 * HOUR, excluded - 6.9 * HOUR)]
    sensor = mts.SoftSensor(**OPTIONS, composite="8h", running="level > 1", exclude_periods=periods, inputs=["feed"])
    reasons = sensor.fit(mts.read(sensors, plant.lab), SPLIT).stream().held_back()["reason"]
    assert reasons[long] == "sampled while the unit was down"
    assert reasons[excluded] == "sampled in an excluded period"
    assert brief not in reasons


def test_a_dataset_and_the_tags_on_offer_have_the_means_too(plant, record, result):
    x, _ = (data := mts.LagDataset(record, "quality", "1h", SPLIT, composite="8h", inputs=["feed"]))[:]
    means = plant.sensors["feed"].rolling(PERIOD).mean()
    assert np.corrcoef(x[:, -1, 0], means[data.times])[0, 1] > 0.99999
    live = result.sensor.stream()
    live.feed(record)
    state = live.sensor.state
    sampled = state.labs.table.sampled
    noted = state.inputs.offered.noted(sampled)[:, 0, state.config.offer.tags.index("feed")]
    assert np.corrcoef(noted, means[pd.to_datetime(sampled)])[0, 1] > 0.99


def test_an_export_is_judged_on_its_means_too(record, result, tmp_path):
    exported = mts.export_formula(result.sensor, tmp_path / "block.st", record)
    assert exported.rmse()["exported"] < 2 * exported.rmse()["estimate"]
    assert "the mean of unbiased over the 8 h" in exported.usage


def test_few_instants_stand_for_many_rows():
    assert instants(100, 0, 10).tolist() == [100]
    assert instants(100, 40, 10).tolist() == [70, 80, 90, 100]
    assert instants(1000, 800, 10, most=4).mean() == instants(1000, 800, 10).mean()


@pytest.mark.parametrize(("period", "message"), [("8", "not a duration"), ("30D", "Check --composite")])
def test_a_wrong_period_is_refused(plant, tmp_path, capsys, period, message):
    plant.sensors.join(plant.lab).to_csv(data := tmp_path / "plant.csv")
    words = f"--target quality --lab-delay 1h --composite {period} --out".split()
    assert main(["fit", str(data), *words, str(tmp_path / "model.mts")]) == 2
    assert message in capsys.readouterr().err
