"""From the flags of single rows to a list of lasting faults."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.validation.precedent import Precedent
from mts_torch.validation.validator import SensorValidator, Verdict

LEAST_ROWS, LEAST_SHARE = 10, 0.01  # of the record, for the shortest fault
SOUND_ROW_COST = 0.5  # so a fault goes on while over a third of its rows are flagged
GROSS_SPREADS, GROSS_STDS = 10.0, 3.0  # a gross error is beyond both
STRANGE_SHARE = 0.5
RIVAL_SHARE = 0.2  # of the blame

Place = tuple[int, int, int]  # column, first row, last row


class Fault(NamedTuple):
    """One sensor at odds with the others for a while.

    Attributes:
        column: The sensor.
        first, last: Rows, both included.
        size: The median of its reading less what the others imply, in its units.
        final_size: The same over the last tenth.
        kind: "bias", "drift", "stuck" or "erratic".
        doubt: Why the plant, and not the sensor, may have changed; "" for a clear fault.
        rival: Another sensor that would explain the rows about as well, or None.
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


def lasting(validator: SensorValidator, verdict: Verdict, shortest: int) -> list[Place]:
    """Where a sensor is flagged densely for `shortest` rows. Gross errors need only ten."""
    gross, found = (GROSS_SPREADS * validator.spread).maximum(GROSS_STDS * validator.scaler.std), []
    for column in verdict.faulty.any(0).nonzero()[:, 0].tolist():
        read, left = ~verdict.corrected[:, column].isnan(), verdict.size[:, column].abs() > gross[column]
        # A sensor that is sampled in few rows is asked for as few flags.
        own = max(round(shortest * float(read.double().mean())), min(shortest, LEAST_ROWS))
        stretches = dense_stretches(verdict.faulty[:, column], read, own)
        for first, last in stretches:
            left[first : last + 1] = False
        found += [(column, *rows) for rows in stretches + dense_stretches(left, read, LEAST_ROWS)]
    return sorted(found, key=lambda place: place[1])


def describe(place: Place, x: Tensor, verdict: Verdict, errors: Tensor, precedent: Precedent) -> Fault:
    """Size up a stretch from `lasting`. `errors` are its readings less what the other sensors imply."""
    column, first, last = place
    rows = slice(first, last + 1)
    read = ~x[rows, column].isnan()
    values, errors = x[rows, column][read], errors[read]
    tenth = max(len(errors) // 10, 1)
    size, early, late = (float(part.median()) for part in (errors, errors[:tenth], errors[-tenth:]))
    if (values == values.median()).double().mean() > 0.9:
        kind = "stuck"
    elif min((errors > 0).double().mean(), (errors < 0).double().mean()) > 0.2:
        kind = "erratic"
    else:
        kind = "drift" if abs(late) > 1.5 * abs(early) and abs(early) < abs(size) < abs(late) else "bias"
    typical = max(float(errors.abs().median()), abs(late) * (kind == "drift"))
    strange = verdict.strange[rows][read].double().mean()
    doubt, rival = "", _rival(verdict, column, rows)
    if strange > STRANGE_SHARE or not precedent.covers(verdict.corrected[rows], column):
        doubt = "the plant was in an unfamiliar state"
    elif typical < precedent.clear[column]:
        doubt = "a healthy plant can drift this far"
    elif rival is not None:
        doubt = "another sensor would explain it as well"
    return Fault(column, first, last, size, late, kind, doubt, rival)


def _rival(verdict: Verdict, column: int, rows: slice) -> int | None:
    odds, faulty = verdict.log_odds[rows], verdict.faulty[rows]
    shares = odds[odds.amax(1) > 0].softmax(1).mean(0)
    shares[column] = 0
    rival = int(shares.argmax())
    both_faulty = faulty[faulty[:, column], rival].double().mean() > 0.2
    return rival if shares[rival] > RIVAL_SHARE and not both_faulty else None
