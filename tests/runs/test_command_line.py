import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.fuzzy import paper_recipe
from mts_torch.fuzzy.lightning_module import FuzzyTraining, WholeTable
from mts_torch.simulate.mackey_glass import mackey_glass

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
DEFAULT, PAPER = (["--config", str(CONFIGS / name)] for name in ("mackey_glass.yaml", "mackey_glass_paper.yaml"))
SMALL = ["--data.rows", "120", "--model.model.rules", "3"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(paper_recipe, "ITERATIONS", 25)


def lightning(*words):
    return main(["lightning", *map(str, words), "--trainer.accelerator", "cpu"])


def checkpoint():
    (path,) = Path("lightning_logs/version_0/checkpoints").iterdir()
    return path


def test_fit_prints_the_test_error_and_leaves_the_model_that_python_fits(capsys):
    assert lightning("fit", *DEFAULT) == 0
    data, saved = mackey_glass(), mts.load("lightning_logs/version_0/model.mts")
    estimate = saved.predict(data.x_test)
    assert torch.equal(estimate, mts.MultiRateFuzzy(20).fit(data.x, data.y).predict(data.x_test))
    error = np.sqrt(np.mean((estimate.numpy() - data.y_test) ** 2))
    assert float(re.search(r"test RMSE (\S+)", capsys.readouterr().out)[1]) == pytest.approx(error, rel=1e-3)
    assert {"alpha", "beta", "train_rmse", "val_rmse"} < set(pd.read_csv("lightning_logs/version_0/metrics.csv"))

    for command, name in (("validate", "val_rmse"), ("test", "test_rmse")):
        assert lightning(command, *DEFAULT, "--ckpt_path", checkpoint()) == 0
        assert name in capsys.readouterr().out
    assert lightning("predict", *DEFAULT, "--ckpt_path", checkpoint(), "--out", "table.csv") == 0
    np.testing.assert_allclose(pd.read_csv("table.csv")["y0"], estimate)


@pytest.mark.parametrize(("config", "epochs"), [(DEFAULT, 1), (DEFAULT, 3), (DEFAULT, 8), (PAPER, 7)])
def test_a_resumed_run_ends_where_an_unbroken_one_does(config, epochs):
    assert lightning("fit", *config, *SMALL, "--trainer.max_epochs", epochs, "--out", "model.mts") == 0
    assert not Path("model.mts").exists()
    assert lightning("fit", *config, *SMALL, "--ckpt_path", checkpoint(), "--out", "model.mts") == 0
    data, resumed = mackey_glass(rows=120), mts.load("model.mts")
    unbroken = mts.MultiRateFuzzy(**resumed.config()).fit(data.x, data.y)
    assert torch.equal(resumed.predict(data.x), unbroken.predict(data.x))


def test_a_checkpoint_of_other_data_is_refused(capsys):
    lightning("fit", *DEFAULT, *SMALL, "--trainer.max_epochs", 1)
    assert lightning("fit", *DEFAULT, *SMALL, "--data.ratio", 3, "--ckpt_path", checkpoint()) == 2
    assert "other data or settings" in capsys.readouterr().err


def test_numpy_settings_give_a_checkpoint_that_loads_safely():
    data = mackey_glass(rows=40)
    trainer = Trainer(accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(FuzzyTraining(mts.MultiRateFuzzy(np.int64(2), seed=np.int64(1))), WholeTable(data.x, data.y))
    trainer.save_checkpoint("run.ckpt")
    stage = torch.load("run.ckpt", weights_only=True)["stages"][0]
    assert stage["name"] == "reference"
    assert stage["optimizer"]["state"][0]["damping"].min() > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "--config", "absent.yaml"], "absent.yaml"),
        (["fit", "--config", "broken.yaml"], "parsing"),
        (["fit", *DEFAULT, "--model.model.rules", "0"], "rules must be a whole number"),
        (["fit", *DEFAULT, "--data.colour", "red"], "colour"),
        (["fit", *DEFAULT, "--ckpt_path", "absent.ckpt"], "no checkpoint absent.ckpt"),
        (["test", *DEFAULT, "--ckpt_path", "broken.yaml"], "not a Lightning checkpoint"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(words, message, capsys):
    Path("broken.yaml").write_text("model: [")
    assert lightning(*words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in Path().iterdir()] == ["broken.yaml"]
