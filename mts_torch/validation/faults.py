"""From the flags of single rows to a list of lasting faults."""

import math
from typing import NamedTuple

from torch import Tensor

from mts_torch.validation.baseline import FAMILIAR_SHARE, HealthyBaseline
from mts_torch.validation.levels import put_at_level
from mts_torch.validation.validator import SensorValidator, Verdict

LEAST_ROWS, LEAST_SHARE = 10, 0.01  # of the record, for the shortest fault
SOUND_ROW_COST = 0.5  # so a fault goes on while over a third of its rows are flagged
GROSS_SPREADS, GROSS_STDS = 10.0, 3.0  # a gross error is beyond both
STRANGE_SHARE = 0.5
JUMP_ROWS, JUMP_SLACK = 3, 0.35
DRIFT_SHARE = 0.7  # of a drift's final size that counts, since so few rows give that size
RIVAL_SHARE = 0.2  # of the blame
OVERRUN = 1.5  # times the least clear error, for a reading that has left the learnt range
LONG_SHARE = 0.2  # of the record
MOST_SCATTER = 0.25  # of a long fault's size, and of the tag's own movement
LASTING_SHARE, LASTING_SPREADS = 1 / 3, 2.0  # a fault goes on while its error is beyond both

STEPPED = "it holds a steady value, as a set point or a standby machine does"

Place = tuple[int, int, int]  # column, first row, last row


class Fault(NamedTuple):
    """One tag at odds with the others for a while.

    Attributes:
        column: The tag.
        first, last: Rows, both included.
        size: The median of its reading less what the others imply, in its units.
        final_size: The same over the last tenth.
        kind: "bias", "drift", "stuck" or "erratic".
        doubt: Why the plant, and not the tag, may have changed; "" for a clear fault.
        rival: Another tag that would explain the rows about as well, or None.
    """

    column: int
    first: int
    last: int
    size: float
    final_size: float
    kind: str
    doubt: str
    rival: int | None


def shortest_fault(rows: int) -> int:
    return max(LEAST_ROWS, round(LEAST_SHARE * rows))


def dense_stretches(flags: Tensor, read: Tensor, least: int) -> list[tuple[int, int]]:
    """The first and last row of each stretch whose flags, less a cost for each other row that was read, reach `least`.

    A stretch ends at its highest total, once that has fallen by `least` or to nothing.
    """
    rows = flags.nonzero()[:, 0]
    costs = SOUND_ROW_COST * (read & ~flags).cumsum(0)[rows].diff(prepend=rows[:1] * 0)
    found, first, last, total, best = [], 0, 0, 0.0, 0.0
    for row, cost in zip(rows.tolist(), costs.tolist(), strict=True):
        total -= cost
        if total <= max(best - least, 0):
            found += [(first, last)] * (best >= least)
            first, total, best = row, 0.0, 0.0
        total += 1
        if total > best:
            last, best = row, total
    return found + [(first, last)] * (best >= least)


def lasting(validator: SensorValidator, x: Tensor, verdict: Verdict, shortest: int) -> list[Place]:
    """Where a tag is flagged densely for `shortest` rows. Gross errors need only ten."""
    gross, found = (GROSS_SPREADS * validator.spread).maximum(GROSS_STDS * validator.scaler.std), []
    for column in verdict.faulty.any(0).nonzero()[:, 0].tolist():
        read, left = ~verdict.corrected[:, column].isnan(), verdict.size[:, column].abs() > gross[column]
        # A tag that is sampled in few rows is asked for as few flags.
        own = max(round(shortest * float(read.double().mean())), min(shortest, LEAST_ROWS))
        stretches = dense_stretches(verdict.faulty[:, column], read, own)
        for first, last in stretches:
            left[first : last + 1] = False
        stretches = [_while_stuck(x[:, column], *rows) for rows in stretches + dense_stretches(left, read, LEAST_ROWS)]
        found += [(column, *rows) for rows in _joined(stretches, verdict.strange)]
    return sorted(found, key=lambda place: place[1])


