import numpy as np
import pytest
from scipy.signal import lfilter


@pytest.fixture(scope="session")
def plant():
    """Makes (rows, sensors) that bend three slow causes, each with a standard deviation near 1."""

    def make(rows, sensors=10, seed=0):
        generator = np.random.default_rng(seed)
        causes = lfilter([0.6], [1, -0.8], generator.normal(size=(rows, 3)), axis=0)
        loadings = generator.normal(size=(3, sensors))
        clean = causes @ (loadings / np.linalg.norm(loadings, axis=0))
        clean[:, ::3] = 1.6 * np.tanh(clean[:, ::3])
        return clean + 0.04 * generator.normal(size=clean.shape)

    return make
