import json
import logging
import subprocess
import sys

import numpy as np
import onnx
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.export import onnx_file
from tests.plants import SPLIT, small_plant


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, plant = tmp_path_factory.mktemp("plant"), small_plant(days=15)
    plant.sensors.to_csv(folder / "sensors.csv")
    plant.sensors.drop(columns="feed_flow").to_csv(folder / "no_feed.csv")
    plant.lab.to_csv(folder / "lab.csv")
    plant.lab[:SPLIT].to_csv(folder / "early.csv")
    plant.lab[SPLIT:].to_csv(folder / "late.csv")
    sensor = mts.SoftSensor(plant.target, "2h").fit(mts.read(plant.sensors, plant.lab), SPLIT)
    mts.save(sensor, folder / "purity.mts")
    mts.save(mts.LSSVM(width=1, gamma=1).fit(np.eye(3), [1, 2, 3]), folder / "lssvm.mts")
    return folder


@pytest.fixture
def folder(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    return prepared


@pytest.fixture
def unconverted(monkeypatch):
    """For tests of what is printed: converting a sensor takes seconds."""
    monkeypatch.setattr(onnx_file, "convert", lambda *_: onnx.ModelProto())


def test_the_usage_and_the_backtest_are_printed(folder, unconverted, capsys):
    assert main(["export", "purity.mts", "--out", "purity.onnx"]) == 0
    assert main(["export", "purity.mts", "sensors.csv", "lab.csv", "--out", "purity.st", "--terms", "5"]) == 0
    said = capsys.readouterr().out
    for phrase in ("history (batch, ", "bias += ", "Formula with bias update", "Soft sensor", "Last lab value"):
        assert phrase in said
    assert said.index("has no verdict") < said.index("Verdict on this export: ")


def test_without_training_results_the_baselines_are_left_out(folder, unconverted, capsys):
    assert main(["export", "purity.mts", "sensors.csv", "late.csv", "--out", "late.onnx"]) == 0
    said = capsys.readouterr().out
    assert "ONNX model with bias update" in said
    assert "nan" not in said
    assert "not proven. The data has no earlier results" in said


def test_an_onnx_file_holds_the_verdict_that_is_printed(folder, unconverted, capsys):
    assert main(["export", "purity.mts", "sensors.csv", "lab.csv", "--out", "tried.onnx"]) == 0
    model = onnx.load("tried.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert facts["verdict"] == facts["judged"]["outcome"] == "better"
    for text in (model.doc_string, capsys.readouterr().out):
        assert "Verdict on this export: better" in text
        assert f"{facts['judged']['rmse']:.4g}" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("purity.mts --out new.pdf", "End it in .onnx"),
        ("purity.mts --out new.onnx --terms 3", "are for a formula"),
        ("purity.mts --out new.st --terms 0", "terms must be"),
        ("absent.mts --out new.onnx", "no model file"),
        ("lssvm.mts --out new.st", "not a LSSVM"),
        ("lssvm.mts sensors.csv --out new.onnx", "without data"),
        ("purity.mts sensors.csv early.csv --out new.st", "earlier --until"),
        ("purity.mts sensors.csv --out new.st", "unconverted"),
        ("purity.mts no_feed.csv lab.csv --out new.onnx", "needs the tag 'feed_flow'"),
        ("purity.mts new.txt --out new.txt", "already an input"),
    ],
)
def test_bad_input_gives_one_line_and_no_file(folder, capsys, words, message):
    assert main(["export", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(folder.glob("*new*"))


def test_a_regressor_is_exported_without_the_exporters_chatter(folder, capfd, caplog, recwarn):
    assert main(["export", "lssvm.mts", "--out", "lssvm.onnx"]) == 0
    said = capfd.readouterr()
    assert said.out.startswith("A fitted LSSVM")
    assert "x (batch, 3)" in said.out
    logged = [record for record in caplog.records if record.levelno > logging.DEBUG]
    assert (said.err, logged, list(recwarn)) == ("", [], [])


def test_slow_imports_wait_until_they_are_needed():
    code = "import sys, mts_torch.export.onnx_file, mts_torch.export.formula_file"
    code += "; assert not {'lightning', 'sklearn', 'sympy', 'onnxruntime', 'onnxscript'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
