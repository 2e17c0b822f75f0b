"""Moving each cut to its best row, as a jump or as a hinge, and dropping those that no longer pay.

Two free lines place a kink badly, since they fit almost as well when cut 20 rows off. Lines that must meet do not.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from mts_torch.automaton.noise import neighbourhood_max
from mts_torch.automaton.partition import best_cuts, edges_of, propose
from mts_torch.automaton.partition_costs import Prices, RegressionCost

HINGE_SHARE = 0.6  # of a cut's margin: a hinge has no step to pay for
NEAR_ROWS = 6  # all tried, on each side
FAR_ROWS = 10  # tried at growing distances beyond those, up to half-way to the next cut
MOST_MOVES = 8
FENCE = 6  # shortest segments; two cuts closer than this are tried as one


def find_cuts(parts: Sequence[RegressionCost], hints: Tensor, prices: Prices, block: int, shortest: int) -> Tensor:
    """Propose, choose and settle the cuts. `hints` are further rows to try."""
    # Until the cuts are placed there are no parabolas, since one would swallow gentle kinks.
    straight = [part.without_curves() for part in parts]
    cuts = best_cuts(straight, torch.cat([propose(straight, prices, block), hints]), prices, shortest)
    cuts = settle(parts, cuts, prices, shortest)
    close = cuts.diff() < FENCE * shortest
    if not close.any():
        return cuts
    # Two close cuts may only be fencing in a switch whose own row was not proposed.
    close[1:] &= ~close[:-1].clone()
    middles = (cuts + pad(cuts.diff() * close, (0, 1)) // 2)[~pad(close, (1, 0))]
    cuts = best_cuts(straight, torch.cat([cuts, settle(parts, middles, prices, shortest)]), prices, shortest)
    return settle(parts, cuts, prices, shortest)


def settle(parts: Sequence[RegressionCost], cuts: Tensor, prices: Prices, shortest: int) -> Tensor:
    """Cuts that each lie at the best row between their neighbours, and gain their price there."""
    gains, unsettled, moves = cuts.new_zeros(len(cuts), dtype=torch.float64), torch.ones_like(cuts, dtype=torch.bool), 0
    while unsettled.any():
        edges, asked = edges_of(cuts, parts[0].rows), unsettled.nonzero().flatten()
        trials, moved, moves = _trials(edges, shortest), cuts.clone(), moves + 1
        gains[asked], best = torch.maximum(*_gains(parts, edges, trials, asked, prices)).max(-1)
        moved[asked] = trials[asked, best]
        # A cut that has moved further has not yet tried enough of the rows beyond it.
        resting = ((moved - cuts).abs() <= NEAR_ROWS // 3) | (moves >= MOST_MOVES)
        # Of neighbours that do not pay only the worst goes, since the other may pay once it has.
        worst = -gains == neighbourhood_max(-gains)
        worst[1:] &= ~worst[:-1].clone()
        staying = ~((gains <= 0) & worst & resting)
        disturbed = neighbourhood_max((~(resting & staying)).to(gains.dtype)) > 0
        cuts, gains, unsettled = moved[staying], gains[staying], (disturbed | (gains <= 0))[staying]
    return cuts


def hinge_count(parts: Sequence[RegressionCost], cuts: Tensor, prices: Prices) -> int:
    """At how many of the cuts the fits meet."""
    if not len(cuts):
        return 0
    jumps, hinges = _gains(parts, edges_of(cuts, parts[0].rows), cuts.unsqueeze(1), slice(None), prices)
    return int((hinges > jumps).sum())


def _gains(
    parts: Sequence[RegressionCost], edges: Tensor, trials: Tensor, asked: Tensor | slice, prices: Prices
) -> tuple[Tensor, Tensor]:
    """What a jump and what a hinge at each trial gain beyond their price."""
    apart, joined, uncut = torch.stack([_trial_costs(part, edges, trials, asked, prices) for part in parts]).sum(0)
    return uncut - apart - prices.cut(), uncut - joined - HINGE_SHARE * prices.margin


def _trials(edges: Tensor, shortest: int) -> Tensor:
    """The rows to try for each cut, (cuts, trials), rising throughout, with the cut itself in the middle."""
    room = (edges.diff() - shortest).to(torch.float64).unsqueeze(1)
    room[1:-1] /= 2
    growth = torch.arange(1, FAR_ROWS + 1, dtype=room.dtype, device=room.device) / FAR_ROWS
    near = torch.arange(1, NEAR_ROWS + 1, device=room.device).expand(len(room), -1)
    offsets = torch.cat([near, NEAR_ROWS * (room / NEAR_ROWS).clamp_min(1) ** growth], 1).minimum(room).long()
    cuts = edges[1:-1].unsqueeze(1)
    return torch.cat([cuts - offsets[:-1].flip(1), cuts, cuts + offsets[1:]], 1)


def _trial_costs(part: RegressionCost, edges: Tensor, trials: Tensor, asked: Tensor | slice, prices: Prices) -> Tensor:
    """The cost between the asked cuts' neighbours, (3, asked, trials): with a jump at the trial, a hinge, or no cut."""
    width = trials.shape[1]
    half = width // 2 + 1
    marks = pad(pad(trials.flatten(), (half, 0)), (0, half), value=part.rows)
    # From one neighbour to the other there are 2 * width pieces.
    pieces = part.sums(marks).unfold(-1, 2 * width, width)[..., asked, :]
    origins, trials = marks[:-1].unfold(0, 2 * width, width)[asked], trials[asked]
    starts, ends, tried = edges[:-2][asked, None], edges[2:][asked, None], slice(half - 1, half - 1 + width)
    left = part.move_(pieces.clone(), origins, starts).cumsum_(-1)
    right = part.move_(pieces.flip(-1), origins.flip(-1), ends).cumsum_(-1)[..., tried].flip(-1)
    cut = part.cut_costs(left[..., tried], part.move_(right, ends, trials), (starts, trials, ends), prices)
    return torch.cat([cut, part.costs(left[..., -1:], starts, ends, prices).expand(1, -1, width)])
