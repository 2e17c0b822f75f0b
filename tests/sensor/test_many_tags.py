"""Records with more tags than a member can select from."""

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.export.frozen import FrozenSensor
from mts_torch.sensor.model.roles import Role
from mts_torch.simulate.wide import curved_causes, spectrometer, weak_causes, with_idle_tags
from tests.plants import NUMBERS

SPLIT_ROW = 500


def fitted(plant, until=None, **options):
    sensor = mts.SoftSensor(plant.target, plant.lab_delay, model="lssvm", **options)
    return sensor.fit(mts.read(plant.sensors, plant.lab), until)


def later(sensor, plant, sensors=None):
    estimates = sensor.predict(mts.read(plant.sensors if sensors is None else sensors, plant.lab))
    return estimates.iloc[SPLIT_ROW + 1 :]


def error(estimates, plant):
    return np.sqrt(np.mean((estimates["estimate"] - plant.truth[estimates.index]) ** 2))


@pytest.fixture(scope="module")
def spectra():
    plant = spectrometer(results=130, tags=52)
    sensor = fitted(plant, plant.sensors.index[SPLIT_ROW])
    return plant, sensor, later(sensor, plant)


def test_a_spectrum_is_read_whole_and_beats_a_selection(spectra, monkeypatch):
    plant, sensor, estimates = spectra
    monkeypatch.setattr("mts_torch.sensor.model.pool._takes_all", lambda _: False)
    selecting = fitted(plant, plant.sensors.index[SPLIT_ROW])
    assert sensor.tags == list(plant.sensors)
    assert error(estimates, plant) < 0.85 * error(later(selecting, plant), plant)


@pytest.mark.parametrize(("change", "reason"), [(np.nan, "no valid reading"), (25.0, "reads high")])
def test_a_failed_wavelength_is_named_and_does_little_harm(spectra, change, reason):
    plant, sensor, estimates = spectra
    key, sensors = sensor.tags[sensor.snapshot().mixture.contributions.argmax()], plant.sensors.copy()
    sensors.loc[sensors.index[SPLIT_ROW + 10 :], key] += change
    damaged = later(sensor, plant, sensors)
    assert error(damaged, plant) < 1.4 * error(estimates, plant)
    assert damaged["reason"].str.contains(f"{reason}: {key}").mean() > 0.7


def test_the_saved_and_the_frozen_sensor_read_all_tags_alike(spectra, tmp_path):
    plant, sensor, estimates = spectra
    mts.save(sensor, tmp_path / "sensor.mts")
    live, times = mts.load(tmp_path / "sensor.mts").stream(), estimates.index[:12]
    for sampled, value in plant.lab.iloc[99:104, 0].items():
        live.lab(sampled, value, known_at=sampled + np.timedelta64(30, "m"))
    steps = [live.step(time, plant.sensors.loc[time]).estimate for time in times]
    np.testing.assert_allclose(steps, estimates[NUMBERS[0]][times], atol=1e-7)

    mixture = FrozenSensor(sensor).mixture
    rows, time = torch.tensor(mixture.labs.lag_features[-3:]), torch.full((3,), 101.0, dtype=torch.float64)
    with torch.no_grad():
        torch.testing.assert_close(mixture.frozen()(rows, time), mixture.predict(rows, time))


def test_idle_tags_neither_hide_weak_causes_nor_get_in():
    plant = curved_causes(results=170, tags=6)
    sensor = fitted(with_idle_tags(plant, 60))
    members = sensor.snapshot().mixture.members
    assert [sensor.tags[tag] for tag in sorted(members[Role.NONLINEAR].tags)] == list(plant.sensors)
    assert Role.FACTORS not in members
    assert len(sensor.tags) < 40


def test_a_noisy_repeat_of_an_input_is_read_and_a_near_copy_is_not():
    plant, generator = weak_causes(results=100, tags=1), np.random.default_rng(0)
    sensors = pd.DataFrame({"first": plant.sensors["tag_0"] + 0.2 * generator.standard_normal(len(plant.sensors))})
    sensors["second"] = plant.sensors["tag_0"] + 0.2 * generator.standard_normal(len(sensors))
    for number in range(8):
        sensors[f"first {number}"] = sensors["first"] + 0.002 * generator.standard_normal(len(sensors))
    sensor = fitted(with_idle_tags(plant._replace(sensors=sensors), 45))
    read = [sensor.tags[tag].split()[0] for tag in sensor.snapshot().mixture.members[Role.NONLINEAR].tags]
    assert sorted(read) == ["first", "second"]
