"""Results as CSV files in which users' text stays text, also in a spreadsheet."""

import csv
import io
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

FORMULA = r"^(\s*[=+\-@]|[\t\r])"
TIME_UNITS = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """UTF-8 with full precision, gaps empty, and times no finer than they need to be. A named index comes first.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    columns = [frame.index.to_series()] if frame.index.name else []
    columns += [column for _, column in frame.items()]
    header = io.StringIO()
    csv.writer(header, lineterminator="\r\n").writerow(re.sub(FORMULA, r"'\1", str(column.name)) for column in columns)
    names = header.getvalue().removesuffix("\r\n") + "\n"
    table = pa.table([_cells(column) for column in columns], names=[str(place) for place in range(len(columns))])
    with path.open("wb") as file:
        file.write(names.encode("utf-8" if names.isascii() else "utf-8-sig"))  # Excel needs the mark to see UTF-8
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "M":
        times = pd.DatetimeIndex(column)
        known = times.dropna().as_unit("ns").asi8
        return pa.array(times.as_unit(next(unit for unit, size in TIME_UNITS if not (known % size).any())))
    cells = pa.array(column, from_pandas=True)
    if isinstance(cells, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(cells.indices, _inert(cells.dictionary))
    return _inert(cells)


def _inert(cells: pa.Array) -> pa.Array:
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    return pyarrow.compute.replace_substring_regex(cells, FORMULA, r"'\1") if is_text else cells
