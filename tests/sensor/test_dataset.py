import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import mts_torch as mts
from tests.devices import strict_devices
from tests.plants import HOUR, SPLIT


@pytest.fixture(scope="module")
def dataset(plant, record):
    return mts.LagDataset(record, plant.target, plant.lab_delay, SPLIT)


@pytest.fixture(scope="module")
def filled(plant, record):
    return mts.LagDataset(record, plant.target, plant.lab_delay, SPLIT, fill=True)


def analysed(rows, tags):
    """A plant with a result on every row."""
    clock = pd.date_range("2024-01-01", periods=rows, freq="1min")
    readings = pd.DataFrame(np.random.default_rng(0).standard_normal((rows, tags)), clock).add_prefix("tag_")
    return mts.read(readings, readings["tag_0"].shift(1).dropna().to_frame("quality"))


def test_it_holds_what_the_sensor_learnt_from(dataset, sensor, plant):
    stored, (x, y) = sensor.snapshot().labs, dataset[:]
    assert x.dtype == y.dtype == torch.float32
    assert x.shape == (len(stored), len(dataset.lags), len(dataset.tags))
    assert dataset.tags == sensor.tags
    np.testing.assert_array_equal(x, stored.lag_features[:, ::-1].astype(np.float32))
    np.testing.assert_allclose(dataset.in_plant_units(y), plant.lab[plant.target][dataset.times], rtol=1e-6)
    assert dataset.lags[-2:].tolist() == [HOUR / 4, 0 * HOUR]
    assert dataset.times[-1] + pd.Timedelta(plant.lab_delay) <= SPLIT


def test_irregular_rows_have_the_sensors_windows(plant):
    draws = np.random.default_rng(0)
    rows = plant.sensors[draws.random(len(plant.sensors)) > 0.2].drop(plant.sensors.index[300:500], errors="ignore")
    record = mts.read(rows.set_axis(rows.index + pd.to_timedelta(draws.integers(0, 600, len(rows)), "s")), plant.lab)
    dataset = mts.LagDataset(record, plant.target, plant.lab_delay, SPLIT)
    stored = mts.SoftSensor(plant.target, plant.lab_delay, model="lssvm").fit(record, SPLIT).snapshot().labs
    stored = stored[~stored.dead.all(1)]
    np.testing.assert_array_equal(dataset[:][0], stored.lag_features[:, ::-1].astype(np.float32))


def test_loaders_indices_and_copies_agree(dataset):
    x, y = dataset[:]
    for workers in 0, 1:
        batches = list(DataLoader(dataset, batch_size=16, num_workers=workers))
        torch.testing.assert_close([torch.cat(part) for part in zip(*batches, strict=True)], [x, y], rtol=0, atol=0)
    with strict_devices():
        last = pickle.loads(pickle.dumps(dataset))[-1]
    torch.testing.assert_close(last, (x[-1], y[-1]))
    torch.testing.assert_close(dataset[y > 0], (x[y > 0], y[y > 0]))
    assert len(list(dataset)) == len(dataset)
    assert dataset[[]][0].shape == (0, *x.shape[1:])


@pytest.mark.parametrize("fill", [False, True])
def test_nothing_that_was_unknown_at_until_changes_it(fill, dataset, filled, plant):
    sensors, lab = plant.sensors.copy(), plant.lab.copy()
    sensors[sensors.index > SPLIT] *= 3
    lab[lab.index > SPLIT - pd.Timedelta(plant.lab_delay)] += 5
    other = mts.LagDataset(mts.read(sensors, lab), plant.target, plant.lab_delay, SPLIT, fill=fill)
    torch.testing.assert_close(other[:], (filled if fill else dataset)[:], rtol=0, atol=0)


