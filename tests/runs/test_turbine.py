import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.runs.turbine import TurbineData

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@pytest.mark.parametrize(("config", "recipe"), [("turbine.yaml", "default"), ("turbine_paper.yaml", "paper")])
def test_a_resumed_run_gives_the_network_that_python_fits(config, recipe, capsys):
    def lightning(command, *words):
        small = ["--data.rows", "1500", "--model.model.steps", "210", "--trainer.accelerator", "cpu"]
        return main(["lightning", command, "--config", str(CONFIGS / config), *small, *map(str, words)])

    assert lightning("fit", "--trainer.max_epochs", 1, "--out", "aann.mts") == 0
    (checkpoint,) = Path("lightning_logs/version_0/checkpoints").iterdir()
    assert lightning("fit", "--ckpt_path", checkpoint, "--data.seed", 1) == 2
    assert "other data or settings" in capsys.readouterr().err
    assert lightning("fit", "--ckpt_path", checkpoint, "--out", "aann.mts") == 0

    data, saved = TurbineData(rows=1500, recipe=recipe), mts.load("aann.mts")
    assert torch.equal(saved(data.test), mts.AANN(6, steps=210, recipe=recipe).fit(data.selection.rows)(data.test))
    printed = float(re.search(r"test RMSE (\S+)", capsys.readouterr().out)[1])
    assert printed == pytest.approx(saved.error(data.test).mean().item(), rel=1e-3)

    last = max(Path("lightning_logs").glob("*/checkpoints/*"))
    assert lightning("predict", "--ckpt_path", last, "--out", "table.csv") == 0
    np.testing.assert_allclose(pd.read_csv("table.csv"), saved(data.test).detach())
    assert lightning("predict") == 2
