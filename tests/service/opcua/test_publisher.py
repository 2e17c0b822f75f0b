import math
import threading

import pytest
from asyncua import ua
from asyncua.client.ua_client import UaClient

from mts_torch.errors import InputError
from mts_torch.service.links import Outage, Output
from mts_torch.service.opcua import connection
from mts_torch.service.opcua.publisher import OpcUaPublisher
from mts_torch.service.opcua.settings import OpcUaTags, OutputNodes, Server
from mts_torch.service.settings import SECOND
from tests.service.opcua_servers import node


def output(estimate=1.5, status="good"):
    return Output(0, estimate, estimate - 1, estimate + 1, status, "", math.nan)


@pytest.fixture
def publisher(plant, closed, tmp_path):
    plant.add("estimate", kind="Float")
    plant.add("status", 0, "Byte")
    plant.add("beat", 0, "Int16")

    def make(heartbeat="beat", tags=None, others=(), **parts):
        nodes = {"quality": OutputNodes(**{"estimate": node("estimate"), "status": node("status")} | parts)}
        server = Server(url=plant.url, security="none")
        return closed(OpcUaPublisher(server, nodes | dict(others), node(heartbeat), SECOND, tmp_path, tags))

    return make


def test_every_cycle_writes_the_named_nodes_and_then_the_heartbeat(plant, publisher):
    link = publisher(upper=plant.add("upper"), off_spec=plant.add("off_spec"))
    link.check()
    assert not plant.sent
    for beat in (1, 2, None):
        link.write({"quality": output(), "unpublished": output()}, beat)
    cycle = [("estimate", 1.5), ("upper", 2.5), ("status", 0)]
    assert plant.writes == [*cycle, ("beat", 1), *cycle, ("beat", 2), *cycle]


def test_values_go_without_a_status_or_a_time(publisher, monkeypatch):
    """Seen at the client, since asyncua's server fills in both."""
    write, sent = UaClient.write_attributes, []
    monkeypatch.setattr(UaClient, "write_attributes", lambda *words: sent.extend(words[2]) or write(*words))
    publisher().write({"quality": output()}, 1)
    assert [(own.StatusCode, own.SourceTimestamp, own.ServerTimestamp) for own in sent] == [(None, None, None)] * 3


def test_a_status_gets_worse_before_the_estimate_and_better_after_it(plant, publisher):
    link = publisher()
    for estimate, status in enumerate(["uncertain", "training", "uncertain", "good"], 10):
        link.write({"quality": output(estimate, status)}, None)
    assert [value for _, value in plant.writes] == [1, 10, 2, 11, 12, 1, 13, 0]


@pytest.mark.parametrize("outputs", [{"quality": output(math.nan)}, {"quality": output(math.inf)}, {}])
def test_without_an_estimate_the_status_is_bad(plant, publisher, outputs):
    publisher().write(outputs, 1)
    assert plant.writes == [("status", 2), ("beat", 1)]


def test_a_refused_estimate_is_bad_and_stops_the_heartbeat_but_no_other_target(plant, publisher):
    link = publisher(others={"other": OutputNodes(estimate=plant.add("other"), status=plant.add("its_status", 2))})
    outputs = {"quality": output(), "other": output(7)}
    link.write(outputs, 1)
    plant.set_writable("estimate", False)
    for cause in (r"did not take its value \(BadNotWritable\)", "may not be written"):
        plant.writes.clear()
        with pytest.raises(InputError, match=rf"publish\.quality\.estimate .*{cause}"):
            link.write(outputs, 2)
        assert dict(plant.writes) == {"other": 7, "its_status": 0, "status": 2}
        assert plant.written("status") == [2]
    plant.set_writable("estimate", True)
    link.write(outputs, 3)
    assert [plant.get("status"), plant.get("beat")] == [0, 3]


def test_a_bad_estimate_is_held_back_while_the_status_cannot_say_so(plant, publisher):
    link = publisher()
    link.write({"quality": output(1)}, 1)
    plant.set_writable("status", False)
    with pytest.raises(InputError, match=r"publish\.quality\.status"):
        link.write({"quality": output(99, "bad")}, 2)
    assert [plant.get("estimate"), plant.get("beat")] == [1, 1]


