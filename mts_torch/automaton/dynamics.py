"""Modes as linear dynamics: choosing the lags and the number of modes, then the guards."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from mts_torch.automaton.choosing import Option, best_runner
from mts_torch.automaton.clustering import Clusters, LocalModels
from mts_torch.automaton.free_run import Stretches, tune_in_known_modes
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows, lag_and_column, tap, taps_within
from mts_torch.automaton.laws import Laws
from mts_torch.automaton.regression import moments, solve, useful_regressors
from mts_torch.automaton.relabelling import relabelled, under_plain_guards
from mts_torch.automaton.visits import Visits, one_visit, visits_of
from mts_torch.errors import InputError

MOST_MODES = 6
USUAL_LAGS = 2
MOST_LAGS = 4
LONGEST_DELAY = 30  # rows
DELAY_SHARE = 0.85  # of the error, that a dead time must leave
MOST_REGRESSORS = 120
SEARCH_ROWS = 4000
STRETCH = 200  # rows
LEAST_GAIN = 0.02  # nats a row, for one more mode
PLAIN_GAIN = 0.15  # below this, it must also lower the simulation error
RUN_SHARE = 0.8  # to this share
FLICKER = 4  # and may not multiply the visits by this
TURN_ROWS, TURN_SHARE = 1.6, 0.03  # the mean visit, and the share of the record, of a mode that is only a switch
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
    rows: Rows, columns: int, lags: int | None, mode_count: int | None, seed: int
) -> tuple[Visits, Laws, Guards]:
    """Cluster local models on a sample of the record, then label all of it and fit laws and guards."""
    outputs, device = rows.y.shape[1], rows.y.device
    sample = rows.part(_sample(len(rows.y), device))
    own, delay = look_back(len(rows.y), outputs, columns, lags)
    usual = lags if lags is not None else min(USUAL_LAGS if columns <= 6 else 1, own)
    core = taps_within(usual, usual, outputs, columns)
    searched = sorted({*core, *_delayed_taps(sample, core, delay if lags is None else 0, columns)})
    models = _local_models(sample, searched, mode_count)

    def as_taps(places: list[int], *, brief: bool = False) -> Tensor:
        """`brief` leaves out the outputs' far lags, which average sensor noise but blur the rows after a switch."""
        kept = {place for place in places if not brief or place in core or place % columns >= outputs}
        return torch.tensor(sorted(kept), dtype=torch.long, device=device)

    def run_error(part: Rows, visits: Visits) -> float:
        laws = Laws(device).regress(part, visits, as_taps(searched))
        return tune_in_known_modes(laws, Stretches(part, visits, columns))

    def guardings(visits: Visits, taps: Tensor, *, plain: bool) -> Iterator[Guards]:
        yield (guards := Guards(device).fit(rows, visits, taps, plain=plain))
        regions = Guards(device).fit_regions(rows, visits, taps, plain=plain)
        if not regions.base.equal(guards.base):
            yield regions

    def completed(fit: Clusters) -> Iterator[Option]:
        offered = sorted({*searched, *taps_within(own, own, outputs, columns)})
        chosen = _chosen_taps(sample, offered, core, fit.shares[:, 0], columns) if lags is None else core
        taps, brief, gate_taps = as_taps(chosen), as_taps(chosen, brief=True), as_taps(core + chosen, brief=True)
        visits = _visits(fit)
        if visits.mode_count == 1:
            visits = one_visit(len(rows.y), device)
        else:
            guards = Guards(device).fit(sample, visits, gate_taps)
            tried = (taps, brief) if len(brief) < len(taps) else (taps,)
            options = [relabelled(rows, Laws(device).regress(sample, visits, each), guards) for each in tried]
            visits = min(options, key=lambda option: run_error(rows, option)) if len(options) > 1 else options[0]
            simple = under_plain_guards(rows, visits, brief, gate_taps, columns)
            simple_guards = guardings(simple, gate_taps, plain=True)
            first = next(simple_guards)
            if first.sees_signals or not guards.sees_signals:
                yield simple, Laws(device).regress(rows, simple, taps), itertools.chain([first], simple_guards)
        yield visits, Laws(device).regress(rows, visits, taps), guardings(visits, gate_taps, plain=False)

    generator = torch.Generator("cpu").manual_seed(seed)
    fits = _cluster(models, mode_count, generator, lambda fit: run_error(sample, _visits(fit)))
    return best_runner((option for fit in fits for option in completed(fit)), rows, columns, seed)


