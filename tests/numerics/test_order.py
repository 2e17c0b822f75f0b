import pytest
import torch

from mts_torch.numerics.order import kth_smallest, median


@pytest.mark.parametrize("shape", [(1,), (8,), (101,), (5, 32)])
def test_they_equal_torch_and_leave_the_values_alone(shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).round(decimals=1)
    before = values.clone()
    assert median(values).equal(values.median(-1).values)
    for k in 1, shape[-1]:
        assert kth_smallest(values, k).equal(values.kthvalue(k).values)
    assert values.equal(before)
