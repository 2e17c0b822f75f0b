"""Evening out operating regions: by weights, or by steady-weighted SMOTE (Chawla et al. 2002)."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.neighbours import nearest_neighbours

BINS = 5
NEIGHBOURS = 5
SMALLEST_CLASS = NEIGHBOURS + 1


class Blends(NamedTuple):
    """Synthetic rows: each lies `share` of the way from its first parent to its second. Parents are (rows, 2)."""

    parents: Tensor
    share: Tensor

    def of(self, values: Tensor) -> Tensor:
        """Blend values, (kept rows,) or (kept rows, columns)."""
        first, second = values[self.parents].unbind(1)
        return first.lerp(second, self.share.view(-1, *[1] * (values.ndim - 1)))


def grid_classes(scores: Tensor, span: Tensor) -> Tensor:
    """Each row's cell in a grid of equal widths over the range of `span`. Both are (rows, 1 or 2)."""
    lowest, highest = span.aminmax(dim=0)
    bins = ((scores - lowest) / (highest - lowest).clamp_min(1e-12) * BINS).long().clamp(0, BINS - 1)
    return (bins * BINS ** torch.arange(scores.shape[1], device=scores.device)).sum(1)


def class_weights(classes: Tensor) -> Tensor:
    """1 / the size of each row's class, scaled to a mean of 1. Tiny classes count as six rows, so no row dominates."""
    weights = classes.bincount()[classes].clamp_min(SMALLEST_CLASS).double().reciprocal()
    return weights / weights.mean()


def oversample(z: Tensor, weights: Tensor, classes: Tensor, generator: torch.Generator) -> Blends:
    """SWSMOTE: the rows that fill each class to the size of the largest. Classes of under six rows are left alone.

    The first parent is drawn in proportion to its weight, the second from its five nearest neighbours in the class.

    Args:
        z: (rows, columns), finite and scaled.
        weights: (rows,), positive.
        classes: (rows,), integers from 0.
        generator: A CPU generator, so that every device draws alike.
    """
    sizes = classes.bincount().tolist()
    parents, shares = [classes.new_empty(0, 2)], [z.new_empty(0)]
    for label, size in enumerate(sizes):
        if SMALLEST_CLASS <= size < max(sizes):
            members = (classes == label).nonzero()[:, 0]
            draws = torch.rand(3, max(sizes) - size, generator=generator, dtype=z.dtype, device="cpu").to(z.device)
            totals = weights[members].cumsum(0)
            first = torch.searchsorted(totals, draws[0] * totals[-1]).clamp_max(size - 1)
            second = nearest_neighbours(z[members], NEIGHBOURS).rows[first, (draws[1] * NEIGHBOURS).long()]
            parents.append(members[torch.stack([first, second], 1)])
            shares.append(draws[2])
    return Blends(torch.cat(parents), torch.cat(shares))