def _delayed_taps(rows: Rows, core: list[int], longest: int, columns: int) -> list[int]:
    """Three lags in a row of each input that acts after a dead time: they explain much that the core cannot."""
    outputs, found = rows.y.shape[1], []
    complete = rows.complete(torch.tensor(core, dtype=torch.long, device=rows.y.device))
    complete[:longest] = False
    for column in range(outputs, columns if longest > USUAL_LAGS and complete.sum() > 4 * longest else 0):
        far = [tap(lag, column, columns) for lag in range(longest + 1)]
        table = torch.cat([rows.windows[:, core + far], rows.y], 1)[complete]
        sums = moments(table, torch.ones_like(table[:, :1]))[0]
        others = [0, *(1 + at for at, place in enumerate(core) if place not in far)]
        spans = [range(1 + len(core) + delay, 4 + len(core) + delay) for delay in range(longest - 1)]
        picks = torch.tensor([[*others, *span, *range(-outputs, 0)] for span in spans], device=sums.device)
        errors = solve(sums[picks.unsqueeze(2), picks.unsqueeze(1)], outputs)[1].logdet()
        if errors.min() < errors[0] + math.log(DELAY_SHARE):
            found += far[int(errors.argmin()) :][:3]
    return found


def _local_models(rows: Rows, searched: list[int], mode_count: int | None) -> LocalModels:
    outputs = rows.y.shape[1]
    taps = torch.tensor(searched, dtype=torch.long, device=rows.y.device)
    complete = rows.complete(taps)
    if complete.sum() < (2 + (mode_count or 0)) * (len(searched) + 1 + outputs):
        raise InputError(
            f"Only {int(complete.sum())} rows, with the rows before them, are free of gaps: too few to fit "
            f"{len(searched)} regressors. Give a longer record, fewer signals or fewer lags, or fill the gaps."
        )
    return LocalModels(rows.windows[:, taps], rows.y.nan_to_num(0), complete)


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
) -> list[Clusters]:
    """Add modes while each pays for itself, looking one further in case two are needed at once.

    Returns the best fit, then those of two or more modes that it beat on the way, the fewest first.
    """
    rows, size, outputs = float(models.counted.sum()), models.x.shape[1], models.y.shape[1]

    def is_better(more: Clusters, fewer: Clusters) -> bool:
        count = more.shares.shape[2]
        gain = float(more.score - fewer.score) / rows / (count - fewer.shares.shape[2])
        charge = 0.5 * math.log(rows) * (size * outputs + size / 2 + count) / rows
        if not (gain > max(charge, LEAST_GAIN) and _distinct(models, more) > DISTINCT):
            return False
        if gain > charge + PLAIN_GAIN:
            return True
        # Sensor noise makes the first rows after a switch look like a mode of their own, but only one step ahead.
        # A mode that flickers within another sorts that noise by its sign, which flatters a run in known modes too.
        flickers = fewer.shares.shape[2] > 1 and len(_visits(more).starts) > FLICKER * len(_visits(fewer).starts)
        return not flickers and run_error(more) < RUN_SHARE * run_error(fewer)

    best = latest = models.best(torch.ones_like(models.counted))
    passed = []
    for count in range(2, (mode_count or MOST_MODES) + 1):
        latest = models.best(models.splits(latest, generator))
        if mode_count or is_better(latest, best):
            best = latest
            passed.append(best)
        elif count > 3 or count > best.shares.shape[2] + 1:
            break
    # A poor split early on can take an extra mode to mend; without it, the rest may now do as well.
    while not mode_count and best.shares.shape[2] > 2:
        fewer = models.best(models.removals(best))
        if not _has_a_mode_of_switches(_visits(best)) and is_better(best, fewer):
            break
        best = fewer
    return [best, *(fit for fit in passed if not mode_count and fit.shares.shape[2] < best.shares.shape[2])]


def _visits(fit: Clusters) -> Visits:
    return visits_of(fit.shares[:, 0].argmax(1))


def _has_a_mode_of_switches(visits: Visits) -> bool:
    """Whether some rare mode is only the row or two at which others turn."""
    rows, count = visits.labels.bincount(visits.lengths.double()), visits.labels.bincount()
    return bool(((rows <= TURN_ROWS * count) & (rows < TURN_SHARE * visits.rows)).any())


def _distinct(models: LocalModels, fit: Clusters) -> float:
    """The least distance of one mode's law from another's, on its own rows. Noise alone makes no mode."""
    shares = fit.shares[:, 0] * models.counted[:, 0]
    weights, covariance = solve(moments(models.table[:, 1:], shares * fit.trust[:, 0]), models.y.shape[1])
    variance = covariance.diagonal(dim1=1, dim2=2)
    outputs = models.x @ weights
    squares = ((outputs.unsqueeze(1) - outputs).square() / variance.unsqueeze(1).maximum(variance).unsqueeze(2)).sum(-1)
    distances = (squares * shares.T.unsqueeze(1)).sum(-1) / shares.sum(0).clamp_min(1e-9).unsqueeze(1)
    return float(distances.fill_diagonal_(math.inf).min())
