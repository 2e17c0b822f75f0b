import numpy as np

from mts_torch.simulate.mackey_glass import mackey_glass, mackey_glass_series


def test_the_series_obeys_its_recurrence():
    x = mackey_glass_series(400)
    assert (len(x), x[0]) == (400, 1.2)
    np.testing.assert_allclose(x[18:], 0.9 * x[17:-1] + 0.2 * x[:-18] / (1 + x[:-18] ** 10))


def test_rows_follow_the_papers_periods():
    data, x = mackey_glass(ratio=10), mackey_glass_series(4000)
    assert [*data.x[0], data.y[0], data.y_test[0]] == x[[294, 288, 282, 276, 300, 3300]].tolist()
    assert (~np.isnan(data.x)).sum(0).tolist() == [50, 50, 500, 500]
    assert np.array_equal(mackey_glass(noise=0.1).y_test, data.y_test)
