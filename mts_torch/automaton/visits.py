"""A record as a run of visits to modes."""

from typing import NamedTuple

import torch
from torch import Tensor


class Visits(NamedTuple):
    """Segments in time order. Neighbours may share a mode: the switch between them only resets its clock.

    Attributes:
        starts: Each visit's first row. The first is 0, or negative where that visit is known to have begun earlier.
        labels: Each visit's mode.
        rows: The length of the record.
    """

    starts: Tensor
    labels: Tensor
    rows: int

    @property
    def mode_count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def lengths(self) -> Tensor:
        return self.starts.diff(append=self.starts.new_tensor([self.rows]))

    @property
    def modes(self) -> Tensor:
        """Each row's mode."""
        return self._by_row(self.labels)

    @property
    def ages(self) -> Tensor:
        """Each row's mode clock: 0 on the first row of a visit."""
        return torch.arange(self.rows, device=self.starts.device) - self._by_row(self.starts)

    def renumbered(self) -> "Visits":
        """With modes numbered from 0 in the order of their first visits."""
        places = torch.arange(len(self.labels), device=self.labels.device)
        firsts = places.new_full((self.mode_count,), len(places)).scatter_reduce_(0, self.labels, places, "amin")
        return self._replace(labels=firsts.argsort().argsort()[self.labels])

    def _by_row(self, values: Tensor) -> Tensor:
        return values.repeat_interleave(self.lengths)[-self.rows :]


def visits_of(modes: Tensor) -> Visits:
    """The runs of equal values in `modes`, (rows,)."""
    labels, lengths = modes.unique_consecutive(return_counts=True)
    return Visits(lengths.cumsum(0) - lengths, labels, len(modes)).renumbered()


def one_visit(rows: int, device: torch.device) -> Visits:
    zero = torch.zeros(1, dtype=torch.long, device=device)
    return Visits(zero, zero.clone(), rows)


def without_flickers(visits: Visits, shortest: int) -> Visits:
    """Visits of fewer rows than `shortest` go to the visit before them."""
    kept = visits.lengths >= min(shortest, int(visits.lengths.max()))
    starts = visits.starts[kept]
    starts[0] = 0
    return visits_of(Visits(starts, visits.labels[kept], visits.rows).modes)
