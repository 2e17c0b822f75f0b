import numpy as np
import pandas as pd

from mts_torch.records.names import with_unit
from mts_torch.records.table import Table
from mts_torch.report.denoising import Denoising
from mts_torch.report.figures import GREY, line, thinned
from mts_torch.report.trends import MOST_PERIODS, shading


def test_a_long_trend_is_thinned_but_keeps_its_peaks():
    values = np.zeros(100_003)
    values[[17, 100_002]] = 5, -3
    values[40_000:60_000] = np.nan
    shown = pd.Series(values[thinned(values, 1000)])
    assert len(shown) <= 1000
    assert shown.isna().any()
    assert (shown.max(), shown.min()) == (5, -3)


def test_only_a_thinned_line_says_so():
    values = pd.Series(np.random.default_rng(0).normal(size=10_000))
    assert line(values, "As read", points=2000)["meta"].startswith("As read: 2,000 of 10,000 points")
    assert "meta" not in line(values, "As read", points=10_000)


def test_a_value_between_two_gaps_is_drawn():
    trace = line(pd.Series([1, None, 2, 3, None, 4, None]), "Measured")
    assert (trace["mode"], trace["marker"]["size"]) == ("lines+markers", [4, 0, 0, 0, 0, 4, 0])
    assert line(pd.Series([1, 2, None, 3, 4]), "Measured")["mode"] == "lines"


def test_no_period_is_too_short_to_be_shaded():
    starts = np.random.default_rng(0).integers(10, 100, 3000).cumsum()
    ends = starts + np.arange(3000) % 9
    (trace,) = shading(starts, ends, "Masked", GREY)
    shaded = pd.IntervalIndex.from_arrays(trace["x"][::5], trace["x"][2::5], "both")
    assert len(shaded) == MOST_PERIODS
    assert (shaded.get_indexer(starts) >= 0).all()
    assert (shaded.get_indexer(ends) == shaded.get_indexer(starts)).all()
    assert trace["line"]["width"] >= 1
    assert "3,000 periods" in trace["meta"]


def test_episodes_are_ranked_as_they_are_plotted():
    """The second has the lower score, but in a regime whose limit is lower still."""
    table = Table(pd.DataFrame({"flow": [9.0, 1.0, 7.0]}), ["flow"], {"flow": ""}, [])
    scores = pd.DataFrame({"score": [12.0, 1.0, 9.0], "limit": [6.0, 6.0, 3.0]})
    found = Denoising(table, "keep", scores, np.array([0, 2]), np.ones((2, 1), bool), np.ones((2, 1)), pd.DataFrame())
    assert found.episodes(5)[["from", "peak score ÷ limit"]].to_numpy().tolist() == [[2, 3], [0, 2]]


def test_a_unit_is_not_lost_in_a_word_that_has_its_letters():
    assert [with_unit(name, "m") for name in ("Estimate", "level [m]", "level_m")] == [
        "Estimate (m)",
        "level [m]",
        "level_m",
    ]
