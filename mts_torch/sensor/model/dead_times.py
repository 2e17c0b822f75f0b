"""Long dead times: how far back each tag's lag windows should begin.

Tags join a linear model one at a time. At each step, the cross-correlation of every tag with what is still unexplained
proposes a few dead times, and those compete with the unshifted tags by marginal likelihood. A dead time stands only if,
given all the other terms, it beats its tag's usual windows by more than the best of so large a search would by chance.
"""

import math
from collections.abc import Mapping
from copy import copy
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from numpy import fft

from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, Times
from mts_torch.sensor.composites import instants
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.lag_basis import window_areas
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.input_selection import LEAST_LOG_ODDS, ForwardSelection
from mts_torch.sensor.model.training_set import lab_tensors

SHORTEST = 16  # rows; the usual windows resolve a shorter dead time
GRID_VALUES, FEWEST_CELLS = 2**21, 2**12  # faster data is thinned for the cross-correlation
WIDTHS = (1, 4, 16, 64)  # cells over which it is averaged, for slow responses
PROPOSALS, LEAST_PEAK = 3, 3.0  # at each step; and the deviations by which one must stand out
MOST_TERMS, FEWEST_SEEN = 12, 10
LEADS = np.array([1, 4, 16])  # cells before a peak at which the windows are tried
UNSEEN_VARIANCE = 100.0  # of a result that a tag's first reading came too late for
COMPOSITE_INSTANTS = 8
SHARED_MARGIN = 3  # rows by which a tag may be quicker than the one whose dead time it shares
CPU = torch.device("cpu")


class Term(NamedTuple):
    """A tag's windows so many rows back, (results, windows), with their best lag shape and its log odds."""

    tag: str
    shift: int
    features: Floats
    shape: int
    odds: float


