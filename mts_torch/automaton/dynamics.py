"""Modes as linear dynamics: choosing the lags and the number of modes, then the guards."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mts_torch.automaton.alignment import realign
from mts_torch.automaton.clustering import Clusters, LocalModels
from mts_torch.automaton.filtering import Filter
from mts_torch.automaton.free_run import Stretches, error_in_known_modes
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
PLAIN_GAIN = 0.15  # below this, it must also lower the simulation error
RUN_SHARE = 0.8  # to this share
DISTINCT = 0.5  # mean squared difference of two modes' outputs, in noise variances


def look_back(rows: int, outputs: int, columns: int, lags: int | None) -> tuple[int, int]:
    """The most lags of the outputs, and of the inputs, that a record of this size can try."""
    if lags is not None:
        return lags, lags
    room = min(MOST_REGRESSORS, rows // 10)
    own = min(max(room // (2 * columns), 1), MOST_LAGS)
    return own, max(min((room - own * outputs) // max(columns - outputs, 1) - 1, LONGEST_DELAY), own)


def inputs_matter(rows: Rows, columns: int) -> bool:
    """Whether one linear model of the whole record has a use for any input."""
    outputs, sample = rows.y.shape[1], rows.part(_sample(len(rows.y), rows.y.device))
    offered = taps_within(*look_back(len(rows.y), outputs, columns, None), outputs, columns)
    kept = _chosen_taps(
        sample, offered, taps_within(1, -1, outputs, columns), torch.ones_like(sample.y[:, :1]), columns
    )
    return any(place % columns >= outputs for place in kept)


def find_dynamics(
    rows: Rows, columns: int, lags: int | None, mode_count: int | None, generator: torch.Generator
) -> tuple[Visits, Laws, Guards]:
    """Cluster local models on a sample of the record, then label all of it and fit laws and guards."""
    outputs, device = rows.y.shape[1], rows.y.device
    sample = rows.part(_sample(len(rows.y), device))
    own, delay = look_back(len(rows.y), outputs, columns, lags)
    usual = lags if lags is not None else min(USUAL_LAGS if columns <= 6 else 1, own)
    core = taps_within(usual, usual, outputs, columns)
    models, searched = _local_models(sample, core, taps_within(own, delay, outputs, columns), columns, mode_count)

    def as_taps(places: list[int], *, brief: bool = False) -> Tensor:
        """`brief` leaves out the outputs' far lags, which average sensor noise but blur the rows after a switch."""
        kept = {place for place in places if not brief or place in core or place % columns >= outputs}
        return torch.tensor(sorted(kept), dtype=torch.long, device=device)

    def run_error(part: Rows, visits: Visits) -> float:
        laws = Laws(device).regress(part, visits, as_taps(searched, brief=True))
        return error_in_known_modes(laws, Stretches(part, visits, columns))

    fit = _cluster(models, mode_count, generator, lambda fit: run_error(sample, visits_of(fit.shares[:, 0].argmax(1))))
    offered = sorted({*searched, *taps_within(own, own, outputs, columns)})
    chosen = _chosen_taps(sample, offered, core, fit.shares[:, 0], columns) if lags is None else core
    taps, brief, gate_taps = as_taps(chosen), as_taps(chosen, brief=True), as_taps(core + chosen, brief=True)
    visits = visits_of(fit.shares[:, 0].argmax(1))
    if visits.mode_count == 1:
        visits = one_visit(len(rows.y), device)
    else:
        guards = Guards(device).fit(sample, visits, gate_taps)
        options = [
            _relabelled(rows, Laws(device).regress(sample, visits, each), guards)
            for each in (taps, brief)[: 1 + (len(brief) < len(taps))]
        ]
        visits = min(options, key=lambda option: run_error(rows, option)) if len(options) > 1 else options[0]
    return visits, Laws(device).regress(rows, visits, taps), Guards(device).fit(rows, visits, gate_taps)


def _local_models(
    rows: Rows, core: list[int], offered: list[int], columns: int, mode_count: int | None
) -> tuple[LocalModels, list[int]]:
    """EM on the core taps and on those that one model of the record finds useful, such as a delayed input."""
    outputs = rows.y.shape[1]
    single = _chosen_taps(rows, offered, core, torch.ones_like(rows.y[:, :1]), columns)
    delayed = [place for place in single if place not in core and place % columns >= outputs]
    beside = {place + shift for place in delayed for shift in (-columns, columns)}.intersection(offered)
    searched = sorted({*core, *single, *beside})
    taps = torch.tensor(searched, dtype=torch.long, device=rows.y.device)
    complete = rows.complete(taps)
    if complete.sum() < (2 + (mode_count or 0)) * (len(searched) + 1 + outputs):
        raise InputError(
            f"Only {int(complete.sum())} rows, with the rows before them, are free of gaps: too few to fit "
            f"{len(searched)} regressors. Give a longer record, fewer signals or fewer lags, or fill the gaps."
        )
    return LocalModels(rows.windows[:, taps], rows.y.nan_to_num(0), complete), searched


