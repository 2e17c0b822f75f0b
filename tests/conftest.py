import gc
from pathlib import Path

import pytest
from hypothesis import settings

gc.set_threshold(50_000)  # as the command does: torch's imports leave little garbage, and many objects to search
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The reader's many quick files come last, so that parallel workers end together."""
    items.sort(key=lambda item: item.nodeid.startswith("tests/records/"))


@pytest.fixture(scope="session")
def shared():
    """The folder of published data beside the checkout; tests that need it skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared data beside the checkout")
    return folder
