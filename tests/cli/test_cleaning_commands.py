import numpy as np
import pandas as pd
import pytest

from mts_torch.cli.main import main
from mts_torch.simulate.noisy_tables import chain
from tests.pages import MARKUP, Page

FORMULA = "=1+1"
TAGS = ["flow", FORMULA, MARKUP]
SPIKE = 250


@pytest.fixture
def export(tmp_path):
    """An unsorted export with a status word, an outage of everything, a spike and a lab column."""
    x = pd.DataFrame(chain(600, 3)[0]).ewm(alpha=0.2).mean().to_numpy() + 20
    frame = pd.DataFrame(x.round(4), pd.date_range("2024-03-01", periods=600, freq="min", name="time"), TAGS)
    frame.iloc[SPIKE, 1] += 30
    frame.iloc[100, 0] = frame.iloc[400:460] = np.nan
    frame["purity"] = frame["flow"].where(np.arange(600) % 45 == 7) + 70
    text = frame.astype(object)
    text.iloc[100, 0] = "Bad"
    text.sample(frac=1, random_state=0).to_csv(tmp_path / "plant.csv")
    return frame


def run(command, folder, *options):
    assert main([command, str(folder / "plant.csv"), "--out", str(folder / "out"), *options]) == 0
    return read(folder, "result.csv")


def read(folder, name):
    return pd.read_csv(folder / "out" / name, index_col=0, parse_dates=True)


def check_report(folder, words):
    page = Page((folder / "out" / "report.html").read_text(encoding="utf-8"))
    assert words in "".join(page.text)
    assert len(page.figures) > 2
    return page


def test_impute_fills_gaps_lists_them_and_changes_nothing_else(export, tmp_path):
    result, fills = run("impute", tmp_path), read(tmp_path, "fills.csv")
    assert list(result) == ["flow", f"'{FORMULA}", MARKUP, "purity"]
    assert np.array_equal(result.where(export.notna().to_numpy()), export, equal_nan=True)
    assert result.isna().sum().tolist() == [0, 0, 0, export["purity"].isna().sum()]
    assert fills["tag"].value_counts().to_dict() == {"flow": 61, f"'{FORMULA}": 60, MARKUP: 60}
    flow = fills[fills["tag"] == "flow"]
    assert flow["value"].equals(result["flow"][flow.index].rename("value"))
    assert flow["grade"][export.index[[100, 430]]].tolist() == ["good", "guess"]
    assert ((fills["lower"] < fills["value"]) & (fills["value"] < fills["upper"])).all()
    assert MARKUP in "".join(check_report(tmp_path, "Filled 181 missing values in 3 of 3 tags").text)


@pytest.mark.parametrize("options", [["--longest-gap", "10"], ["--no-guesses"]])
def test_impute_leaves_a_long_outage_on_request(export, tmp_path, options):
    assert run("impute", tmp_path, *options)["flow"].iloc[[100, 430]].isna().tolist() == [False, True]


def test_impute_fills_a_lab_column_only_on_request(export, tmp_path):
    result = run("impute", tmp_path, "--tags", "flow", "purity", "--every-row")
    assert (result["purity"] - export["flow"] - 70).abs().max() < 0.1
    assert result["purity"].notna().all()


@pytest.mark.parametrize("action", ["blank", "replace", "drop", "keep"])
def test_denoise_names_the_odd_value_and_acts_on_it_alone(export, tmp_path, action):
    result, flags = run("denoise", tmp_path, "--action", action), read(tmp_path, "flags.csv")
    scores, time, tag = read(tmp_path, "scores.csv"), export.index[SPIKE], f"'{FORMULA}"
    assert flags.loc[[time], ["tag", "value"]].to_numpy().tolist() == [[tag, export[FORMULA][time]]]
    assert set(flags.index) == set(scores.index[scores["odd"]])
    assert len(flags) < 8
    assert np.array_equal(result.drop(flags.index, errors="ignore"), export.drop(flags.index), equal_nan=True)
    if action == "drop":
        assert time not in result.index
    else:
        wanted = {"blank": np.nan, "replace": export[FORMULA][time] - 30, "keep": export[FORMULA][time]}[action]
        assert result[tag][time] == pytest.approx(wanted, abs=0.6, nan_ok=True)
    check_report(tmp_path, f"{FORMULA} read 5")


@pytest.mark.parametrize("command", ["impute", "denoise"])
def test_a_table_without_times_and_the_papers_recipe(tmp_path, command):
    frame = pd.DataFrame(chain(80, 3)[0], columns=["a", "b", "c"])
    frame.iloc[5, 1] = np.nan
    frame.to_csv(tmp_path / "plant.csv", index=False)
    assert main([command, str(tmp_path / "plant.csv"), "--out", str(tmp_path / "out"), "--recipe", "paper"]) == 0
    result = pd.read_csv(tmp_path / "out" / "result.csv", index_col="row")
    assert result.shape == frame.shape
    assert result.isna().any(axis=None) == (command == "denoise")


@pytest.mark.parametrize("command", ["impute", "denoise"])
def test_the_input_is_never_overwritten(export, tmp_path, command, capsys):
    path = (tmp_path / "plant.csv").rename(tmp_path / "result.csv")
    before = path.read_bytes()
    assert main([command, str(path), "--out", str(tmp_path)]) == 2
    assert "already an input" in capsys.readouterr().err
    assert path.read_bytes() == before


def test_denoise_keeps_a_rare_lasting_state_but_not_lasting_faults(tmp_path, capsys):
    random = np.random.default_rng(0)
    x = 20 + random.normal(size=(6000, 1)) + 0.3 * random.normal(size=(6000, 4))
    x[1000:1030] += [8, -8, 6, 0]
    x[2000:2030, 0] += 15
    x[3000:3030, 1:3] = [45, 0.5]
    x[4000:4030, 2:] += 30 * random.normal(size=(30, 2))
    frame = pd.DataFrame(x, pd.date_range("2024-03-01", periods=6000, freq="min", name="time"), [*"abcd"])
    frame.to_csv(tmp_path / "plant.csv")
    result = run("denoise", tmp_path)
    np.testing.assert_allclose(result[1000:1030], x[1000:1030])
    assert all(result[first : first + 30].isna().any(axis=1).mean() > 0.9 for first in (2000, 3000, 4000))
    assert set(read(tmp_path, "scores.csv")["regime"][1000:1030]) == {2}
    assert "30 rows of rare but lasting states" in capsys.readouterr().out
