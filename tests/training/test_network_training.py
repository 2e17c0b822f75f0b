import copy
from functools import partial

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.optim import SGD, lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import mts_torch as mts
from mts_torch.runs.best import KeepBest
from mts_torch.training.whole_table import WholeTable

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
X = torch.randn(64, 2, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([1.0, -2.0]) + 0.5


@pytest.fixture(autouse=True)
def _seeded_in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def loader(*tables, rows=16):
    return DataLoader(TensorDataset(*(tables or (X, Y))), batch_size=rows)


def trainer(epochs=1, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return Trainer(max_epochs=epochs, **{"enable_checkpointing": False} | quiet | options)


def weights(network):
    return nn.utils.parameters_to_vector(network.parameters()).detach()


def with_gaps():
    """Of four batches, one has no lab value and one a gap in x."""
    x, y = X.clone(), Y.clone()
    y[:16], y[::3], x[20, 0] = torch.nan, torch.nan, torch.nan
    return x, y


@pytest.mark.parametrize("loss", [None, nn.HuberLoss(), nn.functional.mse_loss])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_line_is_found_through_gaps_and_either_shape_of_y(loss, shape):
    network, (x, y) = nn.Linear(2, 1), with_gaps()
    module = mts.NetworkTraining(network, loss, optimizer=SGD, lr=0.3)
    trainer(15).fit(module, loader(x.double(), y.double().reshape(shape)))
    torch.testing.assert_close(weights(network), torch.tensor([1.0, -2.0, 0.5]), atol=1e-3, rtol=0)


def test_steps_are_those_of_a_plain_loop_with_adam_and_clipping():
    network = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    twin = copy.deepcopy(network)
    trainer(2, gradient_clip_val=0.5).fit(mts.NetworkTraining(network), loader())
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    for x, y in [*loader(), *loader()]:
        optimizer.zero_grad()
        (twin(x)[:, 0] - y).square().mean().backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        optimizer.step()
    torch.testing.assert_close(weights(network), weights(twin))


def test_metrics_are_over_all_measured_values_and_predictions_over_all_rows():
    network, (x, y) = nn.Linear(2, 1), with_gaps()
    module, error = mts.NetworkTraining(network), (network(x)[:, 0] - y).square().nanmean().item()
    for part, run in ("val", trainer().validate), ("test", trainer().test):
        expected = {f"{part}_loss": error, f"{part}_rmse": error**0.5}
        assert run(module, loader(x, y), verbose=False) == [pytest.approx(expected)]
    torch.testing.assert_close(torch.cat(trainer().predict(module, loader())), network(X))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "64-true"])
def test_a_transfer_learns_alpha_and_beta_and_counts_the_whole_set(precision):
    network, (x, y) = mts.FuzzyNetwork(2, 3, consequents="linear"), with_gaps()
    loss, before, counts = mts.TransferLoss(network, X), (network(X) - Y).std().item(), set()
    loss.register_forward_hook(lambda loss, *_: counts.add(loss.samples))
    run = trainer(20, precision=precision)
    run.fit(mts.NetworkTraining(network, loss, lr=0.1), loader(x, y))
    assert (network(X) - Y).std() < before / 5
    assert run.callback_metrics["alpha"] > 2
    assert loss.beta.item() != pytest.approx(0.05, rel=0.1)
    assert (counts, loss.samples) == ({(~y.isnan()).sum().item()}, None)


def test_the_gradients_of_sparse_batches_add_up_to_the_whole_set_s_transfer_loss():
    network, y = mts.FuzzyNetwork(2, 3), with_gaps()[1]
    module = mts.NetworkTraining(network, mts.TransferLoss(mts.FuzzyNetwork(2, 3, seed=1), X), optimizer=SGD, lr=1)
    slopes = torch.autograd.grad(module.loss(network, network(X), y), list(module.parameters()))
    expected = weights(module) - nn.utils.parameters_to_vector([slope.contiguous() for slope in slopes])
    trainer(accumulate_grad_batches=4).fit(module, loader(X, y))
    torch.testing.assert_close(weights(module), expected)


@pytest.mark.parametrize(
    ("scheduler", "rate"),
    [
        (partial(lr_scheduler.ExponentialLR, gamma=0.5), 0.0025),
        (partial(lr_scheduler.OneCycleLR, max_lr=0.25, total_steps=9), 1e-6),
        (partial(lr_scheduler.ReduceLROnPlateau, mode="max", patience=0), 0.001),
    ],
)
def test_a_scheduler_steps_as_often_as_its_kind_needs(scheduler, rate):
    run = trainer(2)
    run.fit(mts.NetworkTraining(nn.Linear(2, 1), scheduler=scheduler), loader())
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(rate)


