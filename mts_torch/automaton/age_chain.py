"""The forward pass over (mode, age), with many stretches of a record advancing side by side.

A filter forgets where it started. So each stretch starts from a belief that was found on the rows just before it, and
is run again unless that proves to be the belief with which the stretch before it ends.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.chunks import chunk_rows

BLOCK = 2**17  # numbers in a working table
LEAD_AGES, LEAST_LEAD = 3, 64  # rows in which to forget, as a multiple of the ages and at least
STRETCH_LEADS = 2
AGREEMENT, NOTHING = 1e-11, 1e-40  # a share, since later rows may favour what was all but ruled out


class AgeMoves(NamedTuple):
    """The chances of leaving and of staying, (..., modes, ages); where to, (..., modes, modes); and of surprises."""

    exits: Tensor
    stays: Tensor
    destinations: Tensor
    surprises: Tensor


class AgeChain(NamedTuple):
    """A record's rows. The first two functions take row numbers of any shape.

    Attributes:
        width: The numbers that a row's likelihoods take to work out.
        likelihoods: Gives (..., modes, ages or 1).
        moves: Gives the moves into those rows.
        results: What to keep of the beliefs before and after rows, both (..., modes, ages).
    """

    rows: int
    width: int
    likelihoods: Callable[[Tensor], Tensor]
    moves: Callable[[Tensor], AgeMoves]
    results: Callable[[Tensor, Tensor], Tensor]

    def run(self, belief: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's results, and the last belief."""
        lead, numbers = max(LEAD_AGES * belief.shape[1], LEAST_LEAD), torch.arange(self.rows, device=belief.device)
        count = min(self.rows // (STRETCH_LEADS * lead), chunk_rows(BLOCK, self.width, belief.device))
        # The rows that do not divide evenly go first.
        spare = self.rows % count if count > 1 else self.rows
        parts, beliefs = [], belief.unsqueeze(0)
        if spare:
            found, beliefs = self._advance(beliefs, numbers[:spare].unsqueeze(1))
            parts.append(found[:, 0])
        if spare < self.rows:
            found, beliefs = self._side_by_side(beliefs, numbers[spare:].view(count, -1).T, lead)
            parts.append(found.transpose(0, 1).flatten(0, 1))
        return torch.cat(parts), beliefs[-1].clone()

    def _side_by_side(self, first: Tensor, at: Tensor, lead: int) -> tuple[Tensor, Tensor]:
        vague = torch.ones_like(first).expand(at.shape[1] - 1, -1, -1)
        starts = torch.cat([first, self._advance(vague, at[-lead:, :-1])[1]])
        found, ends = self._advance(starts, at)
        most = len(starts)
        while len(wrong := (~starts[1:].isclose(ends[:-1], AGREEMENT, NOTHING)).flatten(1).any(1).nonzero()[:, 0] + 1):
            # Where beliefs do not come to agree, only the earliest stretch is sure to gain from a run.
            wrong = wrong if len(wrong) <= most else wrong[:1]
            most, starts[wrong] = len(wrong) // 2, ends[wrong - 1]
            found[:, wrong], ends[wrong] = self._advance(starts[wrong], at[:, wrong])
        return found, ends

    def _advance(self, beliefs: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
        """Take beliefs, (stretches, modes, ages), through the rows `at`, (steps, stretches)."""
        found = []
        for block in at.split(chunk_rows(BLOCK, self.width * len(beliefs), at.device)):
            exits, stays, destinations, surprises = self.moves(block)
            priors, posteriors = beliefs.new_empty(2, len(block), *beliefs.shape)
            steps = priors, posteriors, self.likelihoods(block), exits, stays, destinations
            for prior, posterior, likelihood, leave, stay, destination in zip(*steps, strict=True):
                torch.mul(beliefs[..., :-1], stay[..., :-1], out=prior[..., 1:])
                prior[..., -1].addcmul_(beliefs[..., -1], stay[..., -1])
                foreseen = ((beliefs * leave).sum(-1, keepdim=True) * destination).sum(1)
                prior[..., 0] = torch.addmm(foreseen, beliefs.sum(-1), surprises)
                beliefs = torch.mul(prior, likelihood, out=posterior)
                beliefs /= beliefs.sum((1, 2), keepdim=True)
            found.append(self.results(priors, posteriors))
        return torch.cat(found), beliefs
