"""Labelling every row by laws and guards together, so that the guards learn from clean switches.

One row at a switch often fits both laws. Labelled wrongly, it bends a threshold, or adds a kind of switch that never
happens, and a free run that takes it does not come back.
"""

import torch
from torch import Tensor

from mts_torch.automaton.alignment import realign
from mts_torch.automaton.filtering import Filter
from mts_torch.automaton.guards import NEVER, Guards
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import Laws
from mts_torch.automaton.visits import Visits, visits_of

ROUNDS = 2
SHARPNESS = 4.0
NEARLY_REGIONS = 0.04  # nats a row, within which the modes are taken for bands of one signal
STRAYS, STRAY_SHARE = 3, 0.2  # at most so many switches of a kind, and this share of a mode's exits, are doubted


def relabelled(rows: Rows, laws: Laws, guards: Guards) -> Visits:
    """The likeliest visits. The first rows have no past to judge them by, and join the visit after them."""
    modes = Filter(laws, guards, by_age=False).smooth(rows)
    first = rows.first_complete(torch.cat([laws.taps, guards.taps]))
    modes[:first] = modes[first]
    visits = visits_of(modes)
    visits = visits._replace(labels=modes[visits.starts])  # numbered as the laws and guards are
    for _ in range(3):
        before, visits = visits, realign(rows, visits, laws, guards if guards.sees_signals else None)
        if before.starts.equal(visits.starts):
            break
    return visits_of(visits.modes)


def under_plain_guards(rows: Rows, visits: Visits, taps: Tensor, gate_taps: Tensor, columns: int) -> Visits:
    """Relabel as if each mode watched one signal and had no rare exits. Rows that clearly say otherwise stay."""
    for _ in range(ROUNDS):
        guards = Guards(taps.device).fit(rows, visits, gate_taps, plain=True)
        guards.fit_regions(rows, visits, gate_taps, NEARLY_REGIONS * visits.rows, plain=True)
        _harden(guards, exact=guards.taps % columns >= rows.y.shape[1])
        before, visits = visits, relabelled(rows, Laws(taps.device).regress(rows, visits, taps), guards)
        if before.starts.equal(visits.starts):
            break
    return visits


def _harden(guards: Guards, exact: Tensor) -> None:
    """Sharpen the gates on `exact` taps, which no sensor noise blurs, and close the rare exits of ungated modes."""
    reads = guards.gates.ne(0).any(2)
    sharp = reads[:, exact.repeat(2)].any(1)
    guards.base[sharp] *= SHARPNESS
    guards.gates[sharp] *= SHARPNESS
    rare = guards.counts <= (STRAY_SHARE * guards.counts.sum(1, keepdim=True)).clamp_max(STRAYS)
    rare &= ~reads.any(1, keepdim=True)
    guards.base[rare], guards.counts[rare] = NEVER, 0
