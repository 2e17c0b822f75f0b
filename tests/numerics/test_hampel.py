import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mts_torch.numerics.hampel import far_from_median


@pytest.mark.parametrize(("shape", "half"), [((200,), 3), ((3, 200), 2)])
def test_it_equals_a_median_filter(shape, half):
    series = np.random.default_rng(0).standard_t(2, shape)
    mirrored = np.pad(series, [(0, 0)] * (series.ndim - 1) + [(half, half)], "reflect")
    expected = abs(series - np.median(sliding_window_view(mirrored, 2 * half + 1, -1), -1)) > 1.5
    assert expected.any()
    np.testing.assert_array_equal(far_from_median(torch.from_numpy(series), torch.tensor(1.5), half), expected)
