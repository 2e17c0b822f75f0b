import numpy as np

from mts_torch.simulate.regimes import SHIFT, drifting_regimes


def test_the_process_is_steady_until_its_inputs_and_target_move():
    x, y = drifting_regimes(3)
    steady = 5 + 0.3 * np.sin(x[:, 0]) + 0.1 * x[:, 1] + 0.05 * x[:, 2] * x[:, 3] + 0.15 * np.tanh(x[:, 4])
    assert 0.027 < np.sqrt(np.mean((y - steady)[:850] ** 2)) < 0.033
    np.testing.assert_allclose(np.polyfit(x[950:, 1], (y - steady)[950:], 1), [0.05, 0.15], atol=0.015)
    np.testing.assert_allclose(x[850:].mean(0) - x[:850].mean(0), SHIFT, atol=0.8)
    assert np.array_equal(y, drifting_regimes(3)[1])
    assert not np.array_equal(y, drifting_regimes(4)[1])
