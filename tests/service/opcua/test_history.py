import asyncio
import math
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mts_torch.service.opcua import history, tags
from mts_torch.service.settings import SECOND

NAN = math.nan
START = (time.time_ns() // SECOND - 3600) * SECOND


def at(seconds):
    return START + round(seconds * SECOND)


def logged(plant, name, entries):
    """A node whose history has a value, or a status, by the second."""
    node = plant.add(name, history=True)
    for second, entry in entries.items():
        plant.set(name, *((0.0, entry) if isinstance(entry, str) else (float(entry),)), time=at(second))
    return node


@pytest.fixture
def requests(plant, monkeypatch):
    """The nodes of each request for history."""
    manager, seen = plant.server.iserver.history_manager, []
    answer = manager.read_history

    async def noted(request):
        seen.append([own.NodeId.Identifier for own in request.NodesToRead])
        return await answer(request)

    monkeypatch.setattr(manager, "read_history", noted)
    return seen


def test_a_gap_has_each_value_as_it_stood_then(plant, source):
    nodes = {
        "steady": logged(plant, "steady", {-86400: 1}),
        "moving": logged(plant, "moving", {-5: 1, 2: 2, 2.001: 3, 3.5: "BadSensorFailure", 4.5: 5, 5.5: 6}),
        "new": logged(plant, "new", {2.5: 7}),
        "unlogged": plant.add("unlogged", 9.0),
    }
    nodes["aging"] = {"node": nodes["new"], "max_age": "2s"}
    readings = source(plant, nodes).read(at(0.3), at(6))
    assert_array_equal(readings.times, [at(second) for second in range(1, 7)])
    expected = [[1] * 6, [1, 2, 3, NAN, 5, 6], [NAN, NAN, 7, 7, 7, 7], [*[NAN] * 5, 9], [NAN, NAN, 7, 7, NAN, NAN]]
    assert_array_equal(readings.values.T, expected)


def test_a_short_gap_costs_two_requests_and_a_late_cycle_none(plant, source, requests):
    link = source(plant, {name: logged(plant, name, {0: 1}) for name in "abcdef"})
    assert len(link.read(at(0), at(1.2))) == 1
    assert not requests
    assert len(link.read(at(1), at(3))) == 2
    assert len(requests) == 2


def test_a_server_without_history_is_asked_once_and_gives_no_rows(plant, source, requests):
    link = source(plant, {"flow": plant.add("flow")})
    assert [len(link.read(at(second), at(second + 5))) for second in (0, 5, 10)] == [1, 1, 1]
    assert requests == [["flow"]]


@pytest.mark.parametrize("by_points", [True, False])
def test_every_page_is_read(plant, source, monkeypatch, by_points):
    node = logged(plant, "flow", {second: second for second in range(30)})
    if by_points:
        plant.server.iserver.history_manager.storage.max_history_data_response_size = 4
    else:
        monkeypatch.setattr(history, "PAGE", 4)
    assert_array_equal(source(plant, {"flow": node}).read(at(0), at(29)).values[:, 0], range(1, 30))


def test_history_that_is_cut_short_is_not_carried_forward(plant, source, monkeypatch, caplog):
    monkeypatch.setattr(history, "PAGE", 3)
    monkeypatch.setattr(history, "MOST_PAGES", 1)
    link = source(plant, {"flow": logged(plant, "flow", {second: second for second in range(8)})})
    assert_array_equal(link.read(at(0), at(7)).values[:, 0], [1, 2, 3, NAN, NAN, NAN, 7])
    assert "'flow', was not read to its end" in caplog.text


def test_only_the_end_of_a_very_long_gap_is_filled(plant, source):
    readings = source(plant, {"flow": logged(plant, "flow", {-86400: 1})}).read(np.iinfo(np.int64).min, at(0))
    assert_array_equal(readings.times, at(0) + np.arange(-tags.MOST_ROWS, 1) * SECOND)


@pytest.mark.parametrize("first_stamp", [7.5, 7.9])  # before the start that the server states, and after it
def test_nothing_is_invented_for_the_time_that_the_server_was_down(plant, source, first_stamp):
    steady = logged(plant, "steady", {-100: 1, first_stamp: 1})
    moving = logged(plant, "moving", {0.5: 1, 1.5: 2, 2.5: 3, first_stamp: 4})
    plant.set_started(at(7.7))
    readings = source(plant, {"steady": steady, "moving": moving}).read(at(0), at(9))
    assert_array_equal(readings.values.T, [[1, 1, *[NAN] * 5, 1, 1], [1, 2, *[NAN] * 5, 4, 4]])


def test_a_server_whose_clock_is_behind_shows_nothing_early(plant, source, monkeypatch):
    link = source(plant, {"flow": logged(plant, "flow", {-1000: 1, -150: 2})}, period=100 * SECOND)
    true_time = time.time_ns
    monkeypatch.setattr(tags.time, "time_ns", lambda: true_time() + 300 * SECOND)
    readings = link.read(at(-100), at(400))
    changed = readings.times[readings.values[:, 0] == 2][0]
    assert at(148) <= changed <= at(252)
    assert any("min behind this machine" in line for line in link.check())


def test_history_that_hangs_costs_the_gap_and_is_then_left_alone(plant, source, monkeypatch, caplog):
    asked = []

    async def never(request):
        asked.append(request)
        await asyncio.Event().wait()

    link = source(plant, {"flow": logged(plant, "flow", {0: 1})})
    monkeypatch.setattr(plant.server.iserver.history_manager, "read_history", never)
    monkeypatch.setattr(tags, "HISTORY_WAIT", 0.3)
    monkeypatch.setattr(tags, "REQUEST_WAIT", 0)
    for second in (0, 5):
        assert link.read(at(second), at(second + 5)).values.tolist() == [[1]]
    assert len(asked) <= 1
    assert caplog.text.count("A gap of 4 rows stays unfilled") == 1
    assert "too slow to say which have history" in link.check()[1]


def test_filling_gives_way_when_it_cannot_catch_up(plant, source):
    period = 1000  # no history is read in a microsecond
    link, now, filled = source(plant, {"flow": logged(plant, "flow", {-1: 1})}, period=period), START, []
    for periods in (10, 4, 4, 4):
        filled.append(len(link.read(now, now := now + periods * period)) - 1)
    assert filled == [9, 3, 0, 3]
