import numpy as np
import pytest

from mts_torch.errors import InputError
from mts_torch.simulate.switching import switching_record


def test_the_modes_follow_each_other():
    record = switching_record()
    assert record.clean[[99, 100, 199, 200]] == pytest.approx([1.379, 0, -1.470, 1.4], abs=1e-3)
    assert (record.modes[::100].tolist(), record.switches.tolist()) == ([0, 1, 2, 0], [100, 200, 300])


@pytest.mark.parametrize(("variant", "variance"), [("jump", 0.06759), ("kink", 0.05)])
def test_the_noise_is_at_ten_decibels(variant, variance):
    record = switching_record(variant, samples=90_000)
    assert np.var(record.y - record.clean) == pytest.approx(variance, rel=0.015)


def test_an_unknown_variant_is_named():
    with pytest.raises(InputError, match="'step'"):
        switching_record("step")
