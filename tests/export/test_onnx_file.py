"""Converting takes seconds, so a few files are shared, and the other cases run the module that would be converted."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.export.conversion import Reference, convert
from mts_torch.export.frozen import FrozenSensor
from mts_torch.export.onnx_file import sensor_plan
from mts_torch.simulate.grades import grades
from tests.export.runtimes import estimates, metadata, session
from tests.plants import HOUR, NUMBERS, SPLIT, go_live, small_plant

SAVED = Path(__file__).parents[1] / "storage"
OVERDUE = "no lab result for too long"


class Unconverted:
    """A sensor's frozen module, run by torch behind the interface of an onnxruntime session."""

    def __init__(self, model):
        frozen = FrozenSensor(model)
        self.plan = sensor_plan(frozen, frozen.bias_update())

    def get_modelmeta(self):
        return SimpleNamespace(custom_metadata_map={key: json.dumps(own) for key, own in self.plan.metadata.items()})

    def get_outputs(self):
        return [SimpleNamespace(name=name) for name in self.plan.reference.outputs]

    @torch.no_grad()
    def run(self, _, inputs):
        outputs = self.plan.module(**{name: torch.tensor(values) for name, values in inputs.items()})
        return [values.numpy() for values in outputs.values()]


@pytest.fixture(scope="module")
def written(sensor, plant, tmp_path_factory):
    """The usual sensor's file, backtested on results with a shift and an outlier."""
    path, lab = tmp_path_factory.mktemp("onnx") / "model.onnx", plant.lab[plant.target]
    lab = lab + 0.5 * (lab.index > SPLIT + 50 * HOUR)
    lab.iloc[-20] *= 10
    return SimpleNamespace(path=path, lab=lab, exported=mts.export_onnx(sensor, path, mts.read(plant.sensors, lab)))


@pytest.fixture(scope="module")
def runner(written):
    return session(written.path)


def assert_matches(runner, model, readings, expected=None):
    """On the healthy rows after the export, if no further result arrives."""
    expected = model.predict(mts.read(readings)) if expected is None else expected
    expected = expected[expected.index > pd.Timestamp(metadata(runner)["start"])]
    healthy = expected[expected["reason"].isin(["", OVERDUE])]
    assert len(healthy) > 0.6 * len(expected)
    outputs = estimates(runner, readings, healthy.index)
    spread = getattr(model, "sensor", model).state.config.std
    np.testing.assert_allclose(outputs[NUMBERS], healthy[NUMBERS], rtol=0, atol=1e-6 * spread)
    return outputs


def test_it_matches_the_sensor_and_says_how_to_feed_it(runner, sensor, plant):
    assert {"nonlinear", "profile", "fuzzy"} <= {name for name, own in sensor.snapshot().member_weights.items() if own}
    assert assert_matches(runner, sensor, plant.sensors)["inputs_ok"].all()
    facts = metadata(runner)
    assert (facts["tags"], facts["period_s"], facts["start"]) == (sensor.tags, 900, SPLIT.isoformat())
    assert f"history (batch, {facts['rows']}, 6)" in runner.get_modelmeta().description


def test_the_file_stands_alone_and_takes_any_batch(written, runner):
    model, rows = onnx.load(written.path), metadata(runner)["rows"]
    assert list(written.path.parent.iterdir()) == [written.path]
    assert (model.ir_version, [(own.domain, own.version) for own in model.opset_import]) == (8, [("", 18)])
    assert b".py" not in b"".join(node.SerializeToString() for node in model.graph.node)
    numbers = ["elapsed", "bias", "estimate", "lower", "upper", "unbiased"]
    assert [(own.name, own.type, own.shape) for own in runner.get_inputs() + runner.get_outputs()] == [
        ("history", "tensor(double)", ["batch", rows, 6]),
        *((name, "tensor(double)", ["batch"]) for name in numbers),
        ("inputs_ok", "tensor(bool)", ["batch"]),
    ]


