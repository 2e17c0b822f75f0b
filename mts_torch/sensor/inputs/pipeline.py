"""The owner of all that a sensor remembers of its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from mts_torch.numerics.module import Device
from mts_torch.numerics.packing import pack, unpack
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, Rows, Times, known_after, row_pieces
from mts_torch.sensor.inputs.calculated import Calculations, PartMemory
from mts_torch.sensor.inputs.carrying import carry
from mts_torch.sensor.inputs.checked import CheckedConditions
from mts_torch.sensor.inputs.faults import FaultDetector, fit_detector
from mts_torch.sensor.inputs.imputation import TagImputer, fit_imputer
from mts_torch.sensor.inputs.lag_basis import STEPS_PER_STD, LagBasis
from mts_torch.sensor.inputs.lag_buffer import LagBuffer
from mts_torch.sensor.inputs.offer import TagOffer
from mts_torch.sensor.inputs.offer_history import Mark, OfferHistory, OfferRecorder
from mts_torch.sensor.inputs.recent_rows import STRETCH_ROWS, RecentRows
from mts_torch.sensor.inputs.reconciler import InputReconciler, InputSnapshot, Reconciled
from mts_torch.sensor.inputs.screen import BRIDGED, RUNNING, InputScreen, Screened, ScreenMemory
from mts_torch.sensor.inputs.statistics import FOREVER, TagStatistics
from mts_torch.sensor.sharing import shared
from mts_torch.validation.validator import SensorValidator

VALIDATED_ROWS = 1000


class Samples(NamedTuple):
    """The inputs at some sample times.

    Attributes:
        logged: Whether there is a row at or before the time. If not, the rest means nothing.
        phase: As in `Screened`.
    """

    lag_features: Floats
    dead: Flags
    logged: Flags
    phase: Rows


class _Push(NamedTuple):
    """Rows, and what it takes to go back to before them."""

    times: Times
    raw: Floats
    now: int
    screen: ScreenMemory
    mark: Mark


@dataclass
class _InputState:
    """Ranges are in standard deviations. The imputer and the detector are None if too few tags check each other."""

    now: int = saved("now")
    screen: ScreenMemory = saved("screen")
    buffer: LagBuffer = saved("screened_rows")
    recent: RecentRows = saved("raw_rows")
    waiting: dict[str, Arrivals] = saved("delayed_values")
    low: Floats = saved("known_low")
    high: Floats = saved("known_high")
    checked: CheckedConditions = saved("checked")
    imputer: TagImputer | None = saved("imputer", default=None)
    detector: FaultDetector | None = saved("fault_detector", default=None)
    offered: OfferHistory | None = saved("offered_tags", default=None)
    parts: PartMemory | None = saved("calculated_from", default=None)


@shared()
def _fault_checks(
    grid: Floats, lags: Times, results: int, seed: int, device: Device
) -> tuple[SensorValidator | None, FaultDetector | None]:
    validator = SensorValidator(steps=0, regions=1, rows=VALIDATED_ROWS, seed=seed, device=device)
    detector = fit_detector(validator, grid, lags, results)
    return None if detector is None else validator, detector


class InputPipeline(nn.Module):
    """Screens raw rows, keeps them as lag features, and follows each tag's known range and faults.

    It is causal, and one row at a time gives what a batch does.

    Args:
        settling: How long a restart lasts.
        horizon: For how long a row's lag features must stay at hand.
        offer: The columns of the raw rows. Without it they are the watched tags, and no other is kept.
    """

    _snapshot: InputSnapshot | None
    _recorder: OfferRecorder | None

    def __init__(
        self,
        statistics: TagStatistics,
        basis: LagBasis,
        settling: int,
        horizon: int,
        device: Device,
        offer: TagOffer | None = None,
    ) -> None:
        super().__init__()
        self._statistics, self._settling, self._device, self._offer = statistics, settling, device, offer
        low, high = ((edge - statistics.centre) / statistics.scale for edge in (statistics.low, statistics.high))
        buffer = LagBuffer.empty(basis, horizon + basis.span, len(statistics.tags))
        checked = CheckedConditions(low, high, np.zeros_like(low))
        self._take(_InputState(-FOREVER, ScreenMemory.empty(statistics), buffer, RecentRows(), {}, low, high, checked))
        self._shifts = shifts if (shifts := basis.shifts(statistics.tags)).any() else None
        self.validator: SensorValidator | None = None

    @property
    def now(self) -> int:
        """Everything known up to this time has been taken in."""
        return self._memory.now

    @property
    def complete_from(self) -> int:
        """The time from which the kept rows have all the past that their lag features need."""
        times, basis = self._memory.buffer.times, self._memory.buffer.basis
        return int(times[0]) + (basis.span if times[0] > basis.origin else 0)

    @property
    def row_times(self) -> Times:
        """Of the kept rows."""
        return self._memory.buffer.times

    def blank(self) -> "InputPipeline":
        """One for the same tags that has seen no row."""
        return InputPipeline(self._statistics, self._memory.buffer.basis, self._settling, 0, self._device, self._offer)

    def push(self, times: Times, raw: Floats) -> tuple[Screened, Rows]:
        """Take in rows. Returns them as screened, and their places, which hold until the next push.

        Args:
            times: Increasing, and none before `now`.
            raw: (rows, tags on offer), NaN where a tag has no new reading.
        """
        memory = self._memory
        if self._recorder is None:
            return self._push_watched(times, raw)
        self._last_push = _Push(times, raw, memory.now, copy(memory.screen), self._recorder.mark())
        self._recorder.add(times, raw)
        return self._push_watched(times, raw[:, self._columns])

    def _push_watched(self, times: Times, raw: Floats) -> tuple[Screened, Rows]:
        memory = self._memory
        memory.recent.add(memory.screen, times, raw)
        rows, memory.now = self._screen(times, raw), max(memory.now, int(times[-1]))
        return rows, memory.buffer.append(rows) + np.arange(len(times))

    def thin_old_rows(self) -> None:
        """See `LagBuffer.thin`."""
        self._memory.buffer.thin()

    def make_room(self) -> None:
        """For the next rows, which a copy or a loaded pipeline lacks."""
        self._memory.buffer.reserve(1)

    def wait_until(self, time: int) -> None:
        """Move on without a row."""
        self._memory.now = time

    def due(self, inputs: Mapping[str, Arrivals], end: int) -> dict[str, Arrivals]:
        """The values that become known after `now` and by `end`, with those kept earlier. Later ones are kept."""
        memory, later, tags = self._memory, {}, (self._offer or self._statistics).tags
        for tag in tags if self._offer is None else self._offer.measured:
            given = inputs.get(tag, Arrivals.none()).between(memory.now + 1, None)
            later[tag] = memory.waiting[tag].merged(given) if tag in memory.waiting else given
        memory.waiting = known_after(later, end)
        due = {tag: channel.between(memory.now + 1, end) for tag, channel in later.items()}
        due |= self._calculations.arrivals(due, memory.parts)
        return {tag: due[tag] for tag in tags}

    def calculate(self, time: int, readings: Floats) -> Floats:
        """The calculated inputs of a live row, (1, inputs), from the readings of their parts."""
        assert self._memory.parts is not None
        return self._calculations.on_rows(self._memory.parts, np.array([time]), readings)

    def follow_parts(self, inputs: Mapping[str, Arrivals]) -> None:
        """Note the latest readings up to `now` that calculated inputs are made from."""
        if self._memory.parts is not None:
            self._calculations.catch_up(self._memory.parts, inputs, self.now)

    def delayed_rows(self, end: int) -> Iterator[tuple[Times, Floats, Flags]]:
        """The kept values that become known by `end`, as rows to push."""
        return row_pieces(self.due({}, end), np.empty(0, np.int64)) if self._memory.waiting else iter(())

    def fill_in(self, measured: Mapping[str, Arrivals]) -> None:
        """Put values that the latest rows lacked in their places, for the estimates and results to come."""
        memory = self._memory
        past = {tag: channel.between(None, memory.now) for tag, channel in measured.items()}
        if not any(len(channel.times) for channel in past.values()):
            return
        self.follow_parts(past)
        past |= self._calculations.in_hindsight(past)
        inputs = [past[tag] for tag in (self._offer or self._statistics).tags]
        if self._recorder is not None:
            self._recorder.fill_in(inputs)
            inputs = [inputs[column] for column in self._columns]
        if (found := memory.recent.take_back(inputs, self._statistics.period)) is not None:
            undone, times, raw = found
            memory.buffer.drop_last(undone.rows)
            memory.screen = copy(undone.screen)
            self._take(memory)
            for start in range(0, len(times), STRETCH_ROWS):
                self._push_watched(times[start:][:STRETCH_ROWS], raw[start:][:STRETCH_ROWS])

    def places(self, times: Times) -> Rows:
        """Of the latest row at each time; -1 if there is none."""
        return self._memory.buffer.times.searchsorted(times, "right") - 1

    def lag_features(self, places: Rows) -> Floats:
        """(rows, windows, tags), in standard deviations."""
        return self._memory.buffer.lag_features(places, self._shifts)

    def unsettled(self, places: Rows, rows: Screened) -> Floats | None:
        """The share of each tag's contribution that is in doubt because it is back after an outage, (rows, tags).

        Its windows still hold the reading from before. None if no tag is in that state.
        """
        buffer, imputer = self._memory.buffer, self._memory.imputer
        if imputer is None or (moves := buffer.moved_while_dead(places, self._shifts)) is None:
            return None
        return (moves * imputer.profiles).sum(1) ** 2 * (~rows.dead & (rows.phase == RUNNING)[:, None])

    def acting(self, rows: Screened, places: Rows) -> Screened:
        """The rows with the readings that act on the target now: of a tag with a dead time, the earlier ones.

        Their phase stays, since a shutdown shows at once.
        """
        if (shifts := self._shifts) is None:
            return rows
        buffer, late, dead = self._memory.buffer, shifts > 0, self._dead(places)
        values = np.take_along_axis(buffer.values, buffer.sources(places, shifts), 0) / STEPS_PER_STD
        earlier = {"values": values, "missing": dead, "dead": dead}
        return replace(rows, **{name: np.where(late, own, getattr(rows, name)) for name, own in earlier.items()})

    def _dead(self, places: Rows) -> Flags:
        """Which tags are dead on these rows. One with a dead time is so if it was then, or had no row."""
        buffer, shifts = self._memory.buffer, self._shifts
        if shifts is None:
            return buffer.dead[places]
        sources, period = buffer.sources(places, shifts), buffer.basis.period
        age = buffer.times[places, None] - shifts * period - buffer.times[sources]
        lacking = (age < -period) | (age > self._statistics.stale) | (buffer.phase[sources] == BRIDGED)
        return np.take_along_axis(buffer.dead, sources, 0) | (lacking & (shifts > 0))

    def samples(self, times: Times) -> Samples:
        buffer, places = self._memory.buffer, self.places(times)
        dead = self._dead(places) | ((times - buffer.times[places])[:, None] > self._statistics.stale)
        dead |= (buffer.phase[places] == BRIDGED)[:, None]
        return Samples(self.lag_features(np.maximum(places, 0)), dead, places >= 0, buffer.phase[places].astype(int))

    def sound_lag_features(self, needed: Flags, most: int) -> Floats:
        """Those of up to `most` of the kept rows on which the unit ran and the `needed` tags were alive."""
        buffer = self._memory.buffer
        whole = buffer.times >= buffer.times[0] + buffer.basis.rows * buffer.basis.period
        places = np.flatnonzero(whole & (buffer.phase == RUNNING))
        places = places[~self._dead(places)[:, needed].any(1)]
        return self.lag_features(places[:: len(places) // most + 1])

    def snapshot(self) -> InputSnapshot:
        """What reconciles rows until the next lab result."""
        if self._snapshot is None:
            memory = self._memory
            faults = np.empty(0) if memory.detector is None else memory.detector.standing()
            parts = (memory.imputer, memory.detector, self.validator, memory.checked)
            self._snapshot = InputSnapshot(self._screen.limits, *parts, memory.low, memory.high, faults)
        return self._snapshot

    def follow_result(self, reconciler: InputReconciler, row: Reconciled, odds: float) -> Reconciled:
        """Follow the plant to the row of a lab result, and return that row with only the faults that stand.

        Args:
            odds: The result's log odds for the row's faults; 0 if it has none.
        """
        detector, faults = self._memory.detector, row.faults
        if detector is None or self.validator is None:
            return row
        if faults is not None:
            faults = detector.weigh(faults, odds)
            corrected = reconciler.bounded(row.readings - detector.corrections(faults))
            row = row._replace(lag_features=corrected, faults=faults)
        detector.follow(self.validator, row.readings, faults, reconciler.thresholds)
        self._snapshot = None
        return row

    def start_checks(self, readings: Floats) -> None:
        """Count as known only the conditions of these readings, (results, tags), at a fit's believed results."""
        memory = self._memory
        memory.checked, self._snapshot = CheckedConditions.of_training(readings, memory.low, memory.high), None

    def note_check(self, readings: Floats, faults: Floats | None, agreed: Flags) -> None:
        """See `CheckedConditions.after`. `faults` are from `InputReconciler.named_faults`, for the result's row."""
        sizes = np.zeros(len(agreed)) if faults is None else faults[0]
        self._memory.checked, self._snapshot = self._memory.checked.after(readings, sizes, agreed), None

    def widen_ranges(self, readings: Floats, tags: Flags) -> None:
        """Take these tags' readings beside a lab result, (rows, tags), into the ranges that bound them."""
        memory, values = self._memory, np.where(tags, readings, 0)
        memory.low, memory.high = np.minimum(memory.low, values.min(0)), np.maximum(memory.high, values.max(0))
        self._snapshot = None

    def fit_cross_checks(self, grid: Floats, slopes: Floats, contributions: Floats, results: int, seed: int) -> None:
        """Learn how the tags fill in for each other and vouch for each other.

        Args:
            grid: Lag features in time order, over the span of so many lab `results`.
            slopes, contributions: How the estimate depends on each lag feature, and on each tag.
        """
        memory = self._memory
        memory.imputer, self._snapshot = fit_imputer(grid, slopes, contributions), None
        self.validator, memory.detector = _fault_checks(grid, memory.buffer.basis.lags, results, seed, self._device)

    # The tags on offer

    def take_offer(self, offer: TagOffer, inputs: Sequence[Arrivals], sampled: Times, composite: int) -> None:
        """Begin to keep these tags, from their training channels and the stored results' sample times."""
        self._offer = offer
        self._take(self._memory)
        self.offered.start(inputs, self._memory.buffer.times, sampled, composite)

    @property
    def offered(self) -> OfferRecorder:
        """The lag features of every tag on offer, watched or not."""
        assert self._recorder is not None
        return self._recorder

    def watching(self, statistics: TagStatistics, woken: list[int], rows: int | None) -> "InputPipeline":
        """One for more tags, without cross-checks. They share the offer's history, so only one may go on.

        Args:
            woken: The columns of `statistics` that are new or described anew. Their past comes from that history.
            rows: How many rows of the last push it has taken in; None for all.
        """
        memory, recorder = self._memory, self.offered
        if rows is not None:
            times, raw, memory.now, memory.screen, mark = self._last_push
            memory.buffer.drop_last(len(times))
            recorder.go_back(mark)
            self._take(memory)
            self.push(times[:rows], raw[:rows])
        buffer, own = memory.buffer, statistics.subset(woken)
        twin = InputPipeline(statistics, buffer.basis, self._settling, 0, self._device, self._offer)
        new, readings = twin._memory, recorder.readings(buffer.times, own.tags)
        held = carry(readings, ~np.isnan(readings), own.centre[None]).clip(own.low, own.high)
        new.buffer = buffer.with_columns(woken, (held - own.centre) / own.scale, np.isnan(readings))
        new.screen = memory.screen.with_columns(woken, held[-1], memory.now)
        kept = np.setdiff1d(np.arange(len(memory.low)), woken)
        new.low[kept], new.high[kept] = memory.low[kept], memory.high[kept]
        twin._take(replace(new, now=memory.now, waiting=memory.waiting, offered=memory.offered, parts=memory.parts))
        return twin

    def latest_rows(self, most: int) -> tuple[int, Floats, Flags]:
        """The start of the offer's reach; then the lag features and dead tags of up to `most` running rows since."""
        buffer = self._memory.buffer
        start = int(buffer.times[-1]) - min(self.offered.offer.reach, buffer.keep - buffer.basis.span)
        places = np.flatnonzero((buffer.times >= start) & (buffer.phase == RUNNING) & ~buffer.dead.all(1))
        places = places[:: len(places) // most + 1]
        return start, self.lag_features(places), self._dead(places)

    def get_extra_state(self) -> dict[str, Any]:
        if self._recorder is not None:
            self._recorder.trim()
        self._memory.buffer.trim()
        self._memory.recent.join()
        return {**pack(self._memory), "validator": None if self.validator is None else self.validator.config()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._take(unpack(_InputState, state))
        options = state["validator"]
        self.validator = None if options is None else SensorValidator(**options, device=self._device)

    def _take(self, memory: _InputState) -> None:
        self._memory, self._screen = memory, InputScreen(self._statistics, memory.screen, self._settling)
        self._snapshot, self._recorder, basis = None, None, memory.buffer.basis
        self._calculations = Calculations() if self._offer is None else self._offer.calculations
        if self._calculations.parts:
            memory.parts = memory.parts or PartMemory.empty(len(self._calculations.parts))
        if self._offer is not None:
            memory.offered = memory.offered or OfferHistory.empty(self._offer, basis)
            self._recorder = OfferRecorder(self._offer, basis, memory.offered)
            self._columns = np.array(self._offer.columns(self._statistics.tags), np.intp)
