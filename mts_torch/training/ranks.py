"""Sharing the work on a table's rows among processes, so that they get what one process would."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

SHARED_FROM = 2048  # rows; on fewer, an exchange costs more than it saves


def _alone(total: Tensor) -> Tensor:
    return total


@dataclass(frozen=True)
class Shards:
    """A division of rows into `count` runs with no padding, of which this process works on `own`."""

    count: int = 1
    own: tuple[int, ...] = (0,)
    all_reduce: Callable[[Tensor], Tensor] = _alone

    def spans(self, stop: int, start: int = 0) -> list[slice]:
        """This process's runs of the rows from `start` to `stop`."""
        edges = [start + (stop - start) * shard // self.count for shard in range(self.count + 1)]
        return [slice(edges[shard], edges[shard + 1]) for shard in self.own]

    def total(self, sums: Iterable[Tensor]) -> Tensor:
        """The sum over all rows, from one for each of this process's runs."""
        return self.all_reduce(reduce(torch.add, sums))


@dataclass(frozen=True)
class Ranks:
    """The processes of a run. Each holds the whole table and makes the same calls in the same order.

    Attributes:
        rank: This one's place among them.
        count: How many there are.
        all_reduce: Adds up a tensor over all of them, and may write over it.
    """

    rank: int = 0
    count: int = 1
    all_reduce: Callable[[Tensor], Tensor] = _alone

    def shards(self, rows: int, least: int = SHARED_FROM) -> Shards:
        """How to divide a sum over that many rows. Below `least`, every process works it out whole.

        One process alone adds up two halves, so it rounds exactly as two do. Training would magnify any difference.
        """
        if rows < least:
            return WHOLE
        return Shards(2, (0, 1)) if self.count == 1 else Shards(self.count, (self.rank,), self.all_reduce)

    def by_chunks(self, function: Callable[[Tensor], Tensor], rows: Tensor, step: int) -> Tensor:
        """`function` of the rows, `step` at a time, with the chunks dealt out among the processes.

        Results go straight into one tensor: kept in a list, they pin the freed temporaries between them, and a million
        rows then fragment the heap by gigabytes.
        """
        if len(rows) <= step:
            return function(rows)
        starts = range(0, len(rows), step)
        ranks = self if len(starts) >= self.count else ALONE
        result = None
        for start in starts[ranks.rank :: ranks.count]:
            part = function(rows[start : start + step])
            result = part.new_zeros(len(rows), *part.shape[1:]) if result is None else result
            result[start : start + step] = part
        assert result is not None
        return ranks.all_reduce(result)


ALONE = Ranks()
WHOLE = Shards()
