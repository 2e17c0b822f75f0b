"""Against a server that shares no code with the client. `npm install` in node_server/ makes it available."""

import json
import math
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from mts_torch.errors import InputError
from mts_torch.service.links import Outage, Output
from mts_torch.service.opcua import history
from mts_torch.service.opcua.publisher import OpcUaPublisher
from mts_torch.service.opcua.settings import OutputNodes, Server
from mts_torch.service.settings import SECOND
from tests.service.opcua_servers import free_port

FOLDER = Path(__file__).parent / "node_server"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (FOLDER / "node_modules" / "node-opcua").is_dir()), reason="no node-opcua"
)


class NodeServer:
    """It takes two nodes in a request, and encrypts only for clients that it trusts."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"

    def start(self):
        words = ["node", FOLDER / "server.js", str(self.port), self.folder]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.certificate = self._answer()

    def kill(self):
        with self.process:
            self.process.kill()

    def ask(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return self._answer()

    def add(self, name, value=0, kind="Double", access="CurrentRead | CurrentWrite", history=False):
        self.ask("add", name, kind, value, access, history)
        return f"ns=1;s={name}"

    def _answer(self):
        return json.loads(next(line for line in self.process.stdout if line.startswith("="))[1:])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = NodeServer(tmp_path_factory.mktemp("node-opcua"))
    server.start()
    yield server
    server.kill()


def test_more_nodes_than_a_request_may_hold_and_numbers_that_are_marked_bad(server, source):
    nodes = {name: server.add(name, value) for value, name in enumerate("abcde")}
    server.ask("set", "b", "Double", [[1, "BadSensorFailure", 0]])
    server.ask("set", "d", "Double", [[3, "UncertainSubNormal", 0]])
    tags = source(server, nodes)
    assert "0 of them have history" in tags.check()[1]
    assert_array_equal(tags.read(0, 10 * SECOND).values, [[0, math.nan, 2, math.nan, 4]])
    with pytest.raises(InputError, match="does not exist"):
        source(server, {"a": "ns=2;s=a"}).check()


def test_history_in_pages_that_share_one_continuation_point(server, source, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 7)
    start = int(time.time()) - 100
    server.ask("started", 1000)
    nodes = {name: server.add(name, None, history=True) for name in ("ramp", "steady", "twin")}
    for name in ("ramp", "twin"):
        entries = [[n, "BadSensorFailure" if n == 20 else "Good", (start + n) * 1000 - 500] for n in range(-5, 41)]
        server.ask("set", name, "Double", entries)
    # Asked for two nodes backwards, it gives the second one's oldest entry first.
    server.ask("set", "steady", "Double", [[value, "Good", (start - 900 + value) * 1000] for value in (1, 2, 3)])
    ramp = [math.nan if n == 20 else n for n in range(1, 41)]
    assert_array_equal(
        source(server, nodes).read(start * SECOND, (start + 40) * SECOND).values.T, [ramp, [3] * 40, ramp]
    )


def test_the_way_from_a_first_check_to_a_trusted_session(server, source, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANT_PASSWORD", "open sesame")
    settings = {"security": "sign-and-encrypt", "server_certificate": server.certificate}
    settings |= {"user": "mts", "password_env": "PLANT_PASSWORD"}
    tags = source(server, {"flow": server.add("flow", 2.5)}, **settings)
    with pytest.raises(InputError, match="Run mts serve once without --check"):
        tags.check()
    with pytest.raises(InputError, match=r"trusted clients: it is .*certificate\.der"):
        tags.read(0, 1)
    server.ask("trust", str(tmp_path / "state" / "opcua" / "certificate.der"))
    assert tags.read(0, 1).values.tolist() == [[2.5]]
    monkeypatch.setenv("PLANT_PASSWORD", "wrong")
    tags.close()
    with pytest.raises(InputError, match="refused the user 'mts' or the password"):
        tags.check()


def test_outputs_are_typed_and_come_back_after_a_kill(server, closed, tmp_path):
    def add_nodes(estimate):
        kinds = {"estimate": estimate, "status": "UInt16", "lower": "Double", "upper": "Float"}
        return {part: server.add(part, 0, kind) for part, kind in kinds.items()}, server.add("beat", 0, "Byte")

    (nodes, beat), settings = add_nodes("Float"), Server(url=server.url, security="none")
    outputs = {"quality": Output(0, 1.5, 1, 2, "uncertain", "", math.nan)}
    locked = OutputNodes(**nodes | {"lower": server.add("locked", access="CurrentRead")})
    with pytest.raises(InputError, match="may not be written"):
        closed(OpcUaPublisher(settings, {"quality": locked}, beat, SECOND, tmp_path)).check()
    publisher = closed(OpcUaPublisher(settings, {"quality": OutputNodes(**nodes)}, beat, SECOND, tmp_path))
    publisher.write(outputs, 257)
    assert [server.ask("get", name) for name in [*nodes, "beat"]] == [1.5, 1, 1, 2, 1]
    server.kill()
    with pytest.raises(Outage):
        publisher.write(outputs, 258)
    server.start()
    add_nodes("Double")
    publisher.write(outputs, 259)
    assert [server.ask("get", name) for name in [*nodes, "beat"]] == [1.5, 1, 1, 2, 3]