def test_the_twin_in_torch_takes_one_history(runner, sensor, plant):
    inputs = plant.sensors[sensor.tags][-metadata(runner)["rows"] :].to_numpy(), np.array(7200.0), np.array(0.3)
    answers = runner.run(None, {own.name: given[None] for own, given in zip(runner.get_inputs(), inputs, strict=True)})
    outputs = FrozenSensor(sensor)(*map(torch.tensor, inputs))
    assert {values.shape for values in outputs.values()} == {()}
    np.testing.assert_allclose([float(values) for values in outputs.values()], np.concatenate(answers), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "fuzzy"},
        {"model": "ensemble"},
        {"model": "lssvm", "gain_signs": {"feed_flow": "-", "reactor_temperature": "-"}, "limits": (5, 8)},
    ],
)
def test_every_kind_of_sensor(plant, record, options):
    model = mts.SoftSensor(plant.target, "2h", **options).fit(record, SPLIT)
    outputs = assert_matches(Unconverted(model), model, plant.sensors)
    assert "limits" not in options or (outputs["lower"].min(), outputs["upper"].max()) == (5, 8)


def test_a_model_for_each_mode():
    unit = grades(30, seed=1)
    model = mts.SoftSensor(unit.target, "2h", model="modes").fit(mts.read(unit.sensors, unit.lab), "2024-01-24")
    snapshot = model.snapshot()
    assert snapshot.member_weights["3 modes"] == 1
    assert_matches(Unconverted(model), model, unit.sensors)
    inputs = {
        "lag_features": torch.tensor(snapshot.labs.lag_features),
        "time": torch.full((len(snapshot.labs),), 1e3).double(),
    }
    with torch.no_grad():
        outputs = dict(zip(("mean", "variance"), snapshot.mixture.predict(**inputs), strict=True))
        convert(snapshot.mixture.frozen(), Reference(inputs, outputs, spread=1e-5), "mixture")  # which compares them


def test_a_sister_units_network(sensor):
    unit = small_plant(days=7, activity=0.8, seed=1)
    model = mts.SoftSensor(unit.target, "2h").fit(mts.read(unit.sensors, unit.lab), "2024-01-05", reference=sensor)
    assert_matches(Unconverted(model), model, unit.sensors)


def test_a_sensor_that_reads_no_tag_keeps_its_level_and_limits_in_float64(plant, tmp_path):
    readings, limits = plant.sensors * 0 + 14.62, (101_330.1, None)
    model = mts.SoftSensor(plant.target, "2h", limits=limits).fit(
        mts.read(readings, plant.lab.clip(5.1) + 101_325), SPLIT
    )
    with torch.inference_mode():
        mts.export_onnx(model, tmp_path / "model.onnx")
    assert assert_matches(session(tmp_path / "model.onnx"), model, readings)["lower"].min() == limits[0]


def test_readings_near_101_325_or_of_1e_9_and_a_late_analyser(plant):
    readings = plant.sensors.assign(
        feed_flow=lambda table: 101_325 + table["feed_flow"] / 1000,
        reactor_temperature=lambda table: table["reactor_temperature"] * 1e-9,
        feed_strength=lambda table: table["feed_strength"][::4],
    )
    model = mts.SoftSensor(plant.target, "2h", model="lssvm", delays={"feed_strength": "30min"})
    model.fit(mts.read(readings, plant.lab + 101_325), SPLIT)
    runner, known = Unconverted(model), readings.assign(feed_strength=readings["feed_strength"].shift(2).ffill())
    assert metadata(runner)["tag_delays_s"][model.tags.index("feed_strength")] == 1800
    assert_matches(runner, model, known, model.predict(mts.read(readings)))


def test_a_stream_with_a_result_still_to_be_reported(sensor, plant):
    live, end = sensor.stream(), plant.lab[SPLIT:].index[4]
    go_live(live, plant, SPLIT + HOUR / 4, end)
    assert live.lab(end, plant.lab.loc[end].item(), known_at=end + 2 * HOUR) == "waiting"
    runner = Unconverted(live)
    assert pd.Timestamp(metadata(runner)["start"]) == end + 2 * HOUR
    steps = [live.step(time, row) for time, row in plant.sensors[end:][1:60].iterrows()]
    assert_matches(runner, live, plant.sensors, pd.DataFrame(steps).set_index("time"))


