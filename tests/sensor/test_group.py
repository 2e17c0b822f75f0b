from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.sensor import fit, group_fit, side_by_side, training_rows
from mts_torch.sensor.group_fit import deal
from mts_torch.sensor.sharing import shared, sharing
from mts_torch.simulate.site import site
from tests.devices import strict_devices
from tests.plants import assert_same

SITE = site(3, days=8, period="15min", together=False)
RECORD, UNTIL = mts.read(SITE.sensors, SITE.lab), "2024-01-07"
DELAYS = {"quality_1": "2h", "quality_2": "7h", "quality_3": "30min"}
ROUNDING = 0.01  # of estimates whose standard deviation is about 1


def sensors(count=3, model="lssvm"):
    return [mts.SoftSensor(*own, inputs=list(SITE.sensors), model=model) for own in list(DELAYS.items())[:count]]


@pytest.fixture(autouse=True)
def few_together(monkeypatch):
    monkeypatch.setitem(group_fit.FEWEST_TOGETHER, "cpu", 2)


@contextmanager
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        yield
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_targets_with_their_own_times_and_delays_share_the_work_and_equal_separate_fits():
    with (
        two_threads(),
        mock.patch.object(training_rows, "InputPipeline", wraps=training_rows.InputPipeline) as pipelines,
        mock.patch.object(fit, "Denoiser", wraps=fit.Denoiser) as denoisers,
    ):
        group = mts.SensorGroup(sensors(model="auto")).fit(RECORD, UNTIL)
    assert (pipelines.call_count, denoisers.call_count) == (1, 1)
    for alone in sensors(model="auto")[1:]:
        assert_same(group.sensors[alone.target].predict(RECORD), alone.fit(RECORD, UNTIL).predict(RECORD), ROUNDING)


def test_a_batch_that_fails_costs_only_the_sensor_at_fault(monkeypatch):
    stages, starts = mts.SoftSensor.stages, Counter()

    def faulty(sensor, *args, **kwargs):
        starts[sensor.target] += 1
        for stage in stages(sensor, *args, **kwargs):
            yield stage
            if sensor.target == "quality_1":
                raise OSError("at fault")

    monkeypatch.setattr(mts.SoftSensor, "stages", faulty)
    monkeypatch.setattr(side_by_side.MemberTuning, "joined", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(mts.PartialFailure, match=r"quality_1 failed.*at fault") as raised:
        mts.SensorGroup(sensors(2)).fit(RECORD, UNTIL)
    assert raised.value.results["quality_2"].state.fitted
    assert starts == {"quality_1": 2, "quality_2": 2}


def test_waves_make_no_tensor_off_the_device_and_report_one_progress(monkeypatch):
    monkeypatch.setitem(group_fit.WAVE, "cpu", 2)
    monkeypatch.setattr(side_by_side, "MOST_WORKERS", 1)  # the watch sees only its own thread
    shares = []
    with strict_devices():
        mts.SensorGroup(sensors()).fit(RECORD, "2024-01-04", progress=lambda *told: shares.append(told))
    tuned = [done for stage, done in shares if stage == "Tuning the members"]
    assert tuned == sorted(tuned)
    assert tuned[-1] == 1


def test_a_shared_result_is_found_by_contents_and_belongs_to_each_caller():
    work = mock.Mock(side_effect=lambda values: np.asarray(values) + 1)
    once = shared(most=2)(work)
    with sharing():
        once(torch.arange(4.0)[:2])[0] = 9
        assert once(torch.arange(2.0)).tolist() == [1, 2]
        assert work.call_count == 1
        for other in np.arange(2.0), np.arange(2.0).reshape(2, 1), torch.arange(2.0):  # the last has been dropped
            once(other)
    once(torch.arange(2.0))
    assert work.call_count == 5


def test_sensors_are_dealt_out_by_cost():
    assert deal({"a": 1, "b": 1, "c": 3, "d": 1}, 2) == [["c"], ["a", "b", "d"]]
    assert deal({"a": 0, "b": 0}, 3) == [["a"], ["b"], []]
