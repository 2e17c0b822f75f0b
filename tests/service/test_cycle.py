"""What each cycle issues, records and publishes, with and without its links."""

import threading
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.sensor.cycled import CycledSensor
from mts_torch.service import recorder
from mts_torch.service.clock import Tick
from mts_torch.service.links import Outage
from mts_torch.service.worker import Worker
from tests.plants import NUMBERS, SPLIT
from tests.service.bench import PERIOD, PLANT, TARGET, Bench, assert_as_predicted, fitted

DAY = 96  # cycles


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    yield made
    made.service.close()


def test_the_trail_equals_predict_with_the_results_known_when_they_were_learnt(bench):
    bench.run(5 * DAY)
    issued, results = bench.estimates(), bench.results()
    assert issued.index.equals(PLANT.sensors.index[PLANT.sensors.index > SPLIT][: 5 * DAY])
    assert_as_predicted(issued, expected := bench.predicted())
    np.testing.assert_allclose(issued["off_spec"], expected["off_spec"], atol=1e-7)
    assert len(results) > 25
    assert set(results["fate"]) == {"learnt"}
    assert (results["known"] > results["reported"]).all()
    assert "re-tuned" in bench.events()
    assert "re-tuned" in [version.kind for version in bench.trail.versions(TARGET)]
    assert [said[TARGET].estimate for said, _ in bench.written] == issued["estimate"].tolist()
    assert set(np.diff([heartbeat for _, heartbeat in bench.written])) == {1}


