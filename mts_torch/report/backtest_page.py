"""report.html for a backtest: one file that needs no network."""

from mts_torch.records.names import with_unit
from mts_torch.report import backtest_figures, backtest_text
from mts_torch.report.figures import COLOURS, MOST_BANDS
from mts_torch.report.page import render_page
from mts_torch.report.tables import ESTIMATOR_NAMES, error_rows
from mts_torch.sensor.backtest import Backtest, scores
from mts_torch.sensor.backtest.cautions import is_steady

LEAST_LISTED, LEAST_PLOTTED, MOST_PLOTTED = 0.005, 0.02, 8  # importances, and a count


def render(result: Backtest, notes: list[str], credit: str = "") -> str:
    """The page. `notes` are the reader's decisions, and `credit` says where the data came from."""
    snapshot = result.sensor.snapshot()
    config = snapshot.config
    rules = result.sensor.rules() if snapshot.mixture.has_rules else None
    return render_page(
        "backtest.html",
        notes,
        result=result,
        metrics=result.metrics,
        judgement=result.judgement,
        config=config,
        label=with_unit(config.target, config.unit),
        credit=credit,
        training_results=len(snapshot.labs),
        errors=error_rows(result.metrics),
        names={**ESTIMATOR_NAMES, "warning": f"Soft sensor, warning from off_spec {scores.WARNING_PROBABILITY:g}"},
        is_steady=is_steady,
        troubles=scores.troubles(result.periods),
        plotted=[effect for effect in result.inputs[:MOST_PLOTTED] if effect.importance >= LEAST_PLOTTED],
        least_listed=LEAST_LISTED,
        held_back=result.held_back.reset_index().set_axis(["Sampled", "Result", "Estimate", "Reason"], axis=1),
        masked=result.masked.set_axis(["From", "To", "Reason"], axis=1),
        most_bands=MOST_BANDS,
        rules=rules,
        rule_colours=COLOURS,
        figures=backtest_figures,
        with_unit=with_unit,
        text=backtest_text,
    )
