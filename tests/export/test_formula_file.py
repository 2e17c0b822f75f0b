import re

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.export.bias import BiasUpdate
from mts_torch.sensor.backtest.verdict import judge
from mts_torch.simulate.reactor import lagged
from tests.export.runtimes import FunctionBlock
from tests.plants import HOUR, SPLIT


@pytest.fixture
def export(tmp_path):
    def run(*arguments, **options):
        exported = mts.export_formula(arguments[0], tmp_path / "formula.st", *arguments[1:], **options)
        return (tmp_path / "formula.st").read_text(encoding="utf-8"), exported

    return run


def deployed(text, readings, lab):
    """The block, started on the first row and given the results that are reported after the split."""
    return FunctionBlock(text).run(readings, lab.iloc[:, 0][lab.index + 2 * HOUR > SPLIT], 2 * HOUR)


def fitted(readings, lab, **options):
    return mts.SoftSensor(lab.columns[0], "2h", model="lssvm", **options).fit(mts.read(readings, lab), SPLIT)


@pytest.mark.parametrize("form", ["linear", "fuzzy"])
def test_the_backtest_is_the_printed_text_run_as_deployed(export, sensor, plant, form):
    readings, lab = plant.sensors.copy(), plant.lab.copy()
    readings.loc[lab.index[-30::10], "reactor_temperature"] = [1e6, np.nan, 110.0]
    lab.iloc[-25] *= 10
    text, exported = export(sensor, mts.read(readings, lab), form=form)
    assert ("EXP(" in text) == (form == "fuzzy")
    assert "EXPT" not in text  # undefined for a negative base on some controllers
    outputs, comparison = deployed(text, readings, lab), exported.comparison
    np.testing.assert_allclose(comparison["exported"], outputs["estimate"][comparison.index], rtol=0, atol=1e-10)
    assert outputs.index[~outputs["inputs_ok"]].tolist() == lab.index[[-30, -20]].tolist()
    rmse = exported.rmse()
    assert len(exported.judged) == len(comparison) - 1
    assert comparison["last_lab"].max() <= plant.lab.iloc[:, 0].max()  # no baseline has learnt the outlier
    assert exported.rmse(wild=True)["exported"] > 3 * rmse["exported"]
    assert rmse["exported"] < 0.6 * min(rmse["linear"], rmse["last_lab"])
    assert f"{exported.rmse()['exported']:.4g}, where the full sensor" in text


def test_an_export_has_a_verdict_of_its_own(export, sensor, plant, record):
    text, exported = export(sensor, record)
    assert exported.verdict == "better"
    assert "Verdict on this export: better" in text.partition("*)")[0]
    flow = plant.sensors[["feed_flow"]]
    curved = (((flow - flow.mean()) / flow.std()) ** 2).loc[plant.lab.index].add_prefix(
        "y of "
    ) + plant.lab.to_numpy() / 50
    text, straight = export(fitted(flow, curved), mts.read(flow, curved))
    assert judge(straight.judged).outcome == "better"  # the full sensor's
    assert straight.judgement.rmse == straight.rmse()["exported"]
    assert straight.verdict != "better"
    assert f"Verdict on this export: {straight.verdict}" in text


def test_the_present_inferential_is_its_rival_where_the_data_has_it(export, plant, record):
    readings = plant.sensors.assign(AI=plant.lab.iloc[:, 0].reindex(plant.sensors.index).interpolate().bfill() + 0.01)
    sensor = fitted(readings, plant.lab, compare="AI")
    assert (
        "worse. Do not put it on the plant as it is: the present inferential AI"
        in export(sensor, mts.read(readings, plant.lab))[0]
    )
    assert export(sensor, record)[1].judgement.inferential is None


def test_the_scored_results_change_no_number(export, sensor, record):
    alone, exported = export(sensor)
    assert exported.comparison is exported.verdict is None
    assert "has no verdict" in alone
    assert alone.partition("*)")[2] == export(sensor, record)[0].partition("*)")[2]


def test_it_finds_a_true_dead_time_lag_and_gain(export, plant):
    truth = 3 + 0.5 * lagged(plant.sensors["coolant_flow"].to_numpy(), 5, 3)
    noise = np.random.default_rng(0).normal(0, 0.03, len(plant.lab))
    lab = (pd.Series(truth, plant.sensors.index)[plant.lab.index] + noise).to_frame("y")
    text, _ = export(fitted(plant.sensors, lab), terms=1)
    assert "'coolant_flow', dead time 45 min, time constant 1.25 h" in text
    assert float(re.search(r"\+ (\S+) \* f1;", text)[1]) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_tag_may_cross_zero_but_reading_zero_is_a_failure(export, plant, sign):
    flow = plant.sensors["feed_flow"]
    flow = sign * (flow - flow.min() + 0.5 * np.ptp(flow))  # as an outdoor temperature is in a summer's training
    readings = plant.sensors.assign(feed_flow=flow)
    sensor = fitted(readings, plant.lab)
    times = plant.lab.index[-5::2]
    readings.loc[times, "feed_flow"] = [-0.01 * sign, 0.0, 0.01 * sign]
    text, exported = export(sensor, mts.read(readings, plant.lab))
    outputs, comparison = deployed(text, readings, plant.lab), exported.comparison
    assert outputs["inputs_ok"][times].tolist() == [True, False, True]
    np.testing.assert_allclose(comparison["exported"], outputs["estimate"][comparison.index], rtol=0, atol=1e-10)


