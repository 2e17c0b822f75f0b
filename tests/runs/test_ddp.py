import json
import math
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.fuzzy import least_squares
from mts_torch.runs.lagged import LagBatches
from mts_torch.simulate.site import site
from mts_torch.simulate.turbine import TAGS, turbine
from tests.lightning_runs import lightning
from tests.plants import assert_same, rmse, small_plant

# Row counts are odd, and large enough to be shared out. The turbine has 3 validation rows.
TURBINE = "--data.files {0}/turbine.csv --data.until 2024-01-06T16:40 --data.test_from 2024-01-06T16:43"
FITS = {
    "fuzzy": "--config mackey_glass --data.rows 2101 --model.model.rules 2",
    "fuzzy_paper": "--config mackey_glass_paper --data.rows 16501 --model.model.rules 3",
    "kernel": f"--config kernel_table {TURBINE} --data.target power --data.lab_delay 0 --model.model.inducing 30"
    " --data.files [{0}/turbine.csv,{0}/power.csv] --data.inputs [compressor_pressure,compressor_temperature]",
    "aann": f"--config aann {TURBINE} --model.model.steps 30",
    "aann_paper": f"--config aann {TURBINE} --model.model.steps 10 --model.model.recipe paper",
    "sensor": "--config soft_sensor --data.files {0}/plant.csv --data.target unconverted --data.lab_delay 2h",
}
BATCHES = ["fit", "--config", "fuzzy_transfer", "--data.results", "50", "--trainer.max_epochs", "4"]
UNVALIDATED = ["--trainer.limit_val_batches", "0"]
TCN = {"class_path": "mts_torch.networks.models.TCN", "init_args": {"tags": 6}}
LAGS = {
    "model": {"class_path": "mts_torch.training.network_training.NetworkTraining", "init_args": {"network": TCN}},
    "data": {"class_path": "mts_torch.runs.lagged.LagBatches", "init_args": {"batch_size": 4}},
    "trainer": {"max_epochs": 2},
}
SITE = ["--config", "site", "--data.files", "site.csv", "--model.options", '{"lab_delay": "2h", "model": "lssvm"}']
STATUSES = {"site": 3, "hopeless": 2, "terminated": 143}
SITE_TARGETS = {"quality_1": None, "quality_2": {"lab_delay": "5h"}, "flat": None}


