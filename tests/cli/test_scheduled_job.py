import shutil
import threading

import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from tests.plants import HOUR, SPLIT, small_plant

PLANT = small_plant(days=15)
NEW = PLANT.lab[PLANT.target][SPLIT + HOUR :].round(2)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    PLANT.sensors[:SPLIT].join(PLANT.lab).to_csv(folder / "history.csv", date_format="%m/%d/%Y %H:%M")
    options = ["--target", PLANT.target, "--lab-delay", "2h", "--model", "lssvm"]
    assert main(["fit", str(folder / "history.csv"), *options, "--out", str(folder / "model.mts")]) == 0
    return folder / "model.mts"


@pytest.fixture
def job(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(fitted, "model.mts")

    def run(sensors, lab, *words):
        sensors.to_csv("sensors.csv", date_format="%m/%d/%Y %H:%M")
        lab.to_csv("lab.csv")
        capsys.readouterr()
        status = main(
            ["predict", "model.mts", "sensors.csv", "lab.csv", "--out", "e.csv", "--save-state", "model.mts", *words]
        )
        return status, "".join(capsys.readouterr())

    return run


def test_the_job_says_what_became_of_each_result(job):
    rows, (first, second) = PLANT.sensors[SPLIT : NEW.index[2] + HOUR], NEW.index[:2]
    # The first of the three was sampled before the fit, and reported after it.
    assert f"Learnt 3 lab results, the latest {NEW[second]:g} of {second}" in job(rows, NEW[:3])[1]
    said = job(rows, NEW[:1] + 0.01)[1]
    assert f"as a replicate of the result of {first}" in said
    assert "No value is newer than the model's last row" in said
    corrected = (NEW[1:2] + 0.02).to_frame().assign(reported=second + 3 * HOUR)
    assert f"Replaced the earlier result of {second}" in job(rows, corrected)[1]
    assert job(rows, NEW[:1], "--withdraw", str(first))[1].count("Withdrew") == 2
    assert "Learnt no new lab result" in job(rows, NEW[:1])[1]
    assert first.value not in mts.load("model.mts").state.labs.table.sampled


def test_a_short_export_needs_no_date_order(job):
    assert job(PLANT.sensors[SPLIT:][:9].shift(19, "D"), NEW[:0])[0] == 0
    assert pd.read_csv("e.csv")["time"][0].startswith("2024-02-01")


@pytest.mark.parametrize(("age", "message"), [("10min", None), ("3h", "stale"), ("-3h", "future")])
def test_max_age(job, fitted, tmp_path, age, message):
    rows = PLANT.sensors[SPLIT:][:9]
    rows = rows.shift(freq=pd.Timestamp.now() - pd.Timedelta(age) - rows.index[-1])
    status, said = job(rows.reindex(pd.date_range(rows.index[0], periods=21, freq="15min")), NEW[:0], "--max-age", "1h")
    assert status == (2 if message else 0)
    assert (message or "Estimated") in said
    assert ((tmp_path / "model.mts").read_bytes() == fitted.read_bytes()) == bool(message)


def test_a_job_loads_the_model_only_once_another_has_saved_it(job):
    ended = []
    second = threading.Thread(target=lambda: ended.append(job(PLANT.sensors[SPLIT : SPLIT + 2 * HOUR], NEW[:0])))
    with mts.locked("model.mts"):
        live = mts.load("model.mts").stream()
        second.start()
        live.feed(mts.read(PLANT.sensors[SPLIT : SPLIT + 9 * HOUR]))
        second.join(0.5)
        mts.save(live.sensor, "model.mts")
    second.join()
    assert ended[0][0] == 0
    assert mts.load("model.mts").state.now == (SPLIT + 9 * HOUR).value
