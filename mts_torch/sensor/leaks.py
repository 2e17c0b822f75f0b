"""Tags that are computed from the lab's results and dated back to the sample times, such as a bias update or a yield.

A plant does not know when its lab takes a sample. So a real measurement, however well it tells the result, moves no
more at sample times than between them. A leak does, and by what the lab is about to report.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Rows, Times, between
from mts_torch.sensor.sharing import FOR_EACH_TAG, shared

STEP, BEND = 1, 2  # the order of the difference that shows a held result, and an interpolated one
FEWEST_SAMPLES, MOST_SAMPLES = 8, 400
MOST_ROWS = 128  # from one sample to the next; a finer clock is thinned
ROWS_OFF = 2  # how far from its sample time a result may be stamped
GAP_ROWS = 3  # a long gap is more rows than this, and more than this part of the time between samples
SURE, LIKELY = 4.0, 2.5  # standard errors
MOSTLY = 0.7  # of the variance that a tag has only at sample times
USUAL = 0.95  # the quantile beyond which a move, a gap or a lateness is an exception


@dataclass(frozen=True)
class Leak:
    """A tag that shows lab results before they are reported.

    Attributes:
        lead: How long before its sample time a result starts to show.
        delay: How late the tag is taken to be known: the lead and the lab's own delay.
    """

    tag: str = saved("tag")
    lead: int = saved("lead")
    delay: int = saved("delay")


class _Shape(NamedTuple):
    """A step or a bend: the difference of that `order` between the means of blocks of `width` rows."""

    order: int
    width: int

    @property
    def length(self) -> int:
        return (self.order + 1) * self.width

    def sizes(self, sums: Floats, rows: Rows) -> Floats:
        """Its size about each of the rows, from a series' running sums."""
        edges = [sums.take(rows + (k * self.width - self.length // 2), mode="clip") for k in range(self.order + 2)]
        return np.diff(edges, self.order + 1, axis=0)[0]

    def block(self, sums: Floats, start: Rows) -> Floats:
        return sums.take(start + self.width, mode="clip") - sums.take(start, mode="clip")


class _Fit(NamedTuple):
    """How a tag's steps or bends follow the lab's.

    Attributes:
        certainty: That they do, in standard errors.
        unexplained: The share of their variance that is left.
        keeps_news: The tag tells the result afterwards too. One that is reset at a batch's end does not.
    """

    certainty: float
    unexplained: float
    keeps_news: bool


def find_leaks(channels: Sequence[Channel], times: Times, results: list[LabResult], until: int | None) -> list[Leak]:
    """The leaks among some channels, judged by what was known at `until`.

    Args:
        times: Of the tags' rows.
        results: In the order in which they became known.
    """
    times = times[between(times, None, until)]
    sampled, known, values = _first_reports([r for r in results if until is None or r.known <= until])
    rows, places = np.unique(times.searchsorted(sampled), return_index=True)
    kept = np.flatnonzero(_amid_rows(times, rows))[-MOST_SAMPLES:]
    rows, places = rows[kept], places[kept]
    if len(rows) < FEWEST_SAMPLES or (spacing := int(np.median(np.diff(rows)))) < 2:
        return []  # with a result on every row, nothing tells a copy from an analyser
    stride = math.ceil(spacing / MOST_ROWS)
    clock = np.union1d(times[max(rows[0] - spacing, 0) :: stride], times[rows])
    samples, lateness = _Samples(clock, sampled[places], known[places], values[places]), _usual(known - sampled)
    leads = {channel.name: samples.lead(channel) for channel in channels}
    return [Leak(tag, lead, max(lead + lateness, 1)) for tag, lead in leads.items() if lead is not None]


def with_report_times(record: Record, leaks: Sequence[Leak], results: list[LabResult]) -> Record:
    """The record with each leak's values known after its delay, and never before the results that they may show."""
    present = [leak for leak in leaks if leak.tag in record.channels]
    if not present:
        return record
    sampled, known, _ = _first_reports(results)
    channels, reported = dict(record.channels), np.append(np.iinfo(np.int64).min, np.maximum.accumulate(known))
    for leak in present:
        own = channels[leak.tag]
        late = np.maximum(own.times + leak.delay, reported[sampled.searchsorted(own.times + leak.lead, "right")])
        channels[leak.tag] = replace(own, known=late if own.known is None else np.maximum(late, own.known))
    return replace(record, channels=channels)


@dataclass(frozen=True)
class _Rhythm:
    """The rows of the lab's samples, and the usual number from one to the next."""

    rows: Rows
    spacing: int

    @shared(FOR_EACH_TAG)
    def suspects(self, sums: Floats) -> list[tuple[_Shape, int, float]]:
        """The shapes that a tag has at an offset from the samples and not between them, each with its `_excess`."""
        found = [(shape, offset) for shape in self._shapes() for offset in self._peaks(shape, sums)]
        return [(shape, offset, excess) for shape, offset in found if (excess := self._excess(shape, sums, offset))]

    def _shapes(self) -> Iterator[_Shape]:
        """Narrow ones stand out from a tag's own wandering, and wide ones from its noise."""
        for order in (STEP, BEND):
            widest = max(self.spacing // 3, min(self.spacing // (order + 1), 2))
            yield from (_Shape(order, width) for width in sorted({1, 2, 4, 10, 25, widest}) if 0 < width <= widest)

    def _peaks(self, shape: _Shape, sums: Floats) -> list[int]:
        """The offsets from the samples, in rows, at which the shape is larger than at those around."""
        slack = max(ROWS_OFF, shape.width // 2)  # a filter or an average spreads a step over the rows after it
        offsets = np.arange(-slack - shape.width, slack + shape.width + 1)
        squares = np.square(shape.sizes(sums, self.rows[:, None] + offsets))
        squares = np.minimum(squares, _ceiling(squares).max())
        power, doubt = squares.mean(0), squares.std() / math.sqrt(len(squares))
        # `_excess` asks for nearly three standard errors over the neighbours, but takes much longer to say no.
        sides = np.maximum(power[: -2 * shape.width], power[2 * shape.width :])
        high = offsets[shape.width : -shape.width][power[shape.width : -shape.width] > sides + doubt].tolist()
        near = range(-ROWS_OFF if shape.order == STEP else -slack, slack + 1)
        tried = [row for row in high if row in near]
        return [row for row in tried if power[row - offsets[0]] == power[abs(offsets - row) <= shape.width].max()]

    def _excess(self, shape: _Shape, sums: Floats, offset: int) -> float:
        """The share of the shape's variance there that it lacks between samples; 0 unless that place stands alone."""
        rows, phases = self.rows + offset, np.arange(2 * self.spacing - shape.length + 1)
        clear = phases + shape.length <= np.diff(rows, append=rows[-1])[:, None]  # of this sample and the next
        common = 3 * clear.sum(0) >= len(rows)
        shifts = np.append([0, -shape.width, shape.width], phases[common] + shape.length // 2)
        sizes = shape.sizes(sums, rows[:, None] + shifts)
        squares = np.square(sizes - np.median(sizes, axis=0))
        squares = np.minimum(squares, _ceiling(squares[:, 0]))
        counted = np.column_stack([np.ones((len(rows), 3), bool), clear[:, common]])
        own, others = squares[:, 0], squares[:, 3:][counted[:, 3:]]
        independent = max(len(others) / shape.width, counted[:, 3].sum())
        excess = own.mean() - others.mean()
        if excess <= SURE * np.append(own, others).std() * math.sqrt(1 / len(own) + 1 / independent):
            return 0.0
        # An analyser whose cycle divides the lab's steps at the samples, but as much at some other phase.
        power = squares.mean(0, where=counted)
        place = 1 + power[1:].argmax()
        ours, rival = np.sqrt(own), np.sqrt(squares[counted[:, place], place])
        beaten = ours.mean() - rival.mean() > LIKELY * math.sqrt(ours.var() / len(ours) + rival.var() / len(rival))
        alone = beaten and power[0] - power[place] > excess / 2 and power[0] - power[1:3].max() > MOSTLY * excess
        return float(excess / power[0]) if alone else 0.0


class _Samples:
    """The lab's samples on the sensors' clock."""

    def __init__(self, clock: Times, sampled: Times, known: Times, values: Floats) -> None:
        self._clock, self._sampled, self._known = clock, sampled, known
        self._rows = clock.searchsorted(sampled)
        self._rhythm = _Rhythm(self._rows, int(np.median(np.diff(self._rows))))
        self._earlier = [np.append(np.full(back, values[0]), values[:-back]) for back in (1, 2)]
        held = values[np.maximum(sampled.searchsorted(clock, "right") - 1, 0)]
        self._filled = {STEP: _sums(held), BEND: _sums(np.interp(clock, sampled, values))}

    def lead(self, channel: Channel) -> int | None:
        """How long before their sample times a channel shows the results; None if it is no leak."""
        channel = channel.sampled()
        latest = channel.times.searchsorted(self._clock, "right") - 1
        if latest[-1] < 0:
            return None
        sums = _sums(channel.values[np.maximum(latest, 0)])
        for shape, offset, excess in self._rhythm.suspects(sums):
            if self._is_early(offset) and self._shows_results(shape, sums, offset, excess):
                return self._onset(shape, sums, offset)
        return None

    def _shows_results(self, shape: _Shape, sums: Floats, offset: int, excess: float) -> bool:
        fit = self._fit(shape, sums, offset)
        # A wide shape also stands out where a plant is busiest at the hour of its samples, but for other reasons.
        explained = shape.width == 1 or 1 - fit.unexplained > MOSTLY * excess
        return explained and fit.certainty > SURE and fit.keeps_news

    def _is_early(self, offset: int) -> bool:
        """Whether that row comes before the report. A tag that follows the reports is no leak."""
        shown = self._clock.take(self._rows + offset, mode="clip")
        return bool(np.mean((shown < self._known) | (shown <= self._sampled)) > 0.8)

    def _fit(self, shape: _Shape, sums: Floats, offset: int) -> _Fit:
        """Regress the tag's shapes on the lab's, beside the earlier results and the tag's earlier level."""
        rows = self._rows + offset
        start = rows - shape.length // 2
        starts = start - shape.width, start, np.maximum(rows, self._rows)
        level, before, after = (shape.block(sums, first) for first in starts)
        own, lab = shape.sizes(sums, rows), shape.sizes(self._filled[shape.order], self._rows)
        table = np.array([own, lab, before, after, *self._earlier, level]).T
        table = table.clip(*np.quantile(table, [1 - USUAL, USUAL], axis=0))
        table -= table.mean(0)
        table /= (norms := np.maximum(np.linalg.norm(table, axis=0), np.finfo(float).tiny))
        own, lab = _residuals(table[:, :2], table[:, 4:]).T
        correlation = abs(own @ lab) / (math.sqrt((own @ own) * (lab @ lab)) + 1e-9)
        told_before, told_after = np.abs(_residuals(table[:, 1], table[:, 4:6]) @ table[:, 2:4]) * norms[2:4]
        certainty = math.atanh(correlation) * math.sqrt(len(rows) - 6)
        return _Fit(certainty, float(own @ own) * (1 - correlation**2), bool(told_after > told_before / 2))

    def _onset(self, shape: _Shape, sums: Floats, offset: int) -> int:
        if shape.order == BEND:  # the line to a result starts at the sample before
            return _usual(np.diff(self._sampled))
        earlier = range(offset - shape.width, min(offset, 0))
        first = next((row for row in earlier if self._fit(_Shape(STEP, 1), sums, row).certainty > SURE), offset)
        return max(_usual(self._sampled - self._clock.take(self._rows + first, mode="clip")), 0)


def _amid_rows(times: Times, rows: Rows) -> Flags:
    """Which samples have no end and no long gap beside them. Across a gap every tag jumps, and by the lab's news."""
    inside = (rows > 0) & (rows < len(times) - ROWS_OFF)
    if inside.sum() < FEWEST_SAMPLES:
        return inside
    steps = np.diff(times)
    long = max(GAP_ROWS * np.median(steps), np.median(np.diff(times[rows[inside]])) / GAP_ROWS)
    return inside & (steps.take(rows[:, None] + np.arange(-ROWS_OFF - 1, ROWS_OFF), mode="clip") <= long).all(1)


def _first_reports(results: list[LabResult]) -> tuple[Times, Times, Floats]:
    """Each sample's time, in order, with the time and value of its first result."""
    sampled, first = np.unique(np.array([result.sampled for result in results], np.int64), return_index=True)
    known, values = np.array([r.known for r in results], np.int64), np.array([r.value for r in results], float)
    return sampled, known[first], values[first]


def _residuals(values: Floats, given: Floats) -> Floats:
    return values - given @ np.linalg.lstsq(given, values)[0]


def _sums(values: Floats) -> Floats:
    """Running sums, which one absurd value would blur for good."""
    low, high = np.quantile(values[:: len(values) // 1000 + 1], [0.01, 0.99])
    return np.append(0, (values - low).clip(low - high, 2 * (high - low)).cumsum())


def _ceiling(squares: Floats) -> Floats:
    rank = int(USUAL * (len(squares) - 1))
    return np.partition(squares, rank, axis=0)[rank]


def _usual(durations: Times) -> int:
    return int(np.quantile(durations, USUAL, method="higher"))
