"""A soft sensor in live use."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.numerics.module import FittedModule
from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.records.clock import Duration, Time, describe_time, to_duration, to_nanoseconds
from mts_torch.records.conventions import Conventions
from mts_torch.records.record import Record
from mts_torch.sensor import attribution
from mts_torch.sensor.arrivals import Floats, LabResult
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.estimates import published
from mts_torch.sensor.labs.held_back import held_back_table
from mts_torch.sensor.model.health import Health
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving import exports, timelines
from mts_torch.sensor.state import SensorState

if TYPE_CHECKING:
    from mts_torch.sensor.soft_sensor import SoftSensor


class Estimate(NamedTuple):
    """One row of `SoftSensor.predict`."""

    time: Time
    estimate: float
    lower: float
    upper: float
    status: str
    reason: str


class SpecifiedEstimate(NamedTuple):
    """The same for a sensor with specification limits."""

    time: Time
    estimate: float
    lower: float
    upper: float
    status: str
    reason: str
    off_spec: float


class _Prepared(NamedTuple):
    """What a stream keeps between calls, for speed.

    Attributes:
        replay: Its estimator serves until the next result.
        columns: Each measured tag's: those on offer first, and a last one for all that the sensor does not read.
    """

    replay: Replay
    columns: dict[str, int]


class Stream(FittedModule):
    """Takes rows of tags and lab results as they come. Get one from `SoftSensor.stream`; `mts.save` keeps it whole.

    A call that raises an InputError changes nothing.

    Attributes:
        sensor: The sensor as it stands after the last call.
        receipt: What the last `feed` did to it.
    """

    def __init__(self, sensor: "SoftSensor") -> None:
        super().__init__(sensor.device)
        self.sensor = sensor
        self.receipt: exports.Receipt | None = None
        self._kept: _Prepared | None = None

    def config(self) -> dict[str, Any]:
        return self.sensor.config()

    @property
    def conventions(self) -> Conventions:
        return self.sensor.conventions

    @property
    def health(self) -> Health:
        """The running error beside that of the fit, and whether the sensor has degraded."""
        return self.sensor.fitted_state().health

    def step(self, time: Time, values: Mapping[str, Any]) -> Estimate | SpecifiedEstimate:
        """Take the readings that have become known by `time`, and estimate.

        Args:
            values: By tag. Leave out a tag that has no new reading, or give None or NaN.
        """
        state = self.sensor.fitted_state()
        moment, raw = to_nanoseconds(time, state.config.zone), self._row(state, values)
        if state.parked:
            timelines.rejoin(state, moment, moment)
        if moment < state.now:
            now = describe_time(state.now, state.config.zone)
            raise InputError(f"The step at {time} goes back in time: the sensor is at {now}. Give steps in order.")
        if moment - state.now > timelines.shortest_jump(state.config):
            timelines.park(state, moment)
        replay = self._prepared(state).replay
        for piece in state.inputs.delayed_rows(moment):
            replay.advance(*piece)
        (issued,) = replay.advance(np.array([moment]), self._offered(state, moment, raw))
        if state.parked:
            timelines.drop_outlived(state)
        numbers = published(issued.numbers, state.config.limits, self.sensor.spec)
        estimate, lower, upper, *off_spec = numbers[:, 0].tolist()
        row = Estimate(time, estimate, lower, upper, *issued.verdicts[issued.codes[0]])
        return SpecifiedEstimate(*row, *off_spec) if off_spec else row

    @numpy_on_one_thread()
    def lab(
        self,
        sampled_at: Time,
        value: float,
        known_at: Time | None = None,
        replaces: bool = False,
        *,
        composite: Duration | None = None,
    ) -> str:
        """Take a lab result. Another value for the same sample time is a replicate, unless it is a correction.

        Args:
            known_at: When it was reported; by default the last step. A later time than that of the earlier results
                for this sample makes it a correction. If it is after the last step, the result waits until then.
            replaces: It corrects the earlier results for this sample.
            composite: It is the mean over this long up to `sampled_at`; 0 for a grab sample. By default as in the fit.

        Returns:
            "learnt", "waiting", "repeat", or "held back: " and the reason.
        """
        state = self.sensor.fitted_state()
        sampled, number = to_nanoseconds(sampled_at, state.config.zone), _number(state.config.target, value)
        if not math.isfinite(number):
            raise InputError(f"The lab result for {sampled_at} is {value!r}. Give a finite number.")
        known = max(state.now, sampled) if known_at is None else to_nanoseconds(known_at, state.config.zone)
        if known < sampled:
            raise InputError(f"A result sampled at {sampled_at} cannot be known at {known_at}. Check both times.")
        period = None if composite is None else to_duration(composite)
        result = LabResult(sampled, known, number, known_at is not None, bool(replaces), period)
        (fate,) = self._prepared(state).replay.offer([result])
        return "learnt" if fate in ("replicate", "correction") else fate

    def withdraw(self, sampled_at: Time, value: float | None = None) -> None:
        """Take back the lab results for a sample time, or the one with this value. They are not learnt again."""
        state = self.sensor.fitted_state()
        number = None if value is None else _number(state.config.target, value)
        self._prepared(state).replay.withdraw([(to_nanoseconds(sampled_at, state.config.zone), number)])

    def held_back(self) -> pd.DataFrame:
        """The lab results that are not learnt, by sample time: value, expected and reason."""
        state = self.sensor.fitted_state()
        return held_back_table(state.labs.held_back(), state.config.zone)

    @numpy_on_one_thread()
    def feed(self, record: Record, *, withdraw: Iterable[Time] = (), progress: Progress = quiet) -> pd.DataFrame:
        """What `SoftSensor.predict` gives, but the stream moves on to the record's last values. Records may overlap.

        Args:
            withdraw: The sample times of results to take back first, whether learnt or in this record.
        """
        state = self.sensor.fitted_state()
        export = exports.checked_export(state, record)
        times = [to_nanoseconds(time, state.config.zone) for time in withdraw]
        estimates, self.receipt = exports.feed(state, export, times, self.sensor.spec, progress)
        return estimates

    def predict(self, record: Record, *, progress: Progress = quiet) -> pd.DataFrame:
        """What `feed` gives, without moving on."""
        return self.sensor.predict(record, progress=progress)

    def explain_recent(self, start: Time, end: Time | None = None, *, change: float | None = None) -> pd.Series:
        """What `SoftSensor.explain` gives, from the rows that the stream keeps and with no replay.

        Args:
            end: By default the last step.
            change: That of the estimates as they were issued, for the parts to add up to. Without it both are
                worked out again, by today's members from the results that were known then.
        """
        return attribution.explain_recent(self.sensor.fitted_state(), start, end, change)

    def _prepared(self, state: SensorState) -> _Prepared:
        """It is made anew for another state or config, as after loading."""
        kept = self._kept
        if kept is None or kept.replay.state is not state or kept.replay.config is not state.config:
            kept = self._kept = _Prepared(Replay(state), _columns(state.config))
        return kept

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": None}

    def _offered(self, state: SensorState, moment: int, row: Floats) -> Floats:
        """The row's tags on offer, with the calculated ones filled in."""
        offer = state.config.offer
        if offer.calculations.inputs:
            columns = self._prepared(state).columns
            values = state.inputs.calculate(moment, row[:, [columns[tag] for tag in offer.calculations.parts]])
            for name, value in zip(offer.calculations.by_name, values[0], strict=True):
                if name in offer.tags:
                    row[0, offer.tags.index(name)] = value
        return row[:, : len(offer.tags)].copy()

    def _row(self, state: SensorState, values: Mapping[str, Any]) -> Floats:
        config, columns = state.config, self._prepared(state).columns
        if not hasattr(values, "items"):
            raise InputError(f"The readings are a {type(values).__name__}. Give a mapping from tag to value.")
        row = [math.nan] * (len(config.offer.tags) + len(config.calculations.parts) + 1)
        if not math.isnan(_number(config.target, values.get(config.target))):
            raise InputError(f"{config.target!r} is the target. Give its results to lab(), with their sample times.")
        for tag, value in values.items():
            if (column := columns.get(tag)) is not None:
                row[column] = value if type(value) is float else _number(tag, value)
            elif states := [name for name in columns if name.startswith(f"{tag}=")]:
                for name in states if isinstance(value, str) else []:
                    row[columns[name]] = float(name.casefold() == f"{tag}={value.strip()}".casefold())
            else:
                known = "calculates the" if tag in self.sensor.calculated else "knows no"
                raise InputError(f"The sensor {known} tag {tag!r}. It reads {', '.join(map(repr, config.measured))}.")
        return np.array([row[:-1]])


def _columns(config: FittedConfig) -> dict[str, int]:
    offer = config.offer
    columns = {tag: column for column, tag in enumerate(dict.fromkeys([*offer.tags, *offer.measured]))}
    return {tag: columns.get(tag, -1) for tag in config.conventions.tags}


def _number(tag: str, value: Any) -> float:
    try:
        return math.nan if value is None or value is pd.NA else float(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The value of {tag!r} is {value!r}. Give a number, or None if there is none.") from error
