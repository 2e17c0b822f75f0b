import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from tests.plants import HOUR, SPLIT, assert_same, small_plant

FILES = ["sensors.csv", "lab.csv"]
OPTIONS = ["--target", "unconverted", "--lab-delay", "2h"]


def table(path):
    return pd.read_csv(path, index_col="time", parse_dates=True)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, plant = tmp_path_factory.mktemp("plant"), small_plant()
    plant.sensors.to_csv(folder / "sensors.csv")
    plant.lab.to_csv(folder / "lab.csv")
    plant.lab[:6].to_csv(folder / "few.csv")
    plant.lab.shift(400, "D").to_csv(folder / "next_year.csv")
    plant.sensors.drop(columns="feed_flow").to_csv(folder / "no_feed.csv")
    (folder / "typo.yaml").write_text("target: unconverted\nlab_dely: 2h\n")
    (folder / "symbol.yaml").write_text("lab_delay: 2h\ntarget: % silica\n")
    files = [str(folder / name) for name in FILES]
    assert main(["fit", *files, *OPTIONS, "--until", str(SPLIT), "--out", str(folder / "model.mts")]) == 0
    (folder / "damaged.mts").write_bytes((folder / "model.mts").read_bytes()[:-9])
    return folder, plant


@pytest.fixture
def plant(prepared, monkeypatch):
    monkeypatch.chdir(prepared[0])
    return prepared[1]


def test_fit_then_predict_gives_the_numbers_of_the_backtest(plant, tmp_path):
    assert main(["predict", "model.mts", *FILES, "--out", str(tmp_path / "predicted.csv")]) == 0
    assert main(["backtest", *FILES, *OPTIONS, "--split", str(SPLIT), "--out", str(tmp_path)]) == 0
    estimates = table(tmp_path / "estimates.csv")
    assert list(estimates) == ["estimate", "lower", "upper", "status", "reason"]
    assert_same(table(tmp_path / "predicted.csv")[SPLIT:], estimates, 1e-12)

    metrics, lab = json.loads((tmp_path / "metrics.json").read_text()), plant.lab[plant.target]
    scored = lab[SPLIT:]
    assert metrics["rmse"] == pytest.approx(np.sqrt(((estimates["estimate"] - scored) ** 2).mean()))
    held = lab.shift(2, "h").asof(scored.index)
    assert metrics["baselines"]["last_lab"] == pytest.approx(np.sqrt(((held - scored) ** 2).mean()))


def test_a_scheduled_job_carries_on_from_its_saved_state(plant, tmp_path):
    whole = mts.load("model.mts").predict(mts.read(*FILES))
    model, state, export, out = "model.mts", *(str(tmp_path / name) for name in ("state.mts", "export.csv", "out.csv"))
    for end in pd.date_range(SPLIT + 40 * HOUR, periods=4, freq="40h"):
        plant.sensors.join(plant.lab)[end - 55 * HOUR : end].to_csv(export)
        assert main(["predict", model, export, "--out", out, "--save-state", state]) == 0
        assert_same(table(out)[end - 40 * HOUR :], whole[end - 40 * HOUR : end])
        model = state


def test_options_come_from_a_file_and_the_command_line_wins(plant, tmp_path):
    (tmp_path / "unit.yaml").write_text(
        "target: unconverted\nlab-delay: 9h\nmodel: lssvm\nlimits: [0, null]\n"
        "exclude_periods: [[2024-01-03, 2024-01-04 12:00:00]]\ngain_signs: {feed_flow: +}\n"
    )
    words = ["--config", str(tmp_path / "unit.yaml"), "--lab-delay", "2h", "--delay", "feed_strength=15min"]
    words += ["--limits", "-1e3", "none"]
    assert main(["fit", *FILES, *words, "--out", str(tmp_path / "model.mts")]) == 0
    sensor = mts.load(tmp_path / "model.mts")
    assert (sensor.lab_delay, sensor.model, sensor.limits) == ("2h", "lssvm", [-1000, None])
    assert (sensor.delays, sensor.gain_signs) == ({"feed_strength": "15min"}, {"feed_flow": 1})


def test_a_reference_joins_the_mixture(plant, tmp_path):
    assert main(["backtest", *FILES, *OPTIONS, "--reference", "model.mts", "--out", str(tmp_path)]) == 0
    assert "sister unit" in json.loads((tmp_path / "metrics.json").read_text())["members"]


