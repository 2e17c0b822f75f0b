"""What speaks against a sensor or its backtest, whatever the verdict. Each check gives whole sentences, or none."""

import math
from collections.abc import Iterator

from mts_torch.sensor.backtest import scores
from mts_torch.sensor.backtest.baselines import INFERENTIAL
from mts_torch.sensor.backtest.explanation import InputEffect, main_inputs
from mts_torch.sensor.backtest.findings import Findings
from mts_torch.sensor.backtest.timing import timing_cautions
from mts_torch.sensor.backtest.verdict import estimator_errors

STEADY_SHARE = 0.8  # of the periods
NOTABLE_SHARE = 0.05  # of the time
MUCH_NOT_GOOD = 0.2  # of the time: an operator then meets it on most shifts
COVERAGE, COVERAGE_SLACK = 0.9, 0.03
OTHER_QUANTITY = 3.0  # times the error of the mean lab value, which no estimate of the same quantity should reach


def cautions(result: Findings) -> list[str]:
    """For the terminal, the report and the metrics."""
    return [sentence for check in CHECKS for sentence in check(result)]


def is_steady(effect: InputEffect) -> bool:
    return effect.agreeing_periods >= STEADY_SHARE * len(effect.period_gains)


def _timing(result: Findings) -> Iterator[str]:
    return timing_cautions(result.rehearsal.end.config, result.inputs)


def _inputs(result: Findings) -> Iterator[str]:
    if not result.inputs:
        yield "It uses no tag, so it cannot see a change before the lab does."
    if unsteady := [effect.tag for effect in main_inputs(result.inputs) if not is_steady(effect)]:
        yield f"The gain changed sign over time for {', '.join(unsteady)}."
    if result.unchecked_share >= NOTABLE_SHARE:
        yield f"For {result.unchecked_share:.0%} of the time the inputs were where no lab result has checked."


def _misses(result: Findings) -> Iterator[str]:
    if result.alarms is not None:
        caught, missed, _ = result.alarms.loc["estimate"]
        if missed and 3 * missed >= caught + missed:
            yield f"It missed {missed} of the {caught + missed} results off specification."
    if (held := scores.coverage(comparison := result.rehearsal.comparison)) is not None:
        chance = 2 * math.sqrt(COVERAGE * (1 - COVERAGE) / len(comparison))
        if held < COVERAGE - max(chance, COVERAGE_SLACK):
            yield f"Its 90% interval is too narrow: it held {held:.0%} of the results."


def _status(result: Findings) -> Iterator[str]:
    if (share := 1 - result.by_status["share"]["good"]) >= MUCH_NOT_GOOD:
        reason = scores.troubles(result.periods)["reason"].iloc[0]
        yield f"For {share:.0%} of the time the status was not good. The commonest reason: {reason}."


def _inferential(result: Findings) -> Iterator[str]:
    inferential, judged = result.rehearsal.inferential, result.rehearsal.judged
    if inferential is None or judged.empty:
        return
    rows, tag = judged.dropna(subset=INFERENTIAL), inferential.tag
    if lacking := len(judged) - len(rows):
        yield f"{tag} had no value for {lacking} of the {len(judged)} results, so it is compared without those."
    if inferential.dated_back:
        yield f"{tag} jumps at the lab's sample times, as if corrected in hindsight, so its value just before counts."
    errors = estimator_errors(rows, [INFERENTIAL, "mean_lab"])
    if len(errors) == 2 and errors[INFERENTIAL] > OTHER_QUANTITY * errors["mean_lab"]:
        own, lab = rows[[INFERENTIAL, "lab"]].median()
        yield f"{tag} is far from the lab's results, at about {own:.4g} against {lab:.4g}. Check the tag and its unit."


CHECKS = (_timing, _inputs, _misses, _status, _inferential)
