"""k-means, with its restarts and cluster counts as a batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.iteration import until_settled

TRIALS = 4  # candidates for each next start; one alone too often puts two starts in one cluster
ROUNDS = 20


class Partitions(NamedTuple):
    """Centres (counts, most clusters, columns), which of them are in use, and each count's mean squared distance."""

    centres: Tensor
    active: Tensor
    costs: Tensor


def k_means(
    x: Tensor, clusters: int, *, generator: torch.Generator, restarts: int = 1, iterations: int = ROUNDS
) -> Tensor:
    """Cluster centres by Lloyd's iteration from greedy k-means++ starts.

    With fewer distinct rows than clusters, some centres coincide. A centre that loses all its rows stays put.

    Args:
        x: (rows, columns), finite and already scaled.
        clusters: The number of centres.
        generator: A CPU generator, so that every device draws the same starts.
        restarts: Independent runs.
        iterations: The most rounds; 0 gives the starts, which are rows of x.

    Returns:
        (restarts, clusters, columns), in the dtype of x.
    """
    mean = x.detach().mean(0)
    x = x.detach() - mean
    return _lloyd(x, _starts(x, clusters, restarts, generator), x.new_zeros(()), iterations) + mean


def k_means_counts(
    x: Tensor, counts: Sequence[int], *, generator: torch.Generator, restarts: int = 1, iterations: int = ROUNDS
) -> Partitions:
    """The best of `restarts` runs for each number of clusters, all in one batch. x is as for `k_means`."""
    mean = x.detach().mean(0)
    x = x.detach() - mean
    active = torch.arange(max(counts), device=x.device) < torch.tensor(counts, device=x.device).unsqueeze(1)
    handicap = torch.zeros_like(active, dtype=x.dtype).masked_fill_(~active, torch.inf)[:, None, :, None]
    # The first c greedy starts are the starts for c clusters.
    starts = _starts(x, max(counts), restarts, generator).expand(len(counts), -1, -1, -1)
    centres = _lloyd(x, starts, handicap, iterations)
    costs = (squared_distances(centres, x) + handicap).amin(-2).mean(-1)
    # Rounded, so that restarts which found the same clusters tie whatever the units.
    best, each = costs.round(decimals=9).argmin(1), torch.arange(len(counts), device=x.device)
    return Partitions(centres[each, best] + mean, active, costs[each, best])


def elbow(counts: Sequence[int], costs: Tensor) -> int:
    """The place of the cost that lies farthest below the chord from the first to the last."""
    along = (costs.new_tensor(counts) - counts[0]) / max(counts[-1] - counts[0], 1)
    return int((costs[0].lerp(costs[-1], along) - costs).argmax())


def _lloyd(x: Tensor, centres: Tensor, handicap: Tensor, iterations: int) -> Tensor:
    """Centres are (..., clusters, columns). Distances are laid out (..., clusters, rows), in which minima vectorise."""
    columns = torch.cat([x, torch.ones_like(x[:, :1])], 1).T.contiguous()

    def rounds(centres: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            ranks = torch.cat([-2 * centres, centres.square().sum(-1, keepdim=True) + handicap], -1) @ columns
            # A product, not index_add, whose order of summation varies from run to run on CUDA.
            sums = _nearest(ranks) @ columns.T
            previous, centres = centres, torch.where(sums[..., -1:] > 0, sums[..., :-1] / sums[..., -1:], centres)
            yield centres, (previous == centres).all()

    return until_settled(rounds(centres), iterations, x.device)[0] if iterations else centres


def _nearest(ranks: Tensor) -> Tensor:
    """1 for each row's least rank and 0 for the others, in place. A tie is shared."""
    members = ranks.eq_(ranks.amin(-2, keepdim=True))
    return members.div_(members.sum(-2, keepdim=True))


def _starts(x: Tensor, clusters: int, restarts: int, generator: torch.Generator) -> Tensor:
    draws = torch.rand(clusters, restarts, TRIALS, generator=generator, dtype=torch.float64, device="cpu").to(x.device)
    runs = torch.arange(restarts, device=x.device)
    chosen = [(draws[0, :, 0] * len(x)).long()]
    nearest = squared_distances(x[chosen[0]], x)
    for draw in draws[1:]:
        totals = nearest.cumsum(-1, dtype=torch.float64)
        candidates = torch.searchsorted(totals, draw * totals[:, -1:], right=True).clamp_max(len(x) - 1)
        options = torch.minimum(nearest.unsqueeze(1), squared_distances(x[candidates], x))
        # Two rows that are nearest to each other gain alike; the handicap keeps rounding from deciding the tie.
        best = (options.sum(-1, dtype=torch.float64) * (1 + 1e-9 * draw)).argmin(-1)
        chosen.append(candidates[runs, best])
        nearest = options[runs, best]
    return x[torch.stack(chosen, 1)]
