"""Biased and drifting sensors, found by a SensorValidator on the tags' recent averages.

Plants drift, so tags are judged against a level that follows the plant over some tens of lab results. A sudden fault
stands out from that level, is kept out of it, and is taken out of the readings. A slow one shows in how far the level
has come since the fit; it is only named, because the members' bias has followed it all along.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.inputs.lag_basis import window_areas
from mts_torch.validation.validator import SensorValidator

FOLLOWING_RESULTS, LEARNING_RESULTS = 20, 3
AVERAGED_ROWS = (2, 16, 2**20)  # a large fault shows at once, a small one in the longer averages
MEDIUM, LONG = 1, 2
MARGIN, STRETCHES = 1.5, 4  # of the limits over the training rows' deviations, held out in so many stretches
LEAST_BIAS, LEAST_DRIFT = 0.5, 1.0  # standard deviations
DRIFT_FACTOR = 2.0  # a drift must be this much larger than a bias to matter, since the members have followed it
LOOSEST = 1.6  # with a limit of more deviations of the tag's own average, a fault could not be told from a move
FAR_OUT, FAR_SLACK = 2.0, 0.3  # relations bend outside the training range, so the limits widen there
LASTING = 9.0  # the squared deviations that it takes to say that a fault has ended
EDGE = 4.0  # the deviations that a window may keep; one that straddles the start of a fault holds only part of it
SURE_ODDS, MOST_ODDS = 3.0, 20.0  # logarithms; no one result counts for more than the first


class FaultThresholds(NamedTuple):
    """For each tag, the variance that it causes in the estimate, and the smallest fault that would matter."""

    contributions: Floats
    least: Floats


class Faults(NamedTuple):
    """Sudden faults in rows of windows.

    Attributes:
        sizes: (rows, windows, tags).
        fresh: The part of each that the members have not already learnt to live with.
        sure: Whether no other tag explains the fault nearly as well, (rows, 1, tags).
    """

    sizes: Floats
    fresh: Floats
    sure: Flags


@dataclass
class FaultDetector:
    """The validator's limits and its memory of the plant, in standard deviations of each tag.

    Attributes:
        averaging: Takes windows to a short, a medium and a long average, (3, windows).
        sizing: Takes a row to each tag's deviation from what the others imply. It picks the rows to validate.
        limits: On the deviations of the three averages, and on the drift, (4, tags); infinite without redundancy.
        noise: The variance of each window's deviation, (windows, tags).
        start, level: The tags' mean in training, and lately.
        learnt: Each tag's deviation in the windows that the latest results were learnt with.
        offset, results: The correction of each present fault, and over how many results it is averaged.
        drift: The slow fault of each tag, or 0.
        evidence: The log odds that lab results give to each present fault.
    """

    averaging: Floats = saved("averaging")
    sizing: Floats = saved("residual_map")
    limits: Floats = saved("limits")
    noise: Floats = saved("noise")
    start: Floats = saved("training_level")
    level: Floats = saved("level")
    learnt: Floats = saved("learnt_offset")
    offset: Floats = saved("correction")
    results: Floats = saved("correction_results")
    drift: Floats = saved("drift")
    evidence: Floats = saved("log_odds")

    def standing(self) -> Floats:
        """What lab results change, (6, tags)."""
        return np.array([self.level, self.learnt, self.offset, self.results, self.drift, self.evidence])

    def as_it_stood(self, standing: Floats) -> "FaultDetector":
        """One that only judges rows, from one `standing` or one for each row. Those arrays are (..., 1, tags)."""
        level, learnt, offset, results, drift, evidence = standing[..., None, :].swapaxes(0, -3)
        return replace(self, level=level, learnt=learnt, offset=offset, results=results, drift=drift, evidence=evidence)

    def find(
        self, validator: SensorValidator, lag_features: Floats, dead: Flags, thresholds: FaultThresholds
    ) -> Faults | None:
        """The sudden faults of live tags, or None. Of tags that explain one alike, suspect the one of most effect."""
        averages = self.averaging @ lag_features - self.level
        deviations, limits = averages @ self.sizing, np.maximum(self.limits[:-1], thresholds.least)
        beyond = np.abs(deviations) > limits
        if not beyond.any():
            return None
        blamed, sure = np.zeros((2, *beyond.shape), bool)
        known = (self.results > 0) & beyond.any((1, 2), keepdims=True)
        if known.any():  # the validator is asked only about what the known faults leave unexplained
            present, changes = np.zeros_like(averages), np.flatnonzero((known[1:] != known[:-1]).any((1, 2))) + 1
            for start, end in pairwise([0, *changes, len(known)]):
                present[start:end] = self._sizes(averages[start:end], known[start, 0])
            blamed, beyond = np.abs(present) > self.limits[:-1], np.abs(deviations - present @ self.sizing) > limits
        if len((asked := np.nonzero(beyond.any(2)))[0]):
            level = np.broadcast_to(self.level, averages.shape)[asked]
            suspects, alone = self._suspects(validator, averages[asked], level, self.limits[asked[1]])
            priority = np.where(suspects != 0, thresholds.contributions + 1e9 * known[asked[0], 0], -1)
            blamed[asked] = (suspects != 0) & (alone | (priority == priority.max(1, keepdims=True)))
            sure[asked] = blamed[asked] & alone
        rows, tags = (blamed.any(1) & ~dead).nonzero()
        if not len(rows):
            return None
        sizes = np.zeros_like(lag_features)
        sizes[rows, :, tags] = self._spread((lag_features - self.level)[rows], tags, known[rows, :, tags])
        fresh = sizes - self.learnt.clip(np.minimum(sizes, 0), np.maximum(sizes, 0))
        fresh *= (np.abs(fresh) > np.abs(sizes) / 2) | (self.results > 0)
        return Faults(sizes, fresh, sure.any(1, keepdims=True))

    def corrections(self, faults: Faults) -> Floats:
        """What to take out of the windows: the faults that are sure, or that a lab result has borne out."""
        fresh, reach = faults.fresh, self.limits[MEDIUM]
        steady = self.offset.clip(fresh - reach, fresh + reach) * (fresh != 0)
        return np.where(self.results > 0, steady, fresh * (faults.sure | (self.evidence >= SURE_ODDS / 2)))

    def variances(self, faults: Faults) -> Floats:
        """The variance of each faulty tag, (rows, tags). Until a lab result has spoken, the reading may be right."""
        fresh = faults.fresh[:, :1]
        return np.where(self.results > 0, self.noise[-1] * (fresh != 0), fresh**2)[:, 0]

    def weigh(self, faults: Faults, odds: float) -> Faults:
        """Count a lab result's log odds for the faults of its row; returns those that stand.

        A tag is cleared if the results show that it reads right, or if its jump undid its drift, as a repair does.
        """
        sizes, drifted = faults.sizes[0, 0], (self.level - self.start) @ self.sizing
        summed = np.minimum(self.evidence + np.clip(odds, -SURE_ODDS, SURE_ODDS), MOST_ODDS)
        repaired = np.abs(drifted + sizes) < np.abs(drifted) / 2
        cleared = repaired | ((summed <= -SURE_ODDS) & (sizes != 0))
        self.evidence, self.learnt = summed * ~cleared, self.learnt * ~cleared
        self.level, self.start = self.level + sizes * cleared, self.start + sizes * (cleared & ~repaired)
        return Faults(*(part * ~cleared for part in faults))

    def follow(
        self, validator: SensorValidator, lag_features: Floats, faults: Faults | None, thresholds: FaultThresholds
    ) -> None:
        """Move on by the one row of windows that a lab result is learnt with."""
        averages = self.averaging @ lag_features[0] - self.level
        if faults is None:
            self.learnt = self.learnt + (averages[0] @ self.sizing - self.learnt) / LEARNING_RESULTS
            self.results, self.evidence, self.offset = np.zeros((3, len(self.level)))
        else:
            self._follow_faults(averages[0], faults)
            averages = averages - self._sizes(averages, faults.sizes[0].any(0))
        moved, self.level = averages[LONG:] + self.level - self.start, self.level + averages[MEDIUM] / FOLLOWING_RESULTS
        self.drift = np.zeros(len(self.drift))
        limits = np.maximum(self.limits[-1], DRIFT_FACTOR * thresholds.least).reshape(-1)
        if (np.abs(moved @ self.sizing) > limits).any():
            self.drift = self._suspects(validator, moved, self.start, limits)[0][0]

    def _follow_faults(self, average: Floats, faults: Faults) -> None:
        corrections = self.corrections(faults)[0]
        corrected = corrections.any(0)
        deviations = (average - self._sizes(average, corrected)) @ self.sizing
        self.learnt = self.learnt + (deviations - self.learnt) * ~corrected / LEARNING_RESULTS
        self.results = np.minimum(self.results + 1, FOLLOWING_RESULTS) * (corrections[0] != 0)
        self.evidence = self.evidence * (faults.sizes[0, 0] != 0)
        self.offset = self.offset + (faults.fresh[0, 0] - self.offset) / np.maximum(self.results, 1)

    def _sizes(self, rows: Floats, faulty: Flags) -> Floats:
        """How far the faulty tags are from what the others imply; 0 for those others. `rows` are less the level."""
        sizes = np.zeros_like(rows)
        if faulty.any():
            deviations = rows @ self.sizing[:, faulty]
            sizes[..., faulty] = deviations @ np.linalg.inv(self.sizing[np.ix_(faulty, faulty)])
        return sizes

    def _suspects(
        self, validator: SensorValidator, rows: Floats, level: Floats, limits: Floats
    ) -> tuple[Floats, Flags]:
        """The size of each fault that would explain a row and passes its limit, and whether the blame has no rival.

        `rows` are less `level`.
        """
        verdict = validator.check(rows)
        sizes, odds = verdict.size.cpu().numpy(), verdict.log_odds.cpu().numpy()
        rivals = (odds > odds.max(1, keepdims=True) - SURE_ODDS) & ((sizes != 0).sum(1, keepdims=True) == 1)
        outside = np.abs(rows + level - sizes)[:, np.isfinite(self.limits[0])].max(1, keepdims=True) - FAR_OUT
        sizes = np.where(rivals, rows @ self.sizing, sizes)
        passes = np.abs(sizes) > limits + FAR_SLACK * np.maximum(outside, 0)
        return sizes * passes, rivals.sum(1, keepdims=True) < 2

    def _spread(self, lag_features: Floats, tags: Times, known: Flags) -> Floats:
        """For one faulty tag a row, the constant offset over a run of windows that best explains its deviations."""
        trust = 1 / self.noise.T[tags]
        deviations = np.einsum("rwt,tr->rw", lag_features, self.sizing[:, tags])
        sums, weights = (np.pad(part.cumsum(1), ((0, 0), (1, 0))) for part in (deviations * trust, trust))
        first, end = np.triu_indices(sums.shape[1], 1)
        pull, weight = sums[:, end] - sums[:, first], weights[:, end] - weights[:, first]
        # Noise halves a known fault now and then, so it has ended only once about a quarter is left.
        reluctance = 0.5 * known * (pull / weight) ** 2 * weights[:, first]
        best = (pull**2 / weight + LASTING * (first == 0) - reluctance).argmax(1)[:, None]
        places = np.arange(lag_features.shape[1])
        offsets = np.take_along_axis(pull / weight, best, 1) * ((places >= first[best]) & (places < end[best]))
        reach = EDGE / np.sqrt(trust)
        return offsets.clip(deviations - reach, deviations + reach)


def _sizing(rows: Floats) -> Floats:
    precision = np.linalg.inv(np.cov(rows.T) + 2e-3 * np.eye(rows.shape[1]))
    return precision / precision.diagonal()


def fit_detector(validator: SensorValidator, grid: Floats, lags: Times, results: int) -> FaultDetector | None:
    """Fit the validator and its limits to windows in time order that span `results` lab results.

    Returns:
        None if no tag can be checked.
    """
    averaging = window_areas(lags) * (lags[:-1] <= np.array(AVERAGED_ROWS)[:, None])
    averaging /= averaging.sum(1, keepdims=True)
    averages, apart = averaging @ grid, max(len(grid) / results, 1)
    levels = pd.DataFrame(averages[:, MEDIUM]).ewm(alpha=1 / apart / FOLLOWING_RESULTS).mean()
    settled = min(round(apart * FOLLOWING_RESULTS / 4), len(grid) // 4)
    lagging = levels.shift(round(2 * apart)).bfill().to_numpy()[settled:, None]
    changes, start = averages[settled:] - lagging, averages[:, MEDIUM].mean(0)
    try:
        validator.fit(changes[:, MEDIUM])
    except InputError:  # too few tags move
        return None
    sizing, moves = _sizing(changes[:, MEDIUM]), np.concatenate([changes, averages[settled:, LONG:] - start], axis=1)
    # With few rows for the tags, relations look tighter than later rows will find them, so each stretch is held out.
    stretches = np.array_split(np.arange(len(moves)), STRETCHES)
    deviations = np.concatenate([moves[own] @ _sizing(np.delete(changes[:, MEDIUM], own, 0)) for own in stretches])
    limits = MARGIN * np.quantile(np.abs(deviations), 0.99, axis=0)
    checkable = (limits[MEDIUM] < LOOSEST * averages[:, MEDIUM].std(0)) & validator.checkable.cpu().numpy()
    if not checkable.any():
        return None
    least = np.array([LEAST_BIAS] * len(averaging) + [LEAST_DRIFT])[:, None]
    noise = np.square((grid[settled:] - lagging) @ sizing).mean(0) + 1e-4
    limits = np.where(checkable, np.maximum(limits, least), np.inf)
    return FaultDetector(averaging, sizing, limits, noise, start, levels.to_numpy()[-1], *np.zeros((5, len(start))))
