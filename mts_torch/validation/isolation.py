"""Which tag is wrong, and by how much: plain functions of standardised rows.

Healthy rows, once straightened, follow a mixture of heavy-tailed Gaussians, each of which whitens the residuals of
one operating region. A fault on tag j moves a row along that tag alone, so its odds are

    p(row without j) p(size of the fault) / p(row).

Every row is judged by itself. Derivatives pass through everything but the choice of tags.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

FREEDOM = 8.0  # of each region's Student t
FAULT_SCALE = 6.0  # squared standard deviations beyond which faults grow rarer
DRIFT_SCALE = 0.5  # squared standard deviations below which an offset is more and more likely mere drift
NEWTON_STEPS = 2
LONGEST_STEP = 3.0
CANDIDATES = 3
CANDIDATE_GAP = 6.0  # in log odds behind the first

# Takes rows (rows, tags) and directions (rows, count, tags) to the straightened rows and directions.
Straighten = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Regions(NamedTuple):
    """Log of weight / sqrt(det covariance), (regions,); means (regions, tags); and inverse covariances."""

    log_heights: Tensor
    means: Tensor
    precisions: Tensor


class Projection(NamedTuple):
    """Rows moved along some directions to their best fit in each region.

    Attributes:
        weighted: Precision times the residual that is left, (regions, rows, tags).
        curvature: The diagonal of the precision that is left, (regions, rows or 1, tags).
        squares: The squared Mahalanobis distance that is left, (regions, rows).
        log_heights: (regions, rows or 1).
        shifts: How far along each direction the row was off, (regions, rows, count).
    """

    weighted: Tensor
    curvature: Tensor
    squares: Tensor
    log_heights: Tensor
    shifts: Tensor


class Scan(NamedTuple):
    """Each tag's log odds of a fault and its reading less what the others imply, and each row's log density."""

    log_odds: Tensor
    deviations: Tensor
    log_density: Tensor


def project(regions: Regions, rows: Tensor, directions: Tensor) -> Projection:
    """Least squares in each region's metric, by Gram-Schmidt: LAPACK is slow on so many tiny systems."""
    residuals = rows - regions.means.unsqueeze(1)
    weighted = residuals @ regions.precisions
    curvature, log_heights = regions.precisions.diagonal(dim1=1, dim2=2).unsqueeze(1), regions.log_heights.unsqueeze(1)
    count = directions.shape[1]
    images = (directions.transpose(0, 1).flatten(0, 1) @ regions.precisions).unflatten(1, (count, len(rows)))
    alone, couplings = [], []
    for place in range(count):
        direction, image = directions[:, place], images[:, 0]
        products = torch.linalg.vecdot(images, direction)
        own = products[:, 0].clamp_min(1e-12)
        alone.append((torch.linalg.vecdot(weighted, direction) / own).unsqueeze(-1))
        couplings.append(products[:, 1:] / own.unsqueeze(1))
        weighted = torch.addcmul(weighted, image, alone[-1], value=-1)
        images = torch.addcmul(images[:, 1:], image.unsqueeze(1), couplings[-1].unsqueeze(-1), value=-1)
        curvature = torch.addcmul(curvature, image, image / own.unsqueeze(-1), value=-1)
        log_heights = log_heights - 0.5 * own.log()
    shifts = alone[-1] if count else weighted[..., :0]
    for place in reversed(range(count - 1)):
        shifts = torch.cat([alone[place] - (couplings[place].mT * shifts).sum(-1, keepdim=True), shifts], -1)
    return Projection(weighted, curvature, torch.linalg.vecdot(weighted, residuals).clamp_min_(0), log_heights, shifts)


def reconstruct(
    regions: Regions, straighten: Straighten | None, z: Tensor, free: Tensor, steps: int = NEWTON_STEPS
) -> tuple[Tensor, Projection]:
    """Rows with their `free` tags, (rows, count) of indices, set to what the others imply, by Gauss-Newton."""
    units = z.new_zeros(*free.shape, z.shape[1]).scatter_(2, free.unsqueeze(2), 1.0)
    for step in range(steps if straighten and free.shape[1] else 1):
        projection = project(regions, *(straighten(z, units) if straighten else (z, units)))
        if free.shape[1]:
            shares = _log_densities(projection.log_heights, projection.squares, z.shape[1] - free.shape[1]).softmax(0)
            shift = (shares.unsqueeze(2) * projection.shifts).sum(0)
            z = z.scatter_add(1, free, -(shift.clamp(-LONGEST_STEP, LONGEST_STEP) if step else shift))
    return z, projection


