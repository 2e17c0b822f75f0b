"""A backtest's errors as rows for people."""

from typing import Any

ESTIMATOR_NAMES = {
    "estimate": "Soft sensor",
    "linear": "Linear model with bias update",
    "last_lab": "Last lab value",
    "smoothed_lab": "Smoothed lab value",
    "mean_lab": "Mean of lab values",
}


def rounded(value: float, digits: int = 3, sign: str = "") -> str:
    """To some significant digits, with thousands written out. A `sign` of "+" marks positive values too."""
    return f"{float(f'{value:.{digits}g}'):{sign}.9g}"


def error_rows(metrics: dict[str, Any]) -> list[tuple[str, str, float, float | None]]:
    """Each estimator's key, name and RMSE: on all results, and without the held-back ones if there are any."""
    whole = {"estimate": metrics["rmse"], **metrics["baselines"]}
    without = {"estimate": metrics["rmse_without_held_back"], **metrics["baselines_without_held_back"]}
    return [
        (key, name, whole[key], without[key] if metrics["held_back"] else None) for key, name in ESTIMATOR_NAMES.items()
    ]
