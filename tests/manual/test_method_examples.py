"""Every other page runs, and gives what its text says."""

import numpy as np
import pytest

from tests.manual.examples import PAGES, pages, run

CLAIMS = {
    "docs/methods/cleaning.md": "filled.isfinite().all() and tables.shape == (5, *blamed.shape)",
    "docs/torch/devices.md": "np.allclose(estimates, np.sin(6 * x[:, 0]), atol=0.01)",
    "docs/methods/fuzzy.md": "(estimate.numpy() - data.y_test).std() < 0.01",
    "docs/methods/lssvm.md": "abs(estimate.item() - y[800]) < 0.1",
    "docs/torch/own-training-loop.md": (
        "deep < 0.5 * plain and held_out.shape == (5, 40) and cross_validated < 0.15 and after < 0.75 * before"
        " and error < 0.05"
    ),
    "docs/torch/scikit-learn.md": "search.best_score_ > 0.9",
    "docs/methods/selection.md": "chosen.rows.shape == (1438, 6)",
    "docs/methods/switches.md": "cuts.tolist() == [100, 200, 300]",
    "docs/methods/validation.md": "verdict.faulty[2000:, 3].sum() > 900 and [fault.column for fault in faults] == [3]",
    "docs/using/wide-tables.md": "len(imputers) > 1 and not faults and not len(automaton.switches)",
}


@pytest.mark.parametrize("name", sorted({*pages(of_the_sensor=False), *CLAIMS}))
def test_the_page_runs(name, tmp_path):
    names = run(PAGES[name], tmp_path, name)
    if name in CLAIMS:
        assert eval(CLAIMS[name], {"np": np, **names}), CLAIMS[name]
