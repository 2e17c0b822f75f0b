"""A mixture of Gaussians fitted to standardised rows with gaps, by EM (Dempster, Laird & Rubin 1977)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.cleaning.conditional import Conditional, Gaps, blocks
from mts_torch.numerics.iteration import until_settled
from mts_torch.numerics.k_means import k_means

RIDGE = 1e-6  # keeps constant and duplicated columns positive definite
POOLED_ROWS = 0.5  # for each column: rows' worth of the common covariance that steady each Gaussian's own
PRIOR_ROWS = 0.5  # for each column: rows' worth of noise that act as a ridge on the regressions between columns
MOST_RELAXATION = 1.7  # in EM steps; any factor below 2 converges


class Mixture(NamedTuple):
    """Weights (gaussians,), means (gaussians, columns) and covariances (gaussians, columns, columns)."""

    weights: Tensor
    means: Tensor
    covariances: Tensor

    def given(self, gaps: Gaps) -> tuple[Conditional, Tensor, Tensor]:
        """The conditioned Gaussians, their shares of each row, and each row's log-likelihood."""
        conditional = Conditional(gaps, self.means, self.covariances)
        joint = conditional.log_density + self.weights.log().unsqueeze(1)
        likelihood = joint.logsumexp(0)
        return conditional, (joint - likelihood).exp(), likelihood

    def moments(self, conditional: Conditional, shares: Tensor, spread: bool = True) -> tuple[Tensor, Tensor]:
        """Each cell's conditional mean and variance. Without `spread` the variance is left empty."""
        fills = conditional.residuals + self.means.unsqueeze(1)
        mean = fills[0] if len(shares) == 1 else (shares.unsqueeze(2) * fills).sum(0)
        if not spread:
            return mean, mean[:0]
        return mean, (shares.unsqueeze(2) * (conditional.variances() + (fills - mean).square())).sum(0)

    def complete(self, z: Tensor) -> Tensor:
        """Rows with the conditional means in their gaps."""
        return torch.cat([self.moments(*self.given(gaps)[:2], spread=False)[0] for gaps in split(z, len(self.weights))])

    def pooled(self) -> "Mixture":
        """The one Gaussian with the same mean and covariance."""
        mean = self.weights @ self.means
        apart = self.means - mean
        covariance = torch.tensordot(self.weights, self.covariances, 1) + apart.T * self.weights @ apart
        return Mixture(mean.new_ones(1), mean.unsqueeze(0), covariance.unsqueeze(0))


class MixtureEstimate(NamedTuple):
    """A fitted mixture, the log-likelihood at each iteration, and whether that had settled."""

    mixture: Mixture
    history: list[float]
    converged: bool


def normal(like: Tensor, generator: torch.Generator) -> Tensor:
    """Standard normal draws, the same on every device."""
    return torch.randn(like.shape, generator=generator, dtype=like.dtype, device="cpu").to(like.device)


def row_blocks(z: Tensor, gaussians: int) -> Iterator[slice]:
    has_gaps = z.detach().sum().isnan()
    return blocks(z.isnan().sum(1) if has_gaps else z.new_zeros(len(z), dtype=torch.long), z.shape[1], gaussians)


def split(z: Tensor, gaussians: int) -> list[Gaps]:
    """A table in blocks that bound the memory of a step."""
    return [Gaps(z[block]) for block in row_blocks(z, gaussians)]


def pairwise_start(z: Tensor) -> Mixture:
    """One Gaussian from the rows that each pair of columns shares, made positive definite."""
    observed, values = (~z.isnan()).to(z.dtype), z.nan_to_num()
    mean = values.sum(0) / observed.sum(0).clamp_min(1)
    values = (values - mean) * observed
    spectrum, axes = torch.linalg.eigh(values.T @ values / (observed.T @ observed + 1))
    # The most negative eigenvalue shows how far the small ones can be trusted.
    covariance = axes * spectrum.clamp_min(RIDGE - spectrum[0].clamp_max(0)) @ axes.T
    return Mixture(z.new_ones(1), mean.unsqueeze(0), covariance.unsqueeze(0))


def clustered_start(completed: Tensor, single: Mixture, gaussians: int, generator: torch.Generator) -> Mixture:
    """Gaussians at the k-means centres of completed rows, each halfway between its cluster's spread and the whole's."""
    centres = k_means(completed, gaussians, generator=generator, iterations=10)[0]
    nearest = torch.cdist(centres, completed).argmin(0)
    members = (nearest == torch.arange(gaussians, device=nearest.device).unsqueeze(1)).to(completed.dtype)
    counts = members.sum(1).clamp_min(1)
    residuals = (completed - centres.unsqueeze(1)) * members.unsqueeze(2)
    own = residuals.mT @ residuals / counts[:, None, None]
    return Mixture(counts / counts.sum(), centres, (own + single.covariances) / 2)


