import numpy as np
import pandas as pd
import pytest
import torch

from mts_torch.sensor.radial import Radial
from mts_torch.sensor.warp import Warp
from mts_torch.simulate.reactor import Plant, lagged, wander
from tests.plants import rmse, run


@pytest.mark.parametrize("bend", [-2.0, -0.3, 1e-6, 0.4])
def test_the_transform_rises_has_an_inverse_and_goes_straight_on(bend):
    warp = Warp.over(torch.tensor([-2.0, 3.0]).double(), torch.tensor(bend).double()).fixed()
    y = np.linspace(-50, 50, 20_001)
    z, slope = warp(y)
    np.testing.assert_allclose(warp.back(z), (y, slope), atol=1e-8)
    np.testing.assert_allclose(np.gradient(y, z), slope, rtol=0.02)
    assert np.ptp(slope[y > 3]) == np.ptp(slope[y < -2]) == 0


def test_the_nonlinear_terms_match_their_formulas():
    generator = torch.Generator().manual_seed(0)
    x, scales = (torch.rand(shape, generator=generator).double() for shape in ((9, 6), (3, 2)))
    two, three = torch.tensor([2.0, 3.0]).double()
    u, v = x * scales.flatten(), (x.view(9, 3, 2) * scales).sum(1)
    r = 3**0.5 * torch.cdist(v, v)
    for term, expected in (
        (Radial(two, scales.flatten(), three), 2 * (-torch.cdist(u, u).square()).exp() + 3 * (u @ u.T).square()),
        (Radial(two, scales), 2 * (1 + r) * (-r).exp()),
    ):
        torch.testing.assert_close((term(x, term.embed(x)), term.gram(x)), (expected, expected))


def curved_plant(curve, noise):
    generator, clock = np.random.default_rng(1), pd.date_range("2024-01-01", periods=2400, freq="15min", name="time")
    x = np.column_stack([wander(generator, len(clock), memory) for memory in (20, 30, 40)])
    truth = pd.Series(curve(lagged(x[:, 0], 3, 2), x[:, 1], x[:, 2]), clock, name="y")
    lab = noise(truth.iloc[5::11], generator.standard_normal(len(truth.iloc[5::11])))
    return Plant(pd.DataFrame(50 + x, clock, ["a", "b", "c"]), lab.to_frame(), truth, "1h")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_target_is_followed_to_its_peaks_with_an_interval_that_grows(sign):
    plant = curved_plant(lambda a, b, c: sign * np.exp(0.7 * a - 0.5 * b), lambda y, z: y * np.exp(0.05 * z))
    result = run(plant)
    estimates, truth = result.estimates, plant.truth[result.estimates.index]
    assert result.held_back.empty
    assert rmse(estimates, truth) < 0.08 * truth.std()
    width = estimates["upper"] - estimates["lower"]
    assert width[truth.abs() > truth.abs().quantile(0.9)].mean() > 3 * width[truth.abs() < truth.abs().median()].mean()


def test_a_ratio_of_inputs_is_found():
    plant = curved_plant(lambda a, b, c: (6 + a) / (8 + b) * (6 + c), lambda y, z: y + 0.05 * z)
    assert rmse(run(plant).estimates, plant.truth) < 0.07 * plant.truth.std()
