"""Moving each cut to its best row, as a jump or as a hinge, and dropping those that no longer pay.

Two free lines place a kink badly, since they fit almost as well when cut 20 rows off. Lines that must meet do not.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from mts_torch.automaton.partition import best_cuts, edges_of, propose
from mts_torch.automaton.partition_costs import Prices, RegressionCost

HINGE_SHARE = 0.6  # of a cut's margin: a hinge has no step to pay for
NEAR_ROWS = 6  # all tried, on each side
FAR_ROWS = 10  # tried at growing distances beyond those, up to half-way to the next cut
MOST_MOVES = 8


def find_cuts(parts: Sequence[RegressionCost], hints: Tensor, prices: Prices, block: int, shortest: int) -> Tensor:
    """Propose, choose and settle the cuts. `hints` are further rows to try."""
    # Until the cuts are placed there are no parabolas, since one would swallow gentle kinks.
    straight = prices._replace(curve=torch.inf)
    cuts = best_cuts(parts, torch.cat([propose(parts, straight, block), hints]), straight, shortest)
    close = cuts.diff() < 2 * shortest + block
    if close.any():
        # Two close cuts may only be fencing in a switch whose own row was not proposed.
        close[1:] &= ~close[:-1].clone()
        middles = (cuts + pad(cuts.diff() * close, (0, 1)) // 2)[~pad(close, (1, 0))]
        cuts = best_cuts(parts, torch.cat([cuts, settle(parts, middles, prices, shortest)]), straight, shortest)
    return settle(parts, cuts, prices, shortest)


def settle(parts: Sequence[RegressionCost], cuts: Tensor, prices: Prices, shortest: int) -> Tensor:
    """Cuts that each lie at the best row between their neighbours, and gain their price there."""
    moves = 0
    while len(cuts):
        edges = edges_of(cuts, parts[0].rows)
        trials = _trials(edges, shortest)
        apart, joined, uncut = torch.stack([_trial_costs(part, edges, trials, prices) for part in parts]).sum(0)
        gains, best = (uncut - torch.minimum(apart + prices.cut(), joined + HINGE_SHARE * prices.margin)).max(-1)
        moved = trials.gather(1, best.unsqueeze(1))[:, 0]
        moves += 1
        resting = ((moved - cuts).abs() < NEAR_ROWS) | (moves >= MOST_MOVES)
        # Of neighbours that do not pay only the worst goes, since the other may pay once it has.
        worst = -gains == max_pool1d(-gains.unsqueeze(0), 3, 1, 1)[0]
        worst[1:] &= ~worst[:-1].clone()
        dropped = (gains <= 0) & worst & resting
        cuts = moved[~dropped]
        if resting.all() and not dropped.any():
            break
    return cuts


def _trials(edges: Tensor, shortest: int) -> Tensor:
    """The rows to try for each cut, (cuts, trials), rising throughout, with the cut itself in the middle."""
    room = (edges.diff() - shortest).to(torch.float64).unsqueeze(1)
    room[1:-1] /= 2
    growth = torch.arange(1, FAR_ROWS + 1, dtype=room.dtype, device=room.device) / FAR_ROWS
    near = torch.arange(1, NEAR_ROWS + 1, device=room.device).expand(len(room), -1)
    offsets = torch.cat([near, NEAR_ROWS * (room / NEAR_ROWS).clamp_min(1) ** growth], 1).minimum(room).long()
    cuts = edges[1:-1].unsqueeze(1)
    return torch.cat([cuts - offsets[:-1].flip(1), cuts, cuts + offsets[1:]], 1)


def _trial_costs(part: RegressionCost, edges: Tensor, trials: Tensor, prices: Prices) -> Tensor:
    """The cost between each cut's neighbours, (3, cuts, trials): with a jump at the trial, a hinge, or no cut."""
    width = trials.shape[1]
    half = width // 2 + 1
    marks = pad(pad(trials.flatten(), (half, 0)), (0, half), value=part.rows)
    # From one neighbour to the other there are 2 * width pieces.
    pieces, origins = part.sums(marks).unfold(-1, 2 * width, width), marks[:-1].unfold(0, 2 * width, width)
    starts, ends, tried = edges[:-2].unsqueeze(1), edges[2:].unsqueeze(1), slice(half - 1, half - 1 + width)
    left = part.move_(pieces.contiguous().clone(), origins, starts).cumsum_(-1)
    right = part.move_(pieces.flip(-1), origins.flip(-1), ends).cumsum_(-1)[..., tried].flip(-1)
    cut = part.cut_costs(left[..., tried], part.move_(right, ends, trials), (starts, trials, ends), prices)
    return torch.cat([cut, part.costs(left[..., -1:], starts, ends, prices).expand(1, -1, width)])
