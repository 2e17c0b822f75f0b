"""Why did it move? The change of the estimate between two times, as each tag's part and the lab's correction.

The tags' parts are what the sensor of the later time makes of the change in their lag features. The correction is the
rest: how far that sensor's view of the earlier row is from the estimate that was issued for it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.numerics.chunks import spans
from mts_torch.records.clock import Time, describe_time, to_nanoseconds
from mts_torch.sensor.arrivals import Floats, Times
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.estimates import published
from mts_torch.sensor.fallback import fallback
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.progress import Progress
from mts_torch.sensor.replay import Estimator, Replay
from mts_torch.sensor.serving import timelines
from mts_torch.sensor.serving.delivery import Export, deliver
from mts_torch.sensor.serving.playback import play
from mts_torch.sensor.state import SensorState

CORRECTION = "lab correction"
MOST_ROUNDS, PATH_ROWS, BLOCK_VALUES = 32, 1024, 2**21
ROUNDING = 1e-12  # in standard deviations of the target


class Row(NamedTuple):
    """What an estimate was made from.

    Attributes:
        lag_features: Reconciled, (windows, tags), on the scales of `config`.
        lost: How far it fell back on lab results alone.
    """

    config: FittedConfig
    time: int
    lag_features: Floats
    lost: float

    def on_scales_of(self, later: "Row") -> Floats:
        """Its lag features as a sensor that has since taken up tags reads them. A new tag has not moved."""
        if later.config is self.config:
            return self.lag_features
        old, new, features = self.config.statistics, later.config.statistics, later.lag_features.copy()
        for column in np.flatnonzero(np.isfinite(old.scale)).tolist():
            place, readings = new.tags.index(old.tags[column]), self.lag_features[:, column] * old.scale[column]
            features[:, place] = (readings + old.centre[column] - new.centre[place]) / new.scale[place]
        return features


def explain(state: SensorState, export: Export, start: Time, end: Time, progress: Progress) -> pd.Series:
    """The parts of the change in what `predict` gives, from a state that is not used again."""
    times = _rows_at(export.times, start, end, export.zone, "the data", int(export.times[0]), int(export.times[-1]))
    timelines.rejoin(state, int(export.times[0]), export.present)
    trained, (first, last) = state.now, map(int, times)
    rows = {trained: _kept_row(state, trained)} if trained in times else {}  # it may have been issued already

    def watch(mixture: MixtureSnapshot, lag_features: Floats, block: Times, lost: Floats | None) -> None:
        for place in np.flatnonzero((block == first) | (block == last)).tolist():
            time = int(block[place])
            rows[time] = Row(mixture.config, time, lag_features[place], 0.0 if lost is None else lost[place])

    delivery = deliver(state.config, state.labs.columns, export).rows(None, last)
    issued = play(Replay(state, watches=[watch]), delivery, earlier_rows=first < trained, progress=progress)
    if rows[first].config is not state.config and first >= state.inputs.complete_from:
        rows[first] = _kept_row(state, first)  # with the tags that were taken up since
    before, after = (np.concatenate([part.numbers[0, part.times == time] for part in issued])[0] for time in times)
    change = np.diff(published(np.array([before, after]), state.config.limits, None)).item()
    return _parts(state.mixture.snapshot(), rows[first], rows[last], change, in_sample=last < trained)


def explain_recent(state: SensorState, start: Time, end: Time | None, change: float | None) -> pd.Series:
    """The same from the rows that a running sensor keeps. Without `change`, both estimates are worked out anew."""
    inputs, mixture = state.inputs, state.mixture.snapshot()
    kept, zone = inputs.row_times, state.config.zone
    end = pd.Timestamp(state.now, tz=zone) if end is None else end
    times = _rows_at(kept, start, end, zone, "the rows that the sensor keeps", inputs.complete_from, state.now)
    rows = [_kept_row(state, time) for time in times.tolist()]
    counts = np.maximum.accumulate(mixture.labs.known).searchsorted(times, "right").clip(1).tolist()
    earlier, later = (replace(mixture, count=count) for count in counts)
    if change is None:
        before, after = (
            _estimates(own, row, row.lag_features[None]) for own, row in zip((earlier, later), rows, strict=True)
        )
        change = (after - before).item()
    return _parts(later, rows[0], rows[1], change, in_sample=False)


def _rows_at(times: Times, start: Time, end: Time, zone: str | None, what: str, first: int, last: int) -> Times:
    """The times of the rows whose estimates stood at `start` and `end`, which must lie from `first` to `last`."""
    moments = [to_nanoseconds(time, zone) for time in (start, end)]
    if moments[0] > moments[1]:
        raise InputError(f"The start, {start}, is after the end, {end}. Swap the two.")
    for time, moment in zip((start, end), moments, strict=True):
        if not first <= moment <= last:
            span = " to ".join(describe_time(own, zone) for own in (first, last))
            raise InputError(f"{time} is outside {what}, from {span}. Give a time between those.")
    return times[times.searchsorted(moments, "right") - 1]


def _kept_row(state: SensorState, time: int) -> Row:
    mixture, reconciler = Estimator.of(state.mixture.snapshot(), state.inputs.snapshot())
    samples = state.inputs.samples(np.array([time]))
    reconciled = reconciler(samples.lag_features, samples.dead)
    lost = fallback(mixture.contributions, reconciler, samples, reconciled).lost
    return Row(state.config, time, reconciled.lag_features[0], 0.0 if lost is None else lost.item())


def _parts(mixture: MixtureSnapshot, start: Row, end: Row, change: float, *, in_sample: bool) -> pd.Series:
    """Each tag's part is its integral along the straight path between the rows, which is walked as a staircase.

    In each round every tag in turn makes a small part of its move, and is credited with what that does to the
    estimate. So the parts add up exactly and need no derivative. Every other round takes the tags in reverse, which
    shares what two tags do together evenly.
    """
    config, origin = end.config, start.on_scales_of(end)
    moves, parts = end.lag_features - origin, np.zeros(len(config.tags))
    if len(moved := np.flatnonzero(moves.any(0))):
        pairs = int(np.clip(PATH_ROWS // len(moved), 2, MOST_ROUNDS)) // 2
        order = np.tile(np.concatenate([moved, moved[::-1]]), pairs)
        shares = np.vstack([parts, np.cumsum(order[:, None] == np.arange(len(parts)), 0) / (2 * pairs)])
        blocks = (origin + shares[span, None] * moves for span in spans(len(shares), BLOCK_VALUES // moves.size + 1))
        path = np.concatenate([_estimates(mixture, end, block, in_sample=in_sample) for block in blocks])
        np.add.at(parts, order, np.diff(path))
    values = np.append(parts, change - parts.sum())
    values[np.abs(values) < ROUNDING * config.std] = 0
    series = pd.Series(values, pd.Index([*config.tags, CORRECTION], name="cause"), name=config.target)
    return series.sort_values(key=lambda own: -own.abs(), kind="stable")


def _estimates(mixture: MixtureSnapshot, row: Row, lag_features: Floats, *, in_sample: bool = False) -> Floats:
    """In plant units and within the limits, had the row had these lag features."""
    times, lost = np.full(len(lag_features), row.time), np.full(len(lag_features), row.lost) if row.lost else None
    means = mixture.estimate(lag_features, times, lost, in_sample=in_sample)[0]
    return published(means * row.config.std + row.config.mean, row.config.limits, None)
