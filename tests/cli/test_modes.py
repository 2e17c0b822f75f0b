import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.simulate.hybrid import hybrid_record
from mts_torch.simulate.switching import switching_record

MARKUP = "=<img src=x onerror=alert(1)>"


def run(folder, columns, *options):
    frame = pd.DataFrame(columns)
    frame.set_axis(pd.date_range("2024-01-01", periods=len(frame), freq="min", name="time")).to_csv(folder / "in.csv")
    return main(["modes", str(folder / "in.csv"), "--out", str(folder / "out"), *options])


def test_segments_rows_model_and_report(tmp_path, capsys):
    record = switching_record()
    assert run(tmp_path, {MARKUP: record.y}) == 0
    segments, rows = (pd.read_csv(tmp_path / "out" / name) for name in ("result.csv", "rows.csv"))
    assert segments.columns.tolist() == ["start", "end", "rows", "mode", "'" + MARKUP]
    assert segments["mode"].tolist() == [0, 1, 2, 0]
    assert segments["start"][1] == "2024-01-01 01:40:00"
    assert np.mean(rows["live_mode"] == record.modes) > 0.97
    assert mts.load(tmp_path / "out" / "automaton.mts").modes.tolist() == rows["mode"].tolist()
    assert "Found 3 modes" in capsys.readouterr().out
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<img src=x" not in page
    assert '"heatmap"' in page.split("<script>")[0]
    assert "<td>jump</td>" in page


def test_guards_are_in_plant_units(tmp_path, capsys):
    y, u, *_ = hybrid_record("input", samples=800)
    assert run(tmp_path, {"level": 5 + 2 * y, "Valve": 50 + 40 * u}, "--inputs", "valve", "--modes", "3") == 0
    guards = [line for line in capsys.readouterr().out.splitlines() if "->" in line]
    assert all(": when Valve[-1] " in guard for guard in guards), guards
    assert sorted({float(guard.split()[-1]) for guard in guards}) == pytest.approx([38, 66], abs=1)


@pytest.mark.parametrize("values", [[7.0] * 50, [1.0, 2.0, 1.5], np.random.default_rng(0).normal(size=900).cumsum()])
def test_a_record_with_one_mode_says_so(tmp_path, capsys, values):
    assert run(tmp_path, {"mode": values}) == 0
    assert "The record has one mode." in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out" / "result.csv")["rows"].tolist() == [len(values)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--inputs", "a", "--outputs", "a"], "named twice"),
        (["--inputs", "a", "b"], "Every tag is an input"),
        (["--outputs", "c"], "'c'"),
        (["--modes", "0"], "--modes"),
    ],
)
def test_bad_options_write_nothing(tmp_path, capsys, options, cause):
    assert run(tmp_path, {"a": np.arange(30.0), "b": np.arange(30.0) % 7}, *options) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_stays_are_timed_by_the_clock_where_rows_are_unevenly_spaced(tmp_path, capsys):
    is_high = np.arange(800) // 100 % 2
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.r_[0, np.cumsum(1 + 5 * is_high)[:-1]], "min")
    level = 10 * is_high + 0.1 * np.random.default_rng(0).normal(size=800)
    pd.DataFrame({"level": level}, times.rename("time")).to_csv(tmp_path / "in.csv")
    assert main(["modes", str(tmp_path / "in.csv"), "--out", str(tmp_path / "out")]) == 0
    said = capsys.readouterr().out
    assert "visits: 4; usual stay: 10 h;" in said
    assert "after 100 rows" in said
