import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mts_torch.report.backtest_page import render
from mts_torch.report.backtest_text import condition, summary
from mts_torch.report.tables import rounded
from mts_torch.sensor.backtest.unchecked import Unchecked
from mts_torch.sensor.backtest.verdict import judge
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
        "Better",
        "Last lab value",
        "Linear model with bias update",
        "7654",
        "unit down",
        "THEN",
    ):
        assert expected in text
    assert result.metrics["rmse_without_held_back"] < 1 < result.metrics["rmse"]
    for rmse in (result.metrics["baselines"]["linear"], *result.member_errors.values()):
        assert f"{rmse:.4g}" in text
    trend = {trace.get("name"): trace for trace in page.figures[0]["data"]}
    np.testing.assert_allclose(trend["Estimate"]["y"], result.estimates["estimate"], rtol=1e-6)
    assert trend["Held back"]["y"] == [7654]
    assert trend["Held back"]["yaxis"] != trend["Lab result"].get("yaxis", "y")  # or it would flatten the trend
    assert not [trace for figure in page.figures for trace in figure["data"] if "visible" in trace]
    assert any(figure["data"][0].get("type") == "bar" for figure in page.figures)


def test_a_backtest_with_nothing_to_score_says_so():
    plant = small_plant(days=14)
    result = run(plant._replace(lab=plant.lab[: SPLIT - HOUR]), spec=(5, None), model="lssvm")
    assert "nothing to score" in render(result, [])
    assert "Verdict: not proven" in summary(result)[1]
    assert json.loads(json.dumps(result.metrics, allow_nan=False))["judged"] is None


@pytest.fixture(scope="module")
def few():
    return run(small_plant(days=13), spec=(None, 6), model="lssvm")


@pytest.fixture(scope="module")
def eventful():
    plant = small_plant(days=17)
    lab = plant.lab.copy()
    lab.iloc[[-15, -8], 0] = -1, 76
    sensors = plant.sensors.assign(AI=plant.sensors["feed_flow"] * 2 + 5)
    return run(plant._replace(sensors=sensors, lab=lab), model="fuzzy", limits=(0, 100), spec=(None, 7), compare="AI")


def test_few_results_prove_nothing(few):
    assert few.judgement.rmse < few.judgement.sensor_free.rmse / 2
    assert "A verdict needs 10 lab results" in " ".join(Page(render(few, [])).text)
    assert few.metrics["verdict"] == "not proven"


def test_a_worse_sensor_is_told_which_rival_won(few):
    judged = pd.concat([few.judged] * 6)
    judged = judged.assign(estimate=judged["lab"] + 9)
    lines = summary(replace(few, judged=judged, judgement=judge(judged.assign(linear=judged["lab"] + 20))))
    assert any(line.startswith("Verdict: worse. Do not") and "lab value" in line for line in lines)


def test_the_rules_of_a_member_without_weight_are_folded_away(eventful):
    weighted, idle = (Page(render(replace(eventful, members={"fuzzy": weight}), [])) for weight in (1.0, 0.004))
    assert ("details", {"open": None}) in weighted.elements
    assert ("details", {"open": None}) not in idle.elements
    assert len(idle.figures) < len(weighted.figures)


def test_the_terminal_tells_of_left_out_and_missed_results_and_of_each_rival(eventful):
    said, count = "\n".join(summary(eventful)), eventful.metrics["results"]
    assert (
        f"2 of the {count + 1} later results were left out: 1 outside the physical limits; 1 held back as far" in said
    )
    assert f"Missed 76 of {eventful.comparison['lab'].idxmax()}" in said
    assert "of the time" in said
    assert "Present inferential AI" in said
    assert "AI is far from the lab's results" in said
    for name, rmse in eventful.member_errors.items():
        assert re.search(rf"Member: {name} +{rmse:.4g}\n", said)


def test_misses_are_marked_and_listed(eventful):
    page, rows = Page(render(eventful, [])), eventful.comparison
    missed = rows["lab"][(rows["lab"] > 7) & (rows["estimate"] <= 7)]
    outside = rows["lab"][~rows["lab"].between(rows["lower"], rows["upper"])]
    assert set(eventful.misses["lab"]) == {*missed, *outside}
    assert eventful.misses["lab"].iloc[0] == 76
    assert page.text.count("off spec with no alarm") == len(missed)
    drawn = [(trace.get("name"), y) for trace in page.figures[0]["data"] for y in trace["y"]]
    assert sorted(y for name, y in drawn if name == "Off-spec, missed") == pytest.approx(sorted(missed))
    assert {("Held back", 76), ("Not scored", -1)} <= set(drawn)


def test_a_huge_backtest_gives_a_small_page(few):
    def stretched(frame, rows):
        clock = pd.date_range(SPLIT, SPLIT + 9000 * HOUR, rows, name="time")
        return frame.take(np.arange(rows) % len(frame)).set_axis(clock)

    estimates, results = stretched(few.estimates, 1_000_000), stretched(few.comparison, 50_000)
    starts = estimates.index[::200]
    huge = replace(
        few,
        estimates=estimates,
        comparison=results,
        judged=results,
        masked=pd.DataFrame({"start": starts, "end": starts + HOUR, "reason": "unit down"}),
        held_back=pd.DataFrame({"value": 1.5, "expected": 2.5, "reason": "far"}, starts),
    )
    vars(huge).update(  # as if they had been worked out
        _unchecked=(few.unchecked, few.unchecked_share),
        periods=pd.DataFrame({"start": starts, "end": starts + HOUR, "status": "bad", "reason": "unit down"}),
        inputs=[replace(few.inputs[0], tag=f"tag {number}") for number in range(500)],
    )
    html = render(huge, ["a note"] * 5000)
    page = Page(html)
    assert len(html.encode()) < 8e6
    assert len(page.figures) < 30
    assert len(page.elements) < 8000
    for remark in ("of 1,000,000 points", "of 50,000 points", "Bad: 5,000 periods", "Masked: 5,000 periods"):
        assert remark in " ".join(page.text)


@pytest.mark.parametrize(
    ("unchecked", "words"),
    [
        (Unchecked("hours", 0.2, when=(0, 1, 2, 23)), "Times of day: 00:00 to 03:00, 23:00 to 24:00"),
        (Unchecked("weekdays", 0.2, when=(5, 6)), "Days: Saturday, Sunday"),
        (Unchecked("value", 0.2, ("feed",), None, 0.0), "feed well below 0"),
        (Unchecked("value", 0.2, ("feed",), 101_325.4, None), "feed well above 101325.4"),
        (Unchecked("value", 0.2, ("feed",), 1.0, 2.5), "feed between 1 and 2.5"),
    ],
)
def test_unchecked_conditions_in_words(unchecked, words):
    assert condition(unchecked) == words


def test_plant_values_are_written_without_exponents():
    assert [rounded(12345.6), rounded(251, 2, "+"), rounded(-0.012345)] == ["12300", "+250", "-0.0123"]
