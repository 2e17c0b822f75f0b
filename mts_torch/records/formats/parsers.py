"""The rows of a text file as batches of columns, by Polars or by Python's csv module.

Polars parses on all cores. The csv module has read a small file before Polars is imported, and can say what is wrong
with an irregular one.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats
from mts_torch.records.formats.dialect import split_rows
from mts_torch.records.formats.header import Kind, Row, kind_of
from mts_torch.records.grid import BLANKS, no_numbers, split_numbers, tidy
from mts_torch.records.options import Notes, quote

BATCH_CELLS, LEAST_BATCH_ROWS = 2**18, 1024
NUMBER = "number"

Batch = list[tuple[Floats, pa.Array | None]]  # the numbers, and the text or moments, of each column in some rows


@dataclass
class Body:
    """A table's rows of data.

    Attributes:
        content: The whole file, in UTF-8.
        skip: How many lines come before the data.
        width: How many cells a row may fill.
    """

    name: str
    content: Path | bytes
    skip: int
    separator: str
    mark: str | None
    kinds: list[Kind]
    width: int

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    @property
    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @property
    def batch_rows(self) -> int:
        return max(BATCH_CELLS // len(self.kinds), LEAST_BATCH_ROWS)


def by_polars(body: Body, forms: dict[int, str] | None) -> Iterator[Batch]:
    """Raises a PolarsError at an irregular row.

    Args:
        forms: The columns to parse straight away, each as a NUMBER or by a format of times. That is quicker, but
            fails at a word. With None, any cell is taken, even one that is not UTF-8.
    """
    import polars as pl

    is_strict, forms = forms is not None, forms or {}
    typed = {j for j, form in forms.items() if form == NUMBER}
    if typed and (not body.mark or _may_part_thousands(body)):
        typed = set()
    table = pl.scan_csv(
        body.content,
        schema={str(j): pl.Float64 if j in typed else pl.String for j in range(len(body.kinds))},
        separator=body.separator,
        has_header=False,
        skip_lines=body.skip,
        missing_columns="insert",
        decimal_comma=body.mark == ",",
        encoding="utf8" if is_strict else "utf8-lossy",
        glob=False,
    )
    numbers, texts = {}, {}
    for j, kind in enumerate(body.kinds):
        cells = pl.col(str(j))
        if j in typed:
            numbers[f"numbers {j}"] = cells
            continue
        if kind is Kind.TIME and j in forms:
            texts[f"text {j}"] = cells.str.to_datetime(forms[j], cache=False)
            continue
        if kind is not Kind.TIME:
            digits = cells.str.strip_chars()
            if body.mark == ",":
                has_point = cells.str.contains(".", literal=True)
                digits = pl.when(~has_point).then(digits.str.replace(",", ".", literal=True))
            numbers[f"numbers {j}"] = digits.cast(pl.Float64 if body.mark else pl.Int64, strict=False)
            cells = pl.when(pl.col(f"numbers {j}").is_null()).then(cells)
        texts[f"text {j}"] = cells.str.strip_chars(BLANKS).replace("", None)
    # Polars' own batches need no copy, but those of a wide table have too few rows for the price of each column.
    chunk_size = LEAST_BATCH_ROWS if body.batch_rows == LEAST_BATCH_ROWS else None
    for frame in table.with_columns(**numbers).select(*numbers, **texts).collect_batches(chunk_size=chunk_size):
        rows, parts = len(frame), zip(frame.columns, frame.get_columns(), frame.null_count().row(0), strict=True)
        filled = {name: part for name, part, nulls in parts if nulls < rows}
        yield [
            (
                filled[f"numbers {j}"].to_numpy() if f"numbers {j}" in filled else no_numbers(rows),
                _narrow(filled[f"text {j}"].to_arrow()) if f"text {j}" in filled else None,
            )
            for j in range(len(body.kinds))
        ]


def _narrow(cells: pa.Array) -> pa.Array:
    """Text with four bytes a cell, not Polars' eight: most cells of most columns have none."""
    return cells.cast(pa.string()) if cells.type == pa.large_string() else cells


def _may_part_thousands(body: Body) -> bool:
    """Whether a cell such as 1.234 stands among decimal commas. Polars would take its point for a decimal one."""
    import polars as pl

    edge = re.escape(body.separator)
    is_doubtful = pl.first().str.contains(rf'(^|{edge})[\s"+-]*\d{{1,3}}\.\d{{3}}["\s]*({edge}|$)')
    return body.mark == "," and pl.scan_lines(body.content, glob=False).select(is_doubtful.any()).collect().item()


def by_csv(body: Body, notes: Notes) -> Iterator[Batch]:
    """Raises an InputError at a row whose numbers may stand under the wrong names."""
    with io.TextIOWrapper(body.open(), "utf-8-sig", errors="replace") as text:
        rows = split_rows(islice(text, body.skip, None), body.separator, body.name)
        while batch := [_fitted(row, body, notes) for _, row in islice(rows, body.batch_rows)]:
            columns = (pa.array(cells, pa.string()) for cells in zip(*batch, strict=True))
            yield [
                (no_numbers(len(batch)), tidy(cells)) if kind is Kind.TIME else split_numbers(cells, body.mark)
                for cells, kind in zip(columns, body.kinds, strict=True)
            ]


def _fitted(row: Row, body: Body, notes: Notes) -> Row:
    """The row with a cell for each column."""
    width = body.width
    if len(row) < width or any(row[width:]):
        kinds = [kind_of(cell) for cell in row]
        is_remark = len(row) > width and Kind.NUMBER not in kinds[width - 1 :]
        if Kind.NUMBER in kinds and not row[0].startswith("#") and not is_remark:
            if len(row) > width or body.separator[0] == " ":
                raise InputError(
                    f"{body.name} has {width} columns, but {len(row)} cells in the row "
                    f"{quote([body.separator.join(row)])}. Mend that row, or export with semicolons or tabs."
                )
            notes.add("Rows with too few cells are taken to lack their last ones", body.name)
    return row[:width] + [""] * (len(body.kinds) - min(len(row), width))
