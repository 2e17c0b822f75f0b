"""A verdict in words, for terminals, reports and the headers of exported files."""

from mts_torch.sensor.backtest.baselines import INFERENTIAL
from mts_torch.sensor.backtest.verdict import BETTER, FEWEST_RESULTS, WORSE, Judgement

SLIGHT_GAIN = 0.1
AFTER_SPLIT = "after the split"
BASELINE_NAMES = {
    "linear": "Linear model with bias update",
    "last_lab": "Last lab value",
    "smoothed_lab": "Smoothed lab value",
    "mean_lab": "Mean of lab values",
}


def estimator_names(inferential: str | None) -> dict[str, str]:
    """By their columns in a comparison, in the order in which they are listed. `inferential` is its tag."""
    present = {} if inferential is None else {INFERENTIAL: f"Present inferential {inferential}"}
    return {"estimate": "Soft sensor", **present, **BASELINE_NAMES}


def advice(judgement: Judgement | None, inferential: str | None, since: str = AFTER_SPLIT) -> str:
    """What the verdict means for the plant. `since` says which results count."""
    if judgement is None:
        return f"No lab result {since} can be compared with an estimate, so there is nothing to score."
    if judgement.outcome == WORSE:
        winner = min((own for own in judgement.contests if own.outcome == WORSE), key=lambda own: own.rmse)
        name = estimator_names(inferential)[winner.rival]
        return f"Do not put it on the plant as it is: the {name[0].lower()}{name[1:]} did clearly better."
    if judgement.outcome == BETTER:
        rivals = "both a linear model" if inferential is None else f"{inferential}, a linear model"
        return f"It beats {rivals} and lab values alone, by more than chance would explain."
    return _doubt(judgement, inferential, since)


def _doubt(judgement: Judgement, inferential: str | None, since: str) -> str:
    """Why it is not proven."""
    linear, sensor_free, present = judgement.linear, judgement.sensor_free, judgement.inferential
    if judgement.results < FEWEST_RESULTS:
        return f"A verdict needs {FEWEST_RESULTS} lab results {since}, and there are {judgement.results}."
    if not linear.results:
        return "The data has no earlier results to fit its rivals on. Give the training data too."
    if present is not None and linear.outcome == sensor_free.outcome == BETTER:
        doubt = "may do as well" if present.results >= FEWEST_RESULTS else "has too few values to be compared"
        return f"It clearly beats a linear model and lab values alone, but {inferential} {doubt}."
    if sensor_free.outcome == BETTER:
        return "It clearly beats lab values alone, but a linear model with bias update may do as well."
    if sensor_free.low is not None and sensor_free.low > 1 - SLIGHT_GAIN:
        return f"It gains under {SLIGHT_GAIN:.0%} on lab values alone, if anything. Look for better tags."
    return "These results do not show that it beats lab values alone. Collect more before relying on it."