def em_step(table: Sequence[Gaps], mixture: Mixture, prior: Tensor | None = None) -> tuple[Mixture, Tensor]:
    """The next mixture, and the log-likelihood of this one.

    Args:
        table: Blocks of rows.
        mixture: The present estimate.
        prior: (columns,), added to the diagonal of the sums of squares, as a ridge regression would.
    """
    counts, sums, scatter = (torch.zeros_like(part) for part in mixture)
    total = counts.new_zeros(())
    for gaps in table:
        conditional, shares, likelihood = mixture.given(gaps)
        counts += shares.sum(1)
        sums += (shares.unsqueeze(1) @ conditional.residuals).squeeze(1)
        scatter += conditional.scatter(shares)
        total += likelihood.sum()
    counts = counts.clamp_min(1e-9)
    moves = sums / counts.unsqueeze(1)
    scatter -= sums.unsqueeze(2) * moves.unsqueeze(1)
    pooled = scatter.sum(0) / counts.sum()
    steadying = POOLED_ROWS * len(pooled)
    covariances = (scatter + steadying * pooled) / (counts[:, None, None] + steadying)
    covariances.diagonal(dim1=1, dim2=2).add_(RIDGE if prior is None else RIDGE + prior / counts.sum())
    return Mixture(counts / counts.sum(), mixture.means + moves, (covariances + covariances.mT) / 2), total


def fit_em(z: Tensor, start: Mixture, *, max_iter: int, tol: float, plain: bool = False) -> MixtureEstimate:
    """Step until the log-likelihood changes by less than `tol` for each observed value.

    Unless `plain`, the steps are longer than EM's, and a prior steadies tables that have few rows for their width.
    """
    table, counts = split(z, len(start.weights)), (~z.isnan()).sum(0)
    values, fewest = int(counts.sum()), int(counts.min())
    # EM closes about the square of the observed share of the remaining distance at each step.
    relaxation = min((z.numel() / max(values, 1)) ** 2, MOST_RELAXATION)
    history: list[Tensor] = []

    def rounds(mixture: Mixture) -> Iterator[tuple[Mixture, Tensor]]:
        while True:
            following, likelihood = em_step(table, mixture, None if plain else _prior(mixture, fewest))
            change = likelihood - (history[-1] if history else torch.inf)
            history.append(likelihood)
            yield following, change.abs() <= tol * values
            mixture = following if plain else _over_relaxed(mixture, following, relaxation)

    mixture, done, converged = until_settled(rounds(start), max_iter, z.device)
    return MixtureEstimate(mixture, torch.stack(history[:done]).tolist(), converged)


def completed_by_draws(z: Tensor, generator: torch.Generator, most_gaussians: int = 5) -> Tensor:
    """z with plausible values in its gaps, from a quick mixture. Means would make its relations look too tight."""
    if not z.isnan().any():
        return z
    clipped = z.clamp(-20, 20)
    mixture = fit_em(clipped, pairwise_start(clipped), max_iter=8, tol=1e-3).mixture
    if (gaussians := min(len(z) // (10 * z.shape[1] + 20), most_gaussians)) > 1:
        start = clustered_start(mixture.complete(clipped), mixture, gaussians, generator)
        mixture = fit_em(clipped, start, max_iter=6, tol=1e-3).mixture
    # Drawn for the whole table, so that the size of the blocks changes nothing.
    parts, noise = [], normal(z.expand(len(mixture.weights), -1, -1), generator)
    for block in row_blocks(clipped, len(mixture.weights)):
        conditional, shares, _ = mixture.given(Gaps(clipped[block]))
        deviations = conditional.deviations(noise[:, block])
        draws = mixture.means.unsqueeze(1) + conditional.residuals + deviations
        parts.append(draws[shares.argmax(0), torch.arange(shares.shape[1], device=z.device)])
    return torch.where(z.isnan(), torch.cat(parts), z)


def _prior(mixture: Mixture, fewest: int) -> Tensor:
    """A ridge in proportion to each column's unexplained variance, so that exact relations stay exact."""
    covariance = torch.tensordot(mixture.weights, mixture.covariances, 1)
    width = len(covariance)
    unexplained = torch.linalg.inv_ex(covariance).inverse.diagonal().reciprocal()
    # With no more rows than columns every relation looks exact, and none is known to be.
    return unexplained.clamp(0.25 if fewest <= width else 0, 1) * min(PRIOR_ROWS * width, fewest / 2)


def _over_relaxed(old: Mixture, new: Mixture, relaxation: float) -> Mixture:
    """Carry on past the new mixture. The covariances stay positive definite, and only small changes are lengthened."""
    # For a variance that has grown g times this is tanh(ln g / 2), so the result has grown about g^relaxation times.
    change = torch.linalg.solve_ex(new.covariances + old.covariances, new.covariances - old.covariances).result.mT
    further = (relaxation - 1) * (change - change @ change @ change)
    further.diagonal(dim1=1, dim2=2).add_(1)
    return Mixture(new.weights, old.means.lerp(new.means, relaxation), further @ new.covariances @ further.mT)
