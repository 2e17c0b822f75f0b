"""Checking a whole record for lasting faults, when nobody has said which part of it is healthy."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import as_table, check_count, optional
from mts_torch.numerics.spacing import spaced
from mts_torch.validation.baseline import HealthyBaseline, quick_copy
from mts_torch.validation.faults import STEPPED, Fault, Place, describe, lasting, shortest_fault, until_recovery
from mts_torch.validation.regions import with_draws
from mts_torch.validation.validator import LEAST_ROWS, SensorValidator, Verdict

PILOT_ROWS = 8000
# Each pilot model learns from the rows outside these shares of the record. A fault hides from one that learns part of
# it, so the stretches overlap.
UNSEEN = ((0.25, 1), (0.25, 0.75), (0, 0.25), (0.125, 0.75), (0.03, 0.5))
LARGE_QUANTILE = 0.75
START = 0.01  # of the record
SHORTEST_REFERENCE = 0.1  # of the record, which a search for faults may leave


class Audit(NamedTuple):
    """What `audit` found.

    Attributes:
        faults: The clear ones, in order of their start.
        doubtful: Lasting disagreements that a change in the plant may explain.
        corrected: x, with the readings in clear faults replaced.
        verdict: Of each row by itself.
        reference: For each row, whether the model learnt from it as healthy.
        clear: For each column, the least lasting error that counts as clear.
        shortest: The rows that a fault had to last.
        checkable, spread: The validator's.
        std: Each column's standard deviation in the reference.
    """

    faults: list[Fault]
    doubtful: list[Fault]
    corrected: Tensor
    verdict: Verdict
    reference: Tensor
    clear: Tensor
    shortest: int
    checkable: Tensor
    spread: Tensor
    std: Tensor


@torch.no_grad()
def audit(
    validator: SensorValidator,
    x: Any,
    *,
    healthy: int | None = None,
    shortest: int | None = None,
    refit: int | None = None,
    sparing: bool = False,
) -> Audit:
    """Fit `validator` on part of x, (rows, columns) in time order, and list the lasting faults in all of it.

    It looks back on a whole record, so it is not causal.

    Args:
        validator: Fitted here.
        x: With NaN for gaps.
        healthy: How many of the first rows are known to be healthy. By default the reference is the first half, less
            the rows in which quick models of other parts find clear faults.
        shortest: The rows that a fault must last; 1% of the record by default, and at least 10.
        refit: After the reference, learn from the sound readings once in this many rows.
        sparing: Search the reference for faults only if a model of the later rows sees one there, and measure the
            drift for `clear` only if there is a large one to judge. A healthy record then takes two fits and not nine.
            The models learn from rows with draws in their gaps, so that none needs EM of its own.
    """
    x, refit = as_table(validator, x), optional(check_count, "refit", refit)
    shortest = optional(check_count, "shortest", shortest) or shortest_fault(len(x))
    end = optional(check_count, "healthy", healthy) or len(x) // 2
    if healthy is None and end < LEAST_ROWS:
        raise InputError(f"{len(x)} rows are too few to learn from half of them. Give {2 * LEAST_ROWS} or more.")
    reference, sample = _reference(validator, x, end, shortest, search=healthy is None, sparing=sparing)
    validator.fit(sample)
    verdict = validator.check(x if refit is None else x[:end])
    if refit is not None and end < len(x):
        verdict = Verdict(*map(torch.cat, zip(verdict, validator.follow(x[end:], refit), strict=True)))
    baseline = HealthyBaseline(validator, sample)
    places = lasting(validator, x, verdict, shortest)
    if sparing:
        baseline.deviations = verdict.deviation[reference]
        if not _any_large(places, verdict, baseline):
            baseline.skip_drift()
    found = _sized(x, verdict, places, baseline, healthy is None)
    found = until_recovery(found, verdict, validator.spread, shortest)
    corrected = _corrected(x, verdict, found, validator)
    faults, doubtful = ([fault for fault in found if bool(fault.doubt) == doubted] for doubted in (False, True))
    by_tag = validator.checkable, validator.spread, validator.scaler.std
    return Audit(faults, doubtful, corrected, verdict, reference, baseline.clear, shortest, *by_tag)


def _reference(
    validator: SensorValidator, x: Tensor, end: int, shortest: int, *, search: bool, sparing: bool
) -> tuple[Tensor, Tensor]:
    """Which rows count as healthy, of the first `end`, and a sample of them to fit on. `search` takes out faults."""
    reference = torch.arange(len(x), device=x.device) < end
    if not sparing:
        if search:
            reference &= ~_suspect_rows(validator, x, sparing)
        return reference, _sample(x, reference, validator.rows)
    complete = partial(with_draws, fewest=LEAST_ROWS, seed=validator.seed)
    if search:
        early, late = complete(x[:end]), complete(x[end:])
        if _seems_faulty(validator, early, late, shortest):
            reference &= ~_suspect_rows(validator, torch.cat([early, late]), sparing)
        if reference[:end].all():
            return reference, _sample(early, reference, validator.rows)
    return reference, complete(_sample(x, reference, validator.rows))


def _seems_faulty(validator: SensorValidator, x: Tensor, others: Tensor, shortest: int) -> bool:
    """Whether a quick model of other rows finds a large, lasting error in x, or cannot be fitted."""
    with suppress(InputError):
        pilot = quick_copy(validator).fit(others)
        verdict = pilot.check(x)
        return _any_large(lasting(pilot, x, verdict, shortest), verdict, HealthyBaseline(pilot, others))
    return True


def _any_large(places: list[Place], verdict: Verdict, baseline: HealthyBaseline) -> bool:
    """Whether a good part of some stretch is far enough off to be a clear fault."""
    return any(
        verdict.deviation[first : last + 1, column].abs().nanquantile(LARGE_QUANTILE) >= baseline.least_clear[column]
        for column, first, last in places
    )


def _sized(x: Tensor, verdict: Verdict, places: list[Place], baseline: HealthyBaseline, guessed: bool) -> list[Fault]:
    found = []
    for place, errors in zip(places, _errors(x, places, baseline.validator), strict=True):
        fault = describe(place, x, verdict, errors, baseline)
        if guessed and fault.first <= START * len(x) and not fault.doubt:
            fault = fault._replace(doubt="it was so from the start, so the later rows may be the wrong ones")
        found.append(fault)
    return found


def _corrected(x: Tensor, verdict: Verdict, faults: list[Fault], validator: SensorValidator) -> Tensor:
    """x with the clear faults taken out."""
    table = x.clone()
    for fault, errors in zip(faults, _errors(x, [fault[:3] for fault in faults], validator), strict=True):
        rows = slice(fault.first, fault.last + 1)
        if fault.kind == "bias":
            errors.masked_fill_(verdict.strange[rows], fault.size)
        if not fault.doubt:
            table[rows, fault.column] -= errors
    return table


def _errors(x: Tensor, places: list[Place], validator: SensorValidator) -> Iterator[Tensor]:
    """Each stretch's readings less what the others imply, with every tag at fault blanked."""
    table = x.clone()
    for column, first, last in places:
        table[first : last + 1, column] = torch.nan
    for column, first, last in places:
        yield x[first : last + 1, column] - validator.fill(table[first : last + 1])[:, column]