def _relabelled(rows: Rows, laws: Laws, guards: Guards) -> Visits:
    visits = Filter(laws, guards, by_age=False).smooth(rows)
    laws.regress(rows, visits, laws.taps)
    for _ in range(3):
        visits = realign(rows, visits, laws)
    return visits_of(visits.modes)


def _sample(rows: int, device: torch.device) -> Tensor | slice:
    """Stretches spread over the record."""
    if rows <= 1.25 * SEARCH_ROWS:
        return slice(None)
    starts = torch.linspace(0, rows - STRETCH, SEARCH_ROWS // STRETCH, dtype=torch.float64, device=device).long()
    return (starts.unsqueeze(1) + torch.arange(STRETCH, device=device)).flatten()


def _chosen_taps(rows: Rows, offered: list[int], core: list[int], shares: Tensor, columns: int) -> list[int]:
    """Those that BIC keeps. Taps beyond the core must bring more, since many are tried."""
    if not offered:
        return []
    taps = torch.tensor(offered, device=shares.device)
    # The far taps are seldom kept, so their gaps are held rather than costing every row near a gap.
    complete = rows.complete(taps.new_tensor(core))
    complete[: max(lag_and_column(place, columns)[0] for place in offered)] = False
    outputs = rows.y.shape[1]
    sums = moments(torch.cat([rows.windows[:, taps], rows.y], 1)[complete], shares[complete])
    charge = 0.5 * shares.shape[1] * outputs * math.log(len(shares))
    charges = shares.new_tensor([charge if place in core else 2 * charge + 0.004 * len(shares) for place in offered])
    return taps[useful_regressors(sums, outputs, charges)].tolist()


def _cluster(
    models: LocalModels, mode_count: int | None, generator: torch.Generator, run_error: Callable[[Clusters], float]
) -> Clusters:
    """Add modes while each pays for itself, looking one further in case two are needed at once."""
    rows, size, outputs = float(models.counted.sum()), models.x.shape[1], models.y.shape[1]

    def is_better(more: Clusters, fewer: Clusters) -> bool:
        count = more.shares.shape[2]
        gain = float(more.score - fewer.score) / rows / (count - fewer.shares.shape[2])
        charge = 0.5 * math.log(rows) * (size * outputs + size / 2 + count) / rows
        if not (gain > max(charge, LEAST_GAIN) and _distinct(models, more) > DISTINCT):
            return False
        # Sensor noise makes the first rows after a switch look like a mode of their own, but only one step ahead.
        return gain > charge + PLAIN_GAIN or run_error(more) < RUN_SHARE * run_error(fewer)

    best = latest = models.best(torch.ones_like(models.counted))
    for count in range(2, (mode_count or MOST_MODES) + 1):
        latest = models.best(models.splits(latest, generator))
        if mode_count or is_better(latest, best):
            best = latest
        elif count > 3 or count > best.shares.shape[2] + 1:
            break
    # A poor split early on can take an extra mode to mend; without it, the rest may now do as well.
    while not mode_count and best.shares.shape[2] > 2:
        fewer = models.best(models.removals(best))
        if is_better(best, fewer):
            break
        best = fewer
    return best


def _distinct(models: LocalModels, fit: Clusters) -> float:
    """How far apart the two nearest modes' laws are, on the rows of one of them. Modes that differ only in noise are one."""
    shares = fit.shares[:, 0] * models.counted[:, 0]
    weights, covariance = solve(moments(models.table[:, 1:], shares * fit.trust[:, 0]), models.y.shape[1])
    variance = covariance.diagonal(dim1=1, dim2=2)
    outputs = models.x @ weights
    squares = ((outputs.unsqueeze(1) - outputs).square() / variance.unsqueeze(1).maximum(variance).unsqueeze(2)).sum(-1)
    distances = (squares * shares.T.unsqueeze(1)).sum(-1) / shares.sum(0).clamp_min(1e-9).unsqueeze(1)
    return float(distances.fill_diagonal_(math.inf).min())
