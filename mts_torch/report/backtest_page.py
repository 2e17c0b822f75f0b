"""report.html for a backtest: one file that needs no network."""

from mts_torch.report import backtest_figures
from mts_torch.report.figures import COLOURS
from mts_torch.report.page import render_page
from mts_torch.report.tables import error_rows
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.fuzzy_member import FuzzyMember

LEAST_IMPORTANCE = 0.005  # inputs below it are listed without a plot


def render(result: Backtest, notes: list[str], credit: str = "") -> str:
    """The page. `notes` are the reader's decisions, and `credit` says where the data came from."""
    state = result.sensor.fitted_state()
    facts, estimates = state.facts, result.estimates
    rules = result.sensor.rules() if any(isinstance(member, FuzzyMember) for member in state.members) else None
    label = f"{facts.target} ({facts.unit})" if facts.unit else facts.target
    troubles = estimates[estimates["status"] != "good"].value_counts(["status", "reason"]) / len(estimates)
    return render_page(
        "backtest.html",
        notes,
        result=result,
        metrics=result.metrics,
        facts=facts,
        label=label,
        credit=credit,
        training_results=len(state.memory.labs),
        errors=error_rows(result.metrics) if result.metrics["results"] else [],
        troubles=troubles.head(10).items(),
        rules=rules,
        rule_colours=COLOURS,
        figures=backtest_figures,
        least_importance=LEAST_IMPORTANCE,
    )
