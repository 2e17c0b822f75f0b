"""Modes as linear dynamics: choosing the lags and the number of modes, then the guards."""

import math
import os

import torch
from torch import Tensor

from mts_torch.automaton.alignment import realign
from mts_torch.automaton.clustering import Clusters, LocalModels
from mts_torch.automaton.filtering import Filter
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows, lag_and_column, taps_within
from mts_torch.automaton.laws import Laws
from mts_torch.automaton.regression import moments, solve, useful_regressors
from mts_torch.automaton.visits import Visits, one_visit, visits_of
from mts_torch.errors import InputError

MOST_MODES = 6
USUAL_LAGS = 2
MOST_LAGS = 4
LONGEST_DELAY = 30  # rows
MOST_REGRESSORS = 120
SEARCH_ROWS = 4000
STRETCH = 200  # rows
LEAST_GAIN = 0.02  # nats a row, for one more mode
DISTINCT = 0.5  # mean squared difference of two modes' outputs, in noise variances


def look_back(rows: int, outputs: int, columns: int, lags: int | None) -> tuple[int, int]:
    """The most lags of the outputs, and of the inputs, that a record of this size can try."""
    if lags is not None:
        return lags, lags
    room = min(MOST_REGRESSORS, rows // 10)
    own = min(max(room // (2 * columns), 1), MOST_LAGS)
    return own, max(min((room - own * outputs) // max(columns - outputs, 1) - 1, LONGEST_DELAY), own)


def find_dynamics(
    rows: Rows, columns: int, lags: int | None, mode_count: int | None, generator: torch.Generator
) -> tuple[Visits, Laws, Guards]:
    """Cluster local models on a sample of the record, then label all of it and fit laws and guards."""
    outputs, device = rows.y.shape[1], rows.y.device
    sample = rows.part(_sample(len(rows.y), device))
    own, delay = look_back(len(rows.y), outputs, columns, lags)
    usual = lags if lags is not None else min(USUAL_LAGS if columns <= 6 else 1, own)
    core = taps_within(usual, usual, outputs, columns)
    everywhere = torch.ones_like(sample.y[:, :1])
    single = _chosen_taps(sample, taps_within(own, delay, outputs, columns), core, everywhere, columns)
    delayed = [
        place + shift * columns
        for place in single
        for shift in (-1, 0, 1)
        if _is_delay(place, shift, usual, delay, outputs, columns)
    ]
    searched = torch.tensor(sorted({*core, *single, *delayed}), device=device)
    complete = sample.complete(searched)
    if complete.sum() < (2 + (mode_count or 0)) * (len(searched) + 1 + outputs):
        raise InputError(
            f"Only {int(complete.sum())} rows are free of gaps along with their {usual} rows before, too few to fit "
            f"{len(searched)} regressors. Give a longer record, fewer signals or fewer lags, or fill the gaps."
        )
    models = LocalModels(sample.windows[:, searched], sample.y.nan_to_num(0), complete)
    shares = _cluster(models, mode_count, generator).shares[:, 0]
    offered = sorted({*searched.tolist(), *taps_within(own, own, outputs, columns)})
    taps = _chosen_taps(sample, offered, core, shares, columns) if lags is None else core
    read = [place for place in taps if lag_and_column(place, columns)[1] >= outputs]
    law_taps, gate_taps = (
        torch.tensor(sorted(set(part)), dtype=torch.long, device=device) for part in (taps, core + read)
    )

    visits = visits_of(shares.argmax(1))
    laws = Laws(device).regress(sample, visits, law_taps)
    if visits.mode_count == 1:
        visits = one_visit(len(rows.y), device)
        return visits, laws.regress(rows, visits, law_taps), Guards(device).count(visits)
    guards = Guards(device).fit(sample, visits, gate_taps)
    if guards.sees_signals or len(sample.y) < len(rows.y):
        visits = Filter(laws, guards, by_age=False).smooth(rows)
        laws.regress(rows, visits, law_taps)
    for _ in range(3):
        visits = realign(rows, visits, laws)
    visits = visits_of(visits.modes)
    return visits, laws.regress(rows, visits, law_taps), guards.fit(rows, visits, gate_taps)


def _is_delay(place: int, shift: int, usual: int, delay: int, outputs: int, columns: int) -> bool:
    lag, column = lag_and_column(place, columns)
    return column >= outputs and usual < lag - shift <= delay


def _sample(rows: int, device: torch.device) -> Tensor | slice:
    """Stretches spread over the record."""
    if rows <= 1.25 * SEARCH_ROWS:
        return slice(None)
    starts = torch.linspace(0, rows - STRETCH, SEARCH_ROWS // STRETCH, dtype=torch.float64, device=device).long()
    return (starts.unsqueeze(1) + torch.arange(STRETCH, device=device)).flatten()


def _chosen_taps(rows: Rows, offered: list[int], core: list[int], shares: Tensor, columns: int) -> list[int]:
    """Those that BIC keeps. Taps beyond the core must bring more, since many are tried."""
    taps = torch.tensor(offered, device=shares.device)
    # The far taps are seldom kept, so their gaps are held rather than costing every row near a gap.
    complete = rows.complete(taps.new_tensor(core))
    complete[: max(lag_and_column(place, columns)[0] for place in offered)] = False
    outputs = rows.y.shape[1]
    sums = moments(torch.cat([rows.windows[:, taps], rows.y], 1)[complete], shares[complete])
    charge = 0.5 * shares.shape[1] * outputs * math.log(len(shares))
    charges = shares.new_tensor([charge if place in core else 2 * charge + 0.004 * len(shares) for place in offered])
    return taps[useful_regressors(sums, outputs, charges)].tolist()


def _cluster(models: LocalModels, mode_count: int | None, generator: torch.Generator) -> Clusters:
    """Add modes while each pays for itself, looking one further in case two are needed at once."""
    best = latest = models.best(torch.ones_like(models.counted))
    for count in range(2, (mode_count or MOST_MODES) + 1):
        latest = models.best(models.splits(latest, generator))
        if os.environ.get("DBG"):
            print(
                count,
                float(latest.score - best.score) / len(models.y),
                _distinct(models, latest),
                latest.shares.mean(0).numpy().round(3),
                float(latest.shares.amax(-1).mean()),
            )
        if mode_count or _is_better(models, latest, best):
            best = latest
        elif count > 2:
            break
    # A poor split early on can take an extra mode to mend; without it, the rest may now do as well.
    while not mode_count and best.shares.shape[2] > 2:
        fewer = models.best(models.removals(best))
        if _is_better(models, best, fewer):
            break
        best = fewer
    return best


def _is_better(models: LocalModels, more: Clusters, fewer: Clusters) -> bool:
    rows, size, outputs = float(models.counted.sum()), models.x.shape[1], models.y.shape[1]
    added = more.shares.shape[2] - fewer.shares.shape[2]
    charge = max(0.5 * math.log(rows) * (size * outputs + size / 2 + more.shares.shape[2]), LEAST_GAIN * rows)
    return bool(more.score - fewer.score > added * charge) and _distinct(models, more) > DISTINCT


def _distinct(models: LocalModels, fit: Clusters) -> float:
    """How far apart the two nearest modes' laws are, on the rows of either. Modes that differ only in noise are one."""
    shares = fit.shares[:, 0] * models.counted[:, 0]
    weights, covariance = solve(moments(models.table[:, 1:], shares * fit.trust[:, 0]), models.y.shape[1])
    variance = covariance.diagonal(dim1=1, dim2=2)
    outputs = models.x @ weights
    squares = ((outputs.unsqueeze(1) - outputs).square() / variance.unsqueeze(1).maximum(variance).unsqueeze(2)).sum(-1)
    distances = (squares * shares.T.unsqueeze(1)).sum(-1) / shares.sum(0).clamp_min(1e-9).unsqueeze(1)
    return float(distances.maximum(distances.T).fill_diagonal_(math.inf).min())