def test_cycles_go_on_while_a_result_is_being_learnt_and_it_counts_from_when_it_is(bench, monkeypatch):
    bench.run(8)
    learn, free = CycledSensor.learn, threading.Event()
    monkeypatch.setattr(CycledSensor, "learn", lambda *given: free.wait() and learn(*given))
    before, bench.patient = len(bench.results()), False
    assert bench.run(DAY // 2).status == "good"
    assert len(bench.results()) == before
    freed, bench.patient = bench.time, True
    free.set()
    bench.run(DAY)
    assert (bench.results()["known"].iloc[before:] > freed).sum() == len(bench.results()) - before > 6
    assert_as_predicted(bench.estimates(), bench.predicted())


@pytest.mark.parametrize("history", [True, False])
def test_a_lost_source_is_bad_in_that_cycle_and_its_gap_is_filled_if_it_can_be(bench, history):
    last, bench.tags.history, bench.tags.down = bench.run(10), history, True
    lost = bench.run()
    assert (last.status, lost.status, lost.reason) == ("good", "bad", "no connection to the tags")
    assert (lost.estimate, lost.time) == (last.estimate, bench.time)
    bench.run(DAY // 2)
    assert bench.service.view.links["tags"].fault == "The server does not answer."
    bench.tags.down = False
    assert (bench.run().status == "good") == history
    bench.run(DAY // 2)
    issued = bench.estimates()
    outage = issued["reason"] == "no connection to the tags"
    assert outage.sum() == DAY // 2 + 1
    assert_as_predicted(issued[~outage], bench.predicted())
    assert len(bench.predicted()) == (len(issued) if history else (~outage).sum())
    assert [kind for kind in bench.events() if kind.startswith("tags")] == ["tags down", "tags up"]


def test_a_server_whose_tags_are_all_bad_is_a_lost_source_and_one_bad_tag_is_not(bench):
    bench.tags.bad = ["ambient_temperature"]
    assert bench.run(3).status == "good"
    bench.tags.bad = list(PLANT.sensors)
    assert bench.run()[4:6] == ("bad", "no valid reading of any tag")


def test_a_lost_lims_shows_only_in_the_health_and_loses_no_result(bench):
    bench.run(4)
    bench.lims.down, before = True, len(bench.results())
    assert bench.run(DAY // 2).status == "good"
    assert bench.service.view.links["lab"].fault == "The database does not answer."
    assert len(bench.results()) == before
    bench.lims.down = False
    bench.run(2)
    due = [row.sampled for row in bench.lims.rows.values() if SPLIT.value < row.reported < bench.time]
    assert bench.results()["sampled"].tolist() == due
    assert_as_predicted(bench.estimates(), bench.predicted())


def test_a_source_that_hangs_is_bad_and_does_not_hold_up_the_cycle(tmp_path, monkeypatch):
    bench, free = Bench(tmp_path), threading.Event()
    bench.run(2)
    read = bench.tags.read
    monkeypatch.setattr(bench.tags, "read", lambda *given: free.wait() and read(*given))
    with monkeypatch.context() as patch:
        patch.setattr("mts_torch.service.cycle.LONGEST_CYCLE", 0.2)
        patch.setattr("mts_torch.service.tag_feed.LATE_SECONDS", 0)
        patch.setattr(bench.service, "_overdue", 600)
        bench.run(2)
        assert not bench.service.view.links["tags"].fault
        bench.run()
    assert "keep coming too late" in bench.service.view.links["tags"].fault
    assert bench.service.view.sensors[TARGET].output[4:6] == ("bad", "the tags are late")
    free.set()
    assert bench.run().status == "good"
    assert bench.estimates()["status"].tolist() == ["good", "good", "bad", "bad", "bad", "good"]
    assert not bench.service.view.links["tags"].fault


def test_a_call_that_hangs_is_a_fault_of_its_link(monkeypatch):
    worker, free = Worker("lab"), threading.Event()
    worker.start(free.wait)
    assert not worker.fault
    monkeypatch.setattr("mts_torch.service.worker.HUNG_SECONDS", -1)
    assert "no answer for" in worker.fault
    free.set()
    worker.close(lambda: None, time.monotonic() + 60)
    assert not worker.fault


def test_a_cycle_that_was_held_up_does_not_say_good(bench):
    bench.run()
    bench.service.cycle(Tick(bench.time + PERIOD, time.monotonic() - 3600, 0, ""))
    assert bench.service.view.sensors[TARGET].output[4:6] == ("bad", "the cycle is overdue")


def test_a_doubted_clock_is_bad_and_moves_nothing(bench):
    bench.run(3)
    assert bench.run(4, doubt="the clock has jumped ahead by 365 d").status == "bad"
    assert len(bench.estimates()) == 3
    assert bench.run().status == "good"
    assert_as_predicted(bench.estimates(), bench.predicted())
    assert {"clock in doubt", "clock believed"} <= set(bench.events())


def test_a_clock_that_is_set_back_is_bad_until_it_has_caught_up(bench):
    bench.run(8)
    before, bench.time = bench.estimates(), bench.time - 4 * PERIOD
    assert bench.run(3)[4:6] == ("bad", "the clock is behind the sensor's last row")
    assert bench.run(2).status == "good"
    pd.testing.assert_frame_equal(bench.estimates().iloc[:8], before)
    assert_as_predicted(bench.estimates(), bench.predicted())


def test_it_comes_back_from_a_wrong_date_that_it_believed_with_every_result(tmp_path):
    year = pd.Timedelta("365D")
    bench = Bench(tmp_path, table=pd.concat([PLANT.sensors, PLANT.sensors.shift(freq=year)]))
    bench.run(8)
    right, bench.tags.history = bench.time, False
    bench.time += year.value
    bench.run(4)
    bench.time, bench.tags.history = right + 4 * PERIOD, True
    assert bench.run(DAY).status == "good"
    state = bench.running[0].model.sensor.fitted_state()
    due = [row.sampled for row in bench.lims.rows.values() if SPLIT.value < row.reported < bench.time]
    assert state.labs.table.sampled[-len(due) :].tolist() == due
    assert state.now == bench.time


def test_while_the_trail_is_down_estimates_go_on_and_are_recorded_later(bench, monkeypatch):
    def refuse(*_):
        raise Outage("The disk is full.")

    bench.run(2)
    with monkeypatch.context() as patch:
        patch.setattr(bench.trail, "record", refuse)
        assert bench.run(DAY // 2).status == "good"
        assert bench.service.view.links["trail"].fault == "The disk is full."
        patch.setattr(recorder, "MOST_BYTES", 0)
        assert bench.run()[4:6] == ("bad", "the audit trail has been down for too long")
    assert bench.run(4).status == "good"
    bench.service.close()
    good = [said[TARGET].estimate for said, _ in bench.written if said[TARGET].status != "bad"]
    assert bench.estimates()["estimate"].tolist() == good
    assert_as_predicted(bench.estimates(), bench.predicted())
    bench.start()


def test_stopping_says_bad_and_leaves_the_heartbeat(tmp_path):
    bench = Bench(tmp_path)
    bench.run(2)
    bench.service.close()
    said, heartbeat = bench.written[-1]
    assert (said[TARGET].status, heartbeat) == ("bad", None)
    assert bench.events()[-1] == "stopped"


def test_a_backlog_of_rows_gives_what_predict_does_with_the_labs_own_times(tmp_path):
    bench = Bench(tmp_path, polled=False)
    bench.time += 3 * DAY * PERIOD
    assert bench.run().status == "good"
    issued, expected = bench.estimates(), fitted().predict(mts.read(PLANT.sensors, PLANT.lab))
    assert len(issued) == 3 * DAY + 1
    assert_as_predicted(issued.iloc[:-8], expected)


def test_a_table_that_stops_growing_turns_bad_once(tmp_path):
    bench = Bench(
        tmp_path,
        polled=False,
        table=PLANT.sensors[: SPLIT + pd.Timedelta("1h")],
        tags={"folder": ".", "max_age": "30min"},
    )
    assert [bench.run().status for _ in range(9)] == ["good"] * 6 + ["bad"] * 3
    assert bench.written[-1][0][TARGET].reason == "no new row for 1.25 h"
    assert bench.estimates()["status"].tolist() == ["good"] * 4 + ["bad"]


def test_one_sensor_that_fails_is_bad_and_named(bench, monkeypatch):
    monkeypatch.setattr(CycledSensor, "take_rows", lambda *_, **__: 1 / 0)
    assert bench.run()[4:6] == ("bad", "the sensor has failed: ZeroDivisionError; the log has the details")


def test_another_analysis_of_the_lab_reaches_the_sensor_as_a_tag_once_it_is_reported(tmp_path, monkeypatch):
    lab = PLANT.lab.assign(density=PLANT.truth.shift(-16).reindex(PLANT.lab.index).round(3)).dropna()
    record = mts.read(PLANT.sensors, lab)
    sensor = mts.SoftSensor(TARGET, PLANT.lab_delay, inputs=["density", "feed_flow"]).fit(record, SPLIT)
    bench = Bench(tmp_path, sensor, lab=lab, lab_inputs=["density"])
    bench.run(2 * DAY)
    given = [step.readings for step in bench.trail.steps_after(0) if step.readings.tags == ("density",)]
    due = [r for r in bench.lims.rows.values() if r.analysis == "density" and SPLIT.value < r.reported < bench.time]
    assert [part.values.item() for part in given] == [row.value for row in due]
    assert all(row.reported < part.times[0] < row.reported + 2 * PERIOD for part, row in zip(given, due, strict=True))
    gaps = (bench.estimates()[NUMBERS] - sensor.predict(record)[NUMBERS]).dropna().abs()
    assert gaps["estimate"].median() < 0.05 * lab[TARGET].std()
    assert "density" not in " ".join(bench.estimates()["reason"])

    (tmp_path / "table").mkdir()  # whose reads begin with an earlier row, as when values come late
    late = Bench(tmp_path / "table", sensor, polled=False, lab=lab, lab_inputs=["density"])
    read = late.tags.read
    monkeypatch.setattr(late.tags, "read", lambda since, now: read(since - 1, now))
    late.run(DAY // 2)
    steps = [step.readings for step in late.trail.steps_after(0)]
    given = [(before, rows) for before, rows in pairwise(steps) if rows.tags == ("density",)]
    assert given
    assert all(rows.times[0] > before.times[-1] for before, rows in given)
