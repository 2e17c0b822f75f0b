from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.fuzzy.lightning_module import FuzzyTraining
from mts_torch.runs.plant import PlantData
from tests.devices import needs_cuda
from tests.lightning_runs import checkpoint, lightning
from tests.plants import HOUR, small_plant

PLANT = small_plant(days=12, period="30min")
SENSORS = PLANT.sensors.rename(columns={"feed_flow": "=1+1"})
FILES = ["sensors.csv", "lab.csv"]
UNTIL, TEST_FROM = "2024-01-08", "2024-01-10"
DATA = ["--data.files", f"[{','.join(FILES)}]", "--data.until", UNTIL, "--data.test_from", TEST_FROM]
TARGET = ["--data.target", PLANT.target, "--data.lab_delay", "2h"]
SENSOR_COLUMNS = ["estimate", "lower", "upper", "status", "reason"]
RUNS = {
    "soft_sensor": (TARGET, SENSOR_COLUMNS),
    "fuzzy_table": ([*TARGET, "--model.model.rules", 2], ["estimate"]),
    "kernel_table": (TARGET, ["estimate"]),
    "aann": (["--model.model.steps", 210], ["'=1+1", *SENSORS.columns[1:]]),
}


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    SENSORS.to_csv(FILES[0])
    PLANT.lab.to_csv(FILES[1])


def run(command, config, *words, **options):
    return lightning(command, "--config", config, *DATA, *RUNS.get(config, [TARGET])[0], *words, **options)


def predicted(model):
    assert main(["predict", model, *FILES, "--out", "table.csv"]) == 0
    return pd.read_csv("table.csv", index_col="time", parse_dates=True)


@pytest.mark.parametrize("config", RUNS)
def test_a_stopped_run_is_usable_and_resumes_to_the_unbroken_model(config, capsys):
    assert run("fit", config, "--trainer.max_epochs", 1, "--out", "early.mts") == 0
    assert "Stopped before the last stage" in capsys.readouterr().out
    assert run("fit", config, "--ckpt_path", checkpoint(), "--out", "resumed.mts") == 0
    assert run("predict", config, "--ckpt_path", checkpoint(), "--out", "lightning.csv") == 0
    assert run("fit", config, "--out", "whole.mts") == 0

    early, resumed, whole = map(predicted, ("early.mts", "resumed.mts", "whole.mts"))
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert Path("lightning.csv").read_bytes() == Path("table.csv").read_bytes()
    assert list(whole.columns) == RUNS[config][1]
    assert list(whole.index) == list(SENSORS.index)
    assert np.isfinite(early.iloc[:, 0]).all()
    assert not early.equals(whole)


@pytest.mark.parametrize(("config", "model"), [("fuzzy", "fuzzy"), ("kernel", "lssvm"), ("soft_sensor", "auto")])
def test_a_sensor_is_that_of_mts_fit_and_is_tested_as_in_a_backtest(config, model):
    assert run("fit", config, "--trainer.limit_val_batches", 0, "--out", "lightning.mts") == 0
    sensor, record = mts.SoftSensor(PLANT.target, "2h", model=model), mts.read(*FILES)
    backtest = mts.backtest(sensor, record, UNTIL)
    pd.testing.assert_frame_equal(mts.load("lightning.mts").predict(record), sensor.predict(record), check_exact=True)
    tested, logged = backtest.comparison[TEST_FROM:], pd.read_csv("lightning_logs/version_0/metrics.csv")
    assert logged["test_rmse"].max() == pytest.approx(np.sqrt(np.mean((tested["estimate"] - tested["lab"]) ** 2)))
    assert logged["test_coverage"].max() == pytest.approx(
        tested["lab"].between(tested["lower"], tested["upper"]).mean()
    )
    assert model == "lssvm" or (logged[["alpha", "beta"]].max() > 0).all()


def parts(**options):
    data = PlantData(FILES, PLANT.target, "2h", **options)
    data.attach(FuzzyTraining(mts.MultiRateFuzzy()))
    return [loader.batch for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]


def test_no_part_has_a_result_that_was_not_known_at_its_end():
    times = PLANT.lab.index
    until, test_from = times[30] + HOUR, times[40] + 2 * HOUR  # one result is pending, and one has just come
    for (x, y), rows in zip(
        parts(until=str(until), test_from=str(test_from)), (slice(30), slice(31, 41), slice(41, None)), strict=True
    ):
        pd.testing.assert_series_equal(
            pd.Series(y, x.index).dropna(), PLANT.lab.iloc[rows, 0], check_names=False, check_index_type=False
        )


