from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.records.limits import MAX_TABLE_TAGS
from mts_torch.records.scans import scan_times
from mts_torch.report.csv_file import write_csv
from mts_torch.simulate.wide_tables import wide_table

ROWS, TAGS = 600, 104
PLANT = Path("plant.csv")
FROZEN = [f"frozen{tag}" for tag in range(70)]  # more than a group


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2024-03-01", periods=ROWS, freq="min", name="time")
    return pd.DataFrame(wide_table("groups", ROWS, TAGS), times, [f"T{tag}" for tag in range(TAGS)])


def with_gaps(frame):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.03)


def run(frame, command, *options, frozen=False):
    write_csv(pd.concat([frame, pd.DataFrame(1.0, frame.index, FROZEN)], axis=1) if frozen else frame, PLANT)
    return main([command, str(PLANT), "--out", "out", *options])


def test_impute_gives_staggered_tags_a_row_a_scan_and_fills_them_from_their_relatives(truth, capsys):
    long = with_gaps(truth).melt(var_name="tag", ignore_index=False).dropna()
    long.index += pd.to_timedelta(long["tag"].str[1:].astype(int).to_numpy() * 400, "ms")
    assert run(long.rename_axis("time"), "impute") == 0
    assert "stamps are staggered" in capsys.readouterr().err
    errors = (pd.read_csv("out/result.csv")[truth.columns].to_numpy() - truth.to_numpy()).ravel()
    filled = with_gaps(truth).isna().to_numpy().ravel()
    assert np.abs(errors[~filled]).max() < 1e-12
    assert errors[filled].std() < 0.14  # the noise is 0.1, and a straight line leaves 0.35


@pytest.mark.parametrize("spread", [0, 40])
def test_jitter_moves_no_value_to_another_scan(spread):
    random, beats = np.random.default_rng(0), np.arange(500) * 60
    seconds = [beats + spread * tag / 200 + random.integers(-2, 3, 500) for tag in range(200)]
    scans = scan_times([(own * 1e9).astype(np.int64)[tag % 3 :] for tag, own in enumerate(seconds)])
    assert len(np.unique(scans[0])) == 500
    assert all(np.array_equal(own, scans[0][tag % 3 :]) for tag, own in enumerate(scans))


def test_denoise_finds_values_that_only_their_relatives_expose(truth):
    frame, spikes = with_gaps(truth), {(50 * place, f"T{10 * place}") for place in range(1, 11)}
    for row, tag in spikes:
        frame.loc[frame.index[row], tag] = truth[tag].iloc[row] + 3
    assert run(frame, "denoise", frozen=True) == 0
    flags = pd.read_csv("out/flags.csv", parse_dates=["time"])
    found = set(zip(frame.index.get_indexer(flags["time"]), flags["tag"], strict=True))
    assert spikes <= found
    assert len(found) <= 14


def test_a_wide_denoiser_saves_and_can_be_refitted_on_a_narrow_table(truth):
    denoiser = mts.Denoiser().fit(truth[:60])
    mts.save(denoiser, "denoiser.mts")
    torch.testing.assert_close(mts.load("denoiser.mts").assess(truth), denoiser.assess(truth))
    assert denoiser.centres.shape == (len(denoiser.shares), TAGS)
    narrow = truth.iloc[:60, :5]
    torch.testing.assert_close(denoiser.fit(narrow).score(narrow), mts.Denoiser().fit(narrow).score(narrow))


def test_a_group_of_seldom_sampled_tags_does_not_stop_a_wide_denoiser(truth):
    x = np.array(truth)
    x[3:, 50:], x[100, 7] = np.nan, x[100, 7] + 20 * x[:, 7].std()
    assert mts.Denoiser().fit(x).explain(x).blamed[100].nonzero().tolist() == [[7]]


def test_modes_are_found_where_different_tags_show_them(truth):
    modes = np.arange(ROWS) // 100 % 3
    truth.iloc[:, :3] += 8 * (modes == 1)[:, None]
    truth.iloc[:, -3:] += 8 * (modes == 2)[:, None]
    assert run(with_gaps(truth), "modes", frozen=True) == 0
    assert (pd.read_csv("out/rows.csv")["mode"] == modes).mean() > 0.99
    assert set(truth.columns) <= set(pd.read_csv("out/result.csv").columns)
    assert len(mts.load("out/automaton.mts").names) < 30


def test_check_names_and_corrects_faults_in_either_half(truth):
    frame = with_gaps(truth)
    frame.iloc[180:260, 7] += 2
    frame.iloc[450:, 90] -= 2
    assert run(frame, "check", frozen=True) == 0
    faults, result = pd.read_csv("out/faults.csv"), pd.read_csv("out/result.csv")
    assert faults["sensor"].tolist() == ["T7", "T90"]
    np.testing.assert_allclose(faults["size"], [2, -2], atol=0.1)
    assert np.nanstd(result[["T7", "T90"]].to_numpy() - truth[["T7", "T90"]].to_numpy()) < 0.1
    assert result["suspect"].notna().mean() < 0.12


@pytest.mark.parametrize(
    ("tags", "words", "limit"),
    [(MAX_TABLE_TAGS + 1, ["check"], "limit of 5,000"), (201, ["modes", "--lags", "1"], "limit of 200")],
)
def test_too_many_tags_are_refused(truth, tags, words, limit, capsys):
    assert run(pd.DataFrame(wide_table("factors", 3, tags), truth.index[:3]).add_prefix("T"), *words) != 0
    assert limit in capsys.readouterr().err