@pytest.mark.parametrize("path", sorted([*SAVED.glob("*/soft_sensor.mts"), *SAVED.glob("*/stream.mts")]), ids=str)
def test_sensors_in_earlier_formats(path):
    model = mts.load(path)
    runner, statistics = Unconverted(model), getattr(model, "sensor", model).state.config.statistics
    facts = metadata(runner)
    times = pd.date_range(facts["start"], periods=2 * facts["rows"], freq=pd.Timedelta(seconds=facts["period_s"]))[1:]
    wobble = 0.2 * statistics.scale * np.random.default_rng(0).normal(size=(len(times), len(statistics.tags)))
    readings = pd.DataFrame(statistics.centre + wobble, times, statistics.tags)
    assert_matches(runner, model, readings, model.predict(mts.read(readings))[facts["rows"] :])


def test_spikes_gaps_and_far_readings_are_treated_as_the_sensor_treats_them(runner, sensor, plant):
    readings, first = plant.sensors.copy(), plant.sensors.index.get_loc(SPLIT)
    column = readings.columns.get_loc("reactor_temperature")
    for row, value in enumerate([1e6, 5.7e31, np.inf, np.nan, 0.0, -9999.0, 300.0]):
        readings.iloc[first + 10 + 9 * row, column] = value
    readings.iloc[first + 90 : first + 100, column] += 200
    plain = sensor.copy()
    plain.state.inputs.validator = None  # the graph does not look for faults
    live = plain.stream()
    expected = pd.DataFrame([live.step(*row) for row in readings[first + 1 : first + 120].iterrows()]).set_index("time")
    outputs = estimates(runner, readings, expected.index)
    np.testing.assert_allclose(outputs[NUMBERS], expected[NUMBERS], atol=1e-6)
    assert np.flatnonzero(~outputs["inputs_ok"]).tolist() == list(range(90, 99))


def test_a_dead_tag_is_held_and_reported(runner, plant):
    times = plant.sensors[SPLIT:].index[:12]
    dead = plant.sensors.assign(reactor_temperature=plant.sensors["reactor_temperature"][:SPLIT])
    outputs = estimates(runner, dead, times)
    assert outputs["inputs_ok"].tolist() == [True] * 6 + [False] * 6
    assert outputs[NUMBERS].equals(estimates(runner, dead.ffill(), times)[NUMBERS])
    blind = estimates(runner, plant.sensors * np.nan, times)
    assert not blind["inputs_ok"].any()
    assert blind["estimate"].between(*plant.lab[plant.target].agg(["min", "max"])).all()


def test_the_backtest_is_the_documented_bias_update(written, runner, plant):
    lab, comparison = written.lab, written.exported.comparison
    gain, limit = (metadata(runner)[key] for key in ("bias_gain", "bias_limit"))
    bias, issued = 0.0, {}
    for time, value in lab[SPLIT - 2 * HOUR + HOUR / 4 :].items():  # each is reported before the next is sampled
        outputs = estimates(runner, plant.sensors, pd.DatetimeIndex([time]), bias).iloc[0]
        issued[time] = outputs["estimate"]
        bias += gain * np.clip(value - outputs["unbiased"] - bias, -limit, limit)
    np.testing.assert_allclose(comparison["exported"], pd.Series(issued)[comparison.index], atol=1e-9)
    assert (comparison["lab"] - comparison["exported"])[-10:].mean() == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mts.Denoiser(), "These can: SoftSensor, AANN"),
        (mts.LSSVM(), "not fitted"),
        (mts.LSSVM(width=1, gamma=1).fit(np.eye(3)[None], [[1, 2, 3]]), "fitted to a batch"),
        (mts.MultiRateFuzzy(), "not fitted"),
        (mts.SoftSensor("y", 0), "not fitted"),
    ],
)
def test_other_models_are_refused(model, message, tmp_path):
    with pytest.raises(mts.InputError, match=message):
        mts.export_onnx(model, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("package", ["onnx", "onnxruntime", "onnxscript"])
def test_without_a_package_the_extra_is_named(sensor, tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(mts.InputError, match=rf"needs {package}\. .*pip install '\.\[onnx\]'"):
        mts.export_onnx(sensor, tmp_path / "model.onnx")
