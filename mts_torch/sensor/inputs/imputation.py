"""Filling dead tags: their lag windows as a Gaussian expects them, given the live tags and their own past.

Windows hold only past rows, so the fill is causal, and it sees the leads and lags between tags.
"""

from dataclasses import dataclass

import numpy as np
import torch

from mts_torch.cleaning.conditional import Conditional, Gaps
from mts_torch.numerics.cholesky import factorise
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.sharing import shared

SHRINKAGES = (0.01, 0.1, 0.5, 0.95)
ROWS_A_CELL = 3  # of the flattened windows; with fewer rows the strongest shrinkage wins, after the slowest search
FOLDS = 3
RIDGE = 1e-3
FLAT = 1e-6
MOST_LAGGED_TAGS = 48  # of more, a tag is filled from the others at the same lag alone
MOST_UNEXPLAINED = 0.8  # beyond it a fill is no better than the last reading


@dataclass(frozen=True)
class TagImputer:
    """A Gaussian over flattened windows or, with many tags, over any one window.

    Attributes:
        mean: (tags,).
        profiles: How much each window of a tag matters to the estimate, (windows, tags).
        stretch: Takes a tag's conditional variance, weighted by its profile, to the share of its effect that the
            fill missed on held-out rows; infinite for a tag that the others say too little about.
    """

    mean: Floats = saved("mean")
    precision: Floats = saved("precision")
    profiles: Floats = saved("lag_profiles")
    stretch: Floats = saved("variance_scale")

    def fill(self, lag_features: Floats, dead: Flags) -> tuple[Floats, Floats]:
        """Windows with dead tags filled in, and the share of each tag's effect that stays unknown, (rows, tags)."""
        if len(self.profiles) < (shape := lag_features.shape)[1]:
            held = (_since_death(lag_features) & dead[:, None]).reshape(-1, shape[2])
            filled, unknown = self.fill(lag_features.reshape(-1, 1, shape[2]), held)
            return filled.reshape(shape), unknown.reshape(shape)[:, 0]
        rows, tags = np.flatnonzero(dead.any(1) & ~dead.all(1)), np.flatnonzero(dead.any(0))
        unknown = dead.astype(float)
        if not len(rows) or np.isinf(self.stretch[tags]).all():
            return lag_features, unknown
        own = lag_features[rows][:, :, tags]
        gaps = _since_death(own) & dead[rows][:, None, tags]
        cells = (np.arange(lag_features.shape[1])[:, None] * lag_features.shape[2] + tags).ravel()
        covariance = np.linalg.inv(self.precision[np.ix_(cells, cells)])
        surprise = (lag_features[rows] - self.mean).reshape(len(rows), -1) @ self.precision[:, cells] @ covariance
        table = torch.from_numpy(np.where(gaps.reshape(len(rows), -1), np.nan, surprise))
        given = Conditional(Gaps(table), table.new_zeros(1, len(cells)), torch.from_numpy(covariance[None]))
        change = (given.residuals[0].numpy() - surprise).reshape(own.shape)
        variance = (given.variances()[0].numpy().reshape(own.shape) * self.profiles[:, tags]).sum(1)
        share = np.maximum(variance, 1e-12) * self.stretch[tags]
        useful = dead[rows][:, tags] & (share < MOST_UNEXPLAINED)
        lag_features = lag_features.copy()
        lag_features[np.ix_(rows, np.arange(lag_features.shape[1]), tags)] += change * useful[:, None]
        unknown[np.ix_(rows, tags)] *= np.where(useful, share, 1)
        return lag_features, unknown