def test_later_parts_share_the_scales_and_no_result(dataset, plant, record):
    middle, delay = SPLIT + 100 * HOUR, pd.Timedelta(plant.lab_delay)
    validation = dataset.later(record, middle)
    test = validation.later(record)
    assert validation.times.tolist() == [time for time in plant.lab.index if SPLIT < time <= middle - delay]
    assert test.times.tolist() == [time for time in plant.lab.index if time > middle]
    assert (test.target_mean, test.target_std, test.tags) == (dataset.target_mean, dataset.target_std, dataset.tags)
    torch.testing.assert_close(dataset.later(record)[-len(test) :], test[:], rtol=0, atol=0)
    assert len(test.later(record)) == 0


def test_the_fill_passes_through_the_results_and_beats_a_line_between_them(filled, dataset, plant):
    at_results = filled.times.get_indexer(dataset.times)
    torch.testing.assert_close(filled[at_results], dataset[:])
    assert (filled.variance == 0).nonzero().flatten().tolist() == at_results.tolist()
    assert filled.weights.min() < filled.weights.max() == 1
    truth, line = plant.truth[filled.times], plant.lab[plant.target][dataset.times].reindex(filled.times).interpolate()
    assert (filled.in_plant_units(filled[:][1]).numpy() - truth).std() < 0.7 * (line - truth).std()


def test_batches_hold_each_result_once_and_a_filled_row_as_often_as_it_weighs(dataset, filled):
    loader = dataset.batches(16, seed=3)
    first, second = (torch.cat([y for _, y in loader]) for _ in range(2))
    assert not first.equal(second)
    assert first.equal(torch.cat([y for _, y in dataset.batches(16, seed=3)]))
    assert first.sort().values.equal(dataset[:][1].sort().values)
    due = filled.weights / filled.weights.mean()
    drawn = torch.cat(list(filled.batches().sampler)).bincount(minlength=len(filled))
    assert (drawn - due).abs().max() < 1.001


def test_a_training_step_makes_its_batch_on_the_device_and_reads_nothing_back(filled):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(filled[0][0].numel(), 1))
    module, batches = mts.NetworkTraining(network, complete=True), iter(filled.batches(256))
    with mock.patch.object(module, "log"), strict_devices() as watch:
        for batch in batches:
            module.training_step(batch).backward()
    assert watch.host_reads == 0 < watch.operations


def test_wrong_and_excluded_results_are_left_out(dataset, plant):
    lab, (wrong, excluded) = plant.lab.copy(), dataset.times[[10, 20]]
    lab.loc[wrong] *= 100
    options = {"exclude_periods": [(excluded - HOUR, excluded + HOUR)], "inputs": dataset.tags[:2]}
    other = mts.LagDataset(mts.read(plant.sensors, lab), plant.target, plant.lab_delay, SPLIT, **options)
    assert dataset.times.difference(other.times).tolist() == [wrong, excluded, dataset.times[21]]  # then a restart
    assert other[0][0].shape[1] == len(other.tags) == 2


def test_a_long_record_keeps_every_result_but_not_every_window():
    record = analysed(6000, 20)
    dataset = mts.LagDataset(record, "quality", 0, lab_columns="none")
    assert len(dataset) == 5999
    assert len(pickle.dumps(dataset)) < len(dataset) * dataset[0][0].nbytes / 3
    assert np.corrcoef(dataset[:500][0][:, -2, 0], dataset[:500][1])[0, 1] > 0.999


def test_bad_input_gets_a_message(plant, record):
    with pytest.raises(mts.InputError, match="Expected a Record"):
        mts.LagDataset(plant.sensors, plant.target, "2h")
    with pytest.raises(mts.InputError, match="How long after sampling"):
        mts.LagDataset(record, plant.target)
    with pytest.raises(mts.InputError, match="Too few lab results"):
        mts.LagDataset(record, plant.target, "2h", plant.sensors.index[20])
    with pytest.raises(mts.InputError, match="No tag"):
        mts.LagDataset(mts.read(plant.sensors * 0 + 1, plant.lab), plant.target, "2h")
