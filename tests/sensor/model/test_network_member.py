import pytest
import torch
from torch import nn

import mts_torch as mts
from tests.plants import HOUR, SPLIT, assert_same, go_live, rmse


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
