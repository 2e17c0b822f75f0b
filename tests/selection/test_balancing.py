import pytest
import torch

from mts_torch.selection.balancing import class_weights, oversample


@pytest.mark.parametrize(("size", "added"), [(1, 0), (3, 0), (6, 14)])
def test_a_class_of_equal_rows_gives_finite_rows_and_a_small_one_is_left_alone(size, added):
    z = torch.cat([torch.arange(20.0), torch.full((size,), 100.0)]).double().unsqueeze(1)
    classes = (z[:, 0] == 100).long()
    rows = oversample(z, class_weights(classes), classes, torch.Generator().manual_seed(0)).of(z)
    assert rows.flatten().tolist() == [100] * added
