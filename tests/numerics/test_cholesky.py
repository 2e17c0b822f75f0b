import torch
from torch.testing import assert_close

from mts_torch.numerics.cholesky import add_outer
from tests.devices import strict_devices


def grams(rows, batch, ridge=1e-3):
    x = torch.randn(*batch, rows, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return torch.exp(-torch.cdist(x, x).square() / 8) + ridge * torch.eye(rows, dtype=torch.float64)


def test_an_outer_product_is_added_and_taken_away():
    gram = grams(20, batch=(2,))
    vector, weight = gram[:, 3], torch.tensor([2.0, -0.5], dtype=torch.float64)
    changed = gram + weight.view(2, 1, 1) * vector.unsqueeze(1) * vector.unsqueeze(2)
    with strict_devices():
        factor = add_outer(torch.linalg.cholesky(gram), vector, weight)
    assert_close(factor, torch.linalg.cholesky(changed))
    assert add_outer(torch.linalg.cholesky(gram), vector, 10 * weight)[1].diagonal().isnan().any()
