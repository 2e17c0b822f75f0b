import pytest

import mts_torch as mts
from tests.plants import SPLIT, run, small_plant


@pytest.fixture(scope="package")
def plant():
    return small_plant()


@pytest.fixture(scope="package")
def record(plant):
    return mts.read(plant.sensors, plant.lab)


@pytest.fixture(scope="package")
def sensor(plant, record):
    return mts.SoftSensor(plant.target, plant.lab_delay).fit(record, SPLIT)


@pytest.fixture(scope="package")
def backtest(plant):
    return run(plant)


@pytest.fixture(scope="package")
def estimates(sensor, record):
    return sensor.predict(record)[SPLIT:]
