"""k-means, with its restarts as a batch."""

import torch
from torch import Tensor

from mts_torch.numerics.distances import squared_distances

TRIALS = 4  # candidates for each next start; one alone too often puts two starts in one cluster


def k_means(x: Tensor, clusters: int, *, generator: torch.Generator, restarts: int = 1, iterations: int = 20) -> Tensor:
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
    centres = _starts(x, clusters, restarts, generator)
    labels = None
    for _ in range(iterations):
        previous, labels = labels, (centres.square().sum(-1).unsqueeze(1) - 2 * x @ centres.mT).argmin(-1)
        if previous is not None and torch.equal(previous, labels):
            break
        # A product, not index_add, whose order of summation varies from run to run on CUDA.
        members = x.new_zeros(restarts, clusters, len(x)).scatter_(1, labels.unsqueeze(1), 1.0)
        counts = members.sum(-1, keepdim=True)
        centres = torch.where(counts > 0, members @ x / counts.clamp_min(1), centres)
    return centres + mean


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
