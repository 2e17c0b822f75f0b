"""Each estimate's status and reason. A tag degrades the status only as far as it moves the estimate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.guard import DOWN, EXCLUDED, RESTARTING, RUNNING, Screened
from mts_torch.sensor.mending import Mended, Mender
from mts_torch.sensor.outlook import Outlook
from mts_torch.sensor.state import Facts

DEAD_TOLERANCE = 0.1  # the variance that dead tags may add, as a share of the sensor's recent squared error
RANGE_TOLERANCE = 1.0  # the same for a tag outside its known range
LOST_SHARE = 0.5  # of the effect of all tags; beyond it the estimate is bad
RESTART_HARM = 0.25  # of the effect of all tags, while the windows still hold the stop
NAMED_TAGS = 3

OUTSIDE, FROZEN, MISSING, COLLAPSED, HIGH, LOW = (2**bit for bit in range(6))
OVERDUE, DOUBTING = 1, 2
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


def assess(facts: Facts, outlook: Outlook, mender: Mender, rows: Screened, mended: Mended) -> Assessment:
    """Judge each row by its outlook."""
    effects, tolerance = outlook.effects, outlook.mean_square
    harm = rows.dead @ effects
    excess = np.maximum(rows.values - outlook.high, outlook.low - rows.values)
    pull = np.minimum(np.maximum(excess, 0), mender.margin[..., 0, :])
    outside = pull**2 * effects > RANGE_TOLERANCE * np.asarray(tolerance)[..., None]
    lab_states = (rows.times > outlook.latest_sample + facts.patience) + DOUBTING * outlook.doubting
    faults = _faults(mender, rows, mended)
    if faults is None and not any(map(np.count_nonzero, (harm, outside, rows.phase, lab_states))):
        return Assessment(None, harm, [GOOD], lab_states)

    left = mended.unknown @ effects
    share = left / max(effects.sum(), 1e-12)
    # A stop reaches the product late, so the last readings serve until they are stale.
    lost = np.where((rows.phase >= DOWN) & rows.dead.any(1), 1.0, np.minimum(share, 1) ** 2)
    severity = (harm > DEAD_TOLERANCE * tolerance).astype(np.int8) + ((share > LOST_SHARE) & (left > tolerance))
    dead = rows.dead & (severity > 0)[:, None] & (effects * len(effects) > DEAD_TOLERANCE * harm[:, None])
    # One byte a tag and three a row, so that each distinct situation is put into words once.
    alive = outside if faults is None else OUTSIDE * outside + HIGH * (faults > 0) + LOW * (faults < 0)
    tag_states = np.where(
        rows.phase[:, None] == DOWN,
        COLLAPSED * rows.collapsed,
        np.where(dead, np.where(rows.missing, MISSING, FROZEN), alive),
    )
    situations = np.column_stack([rows.phase, severity, lab_states, tag_states]).astype(np.int8, order="C")
    _, first, codes = np.unique(
        situations.view(f"V{situations.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    verdicts = [_verdict(facts, effects, situation) for situation in situations[first]]
    lost[lost < 1e-4] = 0
    harm = left + (rows.phase == RESTARTING) * RESTART_HARM * effects.sum()
    if mended.faults is not None and mender.watch is not None:
        harm = harm + mender.watch.doubts(mended.faults) @ effects
    return Assessment(lost if lost.any() else None, np.minimum(harm, 1) * (1 - lost), verdicts, codes)


def _faults(mender: Mender, rows: Screened, mended: Mended) -> Floats | None:
    """The size of each fault that would move the estimate, (rows, tags), or None if there is none."""
    watch = mender.watch
    if watch is None or (mended.faults is None and not watch.drift.any()):
        return None
    sizes = watch.drift if mended.faults is None else watch.drift + mended.faults.sizes[:, :1]
    return (sizes * (np.abs(sizes) > mender.stakes.least))[..., 0, :] * (rows.phase == RUNNING)[:, None]


def _verdict(facts: Facts, effects: Floats, situation: NDArray[np.int8]) -> tuple[str, str]:
    """Reasons start with our words, never a tag's name, so a spreadsheet cannot take one for a formula."""
    (phase, severity, lab_state, *states), habits = situation.tolist(), facts.habits

    def named(state: int) -> str:
        columns = sorted(np.flatnonzero(situation[3:] & state), key=lambda column: -effects[column])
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
        "no lab result for too long": lab_state & OVERDUE,
        "the latest lab results are held back": lab_state & DOUBTING,
    }
    reasons += [reason for reason, applies in others.items() if applies]
    return ("bad" if severity == 2 else "uncertain", "; ".join(reasons)) if reasons else GOOD