def test_stock_callbacks():
    best = ModelCheckpoint(monitor="val_rmse")
    stopping = EarlyStopping("val_loss", stopping_threshold=0.1)
    run = trainer(
        50, callbacks=[best, stopping, LearningRateMonitor()], enable_checkpointing=True, logger=CSVLogger(".")
    )
    run.fit(mts.NetworkTraining(nn.Linear(2, 1), lr=0.1), loader(), loader())
    assert 0 < stopping.stopped_epoch < 49
    assert run.callback_metrics["lr-Adam"] == pytest.approx(0.1)
    restored = mts.NetworkTraining.load_from_checkpoint(best.best_model_path, network=nn.Linear(2, 1))
    assert (restored(X)[:, 0] - Y).square().mean().sqrt().item() == pytest.approx(best.best_model_score.item())
    with pytest.raises(mts.InputError, match="Give network="):
        mts.NetworkTraining.load_from_checkpoint(best.best_model_path)

    network = mts.FuzzyNetwork(2, 3, consequents="linear")
    averaging = StochasticWeightAveraging(0.05, 5, device=None)
    trainer(8, callbacks=[averaging]).fit(mts.NetworkTraining(network, mts.TransferLoss(network), lr=0.1), loader())
    assert averaging.n_averaged > 1
    assert (network(X) - Y).std() < Y.std() / 4


def test_a_checkpoint_resumes_and_rebuilds_a_network_of_the_package():
    def built():
        network = mts.FuzzyNetwork(2, 3)
        return mts.NetworkTraining(network, mts.TransferLoss(network, X))

    unbroken, resumed, first = built(), built(), trainer(1)
    trainer(2).fit(unbroken, loader())
    first.fit(built(), loader())
    first.save_checkpoint("run.ckpt")
    second = trainer(2)
    second.fit(resumed, loader(), ckpt_path="run.ckpt")
    assert torch.equal(weights(resumed), weights(unbroken))
    second.save_checkpoint("run.ckpt")
    assert torch.equal(weights(mts.NetworkTraining.load_from_checkpoint("run.ckpt")), weights(unbroken))
    no_loss = mts.NetworkTraining.load_from_checkpoint("run.ckpt", loss=None)
    assert torch.equal(no_loss(X), unbroken(X))


def test_x_alone_is_reproduced_also_from_an_array():
    network = nn.Linear(2, 2)
    trainer(20).fit(mts.NetworkTraining(network, optimizer=SGD, lr=0.5), WholeTable(X.double().numpy()))
    torch.testing.assert_close(network(X), X, atol=1e-3, rtol=0)


def test_classes_go_to_the_cross_entropy_as_they_are():
    network, classes = nn.Linear(2, 2), (Y > 0).long()
    trainer(5).fit(mts.NetworkTraining(network, nn.CrossEntropyLoss(), lr=0.3), loader(X, classes), loader(X, classes))
    assert (network(X).argmax(1) == classes).float().mean() > 0.9


@pytest.mark.parametrize(
    ("network", "loss", "tables", "message"),
    [
        (nn.Linear(2, 16), None, (X, Y), r"y has shape \(16,\).*\(16, 16\)"),
        (nn.Linear(2, 1), None, (X, Y, Y), r"must be \(x, y\)"),
        (nn.Linear(2, 1), nn.MSELoss, (X, Y), "module or a function"),
        (nn.Linear(2, 1).requires_grad_(False), None, (X, Y), "requires_grad_"),
        (torch.tanh, None, (X, Y), "must be a torch.nn.Module"),
        (mts.LSSVM(), None, (X, Y), "call its fit"),
        (nn.GRU(2, 1), None, (X, Y), "gives a tuple"),
        (nn.Linear(2, 1), nn.MSELoss(reduction="none"), (X, Y), r"loss has shape \(16, 1\)"),
    ],
)
def test_bad_input_is_named(network, loss, tables, message):
    with pytest.raises(mts.InputError, match=message):
        trainer().fit(mts.NetworkTraining(network, loss), loader(*tables))


def test_a_made_optimiser_another_network_s_weights_and_an_unknown_metric_are_named():
    module = mts.NetworkTraining(nn.Linear(2, 1))
    with pytest.raises(mts.InputError, match="optimizer is a SGD"):
        mts.NetworkTraining(module.network, optimizer=SGD(module.parameters()))
    with pytest.raises(mts.InputError, match=r"another network.*network\.weight"):
        mts.NetworkTraining(nn.Linear(3, 1)).load_state_dict(module.state_dict())
    with pytest.raises(mts.InputError, match=r"'val_error'.*val_rmse"):
        trainer(callbacks=[KeepBest("val_error")]).fit(module, loader(), loader())
