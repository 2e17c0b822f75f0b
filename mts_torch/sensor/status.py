"""Each estimate's status and reason. A tag degrades the status only as far as it moves the estimate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.guard import DOWN, EXCLUDED, RESTARTING, RUNNING, Screened
from mts_torch.sensor.learner import Learner
from mts_torch.sensor.mending import Mended

DEAD_TOLERANCE = 0.1  # the variance that dead tags may add, as a share of the sensor's recent squared error
RANGE_TOLERANCE = 1.0  # the same for a tag outside its known range
LOST_SHARE = 0.5  # of the effect of all tags; beyond it the estimate is bad
RESTART_HARM = 0.25  # of the effect of all tags, while the windows still hold the stop
NAMED_TAGS = 3

OUTSIDE, FROZEN, MISSING, COLLAPSED, HIGH, LOW = (2**bit for bit in range(6))
GOOD, TRAINING = ("good", ""), ("training", "")


class Assessment(NamedTuple):
    """How the rows' inputs stand.

    Attributes:
        lost: How far to fall back on lab results alone, or None if not at all.
        harm: The variance that dead and faulty tags add.
        verdicts: The distinct (status, reason) pairs, and `codes`, each row's place among them.
    """

    lost: Floats | None
    harm: Floats
    verdicts: list[tuple[str, str]]
    codes: NDArray[np.intp]


def assess(learner: Learner, rows: Screened, mended: Mended) -> Assessment:
    """Judge rows against what the learner knows now."""
    memory, tolerance = learner.memory, learner.mean_square
    harm = rows.dead @ memory.effects
    excess = np.maximum(rows.values - memory.high, memory.low - rows.values)
    pull = np.minimum(np.maximum(excess, 0), learner.mender.margin)
    outside = pull**2 * memory.effects > RANGE_TOLERANCE * tolerance
    overdue = rows.times > learner.latest_sample + learner.facts.patience
    faults = _faults(learner, rows, mended)
    if faults is None and not (np.count_nonzero(harm) or np.count_nonzero(outside) or np.count_nonzero(rows.phase)):
        situation = np.zeros(3 + len(memory.effects), np.int8)
        verdicts = [_verdict(learner, situation) if learner.doubting else GOOD]
        if overdue[-1]:
            situation[2] = True
            verdicts.append(_verdict(learner, situation))
        return Assessment(None, harm, verdicts, overdue.astype(np.intp))

    left = mended.unknown @ memory.effects
    share = left / max(memory.effects.sum(), 1e-12)
    lost = np.where(rows.phase >= DOWN, 1.0, np.minimum(share, 1) ** 2)
    severity = (harm > DEAD_TOLERANCE * tolerance).astype(np.int8) + ((share > LOST_SHARE) & (left > tolerance))
    dead = rows.dead & (severity > 0)[:, None] & (memory.effects > DEAD_TOLERANCE * harm[:, None] / len(outside.T))
    # One byte a tag and three a row, so that each distinct situation is put into words once.
    alive = outside if faults is None else OUTSIDE * outside + HIGH * (faults > 0) + LOW * (faults < 0)
    tag_states = np.where(
        rows.phase[:, None] == DOWN,
        COLLAPSED * rows.collapsed,
        np.where(dead, np.where(rows.missing, MISSING, FROZEN), alive),
    )
    situations = np.column_stack([rows.phase, severity, overdue, tag_states]).astype(np.int8, order="C")
    _, first, codes = np.unique(
        situations.view(f"V{situations.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    verdicts = [_verdict(learner, situation) for situation in situations[first]]
    lost[lost < 1e-4] = 0
    harm = left + (rows.phase == RESTARTING) * RESTART_HARM * memory.effects.sum()
    if mended.faults is not None and memory.watch is not None:
        harm = harm + memory.watch.doubts(mended.faults) @ memory.effects
    return Assessment(lost if lost.any() else None, np.minimum(harm, 1) * (1 - lost), verdicts, codes)


def _faults(learner: Learner, rows: Screened, mended: Mended) -> Floats | None:
    """The size of each fault that would move the estimate, (rows, tags), or None if there is none."""
    watch = learner.memory.watch
    if watch is None or (mended.faults is None and not watch.drift.any()):
        return None
    sizes = watch.drift if mended.faults is None else watch.drift + mended.faults.sizes[:, 0]
    return sizes * ((np.abs(sizes) > learner.mender.stakes.least) & (rows.phase == RUNNING)[:, None])


def _verdict(learner: Learner, situation: NDArray[np.int8]) -> tuple[str, str]:
    """Reasons start with our words, never a tag's name, so a spreadsheet cannot take one for a formula."""
    (phase, severity, overdue, *states), habits = situation.tolist(), learner.facts.habits

    def named(state: int) -> str:
        columns = sorted(np.flatnonzero(situation[3:] & state), key=lambda column: -learner.memory.effects[column])
        more = f" and {len(columns) - NAMED_TAGS} more" if len(columns) > NAMED_TAGS else ""
        return ", ".join(habits.tags[column] for column in columns[:NAMED_TAGS]) + more

    if phase == EXCLUDED:
        return "bad", "excluded period"
    if phase == DOWN and habits.condition:
        tags = ", ".join(dict.fromkeys(comparison.tag for comparison in habits.condition))
        return "bad", f"unit down: the running condition on {tags} is not met"
    if phase == DOWN:
        return "bad", f"unit down: {named(COLLAPSED) or 'most tags'} near zero"
    causes = {
        "no valid reading": MISSING,
        "frozen": FROZEN,
        "faulty, reads high": HIGH,
        "faulty, reads low": LOW,
        "outside the known range": OUTSIDE,
    }
    reasons = [f"{cause}: {named(state)}" for cause, state in causes.items() if any(own & state for own in states)]
    others = {
        "restarting after a shutdown or a gap": phase == RESTARTING,
        "no lab result for too long": overdue,
        "the latest lab results are held back": learner.doubting,
    }
    reasons += [reason for reason, applies in others.items() if applies]
    return ("bad" if severity == 2 else "uncertain", "; ".join(reasons)) if reasons else GOOD
