import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.runs import batches
from tests.lightning_runs import lightning

CLASSES = """
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader, TensorDataset

import mts_torch as mts

X = torch.linspace(-1, 1, 32).unsqueeze(1)


def batches(self):
    return DataLoader(TensorDataset(X, 2 * X[:, 0]), batch_size=16)


class Data(LightningDataModule):
    train_dataloader = val_dataloader = test_dataloader = predict_dataloader = batches


class Bare(LightningModule):
    train_dataloader = predict_dataloader = batches

    def __init__(self, network: torch.nn.Module):
        super().__init__()
        self.save_hyperparameters()
        self.network = network

    def training_step(self, batch):
        return (self.network(batch[0])[:, 0] - batch[1]).square().mean()

    def predict_step(self, batch):
        return {"estimate": self.network(batch[0])}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class Scored(Bare):
    def validation_step(self, batch):
        self.log("own_score", self.training_step(batch))

    test_step = validation_step

    def predict_step(self, batch):
        return self.network(batch[0])


class OnPlant(Bare):
    def __init__(self):
        super().__init__(torch.nn.Linear(1, 1).double())

    def predict_step(self, batch):
        x, _ = batch
        return self.network(x)


class Subclass(mts.NetworkTraining):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class Kernel(mts.LSSVM):
    pass
"""
LINE = ["--model.network", "{class_path: torch.nn.Linear, init_args: {in_features: 1, out_features: 1}}"]
DATA, TRUTH = ["--data", "own_classes.Data"], 2 * torch.linspace(-1, 1, 32)


@pytest.fixture(autouse=True)
def _classes_in_the_working_folder(in_empty_folder):
    Path("own_classes.py").write_text(CLASSES)
    yield
    sys.modules.pop("own_classes", None)


@pytest.mark.parametrize(("name", "score"), [("Scored", "own_score"), ("Subclass", "_rmse")])
def test_a_user_s_module_and_data_run_every_subcommand(name, score, capsys):
    words = ["--model", f"own_classes.{name}", *LINE, *DATA]
    assert lightning("fit", *words, "--trainer.max_epochs", 15, "--out", "own.ckpt") == 0
    assert float(capsys.readouterr().out.split()[-1]) < 0.01
    for command in ("validate", "test"):
        assert lightning(command, *words, "--ckpt_path", "own.ckpt") == 0
        assert score in capsys.readouterr().out
    assert lightning("predict", *words, "--ckpt_path", "own.ckpt", "--out", "table.csv") == 0
    assert pd.read_csv("table.csv")["y0"].tolist() == pytest.approx(TRUTH.tolist(), abs=0.01)
    assert lightning("predict", *words, "--out", "own.ckpt") == 2


def test_a_module_needs_no_datamodule_and_may_predict_anything():
    words = ["--model", "own_classes.Bare", *LINE]
    assert lightning("fit", *words, "--trainer.max_epochs", 15) == 0
    assert lightning("predict", *words, "--ckpt_path", "lightning_logs/version_0/model.ckpt") == 0
    estimate = torch.cat([batch["estimate"] for batch in torch.load("lightning_logs/version_1/predictions.pt")])
    torch.testing.assert_close(estimate[:, 0], TRUTH, atol=0.01, rtol=0)


def test_a_subclass_of_a_model_ends_as_a_checkpoint():
    words = ["--config", "kernel_table", "--model.model", "own_classes.Kernel"]
    assert lightning("fit", *words, "--trainer.max_epochs", 1) == 0
    assert lightning("test", *words, "--ckpt_path", "lightning_logs/version_0/model.ckpt") == 0


@pytest.mark.parametrize(
    ("words", "column", "rate"),
    [
        ("--optimizer SGD --optimizer.lr 0.4 --lr_scheduler StepLR --lr_scheduler.step_size 1", "lr-SGD", 0.04),
        ("--lr_scheduler StepLR --lr_scheduler.step_size 1", "lr-Adam", 0.001),
        ("--model.optimizer AdamW --model.lr 0.2", "lr-AdamW", 0.2),
    ],
)
def test_the_optimiser_and_the_scheduler_come_from_keys(words, column, rate):
    network = ["--model.network", "mts_torch.FuzzyNetwork", "--model.network.inputs", 1, "--model.network.rules", 2]
    model = ["--model", "mts_torch.NetworkTraining", *network, "--model.loss", "torch.nn.L1Loss"]
    watch = ["--trainer.callbacks", "LearningRateMonitor", "--trainer.max_epochs", 2, "--seed_everything", 4]
    assert lightning("fit", *model, *DATA, *words.split(), *watch) == 0
    assert pd.read_csv("lightning_logs/version_0/metrics.csv")[column].dropna().iloc[-1] == pytest.approx(rate)
    assert mts.load("lightning_logs/version_0/model.mts").seed == 4


def test_a_user_s_module_predicts_from_plant_files_in_batches_like_those_that_it_trained_on(monkeypatch):
    monkeypatch.setattr(batches, "SCORED_ROWS", 25)
    clock = pd.date_range("2024-01-01", periods=64, freq="1min", name="time")
    flow = pd.Series(torch.arange(64.0).sin().numpy(), clock, name="flow")
    flow.to_csv("tags.csv")
    (2 * flow[::2]).rename("quality").to_csv("lab.csv")
    words = ["--model", "own_classes.OnPlant", "--data", "mts_torch.runs.batches.PlantBatches"]
    words += ["--data.files", "[tags.csv, lab.csv]", "--data.target", "quality", "--data.lab_delay", 0]
    assert lightning("fit", *words, "--data.batch_size", 5, "--trainer.max_epochs", 4, "--out", "own.ckpt") == 0
    assert lightning("predict", *words, "--ckpt_path", "own.ckpt", "--out", "table.csv") == 0
    table = pd.read_csv("table.csv", index_col="time", parse_dates=True)
    assert (table["estimate"] - 2 * flow).abs().max(skipna=False) < 0.01
