from pathlib import Path

import pandas as pd
import pytest
from lightning.pytorch import Trainer

import mts_torch as mts
from mts_torch.sensor import group_fit
from mts_torch.sensor.group_training import GroupTraining
from mts_torch.simulate.site import site
from mts_torch.training.whole_table import WholeTable
from tests.lightning_runs import checkpoint, lightning
from tests.plants import assert_same

OWN = """
model:
  init_args:
    options: {lab_delay: 2h, model: lssvm, inputs: [feed_*, coolant_flow]}
    targets:
      quality_1: {spec: [null, 11]}
      a/b: {lab_delay: 5h}
      late: {lab_delay: null}
"""
WORDS = ["--config", "site", "--config", "own.yaml", "--data.files", "site.csv"]


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    tables = site(3, days=8, period="20min")
    tables.sensors.join(tables.lab.set_axis(["quality_1", "a/b", "late"], axis=1)).to_csv("site.csv")
    Path("own.yaml").write_text(OWN)


def test_each_target_gets_its_options_a_file_and_a_row(capsys):
    assert lightning("fit", *WORDS, "--data.until", "2024-01-07", "--seed_everything", 4, "--out", "models") == 3
    assert "--model.options.lab_delay" in capsys.readouterr().err.splitlines()[-1]
    assert sorted(path.name for path in Path("models").iterdir()) == ["a_b.mts", "quality_1.mts", "summary.csv"]
    first, second = mts.load("models/quality_1.mts"), mts.load("models/a_b.mts")
    assert (first.spec, first.lab_delay, first.seed, second.spec, second.lab_delay) == ([None, 11], "2h", 4, None, "5h")
    summary = pd.read_csv("models/summary.csv", index_col="target")
    assert summary["status"].to_dict() == {"quality_1": "fitted", "a/b": "fitted", "late": "failed"}
    results = mts.backtest(first, mts.read("site.csv"), "2024-01-07").comparison
    assert summary.loc["quality_1", "test_mae"] == pytest.approx(
        (results["estimate"] - results["lab"]).abs().mean(), 0.01
    )


def test_a_resumed_run_fits_only_the_rest(monkeypatch, capsys):
    monkeypatch.setitem(group_fit.WAVE, "cpu", 1)
    words = [*WORDS, "--data.until", "0.8", "--out", "models"]
    assert lightning("fit", *words, "--trainer.max_epochs", 1) == 0
    assert pd.read_csv("models/summary.csv")["status"].tolist() == ["fitted", "not reached", "not reached"]
    stages = mts.SoftSensor.stages

    def refusing(sensor, *args, **kwargs):
        assert sensor.target != "quality_1"
        return stages(sensor, *args, **kwargs)

    monkeypatch.setattr(mts.SoftSensor, "stages", refusing)
    assert lightning("fit", *words, "--ckpt_path", checkpoint()) == 3
    assert lightning("test", *words, "--ckpt_path", checkpoint()) == 0
    assert "test_rmse/a/b" in capsys.readouterr().out
    assert pd.read_csv("models/summary.csv")["test_rmse"].notna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "--config", "site", "--data.files", "site.csv"], "--model.targets"),
        (["fit", *WORDS, "--model.options.device", "cpu"], "unknown option 'device'"),
        (["fit", *WORDS, "--out", "site.csv"], "Give --out a folder"),
    ],
)
def test_a_wrong_setting_is_refused_before_the_run(words, message, capsys):
    assert lightning(*words) == 2
    assert message in capsys.readouterr().err
    assert not Path("lightning_logs").exists()


def test_a_trainer_leaves_the_sensors_in_the_group():
    record = mts.read("site.csv")
    group = mts.SensorGroup(mts.SoftSensor(target, "2h", model="lssvm") for target in ("quality_1", "absent"))
    module = GroupTraining(group)
    Trainer(accelerator="cpu", max_epochs=-1, barebones=True).fit(module, WholeTable(record))
    assert list(module.failures) == ["absent"]
    module._opened.clear()  # as on another rank
    assert_same(module.sensor("quality_1").predict(record), group.sensors["quality_1"].predict(record))
