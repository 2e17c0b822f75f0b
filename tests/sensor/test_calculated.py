"""Calculated inputs, on every path that a tag takes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.export.calculated import watched_history
from mts_torch.export.conversion import Reference, convert
from mts_torch.sensor.serving.delivery import as_export, deliver
from mts_torch.sensor.tag_roles import assign_roles
from tests.export import runtimes
from tests.export.test_onnx_file import Unconverted
from tests.plants import HOUR, SPLIT, assert_same, go_live

FORMULAS = {"load": "feed_flow * feed_strength", "ratio": "load / exp(`reactor temperature` / 50)"}
END = SPLIT + 40 * HOUR


def sensor_for(plant, **options):
    return mts.SoftSensor(plant.target, "2h", model="lssvm", **options)


def values(plant, readings, **options):
    """The calculated input `r` as a fit gets it."""
    roles = assign_roles(sensor_for(plant, **options).config(), mts.read(readings, plant.lab), SPLIT.value)
    made = roles.arrivals()["r"]
    return pd.Series(made.values, pd.to_datetime(made.times))


@pytest.fixture(scope="module")
def troubled(plant):
    """One part is slow, and stops for a while; then another freezes."""
    readings = plant.sensors[:END].copy()
    readings.loc[readings.index.minute > 0, "feed_strength"] = np.nan
    readings.loc[SPLIT + 2 * HOUR : SPLIT + 14 * HOUR, "feed_strength"] = np.nan
    readings.loc[SPLIT + 20 * HOUR : SPLIT + 30 * HOUR, "feed_flow"] = readings["feed_flow"][SPLIT + 20 * HOUR]
    return plant._replace(sensors=readings, lab=plant.lab[:END])


@pytest.fixture(scope="module")
def calculating(troubled):
    sensor = sensor_for(troubled, calculated=FORMULAS, inputs=["ratio", "load", "reactor_temperature"])
    return sensor.fit(mts.read(troubled.sensors, troubled.lab), SPLIT)


def test_it_equals_a_column_made_beforehand(plant):
    raw = plant.sensors[:END].copy()
    raw.iloc[7::50, raw.columns.get_loc("feed_flow")] = np.nan
    raw.iloc[9::70, raw.columns.get_loc("feed_strength")] = 0.0
    made = raw.assign(r=raw["feed_flow"] / raw["feed_strength"].replace(0, np.nan))
    options = {"exclude_tags": ["feed_strength"], "gain_signs": {"r": "+"}}
    own = {"calculated": {"r": "feed_flow / feed_strength"}} | options
    records = [mts.read(table, plant.lab) for table in (raw, made)]
    ours, theirs = (
        mts.backtest(sensor_for(plant, **o), r, SPLIT) for o, r in zip((own, options), records, strict=True)
    )
    pd.testing.assert_frame_equal(ours.estimates, theirs.estimates, check_exact=True)
    pd.testing.assert_frame_equal(ours.comparison, theirs.comparison, check_exact=True)
    ours, theirs = (mts.LagDataset(r, plant.target, "2h", **o) for o, r in zip((own, options), records, strict=True))
    assert ours.tags[-1] == "r"
    assert torch.equal(ours[:][0], theirs[:][0])


def test_a_stream_and_short_exports_give_what_predict_does(calculating, troubled, tmp_path):
    readings, lab = troubled.sensors, troubled.lab
    expected = calculating.predict(mts.read(readings, lab))[SPLIT:].iloc[1:]
    assert calculating.tags == ["reactor_temperature", "feed_flow", "feed_strength"]
    for hour in 13, 29:
        reason = expected["reason"][SPLIT + hour * HOUR]
        assert "no valid reading: ratio (from reactor_temperature and feed_flow and feed_strength)" in reason
    assert "no valid reading" not in str(expected["reason"].iloc[-1])

    live, middle = calculating.stream(), expected.index[97]
    first = go_live(live, troubled, expected.index[0], expected.index[96])
    with pytest.raises(mts.InputError, match="calculates the tag 'load'"):
        live.step(middle, {"load": 1.0})
    mts.save(live, tmp_path / "live.mts")
    assert_same(pd.concat([first, go_live(mts.load(tmp_path / "live.mts"), troubled, middle)]), expected)

    live, parts = calculating.stream(), []
    for start in range(0, len(expected), 9):
        rows = expected.index[start : start + 9]
        parts.append(live.feed(mts.read(readings[rows[0] - HOUR / 2 : rows[-1]], lab, like=live))[rows[0] :])
    assert_same(pd.concat(parts), expected)


def test_a_model_file_cannot_bring_code(calculating, record, tmp_path):
    forged = calculating.copy()
    inputs = forged.state.config.calculations.inputs
    inputs[0] = replace(inputs[0], text="__import__('math').sqrt(feed_flow)")
    mts.save(forged, tmp_path / "forged.mts")
    with pytest.raises(mts.InputError, match="Cannot calculate 'load'"):
        mts.load(tmp_path / "forged.mts").predict(record)


def test_a_part_counts_once_it_is_known(plant, troubled):
    readings, formula = troubled.sensors[:SPLIT], {"r": "feed_flow / feed_strength"}
    late = values(plant, readings, calculated=formula, delays={"feed_strength": "30min"})
    expected = readings["feed_flow"] / readings["feed_strength"].shift(2).ffill()
    np.testing.assert_array_equal(late[:SPLIT], expected)
    leaking = plant.sensors.assign(bias=plant.lab.iloc[:, 0].reindex(plant.sensors.index).ffill())
    late = values(plant, leaking, calculated={"r": "2 * bias"}, inputs=["r"]).dropna()
    np.testing.assert_array_equal(late, 2 * leaking["bias"][late.index - 2 * HOUR])


def test_a_group_waits_for_another_target_in_an_expression(plant):
    lab = plant.lab.assign(other=plant.lab[plant.target] ** 2)[: SPLIT - 100 * HOUR]
    first = sensor_for(plant, calculated={"r": "sqrt(other)"}, inputs=["r"])
    record = mts.read(plant.sensors[: lab.index[-1]], lab)
    group = mts.SensorGroup([first, mts.SoftSensor("other", "6h", model="lssvm", inputs=["feed_flow"])]).fit(record)
    config = group.sensors[plant.target].snapshot().config
    known = deliver(config, {}, as_export(config, record)).inputs["r"].times
    np.testing.assert_array_equal(pd.to_datetime(known), lab.index + 6 * HOUR)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ({"r": "feed_flw / 2"}, {}, "nearest names are 'feed_flow'"),
        ({"Feed Flow": "feed_strength"}, {}, "a tag 'feed_flow' already"),
        ({"s": "unconverted", "r": "s"}, {}, "from 'unconverted', which is the target"),
        ({"r": "2 * feed_flow"}, {"compare": "feed_flow"}, "rival"),
        ({"r": "s", "s": "r + feed_flow"}, {}, "from itself"),
        ({"r": "feed_flow"}, {"delays": {"r": "1h"}}, "as late as its parts"),
    ],
)
def test_what_the_data_shows_to_be_wrong(plant, record, formulas, options, message):
    with pytest.raises(mts.InputError, match=message):
        sensor_for(plant, calculated=formulas, **options).fit(record)


def test_the_command_line(troubled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    troubled.sensors[: SPLIT - 100 * HOUR].to_csv("sensors.csv")
    troubled.lab.to_csv("lab.csv")
    fit = "fit sensors.csv lab.csv --target unconverted --lab-delay 2h --model lssvm --inputs ratio --out s.mts"
    assert not main([*fit.split(), *(f"--calculate={name} = {text}" for name, text in FORMULAS.items())])
    assert mts.load("s.mts").calculated == FORMULAS


def test_both_exports_calculate_from_the_measured_tags(plant, record, tmp_path):
    every = "max(feed_flow, 0) ** 1.5 * sqrt(abs(feed_strength)) / log(feed_flow) / min(log10(feed_flow), 9)"
    formulas = {"load": every, "heat": "exp(-reactor_temperature / 50) * (-load) ** -1 * load ** 2"}
    sensor = sensor_for(plant, calculated=formulas, inputs=list(formulas)).fit(record, SPLIT)
    readings = plant.sensors[:END].copy()
    readings.loc[SPLIT + 5 * HOUR, "feed_flow"], readings.loc[SPLIT + 9 * HOUR, "feed_strength"] = 1.0, np.nan
    expected = sensor.predict(mts.read(readings))["estimate"][SPLIT + 3 * HOUR : SPLIT + 10 * HOUR]

    runner, config = Unconverted(sensor), sensor.snapshot().config
    assert runtimes.metadata(runner)["tags"] == ["feed_flow", "feed_strength", "reactor_temperature"]
    np.testing.assert_allclose(runtimes.estimates(runner, readings, expected.index)["estimate"], expected, atol=1e-6)

    class Calculation(torch.nn.Module):  # converting the rest takes seconds, and is tested with the exports
        def forward(self, history):
            return watched_history(config, history)

    history = readings[config.measured][SPLIT:].to_numpy(copy=True)
    wanted = np.stack(config.calculations.evaluate(config.tags, dict(zip(config.measured, history.T, strict=True))), 1)
    convert(Calculation(), Reference({"history": torch.tensor(history)}, {"tags": torch.tensor(wanted)}, 1e-6), "test")

    compared = mts.export_formula(sensor, tmp_path / "s.st", mts.read(readings, plant.lab[:END])).comparison
    lab = plant.lab.iloc[:, 0][plant.lab.index + 2 * HOUR > SPLIT]
    outputs = runtimes.FunctionBlock((tmp_path / "s.st").read_text(encoding="utf-8")).run(readings, lab, 2 * HOUR)
    assert outputs.index[~outputs["inputs_ok"]].tolist() == [SPLIT + 5 * HOUR, SPLIT + 9 * HOUR]
    clear = compared.index[compared.index < SPLIT + 9 * HOUR]  # the backtest holds a part over an empty cell
    np.testing.assert_allclose(compared["exported"][clear], outputs["estimate"][clear], rtol=0, atol=1e-10)
    assert len(clear)
