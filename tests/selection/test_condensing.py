import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mts_torch.selection import condensing
from mts_torch.selection.balancing import class_weights, oversample
from mts_torch.selection.condensing import _cells, condense, condense_side_by_side, condense_to


def row_by_row(z, radii):
    kept = [0]
    for row in range(1, len(z)):
        if np.linalg.norm(z[kept] - z[row], axis=1).min() > radii[row]:
            kept.append(row)
    return kept


@given(st.integers(0, 99), st.integers(1, 1500), st.sampled_from(["cloud", "walk", "lattice"]), st.floats(0, 1.5))
def test_it_equals_the_sequential_pass(seed, rows, shape, distance):
    generator = np.random.default_rng(seed)
    z, radii = generator.normal(size=(rows, 3)), distance / generator.uniform(0.3, 1, rows)
    if shape == "walk":
        z = 0.1 * z.cumsum(0)
    if shape == "lattice":  # ties at exactly the radius, and repeated rows
        z, radii = 0.25 * (2 * z).round() + 1e3, 0.25 * radii.round()
    assert condense(torch.from_numpy(z), torch.from_numpy(radii)).tolist() == row_by_row(z, radii)


def test_it_equals_the_sequential_pass_when_thousands_are_kept():
    z, radii = np.random.default_rng(0).normal(size=(5000, 4)), np.full(5000, 0.25)
    kept = condense(torch.from_numpy(z), torch.from_numpy(radii))
    assert len(kept) > 3000
    assert kept.tolist() == row_by_row(z, radii)


@pytest.mark.parametrize("work", [1e12, 0])
@pytest.mark.parametrize(("columns", "count"), [(2, 1), (2, 300), (30, 300), (3, 6000)])
def test_the_count_is_met_with_rows_that_cover_the_rest(monkeypatch, work, columns, count):
    monkeypatch.setattr(condensing, "EXACT_WORK", work)
    z = torch.randn(6000, columns, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    kept, distance = condense_to(z, torch.ones_like(z[:, 0]), count, torch.eye(columns, dtype=z.dtype))
    assert len(kept.unique()) == len(kept) == count
    if count == 300:
        assert (torch.cdist(z, z[kept]).amin(1) <= distance).double().mean() > 0.95


def test_oversampling_fills_classes_between_neighbours_and_leaves_small_ones():
    z = torch.cat([torch.arange(400.0), 1000 + torch.arange(12.0), torch.full((3,), 2e3), torch.full((6,), 3e3)])
    z, classes = z.double().unsqueeze(1), (z // 1000).long()
    weights = torch.ones_like(z[:, 0]).index_fill(0, torch.tensor(400), 11.0)
    blends = oversample(z, weights, classes, torch.Generator().manual_seed(0))
    first, second = blends.parents.T
    assert classes[first].bincount().tolist() == [0, 388, 0, 394]
    assert torch.equal(classes[first], classes[second])
    assert ((first != second) & ((first - second).abs() <= 5)).all()
    assert torch.equal((blends.of(z)[:, 0] // 1000).long(), classes[first])
    assert 0.4 < (first == 400).sum() / 388 < 0.6
    totals = torch.zeros(4, dtype=torch.float64).index_add(0, classes, class_weights(classes))
    torch.testing.assert_close(totals / totals[0], totals.new_tensor([1, 1, 0.5, 1]))


def test_cells_side_by_side_keep_what_each_does_alone():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(9003, 3, generator=generator, dtype=torch.float64)
    radii = 0.5 + torch.rand(len(z), generator=generator, dtype=torch.float64)
    cells = _cells(z, torch.eye(3, dtype=torch.float64))
    assert len(cells) == 4
    assert cells.unique().equal(torch.arange(len(z)))
    alone = torch.cat([cell[condense(z[cell], radii[cell])] for cell in cells])
    assert cells[condense_side_by_side(z[cells], radii[cells])].equal(alone)
