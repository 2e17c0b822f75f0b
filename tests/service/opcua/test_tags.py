import logging
import math
import threading
import time
from types import SimpleNamespace

import pytest
from asyncua import ua
from numpy.testing import assert_array_equal

from mts_torch.errors import InputError
from mts_torch.service.links import Needs, Outage
from mts_torch.service.opcua import connection
from mts_torch.service.settings import SECOND
from tests.service.opcua_servers import node

NAN = math.nan


def row(tags):
    now = time.time_ns()
    readings = tags.read(now - SECOND, now)
    assert readings.times.tolist() == [now]
    return readings.values[0].tolist()


def test_only_good_finite_numbers_are_readings(plant, source):
    values = {"flow": 1.5, "count": 7, "running": True, "failed": 2.0, "doubtful": 3.0, "huge": math.inf, "text": "4"}
    nodes = {name: plant.add(name, value) for name, value in (values | {"array": [1.0], "forced": 0.0}).items()}
    plant.set("failed", 2.0, "BadSensorFailure")
    plant.set("doubtful", 3.0, "UncertainLastUsableValue")
    plant.set("forced", 5.0, "GoodLocalOverride")
    tags = source(plant, nodes | {"gone": node("gone")})
    assert_array_equal(row(tags), [1.5, 7, 1, NAN, NAN, NAN, NAN, NAN, 5, NAN])
    assert tags.faults() == {
        "failed": "its status is BadSensorFailure",
        "doubtful": "its status is UncertainLastUsableValue",
        "huge": "its value is inf",
        "text": "its value is of the type String, not a number",
        "array": "its value is an array, not a number",
        "gone": "its status is BadNodeIdUnknown",
    }
    plant.set("failed", 2.5)
    assert row(tags)[3] == 2.5
    assert "failed" not in tags.faults()


def test_a_steady_value_is_fresh_unless_it_has_a_max_age(plant, source):
    counter = plant.add("counter")
    plant.set("counter", 3.0, time=time.time_ns() - 7200 * SECOND)
    ages = {"young": {"node": counter, "max_age": "3h"}, "old": {"node": counter, "max_age": "1h"}}
    tags = source(plant, {"steady": counter} | ages)
    assert_array_equal(row(tags), [3, 3, NAN])
    assert tags.faults() == {"old": "it is older than its max_age of 1 h"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [(" b ", [0, 1]), (ua.LocalizedText("A"), [1, 0]), ("new", [0, 0]), ("", [NAN, NAN]), (1, [NAN, NAN])],
)
def test_a_column_of_states_gives_a_tag_for_each(plant, source, value, expected):
    needs = Needs({"grade=a": "quality"}, ["grade=B"], {"grade=a": "grade", "grade=B": "grade"}, [])
    assert_array_equal(row(source(plant, {"grade": plant.add("grade", value)}, needs)), expected)


def test_only_needed_tags_with_a_node_are_given(plant, source):
    recorded = SimpleNamespace(conventions=SimpleNamespace(tags={"unused": SimpleNamespace(state_of="")}))
    needs = Needs({"flow": "quality"}, ["spare", "absent"], {}, [], [recorded])
    tags = source(plant, {name: plant.add(name) for name in ("unused", "spare", "flow")}, needs)
    assert tags.read(0, 1).tags == ("spare", "flow")
    assert "No sensor reads the tag 'unused' now." in tags.check()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"feed_flow": "i=1"}, r"no node for 'grade' \(for 'quality'\)"),
        ({"Feed_flwo": "i=1", "grade": "i=2"}, "'Feed_flwo', which is no tag of any sensor. Did you mean 'feed_flow'"),
        ({"feed_flow": "FI101", "grade": "i=2"}, "'FI101', the node of the tag 'feed_flow', is not a node id"),
        ({"feed_flow": "ns=two;s=FI101", "grade": "i=2"}, "is not a node id"),
        ({"feed_flow": "ns=70000;s=FI101", "grade": "i=2"}, "is not a node id"),
        ({"feed_flow": "ns=2;i=-1", "grade": "i=2"}, "is not a node id"),
    ],
)
def test_wrong_keys_are_named_before_any_connection(plant, source, nodes, message):
    needs = Needs({"feed_flow": "quality", "grade=a": "quality"}, [], {"grade=a": "grade"}, [])
    with pytest.raises(InputError, match=message):
        source(plant, nodes, needs)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (node("typo"), "does not exist"),
        ("nsu=urn:elsewhere;s=text", "does not exist"),
        ("i=85", "is not a variable"),
        (node("secret"), "may not be read"),
        (node("text"), "of the type String"),
    ],
)
def test_the_check_names_a_wrong_node(plant, source, wrong, cause):
    plant.add("text", "high")
    plant.add("secret")
    plant.run(plant.variable("secret").unset_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.CurrentRead))
    with pytest.raises(InputError, match=f"{wrong} of the tag 'flow' .*{cause}") as raised:
        source(plant, {"flow": wrong}).check()
    assert not isinstance(raised.value, Outage)


def test_the_check_says_that_two_tags_have_one_node(plant, source):
    lines = source(plant, {"flow": plant.add("flow"), "level": "nsu=urn:plant;s=flow"}).check()
    assert "of the tag 'level' is also that of the tag 'flow'." in lines[-1]


def test_the_check_passes_a_transmitter_that_is_bad_just_now_and_writes_nothing(plant, source, tmp_path):
    plant.add("flow", history=True)
    plant.set("flow", 0.0, "BadOutOfService")
    lines = source(plant, {"flow": "nsu=urn:plant;s=flow", "level": plant.add("level")}).check()
    assert "2 nodes of tags; 1 of them have history" in lines[1]
    assert "'flow' has no valid reading now: its status is BadOutOfService" in lines[2]
    assert not plant.sent
    assert not list(tmp_path.iterdir())


def test_the_first_read_after_the_server_is_back_succeeds(plant, source, caplog):
    caplog.set_level(logging.INFO)
    tags = source(plant, {"flow": plant.add("flow", 1.0)})
    for _ in range(2):  # before the first connection, and after it
        plant.stop()
        with pytest.raises(Outage, match=plant.url):
            row(tags)
        assert tags.faults() == {"flow": "the server is not available"}
        plant.start()
        assert row(tags) == [1]
    assert not [record for record in caplog.records if record.name.startswith(("asyncua", "asyncio"))]


def test_a_hung_server_is_an_outage(plant, source, monkeypatch):
    tags = source(plant, {"flow": plant.add("flow", 1.0)})
    row(tags)
    with monkeypatch.context() as hurried, plant.hung():
        hurried.setattr(connection, "MOST_WAIT", 0.1)
        for _ in range(2):  # in a session, and while opening the next
            with pytest.raises(Outage, match=r"no answer within 0\.1 s"):
                row(tags)
    assert row(tags) == [1]


def test_a_server_that_is_not_running_gives_no_values(plant, source):
    tags = source(plant, {"flow": plant.add("flow", 1.0)})
    plant.set_standard("Server_ServerStatus_State", ua.ServerState.CommunicationFault, "Int32")
    try:
        with pytest.raises(Outage, match="CommunicationFault"):
            row(tags)
    finally:
        plant.set_standard("Server_ServerStatus_State", ua.ServerState.Running, "Int32")


def test_closing_ends_the_thread(plant, source):
    before, tags = set(threading.enumerate()), source(plant, {"flow": plant.add("flow")})
    row(tags)
    [thread] = [own for own in set(threading.enumerate()) - before if own.name == "opcua"]
    tags.close()
    thread.join(60)
    assert not thread.is_alive()
