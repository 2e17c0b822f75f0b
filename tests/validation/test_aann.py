import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import mts_torch as mts
from mts_torch.simulate.turbine import steady_grid, turbine
from mts_torch.validation.posterior import Posterior

GRID = steady_grid()


def test_it_follows_a_bend_that_principal_components_cannot(tmp_path):
    network = mts.AANN(6, steps=200).fit(GRID[::2])
    z = (GRID - GRID.mean(0)) / GRID.std(0)
    plane = PCA(2).fit(z)
    assert network.error(GRID[1::2]).mean() < 0.1 * np.sqrt(
        np.mean((plane.inverse_transform(plane.transform(z)) - z) ** 2)
    )
    mts.save(network, tmp_path / "aann.mts")
    assert torch.equal(mts.load(tmp_path / "aann.mts")(GRID), network(GRID))
    assert torch.equal(network(GRID), network.fit(GRID[::2])(GRID))


def test_the_paper_recipe_stops_at_its_error():
    error = mts.AANN(6, recipe="paper").fit(GRID[::3]).error(GRID[::3]).square().mean().sqrt()
    assert 0.045 < error <= 0.05


def test_weights_decide_which_rows_are_fitted_best():
    x, low = np.r_[GRID, np.full((1, 6), np.nan)], np.r_[GRID[:, 1] < 9, False]
    even, leaning = (mts.AANN(6, 1, steps=50).fit(x, weights) for weights in (None, low + 1e-4))
    assert leaning.error(x[low]).mean() < 0.3 * even.error(x[low]).mean()


def test_it_trains_in_a_plain_loop():
    z = torch.from_numpy((GRID - GRID.mean(0)) / GRID.std(0)).float()
    network = mts.AANN(6).float()
    optimizer, before = torch.optim.Adam(network.parameters(), 0.02), network.error(z).mean()
    for _ in range(60):
        optimizer.zero_grad()
        (network(z) - z).square().mean().backward()
        optimizer.step()
    assert network.error(z).mean() < 0.25 * before


def test_its_slopes_equal_those_of_autograd():
    network, (z, direction) = mts.AANN(5, 3), torch.from_numpy(np.random.default_rng(0).normal(size=(2, 7, 5)))
    output, slopes = network.linearise(z, direction.unsqueeze(1))
    torch.testing.assert_close((output, slopes[:, 0]), torch.autograd.functional.jvp(network.reconstruct, z, direction))


def test_the_written_gradient_equals_that_of_autograd():
    network, z = mts.AANN(5, 3), torch.from_numpy(np.random.default_rng(0).normal(size=(7, 5)))
    parameters, weights = [*network.weights, *network.biases], torch.linspace(0, 2, 7).double()
    error = (weights @ (network.reconstruct(z) - z).square()).sum() / 35
    loss = error.log() + sum(matrix.square().sum() for matrix in network.weights) / 35
    slopes = torch.autograd.grad(loss, parameters)
    expected = torch.cat([torch.column_stack(pair).flatten() for pair in zip(slopes[:4], slopes[4:], strict=True)])
    posterior = Posterior(network, z, z, weights)
    value, gradient = posterior(posterior.start)
    torch.testing.assert_close((value, gradient()), (loss.item(), expected))


def test_with_leading_only_the_minor_components_do_not_reach_it():
    x = turbine(0, 1500).x[::5]
    network = mts.AANN(6, leading_only=True, steps=30).fit(x)
    minor = PCA().fit(network.scaler(torch.from_numpy(x))).components_[2:] * network.scaler.std.numpy()
    torch.testing.assert_close(network(x[0] + minor), network(x[:1]).expand(4, -1))


def test_bad_input_is_named():
    with pytest.raises(mts.InputError, match="narrower"):
        mts.AANN(3, 3)
    with pytest.raises(mts.InputError, match="shape"):
        mts.AANN(5).fit(GRID)
    with pytest.raises(mts.InputError, match="weights"):
        mts.AANN(6).fit(GRID, -np.ones(len(GRID)))
