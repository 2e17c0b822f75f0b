import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from torch import nn

import mts_torch as mts
from mts_torch.sensor.lightning_module import SensorTraining
from mts_torch.sensor.model.network_fit import NetworkFit
from mts_torch.sensor.model.network_member import NetworkMember
from mts_torch.training.whole_table import WholeTable
from tests.plants import HOUR, NUMBERS, SPLIT, assert_same, go_live, rmse


class Awkward(nn.Module):
    """Lazy layers, batch norm, dropout, a state made in float32, and an output of (rows, 1)."""

    def __init__(self, tags):
        super().__init__()
        self.layers = nn.Sequential(nn.LazyLinear(16), nn.LazyBatchNorm1d(), nn.Tanh(), nn.Dropout(0.05))
        self.head = nn.Linear(16, 1)

    def forward(self, x):
        assert x.dtype == torch.float32
        return self.head(self.layers(x.flatten(1)))


def make(plant, **options):
    return mts.SoftSensor(plant.target, plant.lab_delay, **{"networks": {"mine": Awkward}, "model": "mine"} | options)


@pytest.fixture(scope="module")
def alone(plant, record):
    return make(plant).fit(record, SPLIT)


@pytest.fixture(scope="module")
def issued(alone, record):
    return alone.predict(record)[SPLIT:]


def test_a_network_alone_follows_the_plant(plant, alone, issued):
    assert alone.snapshot().member_weights == {"lab results alone": 0, "mine": 1}
    assert rmse(issued, plant.truth) < 0.3 * plant.truth.std()
    assert 0.8 < plant.truth[SPLIT:].between(issued["lower"], issued["upper"]).mean() < 0.995


def test_a_stream_gives_what_predict_does(plant, alone, issued):
    end = SPLIT + 30 * HOUR
    assert_same(go_live(alone.stream(), plant, SPLIT, end), issued[:end])


def test_a_backtest_repeats_the_fit_and_no_global_state_changes(plant, record, issued):
    with torch.random.fork_rng([]):
        before = torch.default_generator.manual_seed(5).get_state()
        result = mts.backtest(make(plant), record, SPLIT)
        assert torch.equal(before, torch.get_rng_state())
    assert_same(result.estimates, issued, 0)


def test_training_mode_does_not_reach_the_network(alone, record, issued):
    assert_same(alone.copy().train().predict(record)[SPLIT:], issued, 0)


@settings(max_examples=2)
@given(minutes=st.integers(0, 8 * 24 * 60), cut=st.booleans())
def test_what_became_known_after_t_changes_no_estimate_up_to_t(plant, issued, minutes, cut):
    t, generator = SPLIT + minutes * HOUR / 60, np.random.default_rng(minutes)
    sensors, lab = plant.sensors.copy(), plant.lab.copy()
    later_rows, later_labs = sensors.index > t, lab.index + 2 * HOUR > t
    sensors[later_rows] *= generator.choice([0, 1, 1.3, 1e6, np.nan], sensors[later_rows].shape)
    lab[later_labs] += generator.normal(0, 20, lab[later_labs].shape)
    record = mts.read(sensors[~later_rows], lab[~later_labs]) if cut else mts.read(sensors, lab)
    assert_same(make(plant).fit(record, SPLIT).predict(record)[SPLIT:t], issued[:t], 1e-12)


