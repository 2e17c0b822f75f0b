import pytest
import torch

from mts_torch.numerics.quantiles import column_quantiles


@pytest.mark.parametrize("rows", [1, 2, 101])
def test_they_are_torchs_own_whatever_the_gaps(rows):
    draws = torch.rand(2, rows, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    values, shares = draws[0].masked_fill(draws[1] < torch.linspace(0, 1, 5), torch.nan), [0, 0.37, 0.95, 1]
    expected = values.nanquantile(values.new_tensor(shares), dim=0)
    torch.testing.assert_close(column_quantiles(values, shares), expected, equal_nan=True)
