from itertools import pairwise

import numpy as np
import pytest

from mts_torch.service.links import Outage
from mts_torch.service.page import trend
from mts_torch.service.page.move import move
from mts_torch.service.settings import SECOND
from mts_torch.service.trail.settings import TrailSettings
from tests.service.databases import postgres  # noqa: F401
from tests.service.page.monitors import BAD_AGO, GAP_AGO, MARKUP, ROWS, FakeMonitor, fetch, level


def ago(monitor, milliseconds):
    return (monitor.now // 10**6 - milliseconds) // 1000


def assert_thinned_whole(monitor, points):
    width = 8 * 3600 * SECOND // trend.MOST_POINTS  # how many of these the rows touch depends on the time of day
    assert len(points) == len({monitor.ago(own) // width for own in range(ROWS) if own not in GAP_AGO})
    assert sum(point["count"] for point in points) == ROWS - len(GAP_AGO)
    for point in points:
        span = range(ago(monitor, point["last"]), ago(monitor, point["first"]) + 1)
        rows = [monitor.output(own) for own in span if own not in GAP_AGO]
        worst = max(rows, key=lambda row: ["good", "uncertain", "bad"].index(row.status))
        assert (point["status"], point["reason"]) == (worst.status, worst.reason)
        assert point["estimate"] == pytest.approx(np.mean([row.estimate for row in rows]))
        assert (point["lower"], point["upper"]) == (min(row.lower for row in rows), max(row.upper for row in rows))
    assert [point["status"] for point in points].count("bad") == 1


def test_a_thinned_trend_keeps_the_widest_interval_and_the_worst_status(url, monitor):
    assert_thinned_whole(monitor, fetch(url, "api/trend", target="quality", span=8 * 3600)["points"])


def test_postgresql_thins_alike(postgres, tmp_path):  # noqa: F811
    monitor = FakeMonitor(tmp_path, TrailSettings(url=postgres.new_database()))
    assert_thinned_whole(monitor, trend.trend(monitor, "quality", 8 * 3600)["points"])
    assert move(monitor, "quality", monitor.ago(30) // 10**6)["before"] == level(30)
    monitor.trail.close()


def test_the_usual_span_has_the_estimates_as_issued(url, monitor):
    found = fetch(url, "api/trend", target="quality")
    assert (found["span"], {point["count"] for point in found["points"]}) == (300, {1})
    assert all(point["estimate"] == level(ago(monitor, point["first"])) for point in found["points"])
    assert [ago(monitor, point["first"]) for point in found["points"] if point["status"] == "bad"] == [BAD_AGO]
    assert [event["text"] for event in found["events"]] == [MARKUP]  # and not the other sensor's


def test_only_a_time_without_estimates_is_a_gap(url, monitor):
    points = fetch(url, "api/trend", target="quality", span=3600)["points"]
    gaps = [(own["until"], later["first"]) for own, later in pairwise(points)]
    assert [(ago(monitor, a), ago(monitor, b)) for a, b in gaps if a != b] == [(GAP_AGO[-1], GAP_AGO[0] - 1)]


def test_results_have_their_present_fates(url, monitor):
    results = {ago(monitor, own["sampled"]): own for own in fetch(url, "api/trend", target="quality")["results"]}
    assert [(results[own]["kind"], results[own]["fate"]) for own in (30, 45, 80, 110, 20)] == [
        ("learnt", "learnt"),
        ("withdrawn", "withdrawn"),
        ("held", "held back: far from the estimate"),
        ("learnt", "learnt, after being held back"),
        ("held", "refused: not a number"),
    ]


def test_the_results_are_bounded_and_the_latest_are_listed_whatever_the_span(monitor, monkeypatch):
    monkeypatch.setattr(trend, "MOST_RESULTS", 50)
    long, short = (trend.trend(monitor, "quality", span) for span in (8 * 3600, 60))
    assert (len(long["results"]), long["results_left_out"], short["results_left_out"]) == (49, True, False)
    assert len(short["results"]) < len(short["latest_results"]) == trend.LISTED_RESULTS


def test_a_span_never_holds_more_cycles_than_can_be_read(url):
    assert (trend.spans(SECOND)[-1], trend.spans(60 * SECOND)[0]) == (7 * 86400, 3600)
    assert fetch(url, "api/trend", target="quality", span=365 * 86400)["span"] == 300


def test_the_causes_add_up_to_the_change_of_the_issued_estimates(url, monitor):
    found = fetch(url, "api/move", target="quality", start=monitor.ago(30) // 10**6 + 999)
    assert (found["before"], found["after"]) == (level(30), level(0))
    causes = [own["cause"] for own in found["causes"]]
    assert (causes[:3], causes[-1]) == (["feed", MARKUP, "lab correction"], "6 others")
    assert sum(own["part"] for own in found["causes"]) == pytest.approx(level(0) - level(30))


def test_a_cycle_during_the_explanation_is_not_put_down_to_the_lab(monitor, monkeypatch):
    def explain(target, start, change):
        monitor.issue(time=monitor.now + SECOND, estimate=9.0)
        return {"feed": 9.0 - level(30), "lab correction": change - (9.0 - level(30))}

    monkeypatch.setattr(monitor, "explain", explain)
    assert move(monitor, "quality", monitor.ago(30) // 10**6)["causes"][1] == {"cause": "lab correction", "part": 0}


def test_what_cannot_be_read_is_said_and_the_present_still_shows(url, monitor, monkeypatch):
    assert "rows that the sensor keeps" in fetch(url, "api/move", target="quality", start=0)["fault"]
    assert fetch(url, "api/move", target=MARKUP) == {"fault": "There is no estimate yet."}
    assert fetch(url, "api/trend", target=MARKUP)["points"] == []

    def fail():
        raise Outage("The audit trail fails.")

    monkeypatch.setattr(monitor.trail.database, "transaction", fail)
    assert fetch(url, "api/trend", target="quality") == {"fault": "The audit trail fails."}
    assert fetch(url, "api/sensors")[0]["status"] == "good"