def test_a_number_too_large_for_its_node_is_bad(plant, publisher):
    with pytest.raises(InputError, match=r"cannot hold 1e\+39"):
        publisher().write({"quality": output(1e39)}, 1)
    assert plant.writes == [("status", 2)]


@pytest.mark.parametrize(
    ("kind", "counts", "expected"),
    [
        ("Int16", [32767, 32768], [32767, 0]),
        ("Float", [2**24 - 1, 2**24 + 1], [2**24 - 1, 1]),
        ("Boolean", [1, 3, 4], [True, False, True]),
    ],
)
def test_the_heartbeat_moves_in_any_type(plant, publisher, kind, counts, expected):
    plant.add("own", 0, kind)
    link = publisher("own")
    for count in counts:
        link.write({"quality": output()}, count)
    assert plant.written("own") == expected


def test_a_node_of_the_type_number_is_written_in_the_type_of_its_value(plant, publisher):
    number = ua.DataValue(ua.NodeId(ua.ObjectIds.Number))
    plant.run(plant.variable("estimate").write_attribute(ua.AttributeIds.DataType, number))
    publisher().write({"quality": output()}, None)
    assert plant.sent[0].Value.Value == ua.Variant(1.5, ua.VariantType.Float)


@pytest.mark.parametrize(
    ("part", "variable", "cause"),
    [
        ("estimate", None, "does not exist"),
        ("estimate", {"value": 0, "kind": "Int32"}, "has the type Int32.* Float or Double"),
        ("estimate", {"value": [0.0]}, "is an array"),
        ("status", {"value": False}, "has the type Boolean"),
        ("lower", {"writable": False}, "may not be written"),
    ],
)
def test_the_check_names_a_node_that_cannot_be_written(plant, publisher, part, variable, cause):
    if variable:
        plant.add("wrong", **variable)
    with pytest.raises(InputError, match=f"{node('wrong')} of publish.quality.{part} .*{cause}"):
        publisher(**{part: node("wrong")}).check()
    assert not plant.sent


@pytest.mark.parametrize("spelling", ["ns=2;s={}", "nsu=urn:plant;s={}"])
def test_a_node_has_one_use(plant, publisher, spelling):
    with pytest.raises(InputError, match=r"both publish\.quality\.estimate and publish\.quality\.lower"):
        publisher(lower=spelling.format("estimate")).write({"quality": output()}, 1)
    tags = OpcUaTags(url=f"{plant.url}/path", security="none", nodes={"flow": spelling.format("beat")})
    with pytest.raises(InputError, match=r"both the tag 'flow' and publish\.heartbeat"):
        publisher(tags=tags).write({"quality": output()}, 1)
    assert not plant.sent


def test_nothing_lands_when_a_hung_server_wakes(plant, publisher, monkeypatch):
    link = publisher()
    link.write({"quality": output(1)}, 1)
    with monkeypatch.context() as hurried, plant.hung():
        hurried.setattr(connection, "MOST_WAIT", 0.1)
        with pytest.raises(Outage):
            link.write({"quality": output(2)}, 2)
    link.write({"quality": output(3)}, 3)
    assert plant.written("estimate") == plant.written("beat") == [1, 3]


def test_no_status_or_heartbeat_follows_an_estimate_that_was_answered_late(plant, publisher, monkeypatch):
    link, free, service = publisher(), threading.Event(), plant.server.iserver.attribute_service
    link.write({"quality": output(1, "bad")}, 1)
    take = service.write
    with monkeypatch.context() as hurried:
        hurried.setattr(connection, "MOST_WAIT", 0.3)
        hurried.setattr(service, "write", lambda *words, **named: free.wait(60) and take(*words, **named))
        with pytest.raises(Outage):
            link.write({"quality": output(2)}, 2)
        free.set()
    link.check()
    assert [plant.written("status"), plant.written("beat")] == [[2], [1]]
