"""Moving each cut to where the fitted laws, and the usual length of a visit, put it."""

import torch
from torch import Tensor

from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import FREEDOM, Laws
from mts_torch.automaton.visits import Visits

REACH = 12  # rows
REGULAR = 0.1  # the deviation of a mode's lengths, as a share of their median, below which it runs on a clock
MOST_DOUBT = 10.0  # nats that an unusual length can cost


def realign(rows: Rows, visits: Visits, laws: Laws) -> Visits:
    """The jointly best cuts within REACH of the present ones, by dynamic programming along the visits.

    A mode whose visits are nearly of one length is drawn towards it. Repeated, this finds a true clock exactly, so
    that a simulation does not drift out of step.
    """
    usual, spreads = _usual_lengths(visits)
    if len(visits.starts) < 2 or (laws.curves.shape[1] == 1 and spreads.isinf().all()):
        return visits
    shifts = torch.arange(-REACH, REACH + 1, device=rows.y.device)
    cuts = (visits.starts.unsqueeze(1) + shifts).clamp(1, visits.rows - 1)
    cuts[0] = (visits.starts[0] + shifts * (visits.starts[0] < 0)).clamp_max(0)
    ends = torch.cat([cuts[1:], torch.full_like(cuts[:1], visits.rows)])
    costs, choices = 1e-6 * shifts.abs().double(), []
    for visit, (mode, starts, stops) in enumerate(zip(visits.labels.tolist(), cuts, ends, strict=True)):
        lengths = stops - starts.unsqueeze(1)
        doubt = ((lengths - usual[mode]).abs() / spreads[mode]).clamp_max(MOST_DOUBT)
        inner = 0 < visit < len(cuts) - 1
        total = costs.unsqueeze(1) + _misfit(rows, laws, mode, starts, stops) + inner * doubt
        costs, choice = total.masked_fill(stops <= starts.clamp_min(0).unsqueeze(1), torch.inf).min(0)
        costs = costs + 1e-6 * shifts.abs()
        choices.append(choice)
    place, places = REACH, []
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
            if deviations.quantile(0.75) <= REGULAR * usual[mode]:
                spreads[mode] = 0.6 * deviations.clamp_max(REACH).mean() + 0.05
    return usual, spreads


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
