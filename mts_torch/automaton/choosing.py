"""Choosing among labellings and guards by how well each runs on its own outputs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mts_torch.automaton.free_run import Stretches, Tuning, best_tuning, tune_in_known_modes, tuned_under_guards
from mts_torch.automaton.guards import Guards
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import Laws
from mts_torch.automaton.visits import Visits

LOST = 2.0  # times the simulation error in known modes
ASTRAY = 1.2  # likewise, for the laws to be tuned again under their guards
LATER_SHARE = 0.8  # of the free-run error, for a later option to win

Option = tuple[Visits, Laws, Iterable[Guards]]


class Runner(NamedTuple):
    """One automaton on trial. `known` is its simulation error when it is told each row's mode."""

    visits: Visits
    laws: Laws
    guards: Guards
    stretches: Stretches
    known: float
    tuning: Tuning


def best_runner(options: Iterable[Option], rows: Rows, columns: int, seed: int) -> tuple[Visits, Laws, Guards]:
    """The first option, tuned for free runs; or a later one if the first loses its way where that does not.

    A real machine has no last mode: each further one fits a step ahead better, and is harder to guard.
    """
    runners = _runners(options, rows, columns, seed)
    best = latest = next(runners)
    while best.guards.sees_signals and best.tuning.error >= LOST * latest.known and (more := next(runners, None)):
        latest = more
        if latest.guards.sees_signals and latest.tuning.error < LATER_SHARE * best.tuning.error:
            best = latest
    visits, laws, guards, stretches, known, tuning = best
    if len(laws.taps) and tuning.error > ASTRAY * known:
        tuning = tuned_under_guards(laws, guards, stretches, seed, tuning)
    tuning.apply(laws, guards)
    return visits, laws, guards


def _runners(options: Iterable[Option], rows: Rows, columns: int, seed: int) -> Iterator[Runner]:
    for visits, laws, all_guards in options:
        stretches, least_squares = Stretches(rows, visits, columns), laws.free_weights
        known = tune_in_known_modes(laws, stretches)
        tuned = Tuning(known, laws.free_weights, 1.0)
        for guards in all_guards:
            tuning = tuned  # where chance decides the modes of a run, its error says nothing of the laws
            if guards.sees_signals:
                tuning = best_tuning(laws, guards, stretches, seed, (tuned.weights, least_squares))
            yield Runner(visits, laws, guards, stretches, known, tuning)
