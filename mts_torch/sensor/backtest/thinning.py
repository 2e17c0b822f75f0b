"""How the error would grow if the lab sampled less often, from the factorisations that a replay ends with."""

import numpy as np
import torch
from torch import Tensor

from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.model.snapshot import MixtureSnapshot

STEPS = (2, 4, 8)
FEWEST_RESULTS, FEWEST_KEPT = 15, 2
LEAST_HISTORY = 0.1  # of the stored results: a start, where the training results are no longer stored


@torch.no_grad()
def error_growth(mixture: MixtureSnapshot, split: int) -> dict[int, float]:
    """By k: the RMSE if only every k-th sample were taken from the split on, as a ratio to the RMSE with all.

    Each stored result from then on, kept or not, is estimated from the kept ones that were known when it was
    sampled, for each of the k ways to keep them. The members keep their final tuning and weights, which all results
    shaped, so the growth is understated where the sensor still had much to learn.
    """
    labs, device = mixture.labs, mixture.device
    history = max(int((labs.known <= split).sum()), int(LEAST_HISTORY * len(labs)))
    known = labs.known_counts(labs.sampled[history:]) - history
    scored = torch.as_tensor((known >= 0) & (labs.outlier_variance[history:] < HELD_BACK), device=device)
    if scored.sum() < FEWEST_RESULTS:
        return {}
    sample = np.unique(labs.sampled[history:], return_inverse=True)[1]  # replicates go together
    # The trailing block of a Cholesky factor is the factor given the leading results.
    members = [posterior for posterior, _ in mixture.weighted]
    weights = torch.as_tensor(mixture.weights[mixture.weights > 0], device=device)
    factors = torch.stack([member.factor[history:, history:] for member in members])
    covariance = factors @ factors.mT
    residual = torch.stack([factor @ own.whitened[history:] for factor, own in zip(factors, members, strict=True)])
    counts = torch.as_tensor(known, device=device)

    def mean_square(step: int) -> float:
        ways = [torch.as_tensor(np.flatnonzero(sample % step == phase), device=device) for phase in range(step)]
        found = torch.stack([_errors(covariance, residual, kept, counts) for kept in ways], dim=1)
        own = [member.untransformed_errors(errors, errors)[0] for member, errors in zip(members, found, strict=True)]
        return float((torch.stack(own, dim=2) @ weights)[:, scored].square().mean())

    whole = mean_square(1)
    return {step: (mean_square(step) / whole) ** 0.5 for step in STEPS if whole and sample.max() >= FEWEST_KEPT * step}


def _errors(covariance: Tensor, residual: Tensor, kept: Tensor, known_counts: Tensor) -> Tensor:
    """Each member's error for each result, given those of the `kept` results that are among its known ones."""
    rows = covariance[:, kept]
    factor = torch.linalg.cholesky(rows[:, :, kept])
    solved = torch.linalg.solve_triangular(factor, torch.cat([rows, residual[:, kept, None]], 2), upper=False)
    return residual - (solved[:, :, :-1] * solved[:, :, -1:] * (kept.unsqueeze(1) < known_counts)).sum(1)
