import pytest

import mts_torch as mts
from tests.plants import SPLIT, small_plant


@pytest.fixture(scope="session")
def plant():
    return small_plant()


@pytest.fixture(scope="session")
def record(plant):
    return mts.read(plant.sensors, plant.lab)


@pytest.fixture(scope="session")
def sensor(plant, record):
    return mts.SoftSensor(plant.target, plant.lab_delay).fit(record, SPLIT)
