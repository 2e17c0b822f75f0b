"""Several soft sensors on one record."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

import pandas as pd
import torch

from mts_torch.errors import InputError, PartialFailure, out_of_memory
from mts_torch.records.clock import Time, to_duration, to_nanoseconds
from mts_torch.records.conventions import Conventions
from mts_torch.records.labs.held import looks_held
from mts_torch.records.record import Record
from mts_torch.sensor.progress import MeanProgress, Progress, quiet
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.sensor.tag_roles import assign_roles, lab_companions
from mts_torch.training.stages import Plan

if TYPE_CHECKING:
    from mts_torch.sensor.backtest import Backtest
    from mts_torch.sensor.group_fit import SensorFit

Item = TypeVar("Item")
Result = TypeVar("Result")
Until = Time | Mapping[str, Time | None] | None


class SensorGroup:
    """Soft sensors for several targets of one plant, fitted side by side and run on one read of its files.

    Each gives what it would on its own, up to rounding, but for this: it may use another's target only once that is
    known. If some targets fail, the others' work is kept, and then a `PartialFailure` is raised that holds it.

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

    def config(self) -> dict[str, Any]:
        """Each sensor's arguments, as JSON."""
        return {"sensors": [sensor.config() for sensor in self.sensors.values()]}

    def fit(
        self,
        record: Record,
        until: Until = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
    ) -> Self:
        """`SoftSensor.fit` for each. `until` may be a dict by target."""
        fitted, failures = self._fitted(self.fits(record, until, reference=reference, progress=progress))
        self.sensors = self.sensors | fitted
        self._unless_failed(fitted, failures)
        return self

    def fits(
        self,
        record: Record,
        until: Until = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
        device: torch.device | None = None,
    ) -> dict[str, "SensorFit"]:
        """Each target's part of `fit`, not yet begun. With `device`, that takes the place of the sensors' own."""
        from mts_torch.sensor.group_fit import SensorFit, network_count, rough_cost

        self._check(record, reference)
        ends = until if isinstance(until, Mapping) else dict.fromkeys(self.sensors, until)
        if unmatched := [target for target in (*ends, *self.sensors) if (target in ends) != (target in self.sensors)]:
            raise InputError(f"The keys of until and the targets differ in {unmatched[0]!r}. Give a time for each.")
        present = [sensor for sensor in self.sensors.values() if record.get(sensor.target)]
        mean = MeanProgress(progress, len(self.sensors))

        def plan(sensor: SoftSensor) -> Plan[SoftSensor]:
            others, end = [other for other in present if other is not sensor], ends[sensor.target]
            options = _beside(sensor, others, record, None if end is None else to_nanoseconds(end, record.zone))
            new = SoftSensor(**options, device=device or ("auto" if sensor.automatic else sensor.device))
            yield from new.stages(record, end, reference=reference, progress=partial(mean.report, sensor.target))
            return new

        return {
            target: SensorFit(partial(plan, own), device or own.device, rough_cost(own, record), network_count(own) > 0)
            for target, own in self.sensors.items()
        }

    def predict(self, record: Record, *, progress: Progress = quiet) -> dict[str, pd.DataFrame]:
        """`SoftSensor.predict`, by target."""
        return self._unless_failed(*_each(self.sensors, lambda sensor: sensor.predict(record, progress=progress)))

    def backtest(
        self,
        record: Record,
        split: Time | None = None,
        *,
        reference: SoftSensor | None = None,
        progress: Progress = quiet,
    ) -> dict[str, "Backtest"]:
        """`mts.backtest`, by target."""
        from mts_torch.sensor.backtest import checked_split, replayed

        self._check(record, reference)
        splits, refused = _each(self.sensors, lambda sensor: checked_split(sensor, record, split))
        fits = self.fits(record, dict.fromkeys(refused) | splits, reference=reference, progress=progress)
        fitted, unfitted = self._fitted({target: fits[target] for target in splits})
        results, failures = _each(fitted, lambda sensor: replayed(sensor, record, splits[sensor.target], progress))
        self.sensors = self.sensors | {target: result.sensor for target, result in results.items()}
        return self._unless_failed(results, refused | unfitted | failures)

    @staticmethod
    def _fitted(fits: Mapping[str, "SensorFit"]) -> tuple[dict[str, SoftSensor], dict[str, Exception]]:
        from mts_torch.sensor.group_fit import GroupFit
        from mts_torch.training.trainer import run_stage_quietly

        outcomes: dict[str, Any] = dict.fromkeys(fits)
        if fits:
            run_stage_quietly(GroupFit(fits, outcomes.update), next(iter(fits.values())).device)
        failures = {target: own for target, own in outcomes.items() if isinstance(own, Exception)}
        return {target: own for target, own in outcomes.items() if target not in failures}, failures

    def _check(self, record: Record, reference: SoftSensor | None) -> None:
        check_record(record)
        if reference is not None and len(self.sensors) > 1:
            raise InputError("A reference estimates one quantity. Fit its target by itself.")
        names = [channel.name for channel in map(record.get, self.sensors) if channel]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]!r} is the target of two sensors. Name each target once.")

    def _unless_failed(self, results: dict[str, Result], failures: dict[str, Exception]) -> dict[str, Result]:
        failures = {target: failures[target] for target in self.sensors if target in failures}
        if not results:
            raise_all_failed(failures)
        if failures:
            message = " ".join(map(describe_failure, failures, failures.values()))
            raise PartialFailure(message, failures, results) from next(iter(failures.values()))
        return results


def each_target(
    items: Mapping[str, Item], work: Callable[[Item], Result]
) -> tuple[dict[str, Result], dict[str, Exception]]:
    """The work's result for each item, and the errors of those that failed. If all do, that is an error."""
    results, failures = _each(items, work)
    if not results:
        raise_all_failed(failures)
    return results, failures


def raise_all_failed(failures: Mapping[str, Exception]) -> NoReturn:
    """The one error that they all had, or else one that tells of each."""
    first, *others = failures.values()
    if all(str(error) == str(first) for error in others):
        raise first
    raise InputError(" ".join(map(describe_failure, failures, failures.values()))) from first


def describe_failure(name: str, error: Exception) -> str:
    return f"{name} failed. {cause_of(error)}"


def cause_of(error: Exception) -> str:
    if out_of_memory(error):
        return "There is not enough memory for it."
    return str(error) if isinstance(error, InputError) else f"{error!r}."


def _each(items: Mapping[str, Item], work: Callable[[Item], Result]) -> tuple[dict[str, Result], dict[str, Exception]]:
    results, failures = {}, dict[str, Exception]()
    for name, item in items.items():
        try:
            results[name] = work(item)
        except OSError:  # a full disk is no fault of one target
            raise
        except Exception as error:
            failures[name] = error
    return results, failures


def _beside(sensor: SoftSensor, others: list[SoftSensor], record: Record, until: int | None) -> dict[str, Any]:
    """The sensor's arguments, changed only where it would read another's target too early."""
    options = sensor.arguments()
    if not others:
        return options
    if options["lab_columns"] is not None or options["delays"]:  # whatever the answer, they are the lab's
        undecided = lab_companions(record, record.find(sensor.target), until)[1]
        if beside := [name for other in others if (name := record.find(other.target)) in undecided]:
            options["lab_columns"] = [*(options["lab_columns"] or []), *beside]
    named_only = sensor.inputs is not None and not sensor.calculated and sensor.running is None
    if named_only and {record.find(other.target) for other in others}.isdisjoint(record.select(sensor.inputs or ())):
        return options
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
    return options
