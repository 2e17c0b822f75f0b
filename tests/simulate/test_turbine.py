import numpy as np

from mts_torch.simulate.turbine import NOISE, readings, steady_grid, turbine


def test_steady_rows_lie_on_the_steady_surface_and_a_third_are_transient():
    x, transient = turbine(0)
    assert x.shape == (14_385, 6)
    assert 0.25 < transient.mean() < 0.37
    load, ambient = x[:, 0] / 130, (x[:, 1] - 15) / 10
    error = abs(x - readings(load, load, ambient))[:, 2] / NOISE[2]
    assert np.median(error[~transient]) < 1.2 < 3 < np.median(error[transient])
    assert np.array_equal(x, turbine(0).x)
    assert not np.array_equal(x, turbine(1).x)
    np.testing.assert_allclose(steady_grid()[[0, -1], :2], [[54.6, 6], [133.9, 24]])
