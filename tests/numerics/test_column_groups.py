import numpy as np
import pytest
import torch

from mts_torch.numerics.column_groups import related_groups


def families(sizes, rows=400, walk=False):
    """A table whose columns follow their family's cause, shuffled, and each column's family."""
    random = np.random.default_rng(0)
    family = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    causes = random.normal(size=(rows, len(sizes)))
    x = (causes.cumsum(0) if walk else causes)[:, family] + 0.3 * random.normal(size=(rows, len(family)))
    return x * random.choice([-1e4, 1e-3], len(family)) + 7, family


def group_of_each(x, most):
    groups = related_groups(torch.from_numpy(x), most)
    assert max(map(len, groups)) <= most
    assert sorted(torch.cat(groups).tolist()) == list(range(x.shape[1]))
    return np.repeat(np.arange(len(groups)), list(map(len, groups)))[torch.cat(groups).argsort()]


def test_a_narrow_table_is_one_group():
    assert [group.tolist() for group in related_groups(torch.zeros(5, 100), 8)] == [list(range(100))]


@pytest.mark.parametrize("walk", [False, True])
def test_families_stay_together_despite_gaps_spikes_and_frozen_columns(walk):
    x, family = families([3, 7, 12, 1] * 8, walk=walk)
    draws = np.random.default_rng(1).random(x.shape)
    x[draws < 0.2], x[draws > 0.995] = np.nan, x[draws > 0.995] + 30 * np.broadcast_to(x.std(0), x.shape)[draws > 0.995]
    x[:, family == 3], x[:, family == 7] = 1, np.nan
    groups = group_of_each(x, 32)
    assert all(len(set(groups[family == own])) == 1 for own in set(family))
    assert groups.max() < 9


def test_a_family_that_is_just_too_large_leaves_no_column_alone():
    x, family = families([33, 33, *[1] * 50])
    groups = group_of_each(x, 32)
    assert min(np.unique(groups[family == own], return_counts=True)[1].min() for own in (0, 1)) >= 8
