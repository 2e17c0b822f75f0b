import doctest
from importlib import import_module

import pytest

from tests.manual.examples import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("mts_torch/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_docstring_examples_run(name):
    results = doctest.testmod(import_module(name))
    assert results.attempted > results.failed == 0
