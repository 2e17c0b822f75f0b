"""From odds to verdicts: faults are taken out one at a time, until the rest of the row agrees."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.validation.isolation import NEWTON_STEPS, Scan

FURTHER_MARGIN = 2.0  # each fault but the first needs log odds this far beyond the limit, and beyond even

# `fault_odds`, from z on.
FaultOdds = Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Scan]]


class Blame(NamedTuple):
    """The faulty readings, the rows with those and their gaps reconstructed, and the scans before and after."""

    faulty: Tensor
    reconstructed: Tensor
    before: Scan
    after: Scan


def blame(odds_of: FaultOdds, z: Tensor, limit: Tensor, suspect: Tensor, most: int) -> Blame:
    """Blame up to `most` tags in each row of z, (rows, tags) with NaN for gaps, whose odds pass `limit`."""
    gaps, margin = z.isnan(), FURTHER_MARGIN - limit.clamp_max(0)
    reconstructed, before = odds_of(z.nan_to_num(), gaps, suspect, NEWTON_STEPS)
    faulty, after = torch.zeros_like(gaps), Scan(*(part.clone() for part in before))

    def rescan(rows: Tensor) -> None:
        reconstructed[rows], found = odds_of(reconstructed[rows], gaps[rows] | faulty[rows], suspect + margin, 1)
        for whole, part in zip(after, found, strict=True):
            whole[rows] = part

    rows, picks = torch.arange(len(z), device=z.device), []
    for turn in range(most):
        odds, tags = after.log_odds[rows].max(1)
        passed = odds > limit + margin * bool(turn)
        rows, tags = rows[passed], tags[passed]
        if not len(rows):
            break
        picks.append((rows, tags))
        faulty[rows, tags] = True
        reconstructed[rows, tags] -= after.deviations[rows, tags]
        rescan(rows)
    # Two faults together can look most like a third, which is cleared once they are found.
    for rows, tags in picks[:-1]:
        several = faulty[rows].sum(1) > 1
        rows, tags = rows[several], tags[several]
        places = torch.arange(len(rows), device=z.device), tags
        restored, free = reconstructed[rows], gaps[rows] | faulty[rows]
        restored[places], free[places] = z[rows, tags], False
        cleared = odds_of(restored, free, suspect, NEWTON_STEPS)[1].log_odds[places] <= limit + margin
        rows, tags = rows[cleared], tags[cleared]
        faulty[rows, tags], reconstructed[rows, tags] = False, z[rows, tags]
        rescan(rows)
    return Blame(faulty, reconstructed, before, after)
