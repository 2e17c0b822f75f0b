"""Fit on the earlier part of a record, replay the rest as if live, and score against lab results not yet seen."""

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.clock import Time, to_duration, to_index, to_nanoseconds
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import LabResult, Times, lab_results, sensor_times
from mts_torch.sensor.backtest.comparison import rehearse
from mts_torch.sensor.backtest.inferential import Inferential
from mts_torch.sensor.backtest.result import Backtest, backtest_of
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.soft_sensor import SoftSensor

__all__ = ["Backtest", "backtest"]

TRAINING_SHARE = 0.6  # of the lab results, where no split is given


def backtest(
    sensor: SoftSensor,
    record: Record,
    split: Time | None = None,
    *,
    reference: SoftSensor | None = None,
    progress: Progress = quiet,
) -> Backtest:
    """Fit `sensor` until `split` and replay the rest. By default 60% of the lab results are known at the split."""
    if not isinstance(sensor, SoftSensor):
        raise InputError(f"A backtest needs a SoftSensor, not a {type(sensor).__name__}. A group has its own backtest.")
    split = checked_split(sensor, record, split)
    return replayed(sensor.fit(record, split, reference=reference, progress=progress), record, split, progress)


def checked_split(sensor: SoftSensor, record: Record, split: Time | None) -> Time | None:
    """Where a backtest's training ends. What would spoil its replay is refused before the fit."""
    check_record(record)
    target = record.find(sensor.target)
    results = lab_results(record, target, None if sensor.lab_delay is None else to_duration(sensor.lab_delay))
    split = _split(split, results, sensor_times(record, [target], target), record.zone)
    Inferential.of(sensor, record)
    return split


def replayed(sensor: SoftSensor, record: Record, split: Time | None, progress: Progress = quiet) -> Backtest:
    """The backtest of a sensor that has been fitted until `split`."""
    inferential, start = Inferential.of(sensor, record), sensor.fitted_state().now
    run = rehearse(sensor, record, progress, inferential, members=True)
    if run.estimates.empty:  # other lab channels went on after the sensors
        raise InputError(f"There is no row of tags from the split {split} on. Give an earlier --split.")
    return backtest_of(run, sensor, start, record.zone)


def _split(split: Time | None, results: list[LabResult], times: Times, zone: str | None) -> Time | None:
    """The split that was asked for, or the default; None where the fit will refuse the record anyway."""
    if split is None:
        known = [result.known for result in results if len(times) and times[0] <= result.sampled <= times[-1]]
        split = to_index(np.array([known[int(TRAINING_SHARE * (len(known) - 1))]]), zone)[0] if known else None
    if split is not None and len(times) and to_nanoseconds(split, zone) > times[-1]:
        end = to_index(times[-1:], zone)[0]
        raise InputError(f"The split {split} is after the last row of tags, {end}. Give an earlier --split.")
    return split
