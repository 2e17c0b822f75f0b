import pytest

from mts_torch.service.page.server import serving
from mts_torch.service.page.settings import Page
from tests.service.page.monitors import FakeMonitor


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    monitor = FakeMonitor(tmp_path_factory.mktemp("state"))
    with serving(Page(port=0), monitor) as url:
        yield monitor, url
    monitor.trail.close()


@pytest.fixture
def monitor(served):
    served[0].reset()
    return served[0]


@pytest.fixture
def url(served, monitor):
    return served[1]
