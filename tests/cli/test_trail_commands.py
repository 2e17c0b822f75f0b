"""`mts predict --trail`, `mts history` and `mts rollback`."""

import shutil
import sys
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch import files
from mts_torch.cli.main import main
from mts_torch.sensor.backtest import replayed
from mts_torch.service.links import LabRow, Output, Readings
from mts_torch.service.trail.entries import Entries, Event, ResultEntry, Step, Version
from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.store import Trail
from tests.plants import HOUR, NUMBERS, assert_same, small_plant

PLANT = small_plant(days=20)
TARGET, SPLIT, DAY = PLANT.target, pd.Timestamp("2024-01-08"), 24 * HOUR
LAB = PLANT.lab.round(2)
ENDS = [SPLIT + days * DAY for days in (1, 2, 11)]


def predict(end, *words, start=None, lab=LAB, model="model.mts"):
    """A run of the job on an export, by default of the last two days."""
    start = end - 2 * DAY if start is None else start
    PLANT.sensors[start:end].to_csv("sensors.csv")
    lab[start:end].to_csv("lab.csv")
    saving = ["--save-state", model, "--trail", "state"]
    return main(["predict", model, "sensors.csv", "lab.csv", "--out", "out.csv", *saving, *words])


def table(path, index="time"):
    return pd.read_csv(path, index_col=index, parse_dates=True)


def history(*words):
    assert main(["history", "state", "--out", "history", *words]) == 0
    return table("history/estimates.csv"), table("history/results.csv", "sampled")


def trail():
    return Trail.at(Path("state"))


def learnt(model="model.mts"):
    return set(pd.to_datetime(mts.load(model).state.labs.table.sampled))


@pytest.fixture(scope="module")
def fitted():
    return mts.SoftSensor(TARGET, "2h", model="lssvm", spec=(None, 9)).fit(mts.read(PLANT.sensors, LAB), SPLIT)


@pytest.fixture(scope="module")
def three_runs(fitted, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("job")):
        for name in ("first.mts", "model.mts"):
            mts.save(fitted, name)
        for start, end in zip([SPLIT, *ENDS], ENDS, strict=False):
            assert predict(end, start=start - DAY) == 0
    return folder


