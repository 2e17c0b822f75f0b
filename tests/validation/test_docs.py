from tests.test_manual import blocks


def run(pytestconfig, page):
    (code,), names = blocks(pytestconfig.rootpath / "docs" / page, "python"), {}
    exec(code, names)
    return names


def test_the_selection_example_runs(pytestconfig):
    assert run(pytestconfig, "selection.md")["chosen"].rows.shape == (1438, 6)


def test_the_validation_example_finds_its_fault(pytestconfig):
    names = run(pytestconfig, "validation.md")
    assert names["verdict"].faulty[2000:, 3].double().mean() > 0.9
    assert [fault.column for fault in names["faults"]] == [3]