def scan(projection: Projection, readings: int) -> Scan:
    """Try a fault on every tag, in closed form, given the number of readings that the projection left in place."""
    weighted, curvature, squares, log_heights, _ = projection
    curvature = curvature.clamp_min(1e-9)
    sizes = weighted / curvature
    left = torch.addcmul(squares.unsqueeze(2), sizes, weighted, value=-1).clamp_min_(0)
    without = _log_densities(log_heights.unsqueeze(2) - 0.5 * curvature.log(), left, readings - 1)
    peak = without.detach().amax(0)
    shares = without.sub_(peak).exp_()
    total = shares.sum(0)
    deviations, density = (shares * sizes).sum(0) / total, log_density(projection, readings)
    return Scan(peak + total.log() + log_prior(deviations) - density.unsqueeze(1), deviations, density)


def log_density(projection: Projection, readings: int) -> Tensor:
    return _log_densities(projection.log_heights, projection.squares, readings).logsumexp(0)


def log_prior(sizes: Tensor) -> Tensor:
    """The log density of a fault's size, up to a constant.

    Tags that track each other closely also drift apart by many times their noise. Doubting small faults keeps
    them from using up the false alarms that loosely tied tags need.
    """
    squares = sizes.square().clamp_min(1e-30)
    return 2 * (squares / (squares + DRIFT_SCALE) / (1 + squares / FAULT_SCALE)).log()


def fault_odds(
    regions: Regions,
    straighten: Straighten | None,
    checkable: Tensor,
    z: Tensor,
    free: Tensor,
    suspect: Tensor,
    steps: int = NEWTON_STEPS,
) -> tuple[Tensor, Scan]:
    """The reconstructed rows, and the odds of one more fault on each tag; -inf for those that cannot be blamed.

    Args:
        regions: The healthy rows' distribution.
        straighten: Removes the nonlinear residual that an AANN has learnt; None for a model without one.
        checkable: (tags,).
        z: (rows, tags), finite. Its free values are only a start.
        free: (rows, tags), the readings to ignore: gaps, and faults already found.
        suspect: The closed form is linear, so above these log odds the leading tags are tried in full.
        steps: Of Gauss-Newton for the free values; one is enough from a good start.
    """
    moved, odds, deviations, density = *(torch.empty_like(z) for _ in range(3)), z.new_empty(len(z))
    for rows, places in by_count(free):
        readings = z.shape[1] - places.shape[1]
        reconstructed, projection = reconstruct(regions, straighten, z[rows], places, steps)
        found = scan(projection, readings)
        found.log_odds.masked_fill_(free[rows] | ~checkable | (readings < 3), -torch.inf)
        if straighten:
            found = _refine(regions, straighten, reconstructed, places, found, suspect)
        moved[rows], odds[rows], deviations[rows], density[rows] = reconstructed, *found
    return moved, Scan(odds, deviations.masked_fill_(free, torch.nan), density)


def by_count(free: Tensor) -> Iterator[tuple[Tensor | slice, Tensor]]:
    """The rows that have equally many free tags, and those tags' indices."""
    counts = free.sum(1)
    distinct = counts.unique().tolist()
    for count in distinct:
        rows = (counts == count).nonzero()[:, 0] if len(distinct) > 1 else slice(None)  # a slice copies nothing
        own = free[rows]
        yield rows, own.nonzero()[:, 1].view(len(own), count)


def _refine(regions: Regions, straighten: Straighten, z: Tensor, free: Tensor, found: Scan, suspect: Tensor) -> Scan:
    """The scan with the leading odds and sizes of suspect rows worked out in full."""
    best, tags = found.log_odds.topk(min(CANDIDATES, z.shape[1]))
    rows, ranks = ((best[:, :1] > suspect) & (best > best[:, :1] - CANDIDATE_GAP)).nonzero().unbind(1)
    if not len(rows):
        return found
    tags = tags[rows, ranks]
    places = tags.unsqueeze(1)
    start = z[rows].scatter_add(1, places, -found.deviations[rows, tags].unsqueeze(1))
    reconstructed, projection = reconstruct(regions, straighten, start, torch.cat([free[rows], places], 1))
    sizes = z[rows, tags] - reconstructed.gather(1, places)[:, 0]
    without = log_density(projection, z.shape[1] - free.shape[1] - 1)
    odds = found.log_odds.index_put((rows, tags), without + log_prior(sizes) - found.log_density[rows])
    return Scan(odds, found.deviations.index_put((rows, tags), sizes), found.log_density)


def _log_densities(log_heights: Tensor, squares: Tensor, dimensions: int) -> Tensor:
    power = (FREEDOM + dimensions) / 2
    constant = math.lgamma(power) - math.lgamma(FREEDOM / 2) - dimensions / 2 * math.log(math.pi)
    return (squares + FREEDOM).log_().mul_(-power).add_(log_heights + constant + FREEDOM / 2 * math.log(FREEDOM))
