"""A soft sensor for a service, whose rows must never wait for learning.

A `Stream` tunes and fits anew inside whichever call sets that off. Here rows do neither. A copy learns, in any thread
and for however long, while the original goes on. The copy then takes the rows that it missed, and the original's
place. Its estimates are those of `predict` with the results known at that moment, since what a result teaches does
not depend on the rows after its sample.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Floats, LabResult, Times
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.estimates import Issued, published
from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.sensor.model.health import Health
from mts_torch.sensor.renewal import look_again, look_is_due, take_up
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving import timelines
from mts_torch.sensor.serving.delivery import Delivery, Export, deliver
from mts_torch.sensor.serving.playback import play
from mts_torch.sensor.soft_sensor import SoftSensor


class Row(NamedTuple):
    """`numbers` are estimate, lower and upper; then off_spec, if there is a specification."""

    time: int
    numbers: list[float]
    status: str
    reason: str


class CycledSensor:
    """Times are nanoseconds on the model's clock. One thread at a time may use it."""

    def __init__(self, sensor: SoftSensor) -> None:
        self.sensor, self._state = sensor, sensor.fitted_state()
        self._replay = Replay(self._state, renews=False)
        self._provisional: int | None = None  # the known time of what was learnt since the last `hand_over`

    @property
    def config(self) -> FittedConfig:
        return self._state.config

    @property
    def now(self) -> int:
        return self._state.now

    @property
    def tunings(self) -> int:
        return self._state.mixture.tunings

    @property
    def look_is_due(self) -> bool:
        return look_is_due(self._state)

    @property
    def health(self) -> Health:
        return self._state.health

    def last_row(self) -> Row | None:
        """The estimate for its present, if there is one."""
        return next(iter(self._rows([issued] if (issued := self._replay.as_issued()) else [])), None)

    def held_back(self) -> list[HeldBack]:
        return self._state.labs.held_back()

    def copy(self) -> "CycledSensor":
        self._state.inputs.thin_old_rows()
        return CycledSensor(self.sensor.copy())

    def take_rows(self, tags: Sequence[str], times: Times, values: Floats, *, dated_back: bool, last: int) -> list[Row]:
        """Move on to these rows, and estimate for the `last` so many of those that are new, or at least for one.

        Args:
            values: (rows, tags), as exported. Tags that the sensor does not read are ignored.
            dated_back: The rows are dated as in an export, so delays apply, and old rows may bring late values.
                If not, old rows are ignored.
        """
        state = self._state
        if state.parked:
            timelines.rejoin(state, int(times[0]), int(times[-1]))
            self._follow_owners()
        new = times[times.searchsorted(state.now, "right") :]
        if (resumed := timelines.after_longest_jump(state, new)) is None:
            rows = self._play(tags, times, values, dated_back, new[-max(last, 1) :])
        else:
            before, wanted = times < resumed, new[-max(last, 1) :]
            earlier = np.union1d(wanted[wanted < resumed], new[new < resumed][-1:])
            rows = self._play(tags, times[before], values[before], dated_back, earlier)
            timelines.park(state, resumed)
            rows += self._play(tags, times[~before], values[~before], dated_back, wanted[wanted >= resumed])
        if state.parked:
            timelines.drop_outlived(state)
        return rows

    def look(self) -> list[str]:
        """If it is due, look at all tags on offer and fit anew with those that have started to matter. Returns them."""
        config = self.config
        if (woken := look_again(self._state)) is None:
            return []
        take_up(self._state, woken)
        self._follow_owners()
        return [] if self.config is config else woken.statistics.tags

    def learn(self, sampled: int, value: float, period: int | None) -> tuple[str, float]:
        """Take a result sampled by now. Returns its fate, and the estimate that it was compared with, or NaN."""
        labs = self._state.labs
        if not labs.may_be_new(LabResult(sampled, self.now, value), self.now):
            return "repeat", math.nan
        self._provisional = self.now + 1
        fate = self._replay.learn_ahead(LabResult(sampled, self._provisional, value, period=period))
        expected = labs.table.expected[(labs.table.sampled == sampled) & (labs.table.reading == value)]
        return fate, expected.item(-1) if len(expected) and fate != "repeat" else math.nan

    def withdraw(self, sampled: int, value: float) -> None:
        """Take back a result. It is new if it comes again."""
        self._replay.follow_withdrawals([(sampled, value)], [])

    def hand_over(self, known: int) -> None:
        """Let what it has learnt count as known at this time, which is that of its next new row."""
        if self._provisional is not None:
            self._state.labs.postdate(self._provisional, known)
            self._state.mixture.review_doubts()
            self._provisional = None

    def warm(self) -> None:
        """Do now what would hold up the next row: make room for it, and factorise."""
        inputs = self._state.inputs
        inputs.make_room()
        self._state.mixture.snapshot().estimate(inputs.samples(now := np.array([self.now])).lag_features, now, None)

    def _follow_owners(self) -> None:
        if self._replay.config is not self.config:
            self._replay = Replay(self._state, renews=False)

    def _play(self, tags: Sequence[str], times: Times, values: Floats, dated_back: bool, wanted: Times) -> list[Row]:
        first = 0 if dated_back else times.searchsorted(self.now, "right")
        if first == len(times):
            return []
        delivery = self._delivery(tags, times[first:], values[first:], dated_back, wanted)
        return self._rows(play(self._replay, delivery, earlier_rows=False))

    def _rows(self, parts: list[Issued]) -> list[Row]:
        rows = []
        for issued in parts:
            numbers = published(issued.numbers, self.config.limits, self.sensor.spec).T.tolist()
            verdicts = map(issued.verdicts.__getitem__, issued.codes.tolist())
            columns = zip(issued.times.tolist(), numbers, verdicts, strict=True)
            rows += [Row(time, own, *verdict) for time, own, verdict in columns]
        return sorted(rows)

    def _delivery(self, tags: Sequence[str], times: Times, values: Floats, dated_back: bool, wanted: Times) -> Delivery:
        config, columns = self.config, dict(zip(tags, values.T, strict=True))
        channels = {config.target: Channel(config.target, times[:0], np.empty(0))}
        for name in config.offer.measured:
            settled = config.conventions.tags[name]
            if (column := columns.get(name)) is None:
                channels[name] = Channel(name, times[:0], np.empty(0))
            else:
                channels[name] = Channel(name, times, settled.without_codes(column), filling=settled.filling)
        export = Export(Record(channels), wanted, int(times[-1]), None)
        return deliver(config, self._state.labs.columns, export, as_known=not dated_back)
