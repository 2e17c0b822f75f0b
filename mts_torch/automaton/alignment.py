"""Moving each cut to where the fitted laws, and the usual length of a visit, put it."""

import torch
from torch import Tensor

from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import FREEDOM, Laws
from mts_torch.automaton.visits import Visits

REACH, LONGEST_REACH = 12, 40  # rows; further where a clock is that far out
REGULAR = 0.1  # the deviation of a mode's lengths, as a share of their median, below which it runs on a clock
SHORTEST_CLOCK = 5  # rows; shorter visits are alike by chance
MOST_DOUBT = 10.0  # nats that an unusual length can cost


def realign(rows: Rows, visits: Visits, laws: Laws, guards: Guards | None = None) -> Visits:
    """The jointly best cuts near the present ones, by dynamic programming along the visits.

    A mode whose visits are nearly of one length is drawn towards it. Repeated, this finds a true clock exactly, so
    that a simulation does not drift out of step. With `guards`, cuts are also drawn to where their gates open.
    """
    usual, spreads = _usual_lengths(visits)
    if len(visits.starts) < 2 or (laws.curves.shape[1] == 1 and spreads.isinf().all()):
        return visits
    out = (visits.lengths - usual[visits.labels]).abs().masked_fill(spreads[visits.labels].isinf(), 0)[1:-1]
    reach = int(out.max().clamp(REACH, LONGEST_REACH)) if len(out) else REACH
    shifts = torch.arange(-reach, reach + 1, device=rows.y.device)
    cuts = (visits.starts.unsqueeze(1) + shifts).clamp(1, visits.rows - 1)
    cuts[0] = (visits.starts[0] + shifts * (visits.starts[0] < 0)).clamp_max(0)
    ends = torch.cat([cuts[1:], torch.full_like(cuts[:1], visits.rows)])
    costs, choices = 1e-6 * shifts.abs().double(), []
    labels = visits.labels.tolist()
    for visit, (mode, starts, stops) in enumerate(zip(labels, cuts, ends, strict=True)):
        lengths = stops - starts.unsqueeze(1)
        doubt = ((lengths - usual[mode]).abs() / spreads[mode]).clamp_max(MOST_DOUBT)
        inner = 0 < visit < len(cuts) - 1
        total = costs.unsqueeze(1) + _misfit(rows, laws, mode, starts, stops) + inner * doubt
        if guards is not None and visit < len(cuts) - 1:
            total += _defiance(rows, guards, mode, labels[visit + 1], starts, stops)
        costs, choice = total.masked_fill(stops <= starts.clamp_min(0).unsqueeze(1), torch.inf).min(0)
        costs = costs + 1e-6 * shifts.abs()
        choices.append(choice)
    place, places = reach, []
    for choice in torch.stack(choices).flip(0).tolist():
        place = choice[place]
        places.append([place])
    return visits._replace(starts=cuts.gather(1, cuts.new_tensor(places[::-1]))[:, 0])


def _usual_lengths(visits: Visits) -> tuple[Tensor, Tensor]:
    """Each mode's median length, and the scale of its deviations: infinite unless they are small."""
    lengths, labels = visits.lengths[1:-1].double(), visits.labels[1:-1]
    usual = lengths.new_zeros(visits.mode_count)
    spreads = torch.full_like(usual, torch.inf)
    for mode in range(visits.mode_count):
        if len(own := lengths[labels == mode]) >= 3:
            usual[mode] = own.quantile(0.5).round()
            deviations = (own - usual[mode]).abs()
            if usual[mode] >= SHORTEST_CLOCK and deviations.quantile(0.75) <= REGULAR * usual[mode]:
                # Where most visits are exactly alike, the others are likelier misplaced cuts than jitter.
                jitter = deviations.clamp_max(REACH).mean() * (deviations.median() > 0)
                spreads[mode] = 0.6 * jitter + 0.05
    return usual, spreads


def _defiance(rows: Rows, guards: Guards, mode: int, following: int, starts: Tensor, stops: Tensor) -> Tensor:
    """The negative log-chance of staying in the mode from each start and leaving it at each stop, (starts, stops)."""
    first = max(int(starts[0]), 0)
    costs = -guards.moves(rows.windows[first : int(stops[-1]) + 1])[:, mode].log()
    stays, starts, stops = costs[:, mode].cumsum(0), (starts - first).clamp_min(0), stops - first
    return stays[(stops - 1).clamp_min(0)] - stays[starts].unsqueeze(1) + costs[stops, following]


def _misfit(rows: Rows, laws: Laws, mode: int, starts: Tensor, stops: Tensor) -> Tensor:
    """The negative log-likelihood of the mode from each start to each stop, (starts, stops)."""
    first, end = max(int(starts[0]), 0), int(stops[-1])
    part = rows.part(slice(first, end))
    y = part.y.masked_fill(part.gaps[:, laws.taps].any(1, keepdim=True), torch.nan) - laws(part.windows)[:, mode]
    ages = torch.arange(first, end, device=y.device) - starts.unsqueeze(1)
    curve = laws.curves[mode]
    variance = laws.covariance[mode].diagonal()
    squares = (y - (curve[ages.clamp(0, len(curve) - 1)] if len(curve) > 1 else curve[None])).square()
    each = ((FREEDOM + 1) * (squares / (FREEDOM * variance)).log1p() + variance.log())[..., laws.watched].nansum(-1)
    sums = torch.nn.functional.pad((0.5 * each * (ages >= 0)).cumsum(1), (1, 0))
    return sums[:, (stops - first).clamp_min(0)]
