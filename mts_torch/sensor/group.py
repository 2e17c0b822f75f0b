"""Several soft sensors on one record."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.clock import Time, to_duration, to_nanoseconds
from mts_torch.records.record import Record
from mts_torch.records.results import looks_held
from mts_torch.sensor.options import assign_roles
from mts_torch.sensor.playback import Progress, check_record, quiet
from mts_torch.sensor.soft_sensor import SoftSensor

if TYPE_CHECKING:
    from mts_torch.sensor.backtest import Backtest


class SensorGroup:
    """Soft sensors for several targets of one plant, fitted and run on one read of its files.

    Each gives what it would on its own, but for this: it may use another's target only once that is known.

    Args:
        sensors: One for each target, with its options. They stay as they are.

    Attributes:
        sensors: By target. After `fit` they are fitted, and each can be saved or streamed by itself.
    """

    def __init__(self, sensors: Iterable[SoftSensor]) -> None:
        self.sensors: dict[str, SoftSensor] = {}
        if not isinstance(sensors, Iterable) or not (sensors := list(sensors)):
            raise InputError("A group needs a list of sensors. Give a SoftSensor for each target.")
        for sensor in sensors:
            if not isinstance(sensor, SoftSensor):
                raise InputError(f"A group cannot hold a {type(sensor).__name__}. Give a SoftSensor for each target.")
            if self.sensors.setdefault(sensor.target, sensor) is not sensor:
                raise InputError(f"{sensor.target!r} is the target of two sensors. Name each target once.")

    def fit(
        self,
        record: Record,
        until: Time | None = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
    ) -> Self:
        """`SoftSensor.fit` for each. If one fails, none changes."""
        self.sensors = {
            target: sensor.fit(record, until, reference=reference, progress=progress)
            for target, sensor in self._unfitted(record, until, reference).items()
        }
        return self

    def predict(self, record: Record, *, progress: Progress = quiet) -> dict[str, pd.DataFrame]:
        """`SoftSensor.predict`, by target."""
        return {target: sensor.predict(record, progress=progress) for target, sensor in self.sensors.items()}

    def backtest(
        self,
        record: Record,
        split: Time | None = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
    ) -> dict[str, "Backtest"]:
        """`mts.backtest`, by target."""
        from mts_torch.sensor.backtest import backtest

        results = {
            target: backtest(sensor, record, split, reference=reference, progress=progress)
            for target, sensor in self._unfitted(record, split, reference).items()
        }
        self.sensors = {target: result.sensor for target, result in results.items()}
        return results

    def _unfitted(self, record: Record, until: Time | None, reference: SoftSensor | None) -> dict[str, SoftSensor]:
        check_record(record)
        if reference is not None and len(self.sensors) > 1:
            raise InputError("A reference estimates one quantity. Fit its target by itself.")
        names = [record.find(target) for target in self.sensors]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]!r} is the target of two sensors. Name each target once.")
        end = None if until is None else to_nanoseconds(until, record.zone)
        return {
            target: _beside(sensor, [other for other in self.sensors.values() if other is not sensor], record, end)
            for target, sensor in self.sensors.items()
        }


def _beside(sensor: SoftSensor, others: list[SoftSensor], record: Record, until: int | None) -> SoftSensor:
    """A new sensor with the same options, changed only where it would read another's target too early."""
    options = sensor.config()
    delays = assign_roles(options, record, until).delays if others else {}
    for other in others:
        channel = record.channel(other.target)
        if channel.name not in delays:
            continue
        filled = len(record.results(channel.name).times) < len(channel.sampled().times)
        if filled and not looks_held(channel.times, channel.values):  # interpolated: each value knows the next result
            if sensor.inputs is not None:
                raise InputError(f"The input {channel.name!r} is interpolated between its results. Read it with --lab.")
            options["exclude_tags"] = [*options["exclude_tags"], channel.name]
        elif other.lab_delay is not None and to_duration(other.lab_delay) > delays[channel.name]:
            options["delays"] = options["delays"] | {channel.name: other.lab_delay}
    return SoftSensor(**options, device="auto" if sensor.automatic else sensor.device)
