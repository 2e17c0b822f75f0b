import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.cleaning.spikes import spike_limits, without_spikes
from tests.devices import strict_devices


def walk():
    random = np.random.default_rng(0)
    return random.normal(size=(400, 1)).cumsum(0) + 0.3 * random.normal(size=(400, 3))


def spikes(x):
    x = torch.from_numpy(x)
    with strict_devices():
        kept = without_spikes(x, spike_limits(x))
    return (kept.isnan() & ~x.isnan()).nonzero().tolist()


def test_lone_and_double_spikes_are_found_but_not_steps():
    x = walk()
    x[0, 0] = x[50, 1] = x[-1, 2] = 90
    x[100:102, 0] = -90
    x[200:, 1] += 40
    x[300:310, 2] += 40
    assert spikes(x) == [[0, 0], [50, 1], [100, 0], [101, 0], [399, 2]]


def test_a_sample_between_long_gaps_is_no_spike():
    x = np.sin(np.arange(4000)[:, None] / 200)
    x[10:314] = x[315:620] = np.nan
    assert spikes(x) == []


@pytest.mark.parametrize("height", [3, 15, 1e6])
def test_gaps_beside_a_spike_are_filled_as_without_it(height):
    x = walk()
    gappy = x.copy()
    gappy[70, 1] += height * x.std()
    gappy[[68, 69, 71], 1] = gappy[70, 2] = np.nan
    values, std = (part.numpy() for part in mts.GaussianImputer("auto").fit(gappy).fill(gappy))
    missing = np.isnan(gappy)
    assert np.array_equal(values[~missing], gappy[~missing])
    assert np.abs(values - x)[missing].max() < 1.2
    assert std.max() < 0.6


def test_a_leap_that_tags_share_informs_the_fill():
    x = walk()[:, :2]
    x[20::60] += 60
    gappy = x.copy()
    gappy[200, 1] = np.nan
    assert mts.GaussianImputer("auto").fit(gappy)(gappy)[200, 1] == pytest.approx(x[200, 1], abs=2)
