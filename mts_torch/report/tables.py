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


def error_rows(metrics: dict[str, Any]) -> list[tuple[str, float]]:
    """The sensor's RMSE, then each baseline's."""
    return [
        ("Soft sensor", metrics["rmse"]),
        *((name, metrics["baselines"][key]) for key, name in BASELINE_NAMES.items()),
    ]


def write_estimates(estimates: pd.DataFrame, path: Path) -> None:
    """UTF-8 CSV with full precision, and times no finer than they need to be."""
    units = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))
    unit = next(unit for unit, size in units if not (estimates.index.asi8 % size).any())
    table = pa.Table.from_pandas(estimates.set_axis(estimates.index.as_unit(unit)).reset_index(), preserve_index=False)
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
