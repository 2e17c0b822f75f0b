"""report.html for a backtest: one file that needs no network."""

from typing import Any

import pandas as pd

from mts_torch.records.names import with_unit
from mts_torch.report import backtest_figures, backtest_text, backtest_trend
from mts_torch.report.figures import COLOURS
from mts_torch.report.page import MOST_ROWS, cell, render_page
from mts_torch.sensor.backtest import Backtest, scores
from mts_torch.sensor.backtest.advice import AFTER_SPLIT, advice, estimator_names
from mts_torch.sensor.backtest.cautions import is_steady
from mts_torch.sensor.backtest.members import PREFIX
from mts_torch.sensor.backtest.verdict import estimator_errors

LEAST_LISTED, LEAST_PLOTTED, MOST_PLOTTED = 0.005, 0.02, 8  # importances, and a count
LEAST_WEIGHT = 0.1  # with less, the fuzzy member's rules say little about the estimate, and are folded away
LISTED_MISSES = 10  # or all that were off specification; the others are folded away


def render(result: Backtest, notes: list[str], credit: str = "") -> str:
    """The page. `notes` are the reader's decisions, and `credit` says where the data came from."""
    return render_page("backtest.html", notes, credit=credit, **page_context(result))


def page_context(result: Backtest, since: str = AFTER_SPLIT) -> dict[str, Any]:
    """What backtest.html is filled with. `since` says which results count."""
    snapshot = result.sensor.snapshot()
    config, names = snapshot.config, estimator_names(result.inferential)
    rules = result.sensor.rules() if snapshot.mixture.has_rules else None
    held_back = result.held_back[~result.held_back.index.isin(result.left_out.index)]
    value, estimate, interval = (with_unit(name, config.unit) for name in ("Lab result", "Estimate", "Interval"))
    return dict(  # noqa: C408
        result=result,
        metrics=result.metrics,
        judgement=result.judgement,
        config=config,
        label=with_unit(config.target, config.unit),
        since=since,
        training_results=len(snapshot.labs),
        unit=f" {config.unit}" if config.unit else "",
        advice=advice(result.judgement, result.inferential, since),
        errors=_errors(result, names),
        names=names,
        warning_probability=scores.WARNING_PROBABILITY,
        misses=_titled(_with_interval(result.misses), value, estimate, interval, "Status", "Why it is listed"),
        listed_misses=max(LISTED_MISSES, min(int((result.misses["miss"] == scores.NO_ALARM).sum()), MOST_ROWS)),
        left_out=_titled(result.left_out, value, "Reason"),
        is_steady=is_steady,
        troubles=scores.troubles(result.periods),
        plotted=[effect for effect in result.inputs[:MOST_PLOTTED] if effect.importance >= LEAST_PLOTTED],
        least_listed=LEAST_LISTED,
        held_back=_titled(held_back, value, estimate, "Reason"),
        masked=result.masked.set_axis(["From", "To", "Reason"], axis=1),
        rules=rules,
        rules_weight=0 if rules is None else result.members.get(snapshot.mixture.fuzzy_member().name, 0),
        least_weight=LEAST_WEIGHT,
        rule_colours=COLOURS,
        figures=backtest_figures,
        trend=backtest_trend,
        with_unit=with_unit,
        text=backtest_text,
    )


def _errors(result: Backtest, names: dict[str, str]) -> list[tuple[str, float | None, float | None, float | None]]:
    """Each estimator's name, its RMSE in the verdict and on all unless it lacks a result, and a member's weight."""
    weights = {PREFIX + name: weight for name, weight in result.members.items()}
    names = names | {PREFIX + name: f"Member: {name}" for name in result.member_errors | result.members}
    judged, whole = (estimator_errors(table, names) for table in (result.judged, result.comparison))
    return [(name, judged.get(key), whole.get(key), weights.get(key)) for key, name in names.items()]


def _with_interval(misses: pd.DataFrame) -> pd.DataFrame:
    """Its two ends in one cell, which a narrow page can wrap."""
    ends = [f"{cell(lower)} to {cell(upper)}" for lower, upper in zip(misses["lower"], misses["upper"], strict=True)]
    return misses.assign(lower=ends).drop(columns="upper")


def _titled(table: pd.DataFrame, *titles: str) -> pd.DataFrame:
    """A table by sample time, with that as its first column."""
    return table.reset_index().set_axis(["Sampled", *titles], axis=1)
