"""Alarm limits, and which tags can be checked at all, from rows that the model has not seen."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.validation.isolation import Regions, Scan, Straighten, fault_odds
from mts_torch.validation.regions import STRETCHES

UNEXPLAINED = 0.9  # of a tag's variance, above which the others say too little about it
TIGHT = 0.02  # of its variance: closer than unrelated tags come by drifting together
CLIP = 3.0  # standard deviations, so that a few rows do not decide
SUSPECT_SHARE = 3  # times the false alarms: the healthy rows that get the full search
STRANGE_SHARE = 0.002


class HeldOut(NamedTuple):
    """For each fold the regions that were fitted without it; the rows and their folds; and those the AANN saw."""

    regions: list[Regions]
    straighten: Straighten | None
    z: Tensor
    fold: Tensor
    seen: Tensor

    def scan(self, checkable: Tensor, suspect: Tensor) -> Scan:
        """Every row by the regions that have not seen it, in time order."""
        found = Scan(torch.empty_like(self.z), torch.empty_like(self.z), self.z.new_empty(len(self.z)))
        for own, regions in enumerate(self.regions):
            rows = (self.fold == own).nonzero()[:, 0]
            z = self.z[rows]
            _, parts = fault_odds(regions, self.straighten, checkable, z.nan_to_num(), z.isnan(), suspect)
            for whole, part in zip(found, parts, strict=True):
                whole[rows] = part
        return found


class Calibration(NamedTuple):
    """The limits (of blame, of suspicion, and of log density a reading), and each tag's RMS deviation."""

    limits: Tensor
    spread: Tensor
    checkable: Tensor


def calibrate(held_out: HeldOut, false_alarms: float) -> Calibration:
    z = held_out.z
    unseen = torch.ones_like(z[:, 0], dtype=torch.bool).index_fill(0, held_out.seen, False)
    found = held_out.scan(torch.ones_like(z[0], dtype=torch.bool), z.new_tensor(torch.inf))
    deviations = found.deviations.masked_fill(~unseen.unsqueeze(1), torch.nan)
    checkable = redundant(z, deviations)
    odds = found.log_odds.masked_fill(~checkable, -torch.inf)
    suspect = _passed_by(odds[unseen], SUSPECT_SHARE * false_alarms)
    if held_out.straighten:
        odds = held_out.scan(checkable, suspect).log_odds
    limit = _passed_by(odds[unseen], false_alarms).maximum(suspect)
    # Odds below even are errors too small to matter. Moving halfway up costs little, and spares new operating points.
    room = -limit.clamp_max(0) / 2
    density = (found.log_density / (~z.isnan()).sum(1).clamp_min(1))[unseen].quantile(STRANGE_SHARE)
    return Calibration(torch.stack([limit + room, suspect + room, density]), mean_square(deviations).sqrt(), checkable)


def redundant(z: Tensor, deviations: Tensor) -> Tensor:
    """Whether the other tags explain each one, given its held-out deviations. Both are (rows, tags) in order.

    Slow tags seem related whenever they drift at once, so they must also explain its changes within a stretch.
    """
    z = z.masked_fill(deviations.isnan(), torch.nan)
    left = mean_square(deviations) / mean_square(z - z.nanmean(0))
    lag = max(len(z) // STRETCHES // 2, 1)
    moves = [torch.cat([own[step:] - own[:-step] for step in (lag, lag + 1)]) for own in (deviations, z)]
    return (left < TIGHT) | ((left < UNEXPLAINED) & ~(mean_square(moves[0]) > UNEXPLAINED * mean_square(moves[1])))


def mean_square(values: Tensor) -> Tensor:
    return values.clamp(-CLIP, CLIP).square().nanmean(0)


def _passed_by(log_odds: Tensor, share: float) -> Tensor:
    """The odds that this share of the rows pass, of those rows that can be judged."""
    best = log_odds.amax(1)
    return best[best > -torch.inf].quantile(1 - share) if best.isfinite().any() else best.new_zeros(())