def fit_imputer(grid: Floats, slopes: Floats, contributions: Floats) -> TagImputer:
    """Fit to windows in time order, shrunk as far as serves the tags that matter on held-out stretches."""
    if grid.shape[2] > MOST_LAGGED_TAGS:
        grid, slopes = grid[:, :1], slopes[:, :1]
    count, tags = grid.shape[1:]
    recency = np.exp(np.linspace(0, -3, count))[:, None]
    profiles = np.sqrt(np.square(slopes).mean(0)) + 1e-9 * recency
    profiles /= profiles.sum(0)
    shrinkages = SHRINKAGES if len(grid) >= ROWS_A_CELL * count * tags else SHRINKAGES[-1:]
    mean, scatters, precisions = _folds(grid, shrinkages)
    total, missed = np.sum(scatters, axis=0), np.zeros((len(shrinkages), tags))
    for scatter, own in zip(scatters, precisions, strict=True):
        for place, precision in enumerate(own):
            errors = _fill_errors(precision, profiles)
            missed[place] += (errors * (scatter @ errors)).sum(0) / len(grid)
    missed /= (grid * profiles).sum(1).var(0) + 1e-12
    best = int((np.minimum(missed, 1) @ (contributions + 1e-9)).argmin())
    (precision,) = _precisions(total / len(grid), count, shrinkages[best : best + 1])
    alone = (np.linalg.inv(_own_blocks(precision, count)).diagonal(axis1=1, axis2=2).T * profiles).sum(0)
    return TagImputer(
        mean, precision, profiles, np.where(missed[best] < MOST_UNEXPLAINED, missed[best] / alone, np.inf)
    )


@shared(1)
def _folds(grid: Floats, shrinkages: tuple[float, ...]) -> tuple[Floats, list[Floats], list[list[Floats]]]:
    """The tags' mean; then for each stretch its scatter matrix, and the others' precision at each shrinkage."""
    mean = grid.mean((0, 1))
    folds = np.array_split((grid - mean).reshape(len(grid), -1), FOLDS)
    scatters = [fold.T @ fold for fold in folds]
    total = np.sum(scatters, axis=0)
    others = [(total - scatter) / (len(grid) - len(fold)) for fold, scatter in zip(folds, scatters, strict=True)]
    return mean, scatters, [_precisions(covariance, grid.shape[1], shrinkages) for covariance in others]


def _precisions(covariance: Floats, count: int, shrinkages: tuple[float, ...]) -> list[Floats]:
    """Shrunk towards (over lags) x (over tags), under which a fill reads the other tags at the same lag alone."""
    blocks = covariance.reshape(count, -1, count, len(covariance) // count)
    over_tags = np.einsum("btbs->ts", blocks) / count + RIDGE * np.eye(blocks.shape[1])
    over_lags = np.einsum("btcs,ts->bc", blocks, np.linalg.inv(over_tags)) / len(over_tags) + RIDGE * np.eye(count)
    separable = np.kron(over_lags, over_tags) + RIDGE**2 * np.eye(len(covariance))
    shrunk = (torch.from_numpy((1 - share) * covariance + share * separable) for share in shrinkages)
    return [torch.cholesky_inverse(factorise(own)).mT.contiguous().numpy() for own in shrunk]


def _own_blocks(precision: Floats, count: int) -> Floats:
    """Each tag's block, (tags, windows, windows)."""
    return np.einsum("btct->tbc", precision.reshape(count, -1, count, len(precision) // count))


def _fill_errors(precision: Floats, profiles: Floats) -> Floats:
    """The matrix that takes flattened windows to the error of each tag's profile, were that tag alone filled."""
    loads = np.linalg.solve(_own_blocks(precision, len(profiles)), profiles.T[..., None])[..., 0]
    return np.einsum("kbt,tb->kt", precision.reshape(len(precision), *profiles.shape), loads)


def _since_death(lag_features: Floats) -> Flags:
    """The windows that hold nothing but the last reading, and the next, which mostly does."""
    flat = np.logical_and.accumulate(np.abs(lag_features - lag_features[:, :1]) < FLAT, axis=1)
    return np.concatenate([flat[:, :1], flat[:, :-1]], axis=1)
