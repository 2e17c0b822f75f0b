import pytest
import torch
from torch.testing import assert_close

from mts_torch.numerics.cholesky import add_outer, append_row, delete_row
from tests.devices import strict_devices


def grams(rows, batch=(2, 3), ridge=1e-3):
    x = torch.randn(*batch, rows, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return torch.exp(-torch.cdist(x, x).square() / 8) + ridge * torch.eye(rows, dtype=torch.float64)


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_appending_matches_refactoring(rows):
    gram = grams(rows)
    with strict_devices():
        grown = append_row(torch.linalg.cholesky(gram[..., :-1, :-1]), gram[..., -1, :-1], gram[..., -1, -1])
    assert_close(grown, torch.linalg.cholesky(gram), atol=1e-11, rtol=0)


@pytest.mark.parametrize(("rows", "index"), [(1, 0), (2, 0), (30, 0), (30, 11), (30, 29), (30, -2), (400, 7)])
def test_deleting_matches_refactoring(rows, index):
    gram = grams(rows)
    kept = [row for row in range(rows) if row != index % rows]
    factor = torch.linalg.cholesky(gram)
    with strict_devices():
        shrunk = delete_row(factor, index)
    assert_close(shrunk, torch.linalg.cholesky(gram[..., kept, :][..., kept]), atol=1e-11, rtol=0)
    assert torch.equal(shrunk, shrunk.tril())
    assert torch.equal(factor, torch.linalg.cholesky(gram))


def test_an_outer_product_is_added_and_taken_away():
    gram = grams(20, batch=(2,))
    vector, weight = gram[:, 3], torch.tensor([2.0, -0.5], dtype=torch.float64)
    changed = gram + weight.view(2, 1, 1) * vector.unsqueeze(1) * vector.unsqueeze(2)
    assert_close(add_outer(torch.linalg.cholesky(gram), vector, weight), torch.linalg.cholesky(changed))
    assert add_outer(torch.linalg.cholesky(gram), vector, 10 * weight)[1].diagonal().isnan().any()


def test_a_sliding_window_does_not_drift():
    gram = grams(1100, batch=(), ridge=1e-6)
    factor = torch.linalg.cholesky(gram[:100, :100])
    for row in range(100, 1100):
        factor = append_row(delete_row(factor, 0), gram[row, row - 99 : row], gram[row, row])
    assert_close(factor @ factor.mT, gram[1000:, 1000:], atol=1e-12, rtol=0)
