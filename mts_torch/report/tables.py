"""A backtest's errors as rows for people."""

from typing import Any

BASELINE_NAMES = {
    "linear": "Linear model with bias update",
    "last_lab": "Last lab value",
    "smoothed_lab": "Smoothed lab values",
    "mean_lab": "Mean of lab values",
}


def error_rows(metrics: dict[str, Any]) -> list[tuple[str, float, float | None]]:
    """The sensor's RMSE, then each baseline's: on all results, and without the wild ones if there are any."""
    rows = [("Soft sensor", metrics["rmse"], metrics["rmse_without_held_back"])]
    rows += [
        (name, metrics["baselines"][key], metrics["baselines_without_held_back"][key])
        for key, name in BASELINE_NAMES.items()
    ]
    return [(name, rmse, without if metrics["held_back"] else None) for name, rmse, without in rows]
