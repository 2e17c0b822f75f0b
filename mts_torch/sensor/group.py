"""Several soft sensors on one record."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Self, TypeVar

import pandas as pd

from mts_torch.errors import InputError, PartialFailure, out_of_memory
from mts_torch.records.clock import Time, to_duration, to_nanoseconds
from mts_torch.records.conventions import Conventions
from mts_torch.records.labs.held import looks_held
from mts_torch.records.record import Record
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.sensor.tag_roles import assign_roles, lab_companions

if TYPE_CHECKING:
    from mts_torch.sensor.backtest import Backtest

Item = TypeVar("Item")
Result = TypeVar("Result")


class SensorGroup:
    """Soft sensors for several targets of one plant, fitted and run on one read of its files.

    Each gives what it would on its own, but for this: it may use another's target only once that is known. If some
    targets fail, the others' work is kept, and then a `PartialFailure` is raised that holds it.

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

    @property
    def conventions(self) -> Conventions:
        """How the training data was read, for `mts.read(..., like=group)`."""
        return max(self.sensors.values(), key=lambda sensor: sensor.state.fitted).conventions

    def fit(
        self,
        record: Record,
        until: Time | None = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
    ) -> Self:
        """`SoftSensor.fit` for each."""

        def fit(sensor: SoftSensor) -> SoftSensor:
            return self._unfitted(sensor, record, until).fit(record, until, reference=reference, progress=progress)

        self._check(record, reference)
        fitted, failures = each_target(self.sensors, fit)
        self.sensors = self.sensors | fitted
        _unless_failed(fitted, failures)
        return self

    def predict(self, record: Record, *, progress: Progress = quiet) -> dict[str, pd.DataFrame]:
        """`SoftSensor.predict`, by target."""
        return _unless_failed(*each_target(self.sensors, lambda sensor: sensor.predict(record, progress=progress)))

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

        def run(sensor: SoftSensor) -> "Backtest":
            unfitted = self._unfitted(sensor, record, split)
            return backtest(unfitted, record, split, reference=reference, progress=progress)

        self._check(record, reference)
        results, failures = each_target(self.sensors, run)
        self.sensors = self.sensors | {target: result.sensor for target, result in results.items()}
        return _unless_failed(results, failures)

    def _check(self, record: Record, reference: SoftSensor | None) -> None:
        check_record(record)
        if reference is not None and len(self.sensors) > 1:
            raise InputError("A reference estimates one quantity. Fit its target by itself.")
        names = [channel.name for channel in map(record.get, self.sensors) if channel]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]!r} is the target of two sensors. Name each target once.")

    def _unfitted(self, sensor: SoftSensor, record: Record, until: Time | None) -> SoftSensor:
        others = [other for other in self.sensors.values() if other is not sensor and record.get(other.target)]
        return _beside(sensor, others, record, None if until is None else to_nanoseconds(until, record.zone))


def each_target(
    items: Mapping[str, Item], work: Callable[[Item], Result]
) -> tuple[dict[str, Result], dict[str, Exception]]:
    """The work's result for each item, and the errors of those that failed. If all do, that is an error."""
    results, failures = {}, dict[str, Exception]()
    for name, item in items.items():
        try:
            results[name] = work(item)
        except OSError:  # a full disk is no fault of one target
            raise
        except Exception as error:
            failures[name] = error
    if results:
        return results, failures
    first, *others = failures.values()
    if all(str(error) == str(first) for error in others):
        raise first
    raise InputError(" ".join(map(describe_failure, failures, failures.values()))) from first


def describe_failure(name: str, error: Exception) -> str:
    cause = str(error) if isinstance(error, InputError) else f"{error!r}."
    return f"{name} failed. {'There is not enough memory for it.' if out_of_memory(error) else cause}"


def _unless_failed(results: dict[str, Result], failures: dict[str, Exception]) -> dict[str, Result]:
    if failures:
        message = " ".join(map(describe_failure, failures, failures.values()))
        raise PartialFailure(message, failures, results) from next(iter(failures.values()))
    return results


def _beside(sensor: SoftSensor, others: list[SoftSensor], record: Record, until: int | None) -> SoftSensor:
    """A new sensor with the same options, changed only where it would read another's target too early."""
    options = sensor.arguments()
    device = "auto" if sensor.automatic else sensor.device
    if not others:
        return SoftSensor(**options, device=device)
    if options["lab_columns"] is not None or options["delays"]:  # whatever the answer, they are the lab's
        undecided = lab_companions(record, record.find(sensor.target), until)[1]
        if beside := [name for other in others if (name := record.find(other.target)) in undecided]:
            options["lab_columns"] = [*(options["lab_columns"] or []), *beside]
    roles = assign_roles(options, record, until)
    delays = roles.measured_delays()
    for other in others:
        channel = record.channel(other.target)
        if channel.name not in delays:
            continue
        filled = len(record.results(channel.name).times) < len(channel.sampled().times)
        if filled and not looks_held(channel.times, channel.values):  # interpolated: each value knows the next result
            if sensor.inputs is not None or channel.name in roles.calculations.parts:
                raise InputError(f"The input {channel.name!r} is interpolated between its results. Read it with --lab.")
            options["exclude_tags"] = [*options["exclude_tags"], channel.name]
        elif other.lab_delay is not None and to_duration(other.lab_delay) > delays[channel.name]:
            options["delays"] = options["delays"] | {channel.name: other.lab_delay}
    return SoftSensor(**options, device=device)