def test_the_results_that_judge_it_reach_neither_it_nor_its_fill(monkeypatch, plant, record):
    lessons, start = [], NetworkFit.__init__

    def learn(member, lesson, *_):
        lessons.append(lesson)
        yield from ()

    def after_a_change(self, data, *others):
        value = data.labs.table.value
        data.labs.revise(value=value + (np.arange(len(value)) >= len(value) - len(value) // 4))
        start(self, data, *others)

    monkeypatch.setattr(NetworkMember, "learn", learn)
    make(plant).fit(record, SPLIT)
    monkeypatch.setattr(NetworkFit, "__init__", after_a_change)
    make(plant).fit(record, SPLIT)
    torch.testing.assert_close(lessons[0], lessons[2], atol=0, rtol=0)
    assert (lessons[1].fill - lessons[3].fill).abs().mean() > 0.01


class Blind(nn.Linear):
    """It sees only the oldest window of one tag."""

    def __init__(self, tags):
        super().__init__(1, 1)

    def forward(self, x):
        return super().forward(x[:, 0, :1])


class Diverging(Blind):
    def forward(self, x):
        return (super().forward(x) - 100).log()


def test_in_a_mixture_each_network_gets_what_it_earns_and_broken_ones_are_named(plant, record, estimates):
    networks = {"wide": lambda tags: nn.Linear(tags, 2), "blind v1.0": Blind, "nan": Diverging, "mine": Awkward}
    with pytest.warns(UserWarning, match="carry on") as caught:
        sensor = make(plant, networks=networks, model="auto").fit(record, SPLIT)
    assert [str(warning.message).split("'")[1] for warning in caught] == ["wide", "nan"]
    now = sensor.snapshot()
    errors = dict(zip(now.member_weights, np.square(now.labs.errors).mean(0), strict=True))
    assert now.member_weights["blind v1.0"] == 0
    assert min(errors.values()) < errors["mine"] < errors["blind v1.0"] / 4
    assert rmse(sensor.predict(record)[SPLIT:], plant.truth) < 1.1 * rmse(estimates, plant.truth)


def test_alone_a_broken_network_is_an_error_and_the_sensor_stays_unfitted(plant, record):
    sensor = make(plant, networks={"mine": Diverging})
    with pytest.raises(mts.InputError, match="'mine' reached a loss of nan"):
        sensor.fit(record, SPLIT)
    assert not sensor.state.fitted


def test_rows_on_which_it_gives_nan_get_a_wide_interval_and_spoil_nothing(monkeypatch, plant, alone, issued):
    live, end = alone.stream(), SPLIT + 12 * HOUR
    go_live(live, plant, SPLIT, SPLIT + HOUR / 4)
    with monkeypatch.context() as patched:
        patched.setattr(Awkward, "forward", lambda _, x: x[:, 0, 0] * torch.nan)
        lost = go_live(live, plant, SPLIT + HOUR / 2, end)
    after = go_live(live, plant, end + HOUR / 4, end + 24 * HOUR)
    assert np.isfinite(lost[NUMBERS]).all(axis=None)
    assert (lost["upper"] - lost["lower"]).iloc[0] > 3 * (issued["upper"] - issued["lower"]).iloc[0]
    assert rmse(after, plant.truth) < 1.5 * rmse(issued.loc[after.index], plant.truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"networks": Awkward}, "a factory for each name"),
        ({"networks": {"mine": Blind(1)}}, "'mine' is a Blind. Give a factory"),
        ({"networks": {"linear": Awkward}, "model": "auto"}, "cannot be named 'linear'"),
        ({"model": "other"}, "gru, tcn, mine"),
        ({"model": "auto", "gain_signs": {"feed_flow": "+"}}, "cannot keep to gain signs"),
    ],
)
def test_wrong_options_are_refused_at_once(plant, options, message):
    with pytest.raises(mts.InputError, match=message):
        make(plant, **options)


@pytest.mark.parametrize(("model", "precision"), [("gru", "64-true"), ("gru", "bf16-true"), ("lssvm", "bf16-mixed")])
@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_a_precision_that_no_part_can_use_is_refused(plant, record, model, precision):
    trainer = Trainer(accelerator="cpu", precision=precision, barebones=True, max_epochs=1, limit_val_batches=0)
    with pytest.raises(mts.InputError, match=f"Leave out the precision {precision}"):
        trainer.fit(SensorTraining(make(plant, model=model, networks=None)), WholeTable(record, SPLIT))
