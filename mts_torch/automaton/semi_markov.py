"""The forward pass over (mode, dwell time), with many stretches of a record advancing side by side.

A filter forgets where it started. So each stretch starts from a belief that was found on the rows just before it, and
is run again unless that proves to be the belief with which the stretch before it ends. Stretches are the last
dimension throughout, since modes are too few to vectorise over.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows

BLOCK = 2**17  # numbers in a working table
LEAD_DWELLS, LEAST_LEAD = 3, 64  # rows in which to forget, as a multiple of the dwell times and at least
STRETCH_LEADS = 2
AGREEMENT, NOTHING = 1e-11, 1e-40  # a share, since later rows may favour what was all but ruled out


class DwellTransitions(NamedTuple):
    """The probabilities of the transitions into some rows. Steps and stretches are both 1 if all rows share them.

    Attributes:
        exits, stays: (steps, modes, dwell times, stretches).
        destinations: (steps, modes, modes, stretches), given an exit.
        unguarded: (modes, modes): of switches that no guard foresees.
    """

    exits: Tensor
    stays: Tensor
    destinations: Tensor
    unguarded: Tensor


class SemiMarkovChain(NamedTuple):
    """A record's rows. The two functions take row numbers, (steps, stretches).

    Attributes:
        width: The numbers that a row's likelihoods and transitions take to work out.
        likelihoods: Gives (steps, modes, dwell times or 1, stretches).
        transitions: Gives the transitions into those rows.
        curves: (modes, dwell times, values), whose expectations are wanted before and after each row; or None.
    """

    rows: int
    width: int
    likelihoods: Callable[[Tensor], Tensor]
    transitions: Callable[[Tensor], DwellTransitions]
    curves: Tensor | None = None

    def run(self, belief: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's probabilities, (rows, modes), and the last belief.

        With `curves` the first is (rows, 2, modes, 1 + values): before and after the row, each mode's probability
        and its part of the expectations.
        """
        lead, numbers = max(LEAD_DWELLS * belief.shape[1], LEAST_LEAD), torch.arange(self.rows, device=belief.device)
        most = min(self.rows // (STRETCH_LEADS * lead), chunk_rows(BLOCK, belief.numel(), belief.device))
        # The rows that do not divide evenly go first, one at a time.
        count = min(range(max(most // 2, 1), most + 1), key=lambda count: sum(divmod(self.rows, count)), default=1)
        spare = self.rows % count if count > 1 else self.rows
        parts, beliefs = [], belief.unsqueeze(-1)
        if spare:
            found, beliefs = self._advance(beliefs, numbers[:spare].unsqueeze(1))
            parts.append(found[..., 0])
        if spare < self.rows:
            found, beliefs = self._side_by_side(beliefs, numbers[spare:].view(count, -1).T, lead)
            parts.append(found.movedim(-1, 0).flatten(0, 1))
        return torch.cat(parts), beliefs[..., -1].clone()

    @torch.inference_mode()
    def _side_by_side(self, first: Tensor, at: Tensor, lead: int) -> tuple[Tensor, Tensor]:
        vague = torch.ones_like(first).expand(-1, -1, at.shape[1] - 1)
        starts = torch.cat([first, self._advance(vague, at[-lead:, :-1])[1]], -1)
        found, ends = self._advance(starts, at)
        most = at.shape[1]
        while len(wrong := _disagreeing(starts[..., 1:], ends[..., :-1]) + 1):
            # Where beliefs do not come to agree, only the earliest stretch is sure to gain from a run.
            wrong = wrong if len(wrong) <= most else wrong[:1]
            most, starts[..., wrong] = len(wrong) // 2, ends[..., wrong - 1]
            found[..., wrong], ends[..., wrong] = self._advance(starts[..., wrong], at[:, wrong])
        return found, ends

    @torch.inference_mode()  # a step is many small operations, each of which this makes cheaper
    def _advance(self, start: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
        """Take beliefs, (modes, dwell times, stretches), through the rows `at`, (steps, stretches).

        They are a window that slides along a tape, so that growing a row older moves no number. They are scaled a row
        late, with the next likelihoods; `shares` is their sum over the dwell times, and `total` that of all.
        """
        modes, dwell_times, stretches = start.shape
        tape, place = start.new_empty(modes, len(at) + dwell_times, stretches), len(at)
        beliefs, shares = tape[:, place:].copy_(start), start.sum(1)
        total, found = shares.sum(0), []
        wanted = None if self.curves is None else torch.nn.functional.pad(self.curves, (1, 0), value=1.0).mT
        for block in at.split(chunk_rows(BLOCK, self.width * stretches, at.device)):
            *moves, unguarded = self.transitions(block)
            steps = (part.unbind() * (len(block) // len(part)) for part in moves)
            for likelihood, exits, stays, destinations in zip(self.likelihoods(block), *steps, strict=True):
                leaving = exits.mT @ beliefs if exits.shape[-1] == 1 else (exits * beliefs).sum(1, keepdim=True)
                place -= 1
                torch.addmm((leaving * destinations).sum(0), unguarded.T, shares, out=tape[:, place])
                beliefs.mul_(stays)[:, -2].add_(beliefs[:, -1])
                beliefs = tape[:, place : place + dwell_times]
                before = [] if wanted is None else [wanted @ beliefs / total]
                shares = beliefs.mul_(likelihood / total).sum(1)
                total = shares.sum(0)
                found.append(shares / total if wanted is None else torch.stack([*before, wanted @ beliefs / total]))
        return torch.stack(found), beliefs / total


def _disagreeing(starts: Tensor, ends: Tensor) -> Tensor:
    return (~starts.isclose(ends, AGREEMENT, NOTHING)).flatten(0, 1).any(0).nonzero()[:, 0]
