import numpy as np
import pytest

from mts_torch.cleaning.repair import repair

ROWS = 1500


def plant(times):
    """Three smooth tags at the given seconds."""
    phase = times[:, None] / 3000
    noise = 0.01 * np.random.default_rng(0).normal(size=(len(times), 3))
    return 5 + np.sin(phase * [1, 0.37, 0.61]) + 0.5 * np.sin(phase * 0.13) + noise


def error(fills, x, tag):
    return np.abs(fills[tag].values - x[fills[tag].rows, tag]).max()


def test_a_slower_tag_is_filled_only_where_it_missed_a_beat():
    times = 60 * np.arange(ROWS)
    x = plant(times)
    gappy = x.copy()
    gappy[np.arange(ROWS) % 3 != 1, 1] = gappy[600:630, 1] = gappy[:6, 1] = gappy[100:103, 0] = np.nan
    fills = repair(times, gappy)
    assert [own.rows.tolist() for own in fills] == [[100, 101, 102], [1, 4, *range(601, 630, 3)], []]
    assert fills[1].gaps.tolist() == [0] * 2 + [1] * 10
    assert max(error(fills, x, 0), error(fills, x, 1)) < 0.15
    everywhere = repair(times, gappy, every_row=True)
    assert len(everywhere[1].rows) == np.isnan(gappy[:, 1]).sum()
    assert error(everywhere, x, 1) < 0.3


def test_tags_with_their_own_jittered_stamps_have_no_false_gaps():
    times = 20 * np.arange(3 * ROWS) + np.random.default_rng(0).integers(-3, 4, 3 * ROWS)
    x = plant(times)
    gappy = np.where(np.arange(3 * ROWS)[:, None] % 3 == np.arange(3), x, np.nan)
    gappy[900:909, 0] = np.nan
    fills = repair(times, gappy)
    assert [own.rows.tolist() for own in fills] == [[900, 903, 906], [], []]
    assert error(fills, x, 0) < 0.1


def test_rows_between_beats_are_no_gaps_but_empty_beats_are():
    times = np.sort(np.r_[60 * np.arange(ROWS), 6025, 6025, 30_010])
    gappy = plant(times)
    gappy[(times % 60 > 0) | (times == 12_000)] = np.nan
    assert [times[own.rows].tolist() for own in repair(times, gappy)] == [[12_000]] * 3


def test_rows_on_either_side_of_a_break_are_not_neighbours():
    times = 60 * np.arange(ROWS) + 86_400 * 400 * (np.arange(ROWS) >= 700)
    x = plant(times)
    gappy = x.copy()
    gappy[699] = np.nan
    assert np.abs(x[700] - x[699]).max() > 0.5
    assert max(error(repair(times, gappy), x, tag) for tag in range(3)) < 0.08


def test_a_spike_beside_a_gap_does_not_spread():
    times = 60 * np.arange(ROWS)
    x = plant(times)
    gappy = x.copy()
    gappy[500:503, 0], gappy[499, 0], gappy[501, 1] = np.nan, 9e5, -9e5
    fills = repair(times, gappy)
    assert error(fills, x, 0) < 0.05
    assert fills[0].spread == pytest.approx(x[:, 0].std(), rel=0.01)


def test_a_switch_keeps_its_levels_and_a_flow_stays_positive():
    times = 60 * np.arange(ROWS)
    x = plant(times)
    x[:, 1], x[:, 2] = x[:, 0] > 5, (x[:, 0] - 5).clip(0)
    x[::7, 1:] = np.nan
    fills = repair(times, x)
    assert set(fills[1].values) == {0, 1}
    assert fills[2].values.min() == fills[2].interval()[0].min() == 0


def test_one_tags_run_of_wild_values_bends_no_fill_outside_it():
    times = 60 * np.arange(ROWS)
    x = plant(times)
    gappy = x.copy()
    gappy[500:510, 0], gappy[510:513, 0], gappy[502:508, 1] = 900, np.nan, np.nan
    fills = repair(times, gappy)
    assert max(error(fills, x, 0), error(fills, x, 1)) < 0.1
