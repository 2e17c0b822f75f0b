"""Each estimate's status and reason.

The lab has the floor: results that contradict the estimate degrade the status, whatever the tags say. A tag degrades
it only as far as it moves the estimate, and only until results show that the estimate holds there.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.combinations import new_combinations
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.checked import CheckedConditions
from mts_torch.sensor.inputs.reconciler import RANGE_MARGIN, InputReconciler, Reconciled
from mts_torch.sensor.inputs.screen import BRIDGED, DOWN, EXCLUDED, RESTARTING, RUNNING, Screened
from mts_torch.sensor.labs.outliers import NORMAL_90
from mts_torch.sensor.model.snapshot import MixtureSnapshot

DEAD_TOLERANCE = 0.1  # the variance that dead tags may add, as a share of the sensor's recent squared error
RANGE_TOLERANCE = 1.0  # the same for a tag that is outside its known range, or back after an outage
WAIT_TOLERANCE = 1.0  # and for a wait that is too long by the lab's rhythm
LONGEST_WAIT = 3  # times that wait; the members know little of drift over spans that they have never bridged
LOST_SHARE = 0.5  # of all tags' contributions; beyond it the estimate is bad
CROWD_SHARE = 0.25  # with so many of the tags far outside their ranges, the unit is in another state
RANGE_DEVIATIONS = 4  # a known range spans at least so many deviations of the readings at lab results
NAMED_TAGS = 3

OUTSIDE, FROZEN, MISSING, NEAR_ZERO, HIGH, LOW, BACK, COMBINED = (2**bit for bit in range(8))
OVERDUE, HOLDING_BACK, SHIFTED, DEGRADED = (2**bit for bit in range(4))
SOUND, UNCERTAIN, BAD = range(3)
PHASE_REASONS = {RESTARTING: "restarting after a shutdown or a gap", BRIDGED: "straight lines instead of readings"}
GOOD, TRAINING = ("good", ""), ("training", "")
TAG_REASONS = {
    MISSING: "no valid reading",
    FROZEN: "frozen",
    HIGH: "faulty, reads high",
    LOW: "faulty, reads low",
    OUTSIDE: "outside the known range",
    BACK: "back after an outage",
    COMBINED: "new combination of readings",
}
LAB_REASONS = {
    OVERDUE: "no lab result for too long",
    HOLDING_BACK: "the latest lab results are held back",
    SHIFTED: "the target has shifted, and lab results have yet to bear it out",
    DEGRADED: "degraded: the errors are clearly larger than at the fit",
}


class RowStatus(NamedTuple):
    """The distinct (status, reason) pairs, and each row's place among them."""

    verdicts: list[tuple[str, str]]
    codes: NDArray[np.intp]


