"""report.html for a backtest: one file that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from mts_torch.records.clock import describe_duration
from mts_torch.report import figures
from mts_torch.report.tables import error_rows
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.fuzzy_member import FuzzyMember

LEAST_IMPORTANCE = 0.005  # inputs below it are listed without a plot
MOST_ROWS = 200


def render(result: Backtest, notes: list[str], credit: str = "") -> str:
    """The page. `notes` are the reader's decisions, and `credit` says where the data came from."""
    state = result.sensor.fitted_state()
    facts, estimates = state.facts, result.estimates
    rules = result.sensor.rules() if any(isinstance(member, FuzzyMember) for member in state.members) else None
    label = f"{facts.target} ({facts.unit})" if facts.unit else facts.target
    troubles = estimates[estimates["status"] != "good"].value_counts(["status", "reason"]) / len(estimates)
    environment = Environment(loader=PackageLoader("mts_torch.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"duration": describe_duration, "number": "{:.4g}".format, "share": "{:.1%}".format}
    return environment.get_template("backtest.html").render(
        result=result,
        metrics=result.metrics,
        facts=facts,
        label=label,
        credit=credit,
        notes=notes,
        training_results=len(state.memory.labs),
        errors=error_rows(result.metrics) if result.metrics["results"] else [],
        troubles=troubles.head(10).items(),
        rules=rules,
        rule_colours=figures.RULE_COLOURS,
        figures=figures,
        least_importance=LEAST_IMPORTANCE,
        most_rows=MOST_ROWS,
        plotly=get_plotlyjs(),
    )
