"""Nearest neighbours by blocks of matrix products, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows

BLOCK_PAIRS = 2**20  # distances held at once


class Neighbours(NamedTuple):
    """Euclidean distances and the rows that they lead to, both (queries, count)."""

    distances: Tensor
    rows: Tensor


def nearest_neighbours(x: Tensor, count: int, queries: Tensor | None = None, *, ordered: bool = True) -> Neighbours:
    """The `count` rows of x nearest to each query. Exact, in O(queries x rows) time.

    Args:
        x: (rows, columns), finite and already scaled.
        count: Lowered to the number of rows that there are to choose from.
        queries: (queries, columns). By default the rows of x, none of which is then its own neighbour.
        ordered: Nearest first. Any order is quicker when `count` is large.
    """
    own = queries is None
    mean = x.detach().mean(0)
    x = x.detach() - mean
    queries = x if queries is None else queries.detach() - mean
    count = min(count, len(x) - own)
    lengths, step = x.square().sum(1), chunk_rows(BLOCK_PAIRS, len(x), x.device)
    squares = x.new_empty(len(queries), count)
    rows = torch.empty_like(squares, dtype=torch.long)
    for first in range(0, len(queries), step):
        block = slice(first, first + step)
        # A query's own length does not change its ranking, so it is added to the winners alone.
        ranks = torch.addmm(lengths, queries[block], x.T, alpha=-2)
        if own:
            ranks.diagonal(first).fill_(torch.inf)
        squares[block], rows[block] = ranks.topk(count, largest=False, sorted=ordered)
    return Neighbours(squares.add_(queries.square().sum(1, keepdim=True)).clamp_min_(0).sqrt_(), rows)
