import pytest
from threadpoolctl import ThreadpoolController

import mts_torch as mts
from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.simulate.reactor import reactor


@pytest.fixture
def numpy_threads():
    """With two to begin with. SciPy has a pool of the same name."""
    pools = ThreadpoolController().select(prefix="libscipy_openblas")
    if not (own := [pool for pool in pools.lib_controllers if "numpy" in pool.filepath]):
        pytest.skip("This NumPy has no threads of its own.")
    with pools.limit(limits=2):
        yield lambda: own[0].num_threads


def test_the_last_of_overlapping_uses_lifts_the_limit(numpy_threads):
    first, second = numpy_on_one_thread(), numpy_on_one_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert numpy_threads() == 1
    second.__exit__(ValueError, ValueError(), None)
    assert numpy_threads() == 2


def test_a_backtest_leaves_the_cores_to_torch_and_then_gives_them_back(numpy_threads):
    plant, seen = reactor(days=4, period="15min"), set()
    sensor, record = mts.SoftSensor(plant.target, "2h"), mts.read(plant.sensors, plant.lab)
    mts.backtest(sensor, record, progress=lambda stage, _: seen.add((stage, numpy_threads())))
    assert {("Tuning the members", 1), ("Replaying", 1)} <= seen
    assert {threads for _, threads in seen} == {1}
    assert numpy_threads() == 2
