"""What the latest lab results say against the estimate.

It is read from the store alone, so one that is corrected or withdrawn leaves no doubt behind.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from mts_torch.numerics.robust import SHIFT_RUN
from mts_torch.sensor.arrivals import Flags, Floats, Rows, Times
from mts_torch.sensor.labs.held_back import RESTART_REASON, HeldBack
from mts_torch.sensor.labs.outliers import HELD_BACK, NORMAL_90, at_rank
from mts_torch.sensor.labs.table import LabTable

AGREES, CONTRADICTS = 1.5, 2.0  # half-widths of the interval
BEARING_OUT = 2  # results that must agree with a shifted estimate
LATEST_RESULTS = 60
USUAL_GAPS, LONG_GAPS = 5, 2  # the wait for a result that is too long, in gaps between samples


class LabDoubts(NamedTuple):
    """In one from `of_rows`, each has an axis of rows.

    Attributes:
        contradiction: The latest result, if it contradicts the estimate or leaves a contradiction standing; else NaN.
        holding_back: Whether the latest two are held back.
        shifted: Whether a shift of the target has been believed, and results have yet to bear it out.
        latest_sample, patience: After so long, by the lab's present rhythm, a later sample should have been reported.
    """

    contradiction: float | Floats
    holding_back: bool | Flags
    shifted: bool | Flags
    latest_sample: int | Times
    patience: int | Times

    @classmethod
    def of(cls, labs: LabTable, last_refused: HeldBack | None, factor: float) -> "LabDoubts":
        """`factor` is the interval's half-width in the model's deviations."""
        # A result that comes late has been settled by those of later samples.
        latest = labs.sampled.argsort(kind="stable")[-LATEST_RESULTS:]
        rows, sampled = latest.tolist(), labs.sampled[latest]
        contradiction = labs.reading.item(rows[-1]) if _contradicted(labs, rows, factor) else math.nan
        if last_refused is not None and last_refused.sampled > sampled[-1] and _shows_upset(last_refused, labs):
            contradiction = last_refused.value
        return cls(
            contradiction,
            min(map(labs.outlier_variance.item, rows[-2:])) >= HELD_BACK,
            _newly_shifted(labs, rows, factor),
            sampled.item(-1),
            _patience(sampled, labs.known[latest]),
        )

    @classmethod
    def of_rows(cls, doubts: list["LabDoubts"], owners: Rows) -> "LabDoubts":
        """One for rows that each have their own, at `owners`."""
        return cls(*(np.array(own)[owners] for own in zip(*doubts, strict=True)))


def last_agrees(labs: LabTable, factor: float) -> bool:
    """Whether the result that came last agrees with the estimate for its sample time."""
    return _compared(labs, -1, factor)[1]


def _compared(labs: LabTable, row: int, factor: float) -> tuple[float, bool]:
    """By how many half-widths the issued estimate missed, and whether the result agrees with that and the later one.

    The two differ if other results became known between a sample and its result, and moved the estimate.
    """
    issued, later = labs.score.item(row) / factor, abs(labs.standardised_innovation.item(row)) / NORMAL_90
    miss = math.inf if labs.outlier_variance.item(row) >= HELD_BACK else later if math.isnan(issued) else issued
    return miss, max(miss, later) <= AGREES


def _contradicted(labs: LabTable, rows: list[int], factor: float) -> bool:
    """By the results since the last that agreed. Their excesses add up, since an upset may grow gradually."""
    excess = 0.0
    for row in reversed(rows):
        miss, agrees = _compared(labs, row, factor)
        if agrees:
            break
        excess += max(miss - AGREES, 0)
    return excess > CONTRADICTS - AGREES


def _shows_upset(refused: HeldBack, labs: LabTable) -> bool:
    """A result from a restart has no sound estimate to be compared with, but may lie far from all usual results."""
    low, middle, high = np.quantile(labs.reading, [0.05, 0.5, 0.95])
    return refused.reason == RESTART_REASON and bool(abs(refused.value - middle) > high - low)


def _newly_shifted(labs: LabTable, rows: list[int], factor: float) -> bool:
    """The results that made the shift believed cannot also bear it out."""
    if labs.shift_variance[rows[0]] == (shifts := labs.shift_variance[rows[-1]]):
        return False
    since = np.compress(labs.shift_variance[rows] == shifts, rows)[SHIFT_RUN:].tolist()
    agreeing = (row for row in since if _compared(labs, row, factor)[1])
    return len(list(islice(agreeing, BEARING_OUT))) < BEARING_OUT


def _patience(sampled: Times, known: Times) -> int:
    """Two longer gaps in a row are a new rhythm; one is an outage."""
    gaps = sampled[1:] - sampled[:-1]
    gaps = gaps[gaps > 0] if sampled[-1] > sampled[0] else np.zeros(1, np.int64)
    ordered = np.sort(gaps)
    usual = max(at_rank(ordered, (len(gaps) - 1) / 2), min(gaps[-2:].tolist()))
    long = ordered.item(int(0.95 * (len(gaps) - 1)))
    return int(max(USUAL_GAPS * usual, LONG_GAPS * long) + at_rank(np.sort(known - sampled), (len(known) - 1) / 2))
