import numpy as np
import torch
from sklearn.decomposition import PCA

from mts_torch.numerics.pca import principal_components


def test_axes_and_shares_equal_those_of_scikit_learn():
    x = np.random.default_rng(0).normal(size=(200, 5)) * [5, 3, 1, 0.5, 0.1] + 7
    found, peer = principal_components(torch.from_numpy(x)), PCA().fit(x)
    np.testing.assert_allclose(found.axes.T, peer.components_, atol=1e-9)
    np.testing.assert_allclose(found.shares, peer.explained_variance_ratio_)
    assert [len(found.reaching(share).shares) for share in (0.5, 0.9, 1.0)] == [1, 2, 5]
