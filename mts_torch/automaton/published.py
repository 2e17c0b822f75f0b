"""The paper's way to modes: wavelet cuts, one SVR a segment, and one name for segments whose SVRs agree."""

import math

import torch
from torch import Tensor, nn

from mts_torch.automaton.guards import stack_held
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import LEAST_VARIANCE, Laws
from mts_torch.automaton.switches import find_switches
from mts_torch.automaton.visits import Visits
from mts_torch.errors import InputError
from mts_torch.kernel.svr import SVR

MOST_ROWS = 300  # for one SVR
LEAST_ROWS = 3
MOST_SEGMENTS = 1000


def published_modes(rows: Rows, taps: Tensor, seed: int) -> tuple[Visits, Laws]:
    """The SVRs read `taps`, or the mode clock if there are none."""
    y, device = rows.y, rows.y.device
    starts = torch.cat([taps.new_zeros(1), find_switches(y, recipe="paper", device=device)])
    if len(starts) > MOST_SEGMENTS:
        raise InputError(
            f"The wavelets cut this record into {len(starts):,} segments, and the published recipe tunes an SVR for "
            f"each. Use the default recipe, or a part of the record with at most {MOST_SEGMENTS:,}."
        )
    visits = Visits(starts, torch.arange(len(starts), device=device), len(y))
    x = rows.windows[:, taps] if len(taps) else visits.ages.double().unsqueeze(1)
    usable, segments = rows.complete(taps), visits.modes
    if usable.sum() < LEAST_ROWS:
        raise InputError("Nearly every row has a gap, and the published recipe needs whole rows. Fill the gaps.")

    def machine(own: Tensor) -> SVR:
        own = own[torch.linspace(0, len(own) - 1, min(len(own), MOST_ROWS), device=device).long()]
        return SVR(recipe="paper", seed=seed, device=device).fit(x[own], y[own])

    members: list[Tensor] = []
    machines: list[SVR] = []
    labels: list[int] = []
    for segment in range(len(starts)):
        own = (usable & (segments == segment)).nonzero()[:, 0]
        if len(own) < LEAST_ROWS:
            labels.append(labels[-1] if labels else 0)
            continue
        fitted = machine(own)
        outputs = fitted(x[own])
        variance = (y[own] - outputs).square().mean(0).clamp_min(LEAST_VARIANCE)
        distances = [
            _distance(x[own], outputs, x[held], known, variance) for held, known in zip(members, machines, strict=True)
        ]
        if min(distances, default=math.inf) < 1:
            labels.append(distances.index(min(distances)))
            members[labels[-1]] = torch.cat([members[labels[-1]], own])
            machines[labels[-1]] = machine(members[labels[-1]])
        else:
            labels.append(len(machines))
            members.append(own)
            machines.append(fitted)
    machines = machines or [machine(usable.nonzero()[:, 0])]
    visits, laws = visits._replace(labels=starts.new_tensor(labels)), Laws(device)
    if len(taps):
        laws.follow(y.new_zeros(len(machines), 1, y.shape[1]), taps).machines = nn.ModuleList(machines)
    else:
        longest = [int(visits.lengths[visits.labels == mode].max()) for mode in range(len(machines))]
        clock = torch.arange(max(longest), dtype=y.dtype, device=device).unsqueeze(1)
        laws.follow(stack_held([fitted(clock[:ages]) for fitted, ages in zip(machines, longest, strict=True)]))
    return visits, laws.measure(rows, visits)


def _distance(x: Tensor, outputs: Tensor, covered: Tensor, known: SVR, variance: Tensor) -> float:
    """mean (f_a - f_b)^2 / variance over the rows of x within the range that a known mode has covered."""
    shared = ((x >= covered.amin(0)) & (x <= covered.amax(0))).all(1)
    if shared.sum() < LEAST_ROWS:
        return math.inf
    return float(((outputs[shared] - known(x[shared])).square() / variance).mean())
