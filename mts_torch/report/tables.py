"""A backtest's errors as rows for people."""

from typing import Any

BASELINE_NAMES = {
    "linear": "Linear model with bias update",
    "last_lab": "Last lab value",
    "smoothed_lab": "Smoothed lab value",
    "mean_lab": "Mean of lab values",
}
ESTIMATOR_NAMES = {"estimate": "Soft sensor", **BASELINE_NAMES}


def error_rows(metrics: dict[str, Any]) -> list[tuple[str, str, float, float | None]]:
    """Each estimator's key, name and RMSE: on all results, and without the held-back ones if there are any."""
    whole = {"estimate": metrics["rmse"], **metrics["baselines"]}
    without = {"estimate": metrics["rmse_without_held_back"], **metrics["baselines_without_held_back"]}
    return [
        (key, name, whole[key], without[key] if metrics["held_back"] else None) for key, name in ESTIMATOR_NAMES.items()
    ]