def describe(place: Place, x: Tensor, verdict: Verdict, errors: Tensor, baseline: HealthyBaseline) -> Fault:
    """Size up a stretch from `lasting`. `errors` are its readings less what the other tags imply."""
    column, first, last = place
    rows = slice(first, last + 1)
    read = ~x[rows, column].isnan()
    strange = verdict.strange[rows][read].double().mean()
    if strange < 1 - FAMILIAR_SHARE:  # the others size a fault badly where the row is strange
        read &= ~verdict.strange[rows]
    values, errors = x[rows, column][read], errors[read]
    tenth = max(len(errors) // 10, 1)
    size, early, late = (float(part.median()) for part in (errors, errors[:tenth], errors[-tenth:]))
    if (values == values.median()).double().mean() > 0.9:
        kind = "stuck"
    elif min((errors > 0).double().mean(), (errors < 0).double().mean()) > 0.2:
        kind = "erratic"
    else:
        kind = "drift" if abs(late) > 1.5 * abs(early) and abs(early) < abs(size) < abs(late) else "bias"
    typical = max(float(errors.abs().median()), DRIFT_SHARE * abs(late) * (kind == "drift"))
    doubt, rival = "", _rival(verdict, column, rows)
    unfamiliar = bool(strange > STRANGE_SHARE) or not baseline.covers(verdict.corrected[rows], column)
    if typical < OVERRUN * baseline.clear[column] and kind in ("bias", "drift"):
        unfamiliar |= baseline.overruns(column, float(values.median()), float((values - errors).median()))
    jumped = _jumped_alone(place, x, early, baseline)
    std, spread = float(baseline.validator.scaler.std[column]), float(baseline.validator.spread[column])
    if put_at_level(x[:, column], verdict.deviation[:, column], first, last, std, spread):
        doubt = STEPPED
    elif unfamiliar and not jumped and not _kept_its_size(values, errors, len(x)):
        doubt = "the plant was in an unfamiliar state"
    elif typical < baseline.clear[column] and (kind != "stuck" or baseline.rests(column)):
        doubt = "a healthy plant can drift this far"
    elif rival is not None and not jumped:
        doubt = "another tag would explain it as well"
    return Fault(column, first, last, size, late, kind, doubt, rival)


def until_recovery(faults: list[Fault], verdict: Verdict, spread: Tensor, shortest: int) -> list[Fault]:
    """The faults, each carried on until its tag agrees with the others again.

    It takes more to blame a row than to see that an error is still there: flags also stop when the plant leaves the
    states that were learnt, or when further tags go wrong.
    """
    found: list[Fault] = []
    latest: dict[int, int] = {}
    for fault in faults:
        fault = fault._replace(last=_recovery(fault, verdict, float(spread[fault.column]), shortest))
        if fault.column in latest and (earlier := found[place := latest[fault.column]]).last >= fault.first:
            alike = {earlier.kind, fault.kind} <= {"bias", "drift"} and earlier.final_size * fault.size > 0
            if alike and fault.doubt != STEPPED and (fault.doubt or not earlier.doubt):
                final = earlier.final_size if fault.doubt else fault.final_size
                found[place] = earlier._replace(last=max(earlier.last, fault.last), final_size=final)
                continue
            found[place] = earlier._replace(last=fault.first - 1)
        latest[fault.column] = len(found)
        found.append(fault)
    return found


def _recovery(fault: Fault, verdict: Verdict, spread: float, shortest: int) -> int:
    """The last row on which an offset is still there."""
    if fault.kind not in ("bias", "drift") or fault.doubt == STEPPED:
        return fault.last
    later = verdict.deviation[fault.last + 1 :, fault.column]
    read, least = ~later.isnan(), max(LASTING_SHARE * abs(fault.final_size), LASTING_SPREADS * spread)
    off = later * math.copysign(1, fault.final_size) > least
    totals = (off.double() - (read & ~off).double()).cumsum(0)
    recovered = totals <= totals.cummax(0).values.clamp_min(0) - shortest
    totals = totals[recovered.cumsum(0) == 0]
    return fault.last + (int(totals.argmax()) + 1 if len(totals) and totals.max() > 0 else 0)


def _jumped_alone(place: Place, x: Tensor, early: float, baseline: HealthyBaseline) -> bool:
    """Whether the reading stepped by its whole error while the others stood still, as at no change of load."""
    column, first, _ = place
    if not JUMP_ROWS <= first <= len(x) - JUMP_ROWS or abs(early) < baseline.clear[column]:
        return False
    before, after = x[first - JUMP_ROWS : first + JUMP_ROWS].unflatten(0, (2, -1)).nanmedian(1).values
    validator = baseline.validator
    steps = ((after - before) / validator.scaler.std).nan_to_num().where(validator.checkable, 0).abs()
    own, steps[column] = float(steps[column]), 0
    return bool(abs((after - before)[column] / early - 1) < JUMP_SLACK and steps.max() < JUMP_SLACK * own)


def _kept_its_size(values: Tensor, errors: Tensor, record_rows: int) -> bool:
    """Whether the error stood still for long while the plant moved. The model's own error moves with the plant."""
    scatter, movement = ((own - own.median()).abs().median() for own in (errors, values))
    return len(errors) >= LONG_SHARE * record_rows and bool(
        scatter < MOST_SCATTER * movement.minimum(errors.median().abs())
    )


def _while_stuck(values: Tensor, first: int, last: int) -> tuple[int, int]:
    """A stretch of one repeated value, widened to the whole repeat: a stuck tag is right now and then."""
    moved = ((values != values[first]) & ~values.isnan()).nonzero()[:, 0]
    before, after = moved[moved < first], moved[moved > first]
    end = int(after[0]) if len(after) else len(values)
    return (first, last) if end <= last else (int(before[-1]) + 1 if len(before) else 0, end - 1)


def _joined(stretches: list[tuple[int, int]], strange: Tensor) -> list[tuple[int, int]]:
    """Stretches become one if they overlap, or if the rows between are mostly too strange to be judged."""
    joined: list[tuple[int, int]] = []
    for first, last in sorted(stretches):
        same = joined and (first <= joined[-1][1] or strange[joined[-1][1] : first].double().mean() > STRANGE_SHARE)
        joined.append((joined[-1][0], max(joined.pop()[1], last)) if same else (first, last))
    return joined


def _rival(verdict: Verdict, column: int, rows: slice) -> int | None:
    odds, faulty = verdict.log_odds[rows], verdict.faulty[rows]
    shares = odds[(odds.amax(1) > 0) & ~verdict.strange[rows]].softmax(1).mean(0)
    shares[column] = 0
    rival = int(shares.argmax())
    both_faulty = faulty[faulty[:, column], rival].double().mean() > 0.2
    return rival if shares[rival] > RIVAL_SHARE and not both_faulty else None
