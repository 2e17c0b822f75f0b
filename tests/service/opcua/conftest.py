from contextlib import ExitStack, closing

import pytest

from mts_torch.service.links import Needs
from mts_torch.service.opcua.settings import OpcUaTags
from mts_torch.service.opcua.tags import OpcUaSource
from mts_torch.service.settings import SECOND
from tests.service.opcua_servers import PlantServer


@pytest.fixture(scope="session")
def shared_plant():
    with PlantServer() as server:
        yield server


@pytest.fixture
def plant(shared_plant):
    """Without variables, and running since long ago."""
    shared_plant.start()
    shared_plant.clear()
    shared_plant.set_started(SECOND)
    return shared_plant


@pytest.fixture
def closed():
    """Closes what it is given when the test ends."""
    with ExitStack() as links:
        yield lambda link: links.enter_context(closing(link))


@pytest.fixture
def source(closed, tmp_path):
    """Makes a source with a period of a second, by default for a sensor that needs every node."""

    def make(server, nodes, needs=None, period=SECOND, **settings):
        tags = OpcUaTags(url=server.url, nodes=nodes, **{"security": "none"} | settings)
        needs = needs or Needs(dict.fromkeys(nodes, "quality"), [], {}, [])
        return closed(OpcUaSource(tags, needs, period, tmp_path / "state"))

    return make
