"""The examples in the docs run, and do what the text says."""

import doctest
import re
from pathlib import Path

import pytest

from mts_torch.fuzzy import multirate

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name):
        names = {}
        for block in re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(encoding="utf-8"), re.DOTALL):
            exec(block, names)
        return names

    return run


def test_own_training_loop(run_page):
    page = run_page("own-training-loop.md")
    assert page["after"] < 0.75 * page["before"]


@pytest.mark.parametrize("name", ["fuzzy.md", "lightning.md"])
def test_mackey_glass_examples(run_page, name):
    page = run_page(name)
    assert (page["estimate"].numpy() - page["data"].y_test).std() < 0.01


def test_docstring_example():
    results = doctest.testmod(multirate)
    assert results.attempted > results.failed == 0
