"""A sensor with a network of the user's own, away from its fit: in files, copies, exports and other units."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.export.conversion import Reference, convert
from mts_torch.networks.models import BUILT_IN
from mts_torch.networks.network import Network
from mts_torch.runs.writing import holds_model
from mts_torch.sensor.model.bridge import Bridge
from tests.export.runtimes import estimates, session
from tests.lightning_runs import few_network_steps
from tests.plants import HOUR, NUMBERS, SPLIT, assert_same, go_live, rmse, run, small_plant


class LSTM(nn.Module):
    def __init__(self, tags, width=8, last=-1):
        super().__init__()
        self.lstm, self.head, self.last = nn.LSTM(tags, width, batch_first=True), nn.Linear(width, 1), last

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, self.last]).squeeze(1)


MINE = {"mine": LSTM}


@pytest.fixture(scope="module")
def own(plant, record):
    options = {"inputs": plant.sensors.columns[:4], "model": "mine", "networks": MINE}
    return mts.SoftSensor(plant.target, plant.lab_delay, **options).fit(record, SPLIT)


@pytest.fixture(scope="module")
def issued(own, record):
    return own.predict(record)[SPLIT:]


@pytest.fixture(scope="module")
def path(own, tmp_path_factory):
    mts.save(own, path := tmp_path_factory.mktemp("networks") / "own.mts")
    return path


def test_a_file_and_copies_give_the_same_estimates(own, path, record, issued):
    before = torch.get_rng_state()
    for twin in mts.load(path, networks=MINE | {"spare": None}), copy.deepcopy(own), pickle.loads(pickle.dumps(own)):
        assert_same(twin.predict(record)[SPLIT:], issued, 0)
    assert torch.get_rng_state().equal(before)
    assert b"LSTM" not in path.read_bytes()
    assert __name__.encode() not in path.read_bytes()


def test_a_stream_carries_on_from_its_file(own, plant, issued, tmp_path):
    live, middle, end = own.stream(), SPLIT + 9 * HOUR, SPLIT + 18 * HOUR
    go_live(live, plant, SPLIT, middle)
    mts.save(live, tmp_path / "live.mts")
    live, middle = mts.load(tmp_path / "live.mts", networks=MINE), middle + HOUR / 4
    assert_same(go_live(live, plant, middle, end), issued[middle:end])


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        (None, "'mine' of .* needs its factory"),
        ({"other": LSTM}, "'mine' of .* needs its factory"),
        ({"mine": LSTM(3)}, "'mine' of .* needs its factory"),
        (LSTM, "Give a factory for each name"),
        ({"mine": partial(LSTM, width=9)}, r"'mine' is not built as .* lstm.weight_ih_l0 is \(36, \d\), .* \(32, \d\)"),
        ({"mine": BUILT_IN["tcn"]}, "'mine' is not built as .* is absent"),
        ({"mine": partial(LSTM, last=-2)}, "'mine' gives other answers"),
        ({"mine": lambda: None}, "'mine' could not be made"),
    ],
)
def test_a_missing_or_other_factory_is_named(path, networks, message):
    with pytest.raises(mts.InputError, match=message):
        mts.load(path, networks=networks)


def test_commands_name_the_factory_and_spare_the_file(path, plant, tmp_path, capsys):
    plant.sensors.join(plant.lab).to_csv(data := tmp_path / "plant.csv")
    fit = ["fit", data, "--target", plant.target, "--lab-delay", "2h", "--reference", path]
    for words in ["predict", path, data], ["export", path], fit:
        out = tmp_path / {"predict": "out.csv", "export": "out.onnx", "fit": "out.mts"}[words[0]]
        assert main([*map(str, words), "--out", str(out)]) == 2
        assert "'mine'" in capsys.readouterr().err
        assert not out.exists()
    assert holds_model(path)


def test_its_onnx_file_gives_its_estimates(own, plant, tmp_path):
    mts.export_onnx(own, tmp_path / "own.onnx")
    readings = plant.sensors[: SPLIT + 10 * HOUR]
    expected = own.predict(mts.read(readings))[SPLIT:][1:]
    exported = estimates(session(tmp_path / "own.onnx"), readings, expected.index)
    np.testing.assert_allclose(exported[NUMBERS], expected[NUMBERS], rtol=0, atol=1e-4)


class BuiltIn(nn.ModuleList):
    """All of them, behind a sister unit's bridge, since each conversion takes seconds."""

    def __init__(self, config):
        tags, lags = config.tags, config.basis.window_count
        super().__init__(Network(*item, lags, len(tags), 0, torch.device("cpu")) for item in BUILT_IN.items())
        self.append(Bridge())[-1].join(config, config, tags, recentred=False)

    def forward(self, x):
        *networks, bridge = self
        return bridge.output(sum(network(bridge.inputs(x)) for network in networks))


@torch.no_grad()
def test_the_built_in_networks_convert_for_any_batch(own):
    config, x = own.state.config, torch.tensor(own.snapshot().labs.lag_features[:7, :3])
    module = BuiltIn(replace(config, basis=replace(config.basis, lags=config.basis.lags[:4])))
    torch.testing.assert_close(module[-1].inputs(x), x)
    proto = convert(module, Reference({"x": x}, {"y": module(x)}, 0.1), "networks")  # which compares the answers
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_a_group_hands_each_sensor_its_factory(own, plant):
    record = mts.read(plant.sensors, plant.lab.assign(other=plant.lab[plant.target].to_numpy()[::-1]))
    options = {"lab_delay": plant.lab_delay, "inputs": own.tags[:2], "model": "mine"}
    broken = mts.SoftSensor("other", **options, networks={"mine": lambda tags: nn.Linear(tags, 2)})
    group = mts.SensorGroup([mts.SoftSensor(plant.target, **options, networks=MINE), broken])
    with (
        pytest.raises(mts.PartialFailure, match=r"other failed\. The network 'mine' gives the shape"),
        few_network_steps(1),
    ):
        group.fit(record, plant.lab.index[20])
    assert group.sensors[plant.target].snapshot().member_weights["mine"] == 1


def test_it_starts_off_a_sister_unit_with_another_period_whose_file_needs_its_factory(own, tmp_path):
    young = small_plant(days=4, period="10min", activity=1.2, seed=1)
    split = young.lab.index[12]
    helped, alone = (run(young, split, reference, model="lssvm") for reference in (own, None))
    assert helped.members["sister unit"] + helped.members["sister unit, recentred"] > 0.5
    assert rmse(helped.estimates, young.truth) < 0.8 * rmse(alone.estimates, young.truth)
    mts.save(helped.sensor, tmp_path / "young.mts")
    with pytest.raises(mts.InputError, match="'mine'"):
        mts.load(tmp_path / "young.mts")
    loaded = mts.load(tmp_path / "young.mts", networks=MINE)
    assert loaded.networks == {}
    assert_same(loaded.copy().predict(mts.read(young.sensors, young.lab))[split:], helped.estimates)
