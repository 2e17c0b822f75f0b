"""What each member, guard and special rule of the soft sensor is worth: its figures with that one switched off.

A part is tried on the records that it can bear on. Ratios are of the RMSE without it to that with it, and the changes
of coverage and of the share of `good` rows are the largest on any record, in points.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.accuracy import damage
from benchmarks.harness.arguments import chosen
from benchmarks.harness.cases import Case, backtest, estimate, halved, load_case, load_peers, score
from benchmarks.harness.scores import geometric_mean
from benchmarks.harness.tables import stream
from mts_torch.sensor.inputs.shutdowns import ShutdownRule
from mts_torch.sensor.model import members, weights
from mts_torch.simulate.awkward import KINDS, awkward
from mts_torch.simulate.grades import grades
from mts_torch.simulate.refinery import refinery

QUICK = ("air_no2", "boiler", "debutanizer", "digester", "evaporator", "fermentation", "ore", "reactor", "tennessee")
Patches = dict[str, Any]  # by the path below mts_torch.sensor


def without_member(role: str) -> Patches:
    def weigh(errors: Any, roles: Any, mixed: Any) -> Any:
        return weights.member_weights(errors, roles, [own for own in mixed if own != role])

    return {"model.mixture.member_weights": weigh, "model.fitting.member_weights": weigh}


def without_term(name: str) -> Patches:
    return {f"model.members.{p}": getattr(members, p) | {name: (1e-12, 0.0)} for p in ("PRIORS", "DRIFT_PRIORS")}


def without_vote(**changed: float) -> Patches:
    class Rule(ShutdownRule):
        def __init__(self, statistics: Any) -> None:
            super().__init__(statistics)
            vars(self).update(changed)

    return {"inputs.screen.ShutdownRule": Rule, "inputs.running_ranges.ShutdownRule": Rule}


def nothing(*_: Any) -> None:
    return None


# Each part: the kinds of record to try, and how to switch it off.
PARTS: dict[str, tuple[str, Patches]] = {
    **{
        f"{role} member": ("clean", without_member(role)) for role in ("lab", "linear", "nonlinear", "profile", "fuzzy")
    },
    "modes member": ("clean", without_member("modes")),
    "products of inputs": ("clean", {"model.nonlinear_members.PRODUCT_PRIOR": (1e-12, 0.0)}),
    "output transform": ("clean", {"model.nonlinear_members.BEND_SPREAD": 0.0}),
    "smooth drift": ("clean", without_term("smooth")),
    "drifting gains": ("clean", without_term("gain")),
    "drift priors without tags": ("simulated", {"model.members.DRIFT_PRIORS": members.PRIORS}),
    "two costly members": ("clean", {"model.weights.MANY_RESULTS": math.inf}),
    "least weight": ("clean", {"model.weights.LEAST_WEIGHT": 0.0}),
    "distilled penalty": ("clean", {"model.fitting.DISTILLED_PENALTY": 1.0}),
    "optimism": ("clean irrelevant", {"model.fitting.optimism": lambda *_: 1.0}),
    "nonlinear input selection": ("simulated irrelevant", {"model.input_selection._curved_odds": lambda *_: []}),
    "selecting inputs again": ("clean", {"model.mixture.CHOOSING_GROWTH": math.inf}),
    "adaptive conformal level": ("clean", {"model.weights.WIDENING_STEP": 0.0}),
    "odd training rows": ("clean", {"fit._odd_results": lambda data, *_: np.zeros(len(data.labs.table), bool)}),
    "gross errors": ("mistyped", {"labs.outliers.gross_errors": lambda _, values: np.zeros(len(values), bool)}),
    "outlier review": (
        "mistyped",
        {"model.fitting.review_outliers": nothing, "model.mixture.review_outliers": nothing},
    ),
    "floor of an outlier's deviation": ("clean", {"labs.outliers.least_std": lambda _, expected: 0 * expected}),
    "shift as it comes": ("step", {"labs.outliers.shift_start": nothing}),
    "shift in review": ("clean step", {"model.fitting.find_shifts": nothing, "model.mixture.find_shifts": nothing}),
    "spikes": ("spikes", {"inputs.screen.SPIKE_WIDTHS": 1e40, "inputs.screen.ABSURD_WIDTHS": 1e40}),
    "bounded excursions": ("clean", {"inputs.reconciler.RANGE_MARGIN": 1e3}),
    "ranges follow results": ("clean", {"inputs.pipeline.InputPipeline.widen_ranges": nothing}),
    "shutdown: most tags near zero": ("stops", without_vote(needed=10**6, needed_with_cooling=10**6)),
    "shutdown: one stopped, one cold": ("stops", without_vote(needed_with_cooling=10**6)),
    "shutdown: indicators": ("stops", without_vote(indicators_needed=10**6)),
    "shutdown: exact zeros": ("stops", without_vote(zeros_needed=10**6)),
    "imputer": ("dead", {"inputs.pipeline.fit_imputer": nothing}),
    "missing-input variance": ("dead", {"replay.coarse": np.zeros_like}),
    "fault detector": ("faulty", {"inputs.pipeline.fit_detector": nothing}),
}


def with_key_fault(case: Case, fault: str) -> Case:
    return damage.with_fault(case, backtest(*case).inputs[0].tag, fault)


def records(folder: Path, names: Iterable[str]) -> dict[str, Callable[[], dict[str, Case]]]:
    """Makers of the records of each kind."""

    def damaged(name: str) -> dict[str, Case]:
        cases = {own: load_case(folder / own) for own in damage.CASES}
        if name in ("dead", "faulty"):
            fault = "biased" if name == "faulty" else "missing"
            return {f"{own} {name}": with_key_fault(c, fault) for own, c in cases.items()}
        harm = damage.DAMAGES[name]
        return {f"{own} {name}": c._replace(plant=harm(c, np.random.default_rng(0))) for own, c in cases.items()}

    def refineries() -> dict[str, Case]:
        return {f"refinery {seed}": halved(refinery(seed=seed)) for seed in range(3)}

    def simulated() -> dict[str, Case]:
        return {kind: halved(awkward(kind, seed=100)) for kind in KINDS} | {"grades": halved(grades(40))} | refineries()

    makers = {name: partial(damaged, name) for name in (*damage.DAMAGES, "dead", "faulty")}
    makers["simulated"], makers["stops"] = simulated, lambda: damaged("shutdown") | refineries()
    makers["clean"] = lambda: {name: load_case(folder / name) for name in names} | simulated()
    return {kind: cache(maker) for kind, maker in makers.items()}


def figures(cases: dict[str, Case], patches: Patches) -> pd.DataFrame:
    with ExitStack() as patched:
        for path, value in patches.items():
            patched.enter_context(patch(f"mts_torch.sensor.{path}", value))
        return pd.DataFrame({name: score(estimate(case), case.plant.truth) for name, case in cases.items()}).T


def compared(name: str, without: pd.DataFrame, whole: pd.DataFrame) -> dict[str, object]:
    ratios, changes = without["rmse"] / whole["rmse"], 100 * (without - whole)
    coverage, good = (changes[column].iloc[changes[column].abs().argmax()] for column in ("coverage", "good"))
    ends = (f"{ratios[record]:.3f} {record}" for record in (ratios.idxmin(), ratios.idxmax()))
    cells = (name, len(ratios), f"{geometric_mean(ratios):.3f}", *ends, f"{coverage:+.1f}", f"{good:+.1f}")
    return dict(zip(("part", "records", "mean ratio", "lowest", "highest", "coverage", "good"), cells, strict=True))


def sensor(cases: Path, *, only: Sequence[str] = (), all_cases: bool = False) -> None:
    makers = records(cases, load_peers(cases).index if all_cases else QUICK)
    whole = cache(lambda kind: figures(makers[kind](), {}))

    def row(name: str) -> dict[str, object]:
        kinds, patches = PARTS[name]
        without = pd.concat([figures(makers[kind](), patches) for kind in kinds.split()])
        return compared(name, without, pd.concat(map(whole, kinds.split())))

    stream(map(row, chosen(PARTS, only)))