def test_gain_signs_and_limits_hold(export, plant):
    text, _ = export(fitted(plant.sensors, plant.lab, gain_signs={"feed_flow": "-"}, limits=(5, 8)))
    steady = plant.sensors[:400] * 0 + plant.sensors.mean()
    low, high = (FunctionBlock(text).run(steady.assign(feed_flow=flow))["unbiased"].iloc[-1] for flow in (110, 130))
    assert high <= low + 1e-6
    assert FunctionBlock(text).run(plant.sensors)["estimate"].agg(["min", "max"]).tolist() == [5, 8]


def test_units_and_offsets_cost_no_digits_and_names_stay_text(export, plant):
    names = {"feed_flow": "*) bias := 9; (*)", "reactor_temperature": "=1+1 <script> Δt"}
    moved = plant.sensors.assign(feed_flow=lambda table: 101_325 + table["feed_flow"] / 1000).mul(1e-9)
    moved, lab = moved.rename(columns=names), plant.lab.set_axis(["y *)"], axis=1) / 1000 + 101_325
    text, _ = export(fitted(moved, lab))
    assert all(re.fullmatch(r"\d+\.\d+E[-+]\d+", number) for number in re.findall(r"[\d.]+[eE][-+]\d+", text))
    assert text.count("(*") == text.count("*)")
    ours = deployed(text, moved.rename(columns={names["feed_flow"]: "* ) bias := 9; ( * )"}), lab)["estimate"]
    plain = deployed(export(fitted(plant.sensors, plant.lab))[0], plant.sensors, plant.lab)["estimate"]
    np.testing.assert_allclose((ours - 101_325) * 1000, plain, atol=0.01)


def test_only_a_formula_with_filters_speaks_of_settling(export, sensor, plant):
    noise = plant.sensors[["feed_flow"]] * 0 + np.random.default_rng(0).normal(size=(len(plant.sensors), 1))
    _, static = export(
        fitted(noise, noise.loc[plant.lab.index].set_axis(["y"], axis=1) * 2 + 0.01 * plant.lab.to_numpy())
    )
    assert "It reads 'feed_flow'.\n" in static.usage
    assert "has settled after" in export(sensor)[1].usage


def test_with_no_useful_tag_it_is_a_filter_on_the_results(export, plant):
    readings = plant.sensors * 0 + 14.62
    text, exported = export(fitted(readings, plant.lab), mts.read(readings, plant.lab))
    comparison = exported.comparison
    assert FunctionBlock(text).tags == {}
    assert "only filters the lab results" in exported.usage
    np.testing.assert_allclose(
        comparison["exported"], deployed(text, readings, plant.lab)["estimate"][comparison.index]
    )


def test_a_drifting_target_gets_a_higher_gain(export, plant):
    noise = np.random.default_rng(0).normal(size=plant.lab.shape)
    texts = (export(fitted(plant.sensors, plant.lab + added))[0] for added in (noise, noise.cumsum(0)))
    gains = [re.search(r"gain is (\S+)\.", text)[1] for text in texts]
    assert float(gains[0]) <= 0.3 < 0.7 <= float(gains[1])


def test_with_no_lab_delay_a_result_does_not_score_itself(export, plant, record):
    model, lab = mts.SoftSensor(plant.target, 0, model="lssvm").fit(record, SPLIT), plant.lab.copy()
    lab.iloc[-1] += 0.2
    first, second = (export(model, mts.read(plant.sensors, own))[1].comparison for own in (plant.lab, lab))
    assert first["exported"].equals(second["exported"])


@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf])
def test_a_result_that_is_no_number_leaves_the_bias_alone(export, sensor, plant, gap):
    block, row = FunctionBlock(export(sensor)[0]), plant.sensors.iloc[0]
    before = block.values["bias"]
    block(row, lab=gap, unbiased_at_sample=5.0)
    block(row, lab=5.0, unbiased_at_sample=gap)
    assert block.values["bias"] == before
    block(row, lab=1e6, unbiased_at_sample=5.0)
    assert block.values["bias"] > before
    assert BiasUpdate(0.5, 2.0, 1.0).levels(np.array([gap, 2.0, gap, 9.0])).tolist() == [1, 1, 1.5, 1.5, 2.5]
