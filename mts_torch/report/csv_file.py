"""Results as CSV files in which users' text stays text, also in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import time, timezone
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

FORMULA = r"^(\s*[=+\-@]|[\t\r])"
TIME_UNITS = (("s", 10**9), ("ms", 10**6), ("us", 10**3), ("ns", 1))
TEXT = pa.large_string()
BATCH_ROWS = 2**13


def write_csv(frame: pd.DataFrame, path: Path, *, append: bool = False) -> None:
    """UTF-8 with full precision, gaps empty, and times no finer than they need to be. A named index comes first.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. With `append`, the rows follow those
    of an earlier call with the same columns.
    """
    columns = [frame.index.to_series()] if frame.index.name else []
    columns += [column for _, column in frame.items()]
    header = io.StringIO()
    csv.writer(header, lineterminator="\r\n").writerow(re.sub(FORMULA, r"'\1", str(column.name)) for column in columns)
    names = header.getvalue().removesuffix("\r\n") + "\n"
    with path.open("ab" if append else "wb") as file:
        if not append:
            file.write(names.encode("utf-8" if names.isascii() else "utf-8-sig"))  # Excel needs the mark to see UTF-8
        file.writelines(_lines([column.infer_objects() for column in columns]))


def _lines(columns: list[pd.Series]) -> Iterator[pa.Buffer]:
    """Arrow's own writer would want a zone database for times, which Windows lacks, or quote them if given as text."""
    cells = [_times(pd.DatetimeIndex(column)) if column.dtype.kind == "M" else _values(column) for column in columns]
    for start in range(0, len(cells[0]) if cells else 0, BATCH_ROWS):
        texts = [own[start : start + BATCH_ROWS].cast(TEXT) for own in cells]
        texts[-1] = _joined(texts[-1], "\n", null_handling="replace")
        rows = _joined(*texts, by=",", null_handling="replace")
        rows = rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows
        yield rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()]


def _times(times: pd.DatetimeIndex) -> pa.Array:
    known = times.dropna().as_unit("ns").asi8
    times = times.as_unit(next(unit for unit, size in TIME_UNITS if not (known % size).any()))
    if times.tz is None:
        return pa.array(times)
    wall = times.tz_localize(None)
    places, offsets = pd.factorize(wall - times.tz_convert(None))
    names = ["Z" if str(times.tz) == "UTC" else f"{time(tzinfo=timezone(offset)):%z}" for offset in offsets]
    return _joined(pa.array(wall).cast(TEXT), pa.array(names, TEXT).take(pa.array(places, mask=places < 0)))


def _values(column: pd.Series) -> pa.Array:
    cells = pa.array(column, from_pandas=True)
    if isinstance(cells, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(cells.indices, _quoted(cells.dictionary))
    return _quoted(cells)


def _quoted(cells: pa.Array) -> pa.Array:
    if cells.type not in (pa.string(), TEXT):
        return cells
    inert = pc.replace_substring_regex(cells.cast(TEXT), FORMULA, r"'\1")
    return _joined('"', pc.replace_substring(inert, '"', '""'), '"')


def _joined(*parts: pa.Array | str, by: str = "", null_handling: str = "emit_null") -> pa.Array:
    texts = (pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, by))
    return pc.binary_join_element_wise(*texts, null_handling=null_handling)
