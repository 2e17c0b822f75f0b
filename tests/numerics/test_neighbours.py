import torch
from torch.testing import assert_close

from mts_torch.numerics.neighbours import nearest_neighbours
from tests.devices import strict_devices


def rows(count, seed=0):
    return 101_325 + torch.randn(count, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_blocks_find_what_a_full_sort_finds():
    x, queries = rows(1500), rows(900, 1)
    with strict_devices():
        own, others = nearest_neighbours(x, 5), nearest_neighbours(x, 5, queries)
    for found, asked, first in (own, x, 1), (others, queries, 0):
        distances, order = torch.cdist(asked - 101_325, x - 101_325).sort(1)
        assert torch.equal(found.rows, order[:, first : first + 5])
        assert_close(found.distances, distances[:, first : first + 5])


def test_a_row_is_not_its_own_neighbour_but_its_twin_is():
    found = nearest_neighbours(torch.tensor([[1.0], [1.0], [4.0]]), 9)
    assert found.rows[:2].tolist() == [[1, 2], [0, 2]]
    assert found.distances.tolist() == [[0, 3], [0, 3], [3, 3]]
