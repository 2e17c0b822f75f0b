import torch
from torch.testing import assert_close

from mts_torch.numerics.distances import squared_distances


def test_they_match_the_differences_broadcast_and_are_never_negative():
    a = 30 * torch.randn(2, 40, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    squares = squared_distances(a, a[0])
    assert_close(squares, (a.unsqueeze(-2) - a[0]).square().sum(-1))
    assert squares.min() == 0
