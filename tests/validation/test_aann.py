import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.decomposition import PCA

import mts_torch as mts
from mts_torch.simulate.turbine import steady_grid, turbine
from mts_torch.training.whole_table import WholeTable
from mts_torch.validation.lightning_module import AANNTraining
from mts_torch.validation.objective import Objective
from tests.devices import strict_devices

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


def test_until_it_is_fitted_it_is_a_layer_that_answers_in_the_dtype_of_its_input(tmp_path):
    x = torch.from_numpy(GRID[::20])
    mts.save(mts.AANN(6), tmp_path / "layer.mts")
    for network in mts.AANN(6), mts.AANN(6).float(), mts.load(tmp_path / "layer.mts"):
        for rows in x, x.float():
            answers = network(rows), network.error(rows), network.decode(network.encode(rows))
            assert {answer.dtype for answer in answers} == {rows.dtype}
    mts.save(network := mts.AANN(6, steps=1).fit(x), tmp_path / "fitted.mts")
    assert network(x.float()).dtype == mts.load(tmp_path / "fitted.mts")(x.float()).dtype == torch.float64


def test_its_slopes_equal_those_of_autograd():
    network, (z, direction) = mts.AANN(5, 3), torch.from_numpy(np.random.default_rng(0).normal(size=(2, 7, 5)))
    output, slopes = network.linearise(z, direction.unsqueeze(1))
    torch.testing.assert_close((output, slopes[:, 0]), torch.autograd.functional.jvp(network.reconstruct, z, direction))


def test_training_minimises_the_log_error_and_the_prior():
    network, z = mts.AANN(5, 3), torch.from_numpy(np.random.default_rng(0).normal(size=(7, 5)))
    weights = torch.linspace(0, 2, 7).double()
    error = (weights @ (network(z) - z).square()).sum() / 35
    loss = error.log() + sum(matrix.square().sum() for matrix in network.weights) / 35
    objective = Objective((network.weights, network.biases), z.unsqueeze(0), weights.unsqueeze(0), network.visible)
    torch.testing.assert_close(objective.posterior(objective.vectors(), torch.tensor([0]))[0], loss)


def test_decoding_the_code_is_the_published_formula():
    network, x = mts.AANN(6, steps=1).fit(GRID), torch.from_numpy(GRID[:12]).view(3, 4, 6)
    (w1, w2, w3, w4), (b1, b2, b3, b4) = network.weights, network.biases
    h = (network.scaler(x) @ w1.T + b1).tanh() @ w2.T + b2
    torch.testing.assert_close(network.encode(x), h)
    torch.testing.assert_close(network.decode(h), network.scaler.inverse((h @ w3.T + b3).tanh() @ w4.T + b4))
    torch.testing.assert_close(network.decode(h), network(x))


@pytest.mark.parametrize(
    "loss",
    [
        lambda network, x: (network(x) - x).square().nanmean(),
        lambda network, x: (network.decode(network.encode(x)) - x)[~x.isnan().any(1)].square().mean(),
        lambda network, x: network.error(x).nanmean(),
    ],
)
def test_a_masked_gap_leaves_the_gradients_of_the_other_rows(loss):
    network, x = mts.AANN(5), torch.from_numpy(np.random.default_rng(0).normal(size=(7, 5)))
    x[0, 2] = torch.nan
    assert network(x)[0].isnan().all()
    torch.testing.assert_close(
        *(torch.autograd.grad(loss(network, rows), [*network.parameters()]) for rows in (x, x[1:]))
    )


def padded_tables():
    """Three tables of unequal lengths, and their weights."""
    x = np.stack([turbine(seed, 900).x[::15] * (1 + seed) for seed in range(3)])
    x[1, 40:], x[2, 3, 1] = np.nan, np.nan
    return x, np.where(np.isnan(x[..., 0]), np.nan, np.linspace(1, 2, 60))


@pytest.mark.parametrize(
    "options",
    [{"steps": 15}, {"steps": 15, "leading_only": True}, {"steps": 90, "recipe": "paper", "target_rmse": 0.25}],
)
def test_each_table_of_a_batch_gets_the_network_that_it_would_alone(options, tmp_path):
    (x, weights), network = padded_tables(), mts.AANN(6, **options)
    with strict_devices():
        network.fit(x, weights)
    mts.save(network, tmp_path / "batch.mts")
    batch = mts.load(tmp_path / "batch.mts")
    together, codes = batch(x), batch.encode(x[0])
    assert (batch.batch, batch.error(x).shape) == (3, (3, 60))
    for place in range(3):
        network.fit(x[place], weights[place])
        torch.testing.assert_close(together[place], network(x[place]), equal_nan=True, atol=0, rtol=1e-6)
        torch.testing.assert_close(batch.decode(codes)[place], network(x[0]), atol=0, rtol=1e-6)


def test_a_resumed_batch_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr("mts_torch.validation.stages.ROUND_STEPS", 10)
    x, options = padded_tables()[0], {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
    x[0] = x[0, :1]  # nothing to learn, so it stops first

    def run(epochs, checkpoint=None):
        trainer, module = Trainer(max_epochs=epochs, **options), AANNTraining(mts.AANN(6, steps=70))
        trainer.fit(module, WholeTable(x), WholeTable(x), ckpt_path=checkpoint)
        return trainer, module

    trainer, module = run(5)
    assert len(module.stage.training) in (1, 2)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    trainer, module = run(-1, tmp_path / "last.ckpt")
    torch.testing.assert_close(module(x), mts.AANN(6, steps=70).fit(x)(x), atol=0, rtol=0, equal_nan=True)
    assert trainer.callback_metrics["val_rmse"] == pytest.approx(module.model.error(x).nanmean().item())


def test_it_can_be_made_and_fitted_in_inference_mode():
    with torch.inference_mode():
        network = mts.AANN(6, steps=3).fit(GRID)
    assert torch.equal(network(GRID), mts.AANN(6, steps=3).fit(GRID)(GRID))


def test_the_papers_rate_is_an_argument():
    start, moved = mts.AANN(6), mts.AANN(6, steps=1, learning_rate=0.003, recipe="paper").fit(GRID)
    assert (moved.weights[0] - start.weights[0]).abs().max().item() == pytest.approx(0.003, rel=1e-4)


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
    with pytest.raises(mts.InputError, match=r"weights have shape \(60,\).*\(3, 60\)"):
        mts.AANN(6).fit(padded_tables()[0], np.ones(60))
    with pytest.raises(mts.InputError, match=r"\(2, 60, 6\).*batch of 3"):
        mts.AANN(6, steps=1).fit(padded_tables()[0])(padded_tables()[0][:2])
    with pytest.raises(mts.InputError, match=r"h has shape \(4, 6\)"):
        mts.AANN(6).decode(GRID[:4])
    with pytest.raises(mts.InputError, match="cannot carry a gradient"):
        mts.AANN(6).fit(torch.tensor(GRID, requires_grad=True))
    with pytest.raises(mts.InputError, match="paper's recipe"):
        mts.AANN(6, learning_rate=0.1)
