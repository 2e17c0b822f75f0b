"""Learning what healthy rows look like, in a way that leaves every row held out once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mts_torch.cleaning.mixture import Mixture, clustered_start, completed_by_draws, em_step, pairwise_start, split
from mts_torch.numerics.robust import beyond_fences
from mts_torch.numerics.scaling import Scaler
from mts_torch.validation.isolation import Regions

FOLDS, STRETCHES = 4, 32  # whole stretches of time are held out, since neighbouring rows share their errors
EM_STEPS, FEW_GAPS = 8, 0.02
ROWS_PER_TAG = 15  # that a region needs
SHRINKAGE = 0.1  # of each region's covariance, towards the whole's
WHOLE_WEIGHT = 0.1  # of the one region that spans all rows, and so carries on beyond them
RIDGE = 1e-3  # as a sum of squares
TAIL = 0.01
GROSS = 36.0  # squared standard deviations of a reading, given the rest of its row


def without_extremes(x: Tensor) -> Tensor:
    """x with NaN for values that are five times the central 98% range outside it, which would swamp the scaling."""
    low, high = x.nanquantile(x.new_tensor([TAIL, 1 - TAIL]), 0, interpolation="nearest")
    return x.masked_fill(beyond_fences(x, low, high, 5), torch.nan)


def with_draws(x: Tensor, fewest: int, seed: int) -> Tensor:
    """x with plausible values in its gaps, but for rows of under two readings and columns of under `fewest`."""
    if not x.isnan().any():
        return x
    rows = ((~x.isnan()).sum(1) >= 2).nonzero()[:, 0]
    if len(rows) < fewest:
        return x
    read = without_extremes(x[rows])
    scaler = Scaler(x.device).fit(read)
    z, used = scaler(read), (scaler.std > 0) & ((~read.isnan()).sum(0) >= fewest)
    if used.any():
        z[:, used] = completed_by_draws(z[:, used], torch.Generator("cpu").manual_seed(seed), 1)
    return x.index_copy(0, rows, x[rows].where(~x[rows].isnan(), scaler.inverse(z)))


def without_gross_errors(z: Tensor) -> tuple[Tensor, Tensor]:
    """z with NaN for readings that alone make their row odd, and the same with every gap filled."""
    for last in (False, False, True):
        whole = _whole(z)
        precision, completed = torch.linalg.inv(whole.covariances[0]), _completed(z, whole)
        residuals = completed - whole.means
        weighted = residuals @ precision
        contribution, tags = (weighted.square() / precision.diagonal()).max(1)
        rows = (
            (contribution > GROSS) & (2 * contribution > torch.linalg.vecdot(weighted, residuals) - z.shape[1])
        ).nonzero()[:, 0]
        if last or not len(rows):
            break
        z = z.index_put((rows, tags[rows]), z.new_tensor(torch.nan))
    return z, completed


def folds(rows: int, device: torch.device) -> Tensor:
    """Each row's fold: the stretches are dealt out in turn, so that every fold sees every season."""
    return torch.arange(rows, device=device) * STRETCHES // rows % FOLDS


def fit_regions(z: Tensor, most: int, generator: torch.Generator) -> Mixture:
    """Up to `most` regions of z, (rows, tags) with gaps, and last the whole. One region gives the whole alone."""
    whole, count = _whole(z), min(most, len(z) // (ROWS_PER_TAG * z.shape[1]))
    if count < 2:
        return whole
    local = _improved(z, clustered_start(_completed(z, whole), whole, count, generator), EM_STEPS)
    return Mixture(
        torch.cat([(1 - WHOLE_WEIGHT) * local.weights, WHOLE_WEIGHT * whole.weights]),
        torch.cat([local.means, whole.means]),
        torch.cat([local.covariances.lerp(whole.covariances, SHRINKAGE), whole.covariances]),
    )


def unwhitened(z: Tensor, most: int, generator: torch.Generator) -> Mixture:
    """One region that weighs all residuals alike, as the paper's RMSE does."""
    identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device).unsqueeze(0)
    return Mixture(z.new_ones(1), torch.zeros_like(z[:1]), identity * (z.square().nanmean() + 1e-12))


def pooled(mixtures: Sequence[Mixture]) -> Regions:
    """The mean of mixtures from `fit_regions`. Their wholes become one region, with the same mean and covariance."""
    weights, means, covariances = (torch.stack([part[-1] for part in parts]) for parts in zip(*mixtures, strict=True))
    offsets = means - means.mean(0)
    covariance = covariances.mean(0) + offsets.T @ offsets / len(mixtures)
    weights = torch.cat([*(mixture.weights[:-1] for mixture in mixtures), weights.sum(0, keepdim=True)]) / len(mixtures)
    means = torch.cat([*(mixture.means[:-1] for mixture in mixtures), means.mean(0, keepdim=True)])
    factors = torch.linalg.cholesky(torch.cat([*(mixture.covariances[:-1] for mixture in mixtures), covariance[None]]))
    log_heights = weights.log() - factors.diagonal(dim1=1, dim2=2).log().sum(1)
    return Regions(log_heights, means, torch.cholesky_inverse(factors).contiguous())


def _whole(z: Tensor) -> Mixture:
    """One Gaussian. A tag with no reading here is taken as independent of the rest."""
    start = pairwise_start(z)
    start.covariances.diagonal(dim1=1, dim2=2).add_(z.isnan().all(0))
    gaps = float(z.isnan().sum(0).max()) / len(z)  # each step leaves about this share of the error
    return _improved(z, start, EM_STEPS if gaps > FEW_GAPS else 2 if gaps else 1)


def _improved(z: Tensor, mixture: Mixture, steps: int) -> Mixture:
    table, ridge = split(z, len(mixture.weights)), torch.full_like(z[0], RIDGE)
    for _ in range(steps):
        mixture, _ = em_step(table, mixture, ridge)
    return mixture


def _completed(z: Tensor, whole: Mixture) -> Tensor:
    return torch.cat([whole.given(gaps)[0].residuals[0] for gaps in split(z, 1)]) + whole.means