def test_a_table_leaves_out_lab_channels_and_shows_an_analyser_once_it_is_reported():
    PLANT.lab.assign(twin=2 * PLANT.lab.iloc[:, 0] + 1).to_csv(FILES[1])
    sampled = SENSORS.index[5::7]
    analyser = pd.DataFrame({"reported": sampled + HOUR, "analyser": np.sin(np.arange(len(sampled)))}, sampled)
    data = PlantData([*FILES, "analyser.csv"], PLANT.target, "2h")
    analyser.to_csv("analyser.csv")
    data.attach(FuzzyTraining(mts.MultiRateFuzzy()))
    x, _ = data.train_dataloader().batch
    assert list(x.columns) == [*SENSORS.columns, "analyser"]
    assert list(x["analyser"].dropna().index[:5]) == list(analyser["reported"][:5])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data.target", PLANT.target], "--data.lab_delay"),
        (["--data.lab_delay", "2h"], "--data.target"),
        ([*TARGET, "--out", FILES[0]], "already an input"),
        ([*TARGET, "--data.test_from", "2024-01-02"], "before the end of training"),
    ],
)
def test_what_the_files_leave_open_is_asked_for(words, message, capsys):
    assert lightning("fit", "--config", "soft_sensor", *DATA, *words) == 2
    assert message in capsys.readouterr().err
    assert not Path("lightning_logs").exists()


def test_a_message_asks_for_the_key_that_settles_it(capsys):
    SENSORS[:"2024-01-01"].to_csv("day.csv", date_format="02/01/2024 %H:%M")
    words = ["fit", "--config", "aann", "--data.files", "day.csv", "--model.model.steps", 5]
    assert lightning(*words) == 2
    assert "Give --data.reading.day_first true or --data.reading.day_first false." in capsys.readouterr().err
    assert lightning(*words, "--data.reading.day_first", "false") == 0
    assert "Training until 2024-02-01" in capsys.readouterr().err


def test_tags_may_be_numbers():
    SENSORS.set_axis(range(101, 107), axis=1).to_csv(FILES[0])
    PLANT.lab.set_axis([7], axis=1).to_csv(FILES[1])
    assert run("fit", "kernel_table", "--data.target", 7, "--data.inputs", "[101, 103]", "--out", "model.mts") == 0
    assert mts.load("model.mts").names == ["101", "103"]


def test_training_on_everything_leaves_nothing_to_test(capsys):
    assert run("fit", "kernel_table", "--data.until", "null", "--data.test_from", "null", "--out", "model.mts") == 0
    assert len(mts.load("model.mts").x) == len(PLANT.lab)
    assert run("test", "kernel_table", "--data.until", 1, "--data.test_from", 1, "--ckpt_path", checkpoint()) == 2
    assert "Nothing is left to test on" in capsys.readouterr().err


def test_a_model_without_names_takes_the_columns_in_order(capsys):
    network = mts.AANN(6, steps=5).fit(SENSORS.to_numpy())
    mts.save(network, "model.mts")
    assert main(["predict", "model.mts", *FILES, "--out", "table.csv"]) == 2
    assert "no tag names" in capsys.readouterr().err
    assert main(["predict", "model.mts", FILES[0], "--out", "table.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("table.csv", index_col="time"), network(SENSORS).detach())


@needs_cuda
@pytest.mark.parametrize("config", RUNS)
def test_a_gpu_trains_resumes_and_predicts_about_as_the_cpu_does(config):
    assert run("fit", config, "--out", "cpu.mts") == 0
    torch.cuda.reset_peak_memory_stats()
    assert run("fit", config, "--trainer.max_epochs", 1, accelerator="gpu") == 0
    assert run("fit", config, "--ckpt_path", checkpoint(), "--out", "gpu.mts", accelerator="gpu") == 0
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert run("predict", config, "--ckpt_path", checkpoint(), "--out", "lightning.csv", accelerator="gpu") == 0
    cpu, gpu = (predicted(model).iloc[:, 0] for model in ("cpu.mts", "gpu.mts"))
    # The AANN's hundreds of steps magnify the devices' rounding.
    assert (cpu - gpu).std() < (0.3 if config == "aann" else 0.01) * cpu.std()
    np.testing.assert_allclose(pd.read_csv("lightning.csv").iloc[:, 1], gpu, rtol=1e-5)
