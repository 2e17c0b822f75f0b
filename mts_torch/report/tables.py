"""Results as rows, for files and for people."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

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


def write_estimates(estimates: pd.DataFrame, path: Path) -> None:
    """UTF-8 CSV with full precision, and times no finer than they need to be."""
    units = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))
    unit = next(unit for unit, size in units if not (estimates.index.asi8 % size).any())
    table = pa.Table.from_pandas(estimates.set_axis(estimates.index.as_unit(unit)).reset_index(), preserve_index=False)
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