def _suspect_rows(validator: SensorValidator, x: Tensor, sparing: bool) -> Tensor:
    """The rows in which quick models find clear faults, which a reference must not hold."""
    rows = spaced(len(x), PILOT_ROWS, x.device)
    sample, places = x[rows], torch.arange(len(rows), device=x.device)
    early, half = places < len(rows) // 4, places < len(rows) // 2
    suspect = torch.zeros_like(places, dtype=torch.bool)
    for start, end in UNSEEN:
        known = (places < int(start * len(rows))) | (places >= int(end * len(rows)))
        with suppress(InputError):  # too few rows, or tags, in this part
            reference = sample[known & ~suspect]
            pilot = quick_copy(validator).fit(reference)
            verdict = pilot.check(sample)
            found = lasting(pilot, sample, verdict, shortest_fault(len(rows)))
            found = [place for place in found if (~known & ~suspect & half)[place[1] : place[2]].any()]
            baseline = HealthyBaseline(pilot, reference)
            if sparing and found:
                baseline.skip_drift()
            for column, first, last in found:
                errors = verdict.deviation[first : last + 1, column]
                if describe((column, first, last), sample, verdict, errors, baseline).doubt in ("", STEPPED):
                    # A fault is noticed some rows after it starts.
                    margin = max((last - first) // 20, 2)
                    suspect |= (places >= first - margin) & (places <= last + margin) & ~known
    if (half & ~suspect).sum() < max(SHORTEST_REFERENCE * len(rows), LEAST_ROWS):
        suspect &= ~early
    return suspect[torch.searchsorted(rows, torch.arange(len(x), device=x.device), right=True) - 1]


def _sample(x: Tensor, chosen: Tensor, most: int) -> Tensor:
    """Enough of the chosen rows to fit on, without a copy of them all."""
    rows = chosen.nonzero()[:, 0]
    return x[rows[spaced(len(rows), 10 * most, x.device)]]