@pytest.fixture
def job(three_runs, tmp_path, monkeypatch):
    shutil.copytree(three_runs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_the_history_of_a_job_is_its_backtest_and_can_be_repeated(job, fitted, capsys):
    before = {path: path.stat().st_mtime_ns for path in Path("state").rglob("*")}
    estimates, results = history()
    assert {path: path.stat().st_mtime_ns for path in Path("state").rglob("*")} == before
    record = mts.read(PLANT.sensors[: ENDS[-1]], LAB[: ENDS[-1]])
    assert_same(estimates, fitted.predict(record)[SPLIT:])
    assert list(results.index) == list(LAB[SPLIT - 2 * HOUR + pd.Timedelta(1) : ENDS[-1] - 2 * HOUR].index)
    assert (pd.to_datetime(results["known"]) == (results.index + 2 * HOUR).ceil("15min")).all()
    assert set(results["fate"]) == {"learnt"}
    assert pd.read_csv("history/events.csv")["kind"].tolist() == ["deployed", "re-tuned"]
    assert pd.read_csv("history/versions.csv")["kind"].tolist() == ["deployed", "re-tuned"]
    np.testing.assert_allclose(table("history/readings.csv"), PLANT.sensors[SPLIT : ENDS[-1]][1:], rtol=1e-12)

    scored = results[SPLIT:]
    rmse = np.sqrt(np.mean((estimates["estimate"].asof(scored.index) - scored["value"]) ** 2))
    assert f"RMSE {rmse:.4g} on {len(scored)} of them" in capsys.readouterr().out
    page = Path("history/report.html").read_text(encoding="utf-8")
    assert f"On {len(scored)} later lab results" in page
    assert "has gaps" not in page
    for error in replayed(fitted, record, SPLIT).judgement.baselines.values():
        assert f'<td class="number">{error:.4g}</td>' in page

    assert main(["predict", "first.mts", "history/readings.csv", "history/lab.csv", "--out", "again.csv"]) == 0
    assert_same(table("again.csv"), estimates[1:])


@pytest.mark.parametrize(
    ("words", "count", "text"),
    [
        (["--start", "2024-01-09", "--end", "2024-01-09T23:59"], 96, "A verdict needs 10 lab results"),
        (["--start", "2024-01-09", "--end", "2024-01-09"], 1, "nothing to score"),
        (["--start", "2030-01-01"], 0, "nothing to score"),
    ],
)
def test_a_short_history_still_has_a_page(job, words, count, text):
    assert len(history(*words)[0]) == len(table("history/readings.csv")) == count
    assert text in Path("history/report.html").read_text(encoding="utf-8")


def test_a_run_that_is_killed_before_its_model_is_saved_is_simply_repeated(job, monkeypatch):
    end, put_in_place = ENDS[-1] + DAY, files._put_in_place

    def killed(paths):
        if any(path.name == "model.mts" for path in paths.values()):
            raise KeyboardInterrupt
        put_in_place(paths)

    with monkeypatch.context() as patch:
        patch.setattr(files, "_put_in_place", killed)
        assert predict(end) == 130
    recorded = trail().estimates(TARGET), trail().results(TARGET), trail().last_step(), trail().restorable(TARGET)
    assert recorded[0]["time"].iloc[-1] == end.value
    for new_rows in (97, 1):
        assert predict(end) == 0
        assert (table("out.csv")["status"] != "training").sum() == new_rows
        pd.testing.assert_frame_equal(trail().estimates(TARGET), recorded[0])
        pd.testing.assert_frame_equal(trail().results(TARGET), recorded[1])
        assert (trail().last_step(), trail().restorable(TARGET)) == recorded[2:]


def test_corrections_withdrawals_and_a_new_model_are_recorded(job):
    first, second = LAB[: ENDS[-1] - 2 * HOUR].index[-2:]
    corrected = (LAB[first:first] + 0.01).assign(reported=ENDS[-1] + HOUR)
    assert predict(ENDS[-1] + 2 * HOUR, "--withdraw", str(second), lab=corrected) == 0
    fates = trail().results(TARGET, first.value)["fate"].tolist()
    assert fates[:3] == [f"withdrawn: corrected to {corrected[TARGET].item():g}", "correction", "withdrawn"]
    shutil.copy("first.mts", "model.mts")
    assert predict(ENDS[-1] + 3 * HOUR) == 0
    assert [version.kind for version in trail().restorable(TARGET)] == ["deployed", "re-tuned", "deployed"]


def test_several_targets_share_a_trail_and_one_is_rolled_back(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mts_torch.service.trail.job.STEP_VALUES", 200)
    lab = LAB.assign(other=LAB[TARGET] * 2 + 1)
    other = mts.SoftSensor("other", "2h", model="lssvm", exclude_tags=[TARGET])
    mts.save(fitted, "models/a.mts")
    mts.save(other.fit(mts.read(PLANT.sensors, lab), SPLIT), "models/b.mts")
    assert predict(ENDS[0], "--out", "out", lab=lab, model="models") == 0
    assert main(["rollback", "state", "--to", "1"]) == 2
    assert "Name the sensor with --target" in capsys.readouterr().err
    assert main(["rollback", "state", "--to", "1", "--target", "other", "--relearn"]) == 0
    assert predict(ENDS[1], "--out", "out", lab=lab, model="models") == 0
    record = mts.read(PLANT.sensors[: ENDS[1]], lab[: ENDS[1]])
    for sensor in (fitted, other):
        assert_same(history("--target", sensor.target)[0], sensor.predict(record)[SPLIT:])
        assert table("history/readings.csv").index.equals(PLANT.sensors[SPLIT : ENDS[1]].index[1:])


@pytest.mark.parametrize("relearn", [False, True])
def test_a_job_carries_on_from_a_rollback(job, fitted, capsys, relearn):
    assert main(["rollback", "state"]) == 0
    assert "1  2024-01-08 00:00:00  deployed" in capsys.readouterr().out
    assert main(["rollback", "state", "--to", "1", *["--relearn"] * relearn]) == 0
    skipped = trail().results(TARGET)
    assert set(skipped["fate"]) == {"learnt" if relearn else "rolled back"}
    lab = LAB if relearn else LAB.drop(pd.to_datetime(skipped["sampled"]))
    for hours in (12, 24):  # each export lists results from before the rollback
        end = ENDS[-1] + hours * HOUR
        assert predict(end) == 0
        assert ("from the rollback to version 1" in capsys.readouterr().out) == (hours == 12)
    assert_same(table("out.csv")[-48:], fitted.predict(mts.read(PLANT.sensors[:end], lab[:end]))[-48:])
    assert learnt() == learnt("first.mts") | set(lab[SPLIT - 2 * HOUR : end - 2 * HOUR].index)
    assert trail().results(TARGET)["fate"][: len(skipped)].tolist() == skipped["fate"].tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("history nowhere --out history", "holds no audit trail"),
        ("history state --out history --target purity", "no target 'purity'"),
        ("history state --out history --start 2024-02-01 --end 2024-01-01", "is after --end"),
        ("rollback state --to 7", "These are: 1, 2."),
        ("rollback state --relearn", "Give --to"),
    ],
)
def test_refusals(job, capsys, words, message):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("history").exists()


