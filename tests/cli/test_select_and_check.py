import numpy as np
import pandas as pd
import pytest

from mts_torch.cli.main import main
from mts_torch.simulate.turbine import TAGS, turbine
from tests.pages import MARKUP, Page

NAMES = ["weight", f"={MARKUP}", *TAGS[2:]]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2024-03-01", periods=1500, freq="4min", name="time")
    return pd.DataFrame(turbine(1, 6000).x[::4], times, NAMES)


def run(frame, command, *options, index=True):
    frame.to_csv("plant.csv", index=index)
    return main([command, "plant.csv", "--out", "out", *options])


def page(tmp_path):
    found = Page((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert "b" not in [tag for tag, _ in found.elements]
    return found


def test_select_writes_the_kept_rows_with_their_lab_values(frame, tmp_path, capsys):
    frame["lab"] = pd.Series(range(1500), frame.index)[::5]
    assert run(frame, "select", "--hold", "15") == 0
    assert "Kept 150 of 1,500 rows (10.0%)" in capsys.readouterr().out
    result = pd.read_csv("out/result.csv", index_col="time", parse_dates=True)
    assert list(result.columns[-3:]) == ["lab", "weight_", "synthetic"]
    np.testing.assert_allclose(result.iloc[:, :7], frame.loc[result.index])
    report = page(tmp_path)
    assert "Steady" in [trace["name"] for trace in report.figures[0]["data"]]
    assert "Coverage before and after" in report.text


def test_select_marks_synthetic_rows_and_gives_them_no_lab_value(frame):
    frame["lab"] = pd.Series(range(1500), frame.index)[::5]
    assert run(frame, "select", "--count", "300", "--no-steady", "--oversample") == 0
    result = pd.read_csv("out/result.csv")
    assert (~result.synthetic).sum() == 300 < len(result)
    assert result.lab[result.synthetic].isna().all()


def test_check_lists_and_corrects_a_fault_in_plant_units(frame, tmp_path, capsys):
    healthy, tag = frame.copy(), TAGS[3]
    frame.iloc[1000:1300, 3] += 0.1
    assert run(frame, "check") == 0
    assert f"{tag} read 0.1" in capsys.readouterr().out
    (fault,) = pd.read_csv("out/faults.csv", parse_dates=["start", "end"]).itertuples()
    assert (fault.sensor, fault.start, fault.end) == (tag, frame.index[1000], frame.index[1299])
    assert fault.size == pytest.approx(0.1, rel=0.05)
    result = pd.read_csv("out/result.csv", index_col="time")
    assert abs(result[tag].to_numpy() - healthy[tag]).max() < 0.03
    assert (result.corrected == tag).sum() == 300
    np.testing.assert_allclose(result.iloc[:, :3], frame.iloc[:, :3])
    assert "1 lasting fault among the 6 tags" in "".join(page(tmp_path).text)


def test_check_finds_nothing_in_a_healthy_file_without_times(frame, capsys):
    frame["noise"] = np.random.default_rng(0).normal(size=1500)
    assert run(frame, "check", "--until", "900", index=False) == 0
    printed = capsys.readouterr().out
    assert "No lasting fault among the 6 tags" in printed
    assert "redundancy: 'noise'" in printed
    assert pd.read_csv("out/faults.csv").empty
    assert "whole record" not in printed


def test_check_warns_if_it_is_told_that_every_row_is_healthy(frame, capsys):
    assert run(frame, "check", "--until", "2030-01-01") == 0
    assert "takes the whole record for healthy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "--tags", *TAGS[2:4]], "2 given, 2 moving"),
        (["check", "--until", "2020-01-01"], "before the record starts"),
        (["check", "--until", "2024-03-01T00:30"], "Only 8 rows"),
        (["check", "--until", "soon"], "not a time"),
        (["check", "--refit", "0"], "refit must be"),
        (["select", "--share", "10"], "at most 1"),
        (["select", "--stride", "40"], "too few to judge"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(frame, tmp_path, capsys, words, message):
    assert run(frame, *words) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
