"""An error that nobody foresaw loses no lab result and no version, and does not keep the service from starting."""

import logging
import threading
import time

import pytest

from mts_torch.sensor.cycled import CycledSensor
from mts_torch.service import learner, run
from mts_torch.service.links import Outage
from tests.plants import SPLIT
from tests.service.bench import PERIOD, TARGET, Bench
from tests.service.opcua_servers import free_port


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    made.run(2)
    yield made
    made.service.close()


def fail(*_, **__):
    raise MemoryError


def stored(bench):
    return bench.running[0].model.sensor.fitted_state().labs.table.reading.tolist()


def report(bench, *values):
    for place, value in enumerate(values):
        bench.lims.add(bench.time - place - 1, value, reported=bench.time)


def test_a_result_that_fails_is_shown_and_tried_again_and_the_others_are_learnt(bench, monkeypatch):
    learn = CycledSensor.learn
    with monkeypatch.context() as patch:
        patch.setattr(CycledSensor, "learn", lambda *given: (fail if given[2] == 6.02 else learn)(*given))
        report(bench, 6.01, 6.02, 6.03)
        bench.run(2)
        assert {6.01, 6.02, 6.03} & set(stored(bench)) == {6.01, 6.03}
        assert "could not be learnt" in bench.service.view.links["lab"].fault
        assert "learning failed" in bench.events()
    bench.run(3)
    assert 6.02 in stored(bench)
    assert bench.results()["value"].tolist().count(6.02) == 1
    assert not bench.service.view.links["lab"].fault


@pytest.mark.parametrize("method", ["withdraw", "warm", "hand_over"])
def test_a_withdrawal_that_fails_is_tried_again(bench, monkeypatch, method):
    voided = bench.lims.latest()
    with monkeypatch.context() as patch:
        patch.setattr(CycledSensor, method, fail)
        bench.lims.change(voided, analysis="void")
        assert bench.run(2).status == "good"
        assert voided.value in stored(bench)
    bench.run(3)
    assert voided.value not in stored(bench)


def test_results_are_learnt_and_it_restarts_although_the_look_at_all_tags_fails(bench, monkeypatch):
    monkeypatch.setattr(CycledSensor, "look_is_due", True)
    monkeypatch.setattr(CycledSensor, "look", fail)
    report(bench, 6.01)
    bench.run(2)
    bench.start()
    assert 6.01 in stored(bench)


def test_a_result_that_fails_does_not_put_off_the_look_at_all_tags(bench, monkeypatch):
    monkeypatch.setattr(CycledSensor, "look_is_due", True)
    monkeypatch.setattr(CycledSensor, "learn", fail)
    report(bench, 6.01)
    bench.run(2)
    assert bench.running[0].look_is_due


def test_a_look_that_cannot_take_over_is_not_repeated_at_every_row(bench, monkeypatch):
    monkeypatch.setattr(CycledSensor, "look_is_due", True)
    monkeypatch.setattr(CycledSensor, "hand_over", fail)
    bench.run(2)
    assert not bench.running[0].look_is_due


def test_what_fails_while_a_restart_catches_up_is_tried_again(bench, monkeypatch):
    voided = bench.lims.latest()
    bench.lims.change(voided, analysis="void")
    report(bench, 6.01)
    bench.run(3)
    with monkeypatch.context() as patch:
        patch.setattr(CycledSensor, "learn", fail)
        patch.setattr(CycledSensor, "withdraw", fail)
        bench.start()
    bench.run(2)
    assert stored(bench).count(6.01) == 1
    assert voided.value not in stored(bench)
    assert bench.results().set_index("value")["fate"][[6.01, voided.value]].tolist() == ["learnt", "withdrawn: voided"]


def test_a_row_that_fails_loses_no_result_and_does_not_stop_a_restart(bench, monkeypatch):
    report(bench, 6.01)
    bench.run()
    take, poison = CycledSensor.take_rows, bench.time + PERIOD
    monkeypatch.setattr(CycledSensor, "take_rows", lambda *a, **k: (fail if poison in a[2] else take)(*a, **k))
    assert bench.run().status == "bad"
    bench.run(2)
    assert 6.01 in bench.results()["value"].tolist()
    bench.start()
    assert bench.running[0].now == bench.time
    assert 6.01 in stored(bench)


def test_a_version_that_could_not_be_saved_is_still_one_to_roll_back_to(bench, monkeypatch):
    saving = learner.Learner(bench.trail, bench.running, lambda: SPLIT.value)
    writes = iter([fail, bench.trail.write_model])
    with monkeypatch.context() as patch:
        patch.setattr(bench.trail, "write_model", lambda *given: next(writes)(*given))
        saving.save(bench.running[0], "re-tuned")
        saving.save(bench.running[0])
        saving.close(time.monotonic() + 60)
    assert [(version.target, version.kind) for version in saving.versions()] == [(TARGET, "re-tuned")]


def test_a_start_waits_for_the_trails_server_and_a_check_does_not(bench, tmp_path, caplog):
    pytest.importorskip("psycopg")
    trail = bench.site.trail.model_copy(update={"url": f"postgresql+psycopg://mts@127.0.0.1:{free_port()}/audit"})
    site, stop = bench.site.model_copy(update={"trail": trail, "state": tmp_path / "other"}), threading.Event()
    with pytest.raises(Outage):
        list(run.check(site))
    stop.set()
    with caplog.at_level(logging.WARNING):
        run.serve(site, stop)
    assert "The service starts once the audit trail works" in caplog.text
    assert not site.state.exists()