def test_reported_times_need_no_delay_and_offsets_are_kept(plant, tmp_path):
    sensors, lab = (frame.tz_localize("+02:00") for frame in plant[:2])
    sensors.to_csv(tmp_path / "sensors.csv")
    lab.assign(reported=lab.index + 2 * HOUR).to_csv(tmp_path / "lab.csv")
    files = [str(tmp_path / name) for name in FILES]
    assert main(["backtest", *files, "--target", "unconverted", "--split", str(SPLIT), "--out", str(tmp_path)]) == 0
    expected = mts.load("model.mts").predict(mts.read(*FILES))[SPLIT:]
    assert_same(table(tmp_path / "estimates.csv"), expected.tz_localize("+02:00"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "absent.csv", *OPTIONS], "absent.csv"),
        (["fit", *FILES, "--target", "unconvrted", "--lab-delay", "2h"], "'unconverted'"),
        (["fit", *FILES, "--lab-delay", "2h"], "--target"),
        (["backtest", *FILES, "--target", "unconverted"], "--lab-delay"),
        (["backtest", "sensors.csv", "few.csv", *OPTIONS], "Too few lab results"),
        (["backtest", "sensors.csv", "next_year.csv", *OPTIONS], "do not overlap"),
        (["backtest", "lab.csv", *OPTIONS], "file of tags"),
        (["backtest", *FILES, *OPTIONS, "--split", "2031-01-01"], "after the last row of tags"),
        (["backtest", *FILES, *OPTIONS, "--split", "2020-01-01"], "Too few lab results"),
        (["backtest", *FILES, *OPTIONS, "--split", "03/01/2024"], "not a time"),
        (["fit", *FILES, "--config", "typo.yaml"], "unknown key 'lab_dely'"),
        (["fit", *FILES, *OPTIONS, "--delay", "15min"], "--delay analyser=15min"),
        (["fit", *FILES, *OPTIONS, "--device", "tpu"], "not a device"),
        (["fit", *FILES, *OPTIONS, "--colour"], "unrecognized"),
        (["fit", *FILES, *OPTIONS, "--exclude_tags", "feed_flow"], "The nearest option is --exclude-tags"),
        (["fit", *FILES, "--target", "melt", "index"], "index. Name the files first, quote a value that has spaces"),
        (["fit", *OPTIONS, "--exclude-tags", "feed_flow", *FILES], "Name the files before the options"),
        (["fit", *FILES, "--config", "symbol.yaml"], "in line 2. Indent with spaces, and put quotes round"),
        (["fit", *FILES, *OPTIONS, "--target", "b", "--spec", "1", "2"], "`--spec none none` for a target without"),
        (["fit", "model.mts", *OPTIONS], "model.mts is a model, not an export"),
        (["predict", *FILES], "Name the model from `mts fit` first"),
        (["predict", "absent.mts", *FILES], "no model file"),
        (["predict", "damaged.mts", *FILES], "damaged"),
        (["predict", "lab.csv", *FILES], "not an mts model"),
        (["predict", "model.mts", "no_feed.csv", "lab.csv"], "needs the tag 'feed_flow'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(plant, tmp_path, capsys, words, message):
    assert main([*words, "--out", str(tmp_path / "new" / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_overwritten(plant, prepared):
    before = (prepared[0] / "lab.csv").read_bytes()
    assert main(["predict", "model.mts", *FILES, "--out", "./lab.csv"]) == 2
    assert (prepared[0] / "lab.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["predict", "model.mts", *FILES, "--out"], "other.mts"),
        (["predict", "model.mts", *FILES, "--out"], "estimates.XLSX"),
        (["predict", "model.mts", *FILES, "--out", "new.csv", "--save-state"], "estimates.csv"),
        (["explain", "model.mts", *FILES, "--start", str(SPLIT), "--end", str(SPLIT + HOUR), "--out"], "other.mts"),
        (["fit", *FILES, *OPTIONS, "--out"], "export.csv"),
    ],
)
def test_a_file_is_not_replaced_by_one_of_another_kind(plant, tmp_path, capsys, words, name):
    (tmp_path / name).write_text("dear")
    assert main([*words, str(tmp_path / name)]) == 2
    assert "End it in" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "dear"


@pytest.mark.parametrize("words", [["backtest", *OPTIONS], ["impute"]])
def test_results_are_kept_out_of_a_folder_of_exports(plant, tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    plant.sensors.join(plant.lab).to_csv("export.csv")
    assert main([*words, ".", "--out", "results"]) == 2
    assert "would read the results as data" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["export.csv"]


def test_none_leaves_a_side_open_in_a_config_file_too(plant, tmp_path):
    config, out = tmp_path / "open.yaml", tmp_path / "open.mts"
    config.write_text("spec: [none, 9]\nlimits: {unconverted: [0, None]}\nmodel: lssvm\n")
    assert main(["fit", *FILES, *OPTIONS, "--config", str(config), "--out", str(out)]) == 0
    sensor = mts.load(out)
    assert (list(sensor.spec), list(sensor.snapshot().config.limits)) == ([None, 9], [0, None])


def test_the_demo_beats_the_baselines(tmp_path):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["rmse"] < 0.5 * min(metrics["baselines"].values())


@pytest.mark.parametrize("command", ["", "demo", "fit", "predict", "backtest", "inspect"])
def test_help_imports_nothing_heavy(command):
    script = """
import sys
from mts_torch.cli.main import main
try:
    main(sys.argv[1:])
finally:
    assert not {"torch", "pandas", "numpy"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, *command.split(), "--help"], capture_output=True, check=True)
    assert b"usage: mts" in done.stdout


def test_a_row_dated_far_ahead_cannot_ruin_the_saved_state(plant, tmp_path, capsys):
    rows = plant.sensors[SPLIT:][:50]
    pd.concat([rows, rows[-1:].shift(365, "D")]).to_csv(tmp_path / "export.csv")
    outputs = ["--out", str(tmp_path / "out.csv"), "--save-state", str(tmp_path / "state.mts")]
    assert main(["predict", "model.mts", str(tmp_path / "export.csv"), *outputs]) == 2
    assert "2025-01-12" in capsys.readouterr().err
    assert not (tmp_path / "state.mts").exists()


def test_predict_takes_a_lab_export_without_results_and_says_so(plant, tmp_path, capsys):
    plant.lab[:0].to_csv(tmp_path / "lab.csv")
    lab, out = str(tmp_path / "lab.csv"), ["--out", str(tmp_path / "out.csv")]
    assert main(["predict", "model.mts", lab, "sensors.csv", *out]) == 0
    assert "no unconverted" in capsys.readouterr().out
    assert main(["predict", "model.mts", lab, *out]) == 2
