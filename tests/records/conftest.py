from textwrap import dedent

import pytest

import mts_torch as mts


@pytest.fixture
def write(tmp_path):
    def write(text, name="export.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(dedent(text).removeprefix("\n").encode(encoding))
        return path

    return write


@pytest.fixture
def read(write):
    """Read one export given as text."""
    return lambda text, **options: mts.read(write(text), **options)
