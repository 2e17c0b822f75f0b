import json

import numpy as np
import pandas as pd

from mts_torch.report.backtest_page import render
from mts_torch.report.figures import thinned
from tests.pages import MARKUP, Page
from tests.plants import HOUR, SPLIT, run, small_plant


def test_the_page_is_offline_complete_and_keeps_names_as_text():
    plant = small_plant()
    sensors, lab = plant.sensors.rename(columns={"reactor_temperature": MARKUP}), plant.lab.add_suffix(MARKUP)
    sensors[SPLIT + 9 * HOUR : SPLIT + 11 * HOUR] = 0
    lab.iloc[-5] = 7654
    result = run(plant._replace(sensors=sensors, lab=lab))
    page = Page(render(result, [f"note on {MARKUP}"]))
    text = " ".join(page.text)
    assert "b" not in {tag for tag, _ in page.elements}
    assert not [a for _, a in page.elements if "src" in a or not a.get("href", "data:").startswith("data:")]
    assert "<b>" not in json.dumps(page.figures)
    for expected in (
        f"note on {MARKUP}",
        "Last lab value",
        "Linear model with bias update",
        "7654",
        "unit down",
        "THEN",
    ):
        assert expected in text
    assert result.metrics["rmse_without_held_back"] < 1 < result.metrics["rmse"]
    assert f"{result.metrics['baselines_without_held_back']['linear']:.4g}" in text
    trend = {trace.get("name"): trace for trace in page.figures[0]["data"]}
    np.testing.assert_allclose(trend["Estimate"]["y"], result.estimates["estimate"], rtol=1e-6)
    assert trend["Held back"]["y"] == [7654]
    assert any(figure["data"][0].get("type") == "bar" for figure in page.figures)


def test_a_backtest_with_nothing_to_score_says_so():
    plant = small_plant(days=14)
    assert "nothing to score" in render(run(plant._replace(lab=plant.lab[: SPLIT - HOUR])), [])


def test_a_long_trend_is_thinned_but_keeps_its_peaks():
    values = np.zeros(100_003)
    values[[17, 100_002]] = 5, -3
    values[40_000:60_000] = np.nan
    shown = pd.Series(values[thinned(values, 1000)])
    assert len(shown) <= 1000
    assert shown.isna().any()
    assert (shown.max(), shown.min()) == (5, -3)