def assess(
    mixture: MixtureSnapshot,
    reconciler: InputReconciler,
    rows: Screened,
    reconciled: Reconciled,
    unsettled: Floats | None,
    reach: Floats,
) -> RowStatus:
    """Judge each row by the mixture and the inputs of its time.

    Args:
        unsettled: From `InputPipeline.unsettled`.
        reach: The half-width of its interval.
    """
    contributions, tolerance, contradiction = mixture.contributions, mixture.mean_square, mixture.doubts.contradiction
    dead_variance, lab_states = rows.dead @ contributions, _lab_states(mixture, rows.times, reach)
    outside, faults = _outside(mixture, reconciler, rows.values), reconciler.named_faults(reconciled)
    back = (
        False if unsettled is None else unsettled * contributions > RANGE_TOLERANCE * np.asarray(tolerance)[..., None]
    )
    troubles = (dead_variance, outside, back, rows.phase, lab_states, ~np.isnan(contradiction))
    combined = new_combinations(mixture, reconciled.lag_features[:, 0], _spread(reconciler.inputs.checked))
    if faults is None and combined is None and not any(map(np.count_nonzero, troubles)):
        return RowStatus([GOOD], lab_states)

    left = reconciled.unknown @ contributions
    severity = (dead_variance > DEAD_TOLERANCE * tolerance).astype(np.int16) + (
        (left > LOST_SHARE * contributions.sum()) & (left > tolerance)
    )
    dead = (
        rows.dead
        & (severity > SOUND)[:, None]
        & (contributions * len(contributions) > DEAD_TOLERANCE * dead_variance[:, None])
    )
    alive, unchecked = OUTSIDE * outside + BACK * back, outside | back
    if faults is not None:
        faults = faults * (rows.phase == RUNNING)[:, None]
        alive = alive + HIGH * (faults > 0) + LOW * (faults < 0)
        unchecked = unchecked | ~reconciler.inputs.checked.covers(faults)
    if combined is not None:  # a row that has another trouble is named for that
        combined &= ((rows.phase == RUNNING) & ~(unchecked | (combined & rows.dead)).any(1))[:, None]
        alive, unchecked = alive + COMBINED * combined, unchecked | combined
    tag_states = np.where(
        rows.phase[:, None] == DOWN,
        NEAR_ZERO * rows.near_zero,
        np.where(dead, np.where(rows.missing, MISSING, FROZEN), alive),
    )
    # One number a tag, three a row and the lab's value, so that each distinct situation is put into words once.
    states = np.column_stack([rows.phase, np.maximum(severity, unchecked.any(1)), lab_states, tag_states]).astype(
        np.int16
    )
    values = np.full(len(states), contradiction)
    situations = np.ascontiguousarray(np.hstack([states, values[:, None].view(np.int16)]))
    _, first, codes = np.unique(
        situations.view(f"V{situations[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    return RowStatus([_verdict(mixture.config, contributions, states[row], values[row]) for row in first], codes)


def _lab_states(mixture: MixtureSnapshot, times: Times, reach: Floats) -> NDArray[np.intp]:
    doubts = mixture.doubts
    waited = times - doubts.latest_sample
    if (overdue := waited > doubts.patience).any():
        widened = (reach / NORMAL_90) ** 2 > (1 + WAIT_TOLERANCE) * mixture.mean_square
        overdue &= widened | (waited / LONGEST_WAIT > doubts.patience)
    return overdue + (HOLDING_BACK * doubts.holding_back + SHIFTED * doubts.shifted + DEGRADED * mixture.degraded)


def _outside(mixture: MixtureSnapshot, reconciler: InputReconciler, values: Floats) -> Flags:
    """The tags that are outside their known ranges by enough to move the estimate, or far outside along with many."""
    checked = reconciler.inputs.checked
    if not np.count_nonzero(excess := checked.excess(values)):
        return np.zeros(excess.shape, bool)
    width, spread = checked.high - checked.low, _spread(checked)
    effect = np.minimum(excess, reconciler.margin[..., 0, :]) ** 2 * mixture.contributions
    far = excess > RANGE_MARGIN * width
    crowd = far.sum(1, keepdims=True) >= max(CROWD_SHARE * np.isfinite(mixture.config.statistics.scale).sum(), 2)
    return (effect > RANGE_TOLERANCE * np.asarray(mixture.mean_square)[..., None] * spread**2) | (far & crowd)


def _spread(checked: CheckedConditions) -> Floats:
    """The contributions are of a tag's spread at lab results, which stops in training leave far below its deviation."""
    return np.minimum((checked.high - checked.low) / RANGE_DEVIATIONS, 1)


def _verdict(
    config: FittedConfig, contributions: Floats, situation: NDArray[np.int16], contradiction: float
) -> tuple[str, str]:
    """Reasons start with our words, never a tag's name, so a spreadsheet cannot take one for a formula."""
    (phase, severity, lab_state, *states), statistics = situation.tolist(), config.statistics

    def named(state: int) -> str:
        columns = sorted(np.flatnonzero(situation[3:] & state), key=lambda column: -contributions[column])
        more = f" and {len(columns) - NAMED_TAGS} more" if len(columns) > NAMED_TAGS else ""
        tags = [statistics.tags[column] for column in columns[:NAMED_TAGS]]
        is_range = state in (OUTSIDE, COMBINED)  # which is no part's fault
        return ", ".join(tags if is_range else map(config.traced, tags)) + more

    if phase == EXCLUDED:
        return "bad", "excluded period"
    if phase == DOWN and statistics.condition:
        tags = ", ".join(dict.fromkeys(comparison.tag for comparison in statistics.condition))
        return "bad", f"unit down: the running condition on {tags} is not met"
    if phase == DOWN:
        return "bad", f"unit down: {named(NEAR_ZERO) or 'most tags'} near zero"
    tags_say = [
        f"{cause}: {named(state)}" for state, cause in TAG_REASONS.items() if any(own & state for own in states)
    ]
    others = [PHASE_REASONS[phase]] if phase in PHASE_REASONS else []
    if not math.isnan(contradiction):
        others.append(f"the lab reported {contradiction:g}, far from the estimate")
    others += [reason for state, reason in LAB_REASONS.items() if lab_state & state]
    if severity == SOUND and not others:  # a fault still wants mending, so it stays named
        return ("good", "; ".join([*tags_say, "lab results show that the estimate holds"])) if tags_say else GOOD
    return "bad" if severity == BAD else "uncertain", "; ".join(tags_say + others)
