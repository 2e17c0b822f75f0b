"""Whether a ridge regression on all tags rivals the few that a selection finds. It costs a few factorisations."""

import math

import torch
from torch import Tensor

from mts_torch.sensor.model.input_selection import (
    LEAST_LOG_ODDS,
    ForwardSelection,
    bias_covariance,
    log_evidence,
)
from mts_torch.sensor.model.members import LabTensors

DRIFTS = (1.0, 10.0, 100.0)
RIVALLING = 0.85  # of the selected tags' log odds
SLACK = 0.05  # or so much less a result, which is 5% of the error
LEAST_RIDGE_ODDS = 10.0


def ridge_odds(labs: LabTensors, columns: list[int]) -> list[float]:
    """For each lag window, how far a ridge regression on that window of the columns raises the log evidence."""
    return _ridge_odds(ForwardSelection(labs, columns, _drifting(labs)))


def ridge_rivals(labs: LabTensors, columns: list[int], selected: list[int], *, pool: int) -> bool:
    """Whether all `columns` explain about as much as those `selected` from a pool, allowing for that choice."""
    covariance = _drifting(labs)
    ridge = max(_ridge_odds(ForwardSelection(labs, columns, covariance)))
    if ridge < LEAST_RIDGE_ODDS or not selected:
        return ridge >= LEAST_RIDGE_ODDS
    model, few = ForwardSelection(labs, selected, covariance), 0.0
    while min(RIVALLING * few, few - SLACK * model.rows) <= ridge:
        odds, shapes = model.odds()
        if (gain := max(odds) - math.log(pool)) < LEAST_LOG_ODDS:
            return True
        model.add(best := odds.index(max(odds)), shapes[best])
        few += gain
    return False


def _drifting(labs: LabTensors) -> Tensor:
    """The bias gets as much drift as the results show, or many slow and idle tags would stand in for it."""
    return max((bias_covariance(labs, drift) for drift in DRIFTS), key=lambda own: log_evidence(labs, own))


def _ridge_odds(model: ForwardSelection) -> list[float]:
    x, y = model.features.permute(2, 1, 0).contiguous(), model.left
    variances, factors = torch.linalg.eigh(x.mT @ x)
    strengths = torch.logspace(-2, 5, 15, dtype=y.dtype, device=y.device).view(-1, 1, 1) / x.shape[2]
    spread, pulls = 1 + strengths * variances.clamp_min(0), ((y @ x).unsqueeze(1) @ factors).squeeze(1)
    unexplained = (1 - (strengths * pulls.square() / spread).sum(2) / y.square().sum()).clamp_min(1e-12)
    return (-model.rows / 2 * unexplained.log() - spread.log().sum(2) / 2).amax(0).tolist()