class TagHistories:
    """The candidates' readings, standardised and kept within their running ranges, as seen from the sample times.

    Args:
        longest: The longest dead time, in rows.
    """

    def __init__(self, config: FittedConfig, inputs: Mapping[str, Arrivals], sampled: Times, longest: int) -> None:
        self._statistics, self._basis = config.statistics, config.basis
        offsets = instants(0, config.composite, config.basis.period, COMPOSITE_INSTANTS)
        self._probes = offsets[:, None, None] + config.basis.probe_times(sampled)
        self._columns = {config.tags[column]: column for column in config.candidates}
        self._inputs = {tag: inputs[tag].present() for tag in self._columns}
        self.tags, self.longest = list(self._columns), longest
        cells = config.basis.cells(sampled + int(offsets.mean())).clip(0)
        first = max(int(cells.min()) - longest, 0)
        rows = int(cells.max()) + 1 - first
        self.stride = math.ceil(rows / max(GRID_VALUES // len(self.tags), FEWEST_CELLS))
        times = config.basis.origin + np.arange(first, first + rows, self.stride) * config.basis.period
        grid = np.array([self._read(tag, times + config.basis.period // 2) for tag in self.tags], np.float32)
        self._cells = (cells - first) // self.stride
        padded = len(times) + longest // self.stride + max(WIDTHS)
        self._size = padded + -padded % 2 ** (padded.bit_length() - 4)  # small prime factors make the transform quick
        self._spectra = fft.rfft(grid - grid.mean(1, keepdims=True), self._size).conj()

    def features(self, tag: str, shift: int) -> Floats:
        """Its windows at the sample times, so many rows back, (results, windows); for composites, their means."""
        return self._read(tag, self._probes - shift * self._basis.period).mean(0) @ self._basis.probe_weights().T

    def unseen(self, tag: str, shift: int) -> Flags:
        """The sample times at which the tag, so many rows back, had not been read yet."""
        return self._probes[0, :, 0] - shift * self._basis.period < self._inputs[tag].times[0]

    def peaks(self, weights: Floats) -> tuple[Floats, Times]:
        """Each tag's highest cross-correlation with weights on the sample times, and its lag in rows.

        It is in deviations of the correlation at all lags, so a slow or periodic tag is judged by its own habits.
        """
        series = np.bincount(self._cells, weights, self._size).astype(np.float32)
        products = torch.from_numpy(fft.irfft(self._spectra * fft.rfft(series), self._size))
        sums, first, end = products.cumsum(1), SHORTEST // self.stride, self.longest // self.stride + 1
        heights, lags = np.zeros(len(self.tags)), np.zeros(len(self.tags), np.int64)
        for width in (width for width in WIDTHS if width == 1 or 4 * width <= end):
            means = (sums - sums.roll(width, 1)).roll(-(width // 2), 1)
            height, place = (own.numpy() for own in means[:, first:end].abs().max(1))
            height = height / np.maximum(means.norm(dim=1).numpy() / math.sqrt(self._size), 1e-30)
            heights, lags = np.maximum(heights, height), np.where(height > heights, place + first, lags)
        return heights, lags * self.stride

    def _read(self, tag: str, times: Times) -> Floats:
        """The latest readings; the tag's mean before its first."""
        statistics, column, channel = self._statistics, self._columns[tag], self._inputs[tag]
        low, high = statistics.low[column], statistics.high[column]
        latest = channel.times.searchsorted(times, "right") - 1
        values = channel.values[latest].clip(low - (high - low) / 2, high + (high - low) / 2)
        return np.where(latest < 0, 0, (values - statistics.centre[column]) / statistics.scale[column])


class _Search:
    """Forward selection of tags, with their usual windows or with shifted ones.

    Attributes:
        watched: The candidates whose usual windows compete with the dead times that are proposed.
        tag_bar, bar: The log odds that a tag must pass at a given dead time, and at the best of all.
    """

    def __init__(self, config: FittedConfig, labs: LabTable, histories: TagHistories) -> None:
        self.histories, self.tensors, self.lags = histories, lab_tensors(labs, config, CPU), config.basis.lags
        self.watched = [config.tags[column] for column in config.candidates]
        self._kept = {(config.tags[column], 0): labs.lag_features[:, :, column] for column in config.candidates}
        self.tag_bar = math.log(len(histories.tags)) + LEAST_LOG_ODDS
        self.bar = self.tag_bar + math.log(histories.longest)

    def forward(self) -> list[Term]:
        """Terms for as long as any passes its bar. A tag may come again, with another lag shape."""
        model, terms, histories = self._model([]), list[Term](), self.histories
        while len(terms) < MOST_TERMS:
            heights, lags = histories.peaks((model.left @ model.whitening).numpy())
            late = {term.tag: term.shift for term in terms if term.shift}
            known = [(tag, late.get(tag, 0)) for tag in dict.fromkeys([*self.watched, *late])]
            proposed = [
                (histories.tags[place], shift)
                for place in np.argsort(-heights)[:PROPOSALS]
                if heights[place] > LEAST_PEAK and histories.tags[place] not in late
                for shift in self._within(lags[place] - LEADS * histories.stride)
            ]
            tried = self._tried(model, known + proposed)
            margins = [term.odds - (self.tag_bar if n < len(known) else self.bar) for n, term in enumerate(tried)]
            if margins[best := int(np.argmax(margins))] < 0:
                break
            if best < len(known):
                terms.append(tried[best])
                self._add(model, tried[best])
            else:
                terms.append(self._at_onset(self._model(terms, tried[best]), tried[best]))
                model = self._model(terms)
        return terms

    def confirmed(self, terms: list[Term]) -> list[Term]:
        """The terms whose dead times beat their tags' usual windows, given the others that do. Each is placed anew."""
        found = list[Term]()
        for term in reversed({term.tag: term for term in terms if term.shift}.values()):
            others = [own for own in terms if own.tag != term.tag]
            model = self._model(others, term)
            placed = self._at_onset(model, term)
            if not self._beats(model, placed, self._tried(model, [(term.tag, 0)])[0]):
                return self.confirmed(others)
            found.insert(0, placed)
        return found

    def shared(self, found: list[Term]) -> dict[str, int]:
        """Those dead times, and the same for other tags that do better with one: tags at one inlet share its pipe.

        No delay is searched for here, so the bar is low for a tag that adds to the others. One that merely repeats them
        must pass the high bar on its own.
        """
        shifts = [0, *self._within(np.array([term.shift - SHARED_MARGIN for term in found]))]
        taken, bar = {term.tag: term.shift for term in found}, self.tag_bar + math.log(len(shifts))
        model = self._model(found)
        for _ in range(MOST_TERMS):
            places = [
                (tag, shift) for tag in self.histories.tags for shift in ([taken[tag]] if tag in taken else shifts)
            ]
            if (best := max(self._tried(model, places), key=attrgetter("odds"))).odds < bar:
                break
            taken[best.tag] = best.shift
            self._add(model, best)
        model = self._model([], *found)
        for tag in (tag for tag in self.histories.tags if tag not in taken):
            usual, *late = self._tried(model, [(tag, shift) for shift in shifts])
            if self._beats(model, best := max(late, key=attrgetter("odds")), usual):
                taken[tag] = best.shift
        return {tag: shift for tag, shift in taken.items() if shift}

    def _beats(self, model: ForwardSelection, term: Term, usual: Term) -> bool:
        """Whether the term passes the bar even by its absolute errors, in the worse half of the results.

        The odds take errors for normal and independent. A few wild results, one upset that some step of a tag happens
        to precede, or long runs of errors would each inflate them.
        """
        if (odds := term.odds - max(usual.odds, 0)) < self.bar:
            return False
        seen = ~self.histories.unseen(term.tag, term.shift)
        after, before = (self._add(copy(model), own).left.numpy()[seen] for own in (term, usual))
        if len(after) < FEWEST_SEEN:
            return False
        halves = np.add.reduceat(np.abs([before, after]), [0, len(after) // 2], axis=1)
        robust = len(after) * np.log(halves[0] / halves[1]).min()
        persistence = max(after[1:] @ after[:-1] / (after @ after), 0)
        return bool(min(odds, robust) * (1 - persistence) / (1 + persistence) >= self.bar)

    def _at_onset(self, model: ForwardSelection, term: Term) -> Term:
        """The term moved to just before its response sets in, as a dead time and a first-order lag would have it."""
        constants = self.lags[1:-1] if len(self.lags) > 2 else self.lags[1:]
        loads = window_areas(self.lags)[:, None] * np.exp(-self.lags[:-1, None] / constants)
        whitening, left, best = model.whitening.numpy(), model.left.numpy(), term.shift
        for step in _steps(max(self.histories.stride, 4)):
            shifts = self._within(best + step * np.arange(-8, 9))
            outputs = whitening @ np.hstack([self.histories.features(term.tag, shift) @ loads for shift in shifts])
            explained = (left @ outputs) ** 2 / (np.square(outputs).sum(0) * (left @ left) + 1e-30)
            odds = (-len(left) / 2 * np.log1p(-explained.clip(max=1 - 1e-12))).reshape(len(shifts), -1)
            best = shifts[odds.max(1).argmax()]
        # Windows see only what lies behind them, so they begin at the earliest onset that fits, less a margin.
        first = int(np.argmax(odds.max(1) >= odds.max() - LEAST_LOG_ODDS))
        margin = 1 + constants[odds[first].argmax()] // 3
        return self._tried(model, [(term.tag, self._within(np.array([shifts[first] - margin]))[0])])[0]

    def _model(self, terms: list[Term], *coming: Term) -> ForwardSelection:
        """It disregards the first results, which came before any reading of a term's tag had acted."""
        unseen = np.any([self.histories.unseen(own.tag, own.shift) for own in (*terms, *coming) if own.shift], axis=0)
        variance = self.tensors.missing_input_variance + UNSEEN_VARIANCE * torch.as_tensor(unseen, device=CPU)
        return reduce(self._add, terms, ForwardSelection(self.tensors._replace(missing_input_variance=variance), []))

    def _add(self, model: ForwardSelection, term: Term) -> ForwardSelection:
        model.offer(torch.from_numpy(term.features[:, :, None]))
        model.add(0, term.shape, believed=True)
        return model

    def _tried(self, model: ForwardSelection, places: list[tuple[str, int]]) -> list[Term]:
        """What each tag would add to the model at its shift."""
        features = [self._features(tag, shift) for tag, shift in places]
        model.offer(torch.from_numpy(np.stack(features, 2)))
        tried = zip(places, features, *model.odds(), strict=True)
        return [Term(tag, shift, own, shape, odds) for (tag, shift), own, odds, shape in tried]

    def _features(self, tag: str, shift: int) -> Floats:
        if (tag, shift) not in self._kept:
            self._kept[tag, shift] = self.histories.features(tag, shift)
        return self._kept[tag, shift]

    def _within(self, shifts: Times) -> list[int]:
        return sorted(set(shifts.clip(SHORTEST // 2, self.histories.longest).tolist()))


def _steps(first: int) -> list[int]:
    """Ever finer, down to one row."""
    return [first, *_steps(max(first // 4, 1))] if first > 1 else [1]


@torch.no_grad()
def find_dead_times(
    config: FittedConfig, inputs: Mapping[str, Arrivals], watched: FittedConfig, labs: LabTable, longest: int
) -> dict[str, int]:
    """The long dead times of the config's candidates, in rows and at most `longest`.

    Args:
        watched: The config of the tags whose lag features `labs` has.
    """
    if longest < SHORTEST or not config.candidates:
        return {}
    labs = labs[np.argsort(labs.sampled, kind="stable")]
    search = _Search(watched, labs, TagHistories(config, inputs, labs.sampled, longest))
    found = search.confirmed(search.forward())
    return search.shared(found) if found else {}
