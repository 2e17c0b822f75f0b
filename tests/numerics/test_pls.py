import pytest
import torch
from torch.testing import assert_close

from mts_torch.numerics.pls import partial_least_squares
from tests.devices import strict_devices

DRAWS = torch.randn(2, 50, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
X, Y = 10 + DRAWS[..., :4].cumsum(-1), 3 + 2 * DRAWS[..., 0] + 0.3 * DRAWS[..., 4]


@pytest.mark.parametrize("components", [1, 2, 4])
def test_it_is_least_squares_within_the_krylov_space(components):
    with strict_devices():
        fit = partial_least_squares(X, Y, components)
    x, y = X - X.mean(1, keepdim=True), (Y - Y.mean(1, keepdim=True)).unsqueeze(-1)
    powers = [torch.linalg.matrix_power(x.mT @ x, power) @ x.mT @ y for power in range(components)]
    basis = torch.linalg.qr(torch.cat(powers, -1)).Q
    assert_close(fit.weights, (basis @ torch.linalg.lstsq(x @ basis, y).solution).squeeze(-1))
    assert_close((X.mean(1) * fit.weights).sum(-1) + fit.intercept, Y.mean(1))
    assert_close(fit.importance.square().mean(-1), torch.ones(2).double())


def test_repeated_columns_share_their_weight():
    column = X[0, :, :1]
    fit = partial_least_squares(column.expand(-1, 3), 6 * column[:, 0], 3)
    assert_close(fit.weights, torch.full((3,), 2.0).double())