def test_no_rollback_while_the_service_runs(job, capsys):
    with files.locked("state/service"):
        assert main(["rollback", "state", "--to", "1"]) == 2
        assert main(["rollback", "state"]) == 0
    assert "Stop it" in capsys.readouterr().err
    assert trail().current(TARGET).kind == "re-tuned"


@pytest.mark.parametrize("words", ["history s --out h", "rollback s", "predict m.mts f.csv --out e.csv --trail s"])
def test_without_the_extra_a_command_says_what_to_install(words, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in sys.modules if name.startswith("mts_torch.service.trail.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert main(words.split()) == 2
    assert "pip install '.[serve]'" in capsys.readouterr().err


def test_the_history_of_a_running_site(fitted, tmp_path, monkeypatch):
    """The model has no zone, and keeps winter time. Each estimate is the number of its row."""
    monkeypatch.chdir(tmp_path)
    odd, times = "=cmd<b>", pd.date_range("2024-07-01", periods=40, freq="15min", tz="UTC").as_unit("ns").asi8
    with closing(Trail(Path("state"), TrailSettings(), "Europe/Berlin")) as live:
        live.open()
        mts.save(fitted, "model.mts")
        file = live.write_model(TARGET, Path("model.mts").read_bytes())
        entries = Entries(versions=[Version(TARGET, int(times[0]), "deployed", file, 0, "", SPLIT.value)])
        for row, time in enumerate(times.tolist()):
            lab = [ResultEntry(LabRow(TARGET, time, 7.0), False, time, "learnt", np.nan)] * (row == 8)
            entries.steps.append(Step(row + 1, Readings((odd,), times[row : row + 1], np.ones((1, 1))), False, lab))
            entries.estimates += [(own, Output(time, row, -1, 99, "bad", odd, 0), time) for own in (TARGET, odd)]
        entries.events.append(Event(int(times[0]), "", "outage", odd))
        live.record([entries])
        estimates, _ = history()
    assert str(estimates.index[0]) == "2024-07-01 02:00:00+02:00"
    assert str(table("history/readings.csv").index[0]) == "2024-07-01 01:00:00"
    assert Path("history/lab.csv").read_text().splitlines()[1].startswith("2024-07-01 03:00:00,2024-07-01 03:00:00,")
    assert set(estimates["target"]) == {TARGET, f"'{odd}"}
    assert estimates[NUMBERS].shape == (80, 3)
    pages = {path.name: path.read_text(encoding="utf-8") for path in Path("history").glob("*.html")}
    assert len(pages) == 3
    assert all(f'href="{name}"' in pages["report.html"] for name in pages.keys() - {"report.html"})
    assert all(odd not in page and "=cmd&lt;b&gt;" in page for page in pages.values())
    # The estimate of the sample's own row knew the result, so the one before it counts.
    assert '<td class="number">1</td>\n<td class="number">0</td>' in pages["report.html"]


def test_the_history_of_a_site_that_never_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Trail(Path("state"), TrailSettings(), "UTC")) as live:
        live.open()
    estimates, results = history()
    assert (len(estimates), len(results), list(estimates)[:2]) == (0, 0, ["target", "estimate"])
    assert "No soft sensor has run yet" in Path("history/report.html").read_text(encoding="utf-8")