def fit_words(case, folder):
    return ["fit", *FITS[case].format(folder).split(), "--trainer.default_root_dir", case, "--out", f"{case}.mts"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where two ranks have run every case, and have resumed and predicted from a checkpoint of one rank."""
    folder = tmp_path_factory.mktemp("ddp")
    clock = pd.date_range("2024-01-01", periods=8301, freq="1min", name="time")
    readings = pd.DataFrame(turbine(rows=len(clock)).x, clock, list(TAGS))
    readings.pop("power").iloc[::3].to_csv(folder / "power.csv")
    readings.to_csv(folder / "turbine.csv")
    plant = small_plant(days=12, period="10min")
    plant.sensors.join(plant.lab).to_csv(folder / "plant.csv")
    tables = site(2, days=6, period="20min")
    tables.sensors.join(tables.lab.assign(flat=1.0)).to_csv(folder / "site.csv")
    cases = {case: fit_words(case, folder) for case in FITS}
    with chdir(folder):
        assert lightning(*cases["sensor"][:-4], "--trainer.max_epochs", 1) == 0
    stopped = [*cases["sensor"][1:-4], "--ckpt_path", str(next(folder.glob("lightning_logs/*/checkpoints/*")))]
    cases |= {
        "resumed": ["fit", *stopped, "--out", "resumed.mts"],
        "table": ["predict", *stopped, "--out", "table.csv"],
        "batches": [*BATCHES, "--data.batch_size", "250", "--out", "batches.mts"],
        "gru": ["fit", "--config", "gru", *cases["sensor"][3:-4], *UNVALIDATED, "--out", "gru.mts"],
        "lags": ["fit", "--config", json.dumps(LAGS), *cases["sensor"][3:-4], "--out", "lags.ckpt"],
        "site": ["fit", *SITE, "--model.targets", json.dumps(SITE_TARGETS), "--out", "site"],
        "lone": ["fit", *SITE, "--model.targets", "[quality_1]", "--out", "lone"],
        "hopeless": ["fit", *SITE, "--model.targets", "[flat, absent]", "--out", "hopeless"],
        "terminated": [*fit_words("fuzzy", folder)[:-4], "--out", "terminated.mts"],
    }
    (folder / "cases.json").write_text(json.dumps(cases))
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, Path(__file__).with_name("two_ranks.py")]
    settings = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).resolve().parents[2])}
    subprocess.run(command, cwd=folder, env=os.environ | loopback | settings, check=True, timeout=500)
    return folder


@pytest.fixture
def one_thread(monkeypatch):
    """As the ranks have; more would round differently."""
    monkeypatch.setattr(least_squares, "SHARED_NUMBERS", 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def tensors(path):
    return {name: value for name, value in mts.load(path).state_dict().items() if torch.is_tensor(value)}


@pytest.mark.parametrize("case", FITS)
def test_two_ranks_give_the_model_and_metrics_of_one(case, folder, one_thread):
    assert lightning(*fit_words(case, folder)) == 0
    torch.testing.assert_close(tensors(folder / f"{case}.mts"), tensors(f"{case}.mts"), atol=1e-6, rtol=0)
    together, alone = (pd.read_csv(root / case / "lightning_logs/version_0/metrics.csv") for root in (folder, Path()))
    assert alone[["val_rmse", "test_rmse"]].notna().any().all()
    pd.testing.assert_frame_equal(together, alone, rtol=1e-6)


def test_both_ranks_share_the_sums_and_only_the_first_writes(folder):
    first, second = (json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2))
    assert all(first[case]["sums"] == second[case]["sums"] > 0 for case in FITS)
    assert {case: own["status"] for case, own in first.items() if own["status"]} == STATUSES
    assert all(own["writes"] for own in first.values())
    assert not any(own["writes"] for own in second.values())


def test_two_ranks_with_half_a_batch_each_train_a_network_as_one_does(folder):
    assert lightning(*BATCHES, "--data.batch_size", 500, "--out", "batches.mts") == 0
    torch.testing.assert_close(tensors(folder / "batches.mts"), tensors("batches.mts"), atol=1e-4, rtol=0)


def test_two_ranks_train_a_sensors_network_and_share_out_batches_of_lags(folder):
    plant = small_plant(days=12, period="10min")
    estimates = mts.load(folder / "gru.mts").predict(mts.read(folder / "plant.csv")).query("status != 'training'")
    assert rmse(estimates, plant.truth) < 0.7 * plant.truth.std()
    assert json.loads((folder / "rank1.json").read_text())["gru"]["gradients"] >= 100
    alone = LagBatches(batch_size=4, files=str(folder / "plant.csv"), target=plant.target, lab_delay="2h")
    assert torch.load(folder / "lags.ckpt")["global_step"] == 2 * math.ceil(len(alone.train_dataloader()) / 2)


def test_sigterm_to_one_rank_stops_both_with_a_model(folder):
    assert mts.load(folder / "terminated.mts").predict(torch.ones(1, 4)).isfinite().all()


def test_two_ranks_carry_on_from_the_checkpoint_of_one(folder):
    torch.testing.assert_close(tensors(folder / "resumed.mts"), tensors(folder / "sensor.mts"), atol=1e-6, rtol=0)
    assert len(pd.read_csv(folder / "table.csv")) == len(pd.read_csv(folder / "plant.csv"))


def test_a_sites_sensors_are_dealt_out_and_one_that_fails_costs_nothing(folder, one_thread):
    first, second = (json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2))
    assert (first["site"]["fitted"], second["site"]["fitted"]) == (["quality_1", "flat"], ["quality_2"])
    assert (first["lone"]["fitted"], second["lone"]["fitted"]) == (["quality_1"], [])
    summary = pd.read_csv(folder / "site/summary.csv", index_col="target")
    assert summary["status"].tolist() == ["fitted", "fitted", "failed"]
    assert summary["rank"].tolist()[:2] == [0, 1]
    record, options = mts.read(folder / "site.csv"), {"model": "lssvm"}
    alone = mts.SoftSensor("quality_2", "5h", **options).fit(record)
    assert_same(mts.load(folder / "site/quality_2.mts").predict(record), alone.predict(record))
    assert not (folder / "hopeless").exists()
