import mts_torch as mts
from mts_torch.simulate.noisy_tables import chain, hide
from tests.test_manual import blocks


def test_the_examples_run(pytestconfig):
    names = {"mts": mts, "x": hide(chain()[0].cumsum(0), 0.1)[0]}
    for code in blocks(pytestconfig.rootpath / "docs/cleaning.md", "python"):
        exec(code, names)
    assert names["tables"].shape == (5, *names["blamed"].shape)
    assert names["filled"].isfinite().all()
