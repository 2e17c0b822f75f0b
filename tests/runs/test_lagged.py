import json
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from torch import nn

import mts_torch as mts
from mts_torch.runs.lagged import LagBatches
from tests.lightning_runs import few_network_steps, lightning
from tests.plants import rmse, small_plant

DTYPES = set()


class Flat(nn.Module):
    def __init__(self, tags: int = 0) -> None:
        super().__init__()
        self.out = nn.LazyLinear(1)

    def forward(self, x):
        y = self.out(x.flatten(1)).squeeze(1)
        DTYPES.add((self.training, y.dtype))
        return y


@pytest.fixture
def plant():
    plant = small_plant(days=16)
    plant.sensors.to_csv("sensors.csv")
    plant.lab.to_csv("lab.csv")
    return plant


def options(plant):
    return {"files": ["sensors.csv", "lab.csv"], "target": plant.target, "lab_delay": plant.lab_delay}


def test_the_parts_follow_each_other_with_the_delay_between(plant):
    data = LagBatches(**options(plant), sensor={"exclude_tags": [plant.sensors.columns[0]]})
    assert data.training.tags == plant.sensors.columns[1:].tolist()
    parts = [loader.dataset for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]
    for earlier, later in pairwise(parts):
        assert earlier.times[-1] + pd.Timedelta(plant.lab_delay) < later.times[0]
    assert abs(parts[0][:][1].mean()) < 1e-6
    assert {part.target_mean for part in parts} == {data.training.target_mean}


def test_a_network_trains_on_the_fill_and_predicts_new_files_that_have_no_results(plant, capsys):
    network = {"network": {"class_path": f"{__name__}.Flat"}, "lr": 0.003, "complete": True}
    config = {
        "model": {"class_path": "mts_torch.training.network_training.NetworkTraining", "init_args": network},
        "data": {"class_path": "mts_torch.runs.lagged.LagBatches", "init_args": options(plant) | {"fill": True}},
    }
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    with torch.random.fork_rng():
        words = ["--trainer.max_epochs", 8, "--seed_everything", 1, "--out", "mine.ckpt"]
        assert lightning("fit", "--config", "mine.yaml", *words) == 0
    assert "test RMSE" in capsys.readouterr().out
    new = plant.sensors[-400:]
    new.iloc[:, ::-1].to_csv("new.csv")
    words = ["--ckpt_path", "mine.ckpt", "--data.files", "new.csv", "--out", "estimates.csv"]
    assert lightning("predict", "--config", "mine.yaml", *words) == 0
    estimates = pd.read_csv("estimates.csv", index_col="time", parse_dates=True)["estimate"]
    assert estimates.index.tolist() == new.index.tolist()
    truth = plant.truth[estimates.index[100:]]
    assert (estimates[100:] - truth).abs().mean() < 0.6 * plant.truth.std()


@pytest.mark.parametrize(("config", "own"), [("tcn", False), ("gru", True)])
def test_a_network_config_trains_in_mixed_precision(plant, config, own):
    words = [word for key, value in options(plant).items() for word in (f"--data.{key}", json.dumps(value).strip('"'))]
    if own:
        words += ["--model.model.model", "mine", "--model.model.networks", f"{{mine: {__name__}.Flat}}"]
    words += ["--trainer.precision", "bf16-mixed", "--trainer.limit_val_batches", 0, "--out", "model.mts"]
    DTYPES.clear()
    with few_network_steps(25):
        assert lightning("fit", "--config", config, *words) == 0
    assert not own or (True, torch.bfloat16) in DTYPES
    sensor = mts.load("model.mts", networks={"mine": Flat} if own else None)
    assert sensor.snapshot().member_weights["mine" if own else config] == 1
    estimates = sensor.predict(mts.read("sensors.csv", "lab.csv")).query("status != 'training'")
    assert rmse(estimates, plant.truth) < 0.7 * plant.truth.std()
