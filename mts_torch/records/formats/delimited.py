"""CSV and other delimited text as a Grid."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mts_torch.errors import InputError
from mts_torch.records import limits
from mts_torch.records.cells.dates import is_stamp
from mts_torch.records.formats.alignment import align_names, check_gaps
from mts_torch.records.formats.decimal_marks import settle_mark
from mts_torch.records.formats.dialect import Head, later_encoding, read_head, split_rows
from mts_torch.records.formats.endings import without_cut_row
from mts_torch.records.formats.header import Header, Kind, Row, find_header, kind_of
from mts_torch.records.formats.parsers import NUMBER, Batch, Body, by_csv, by_polars
from mts_torch.records.formats.polars_safety import can_use_polars
from mts_torch.records.formats.sources import Source
from mts_torch.records.grid import Column, Grid, no_numbers
from mts_torch.records.options import Notes, Options, quote

USUAL_HEAD_ROWS = 128  # enough, if the later ones have times
SMALL_BYTES = 2**18
ISO_FORMS = {"0000-00-00 00:00:00": "%Y-%m-%d %H:%M:%S", "0000-00-00T00:00:00": "%Y-%m-%dT%H:%M:%S"}


def read_delimited(source: Source, options: Options, notes: Notes) -> Grid:
    """Read a text file's table."""
    head = read_head(source, options, notes)
    numbered = list(split_rows(head.lines[:USUAL_HEAD_ROWS], head.separator, source.name))
    if not all(any(map(is_stamp, row)) for _, row in numbered[USUAL_HEAD_ROWS // 2 :: 16]):
        numbered = list(split_rows(head.lines, head.separator, source.name))
    rows = [row for _, row in numbered]
    header = find_header(rows, source.name, notes)
    limits.check_shape(source.name, 1, len(header.names))
    first_rows = rows[header.start :]
    mark = settle_mark(first_rows, head.separator, header.names, options, notes)
    gaps = align_names(header, first_rows, head.separator, source.name, options, notes)
    skip, width = numbered[header.start][0], header.width or len(header.kinds)
    body = Body(source.name, _as_utf8(source, head), skip, head.separator, mark, header.kinds, width)
    body.content = without_cut_row(body, notes)
    expected_rows = body.size * len(head.lines) // len("".join(head.lines))
    columns = _parse(body, _forms(header, first_rows), expected_rows, notes)
    # Only a start with more than ASCII shows the encoding. Read as UTF-8, the tags "Tä" and "Tö" would become one.
    is_misread = head.is_ascii and not options.encoding and any(map(_has_lost_letters, columns))
    if is_misread and (encoding := later_encoding(source, options, notes)) != head.encoding:
        body.content = _as_utf8(source, head._replace(encoding=encoding, is_plain=False))
        body.content = without_cut_row(body, Notes())
        columns = _parse(body, _forms(header, first_rows), expected_rows, Notes())
    for column, name, unit in zip(columns, header.names, header.units, strict=True):
        column.name, column.unit = name, unit
    check_gaps([columns[j] for j in gaps], source.name)
    return Grid(source.name, header.tag or source.stem, columns, source.optional, mark)


def _as_utf8(source: Source, head: Head) -> Path | bytes:
    """The file itself if it is plain text; else its text, unpacked and with a line feed after each line."""
    if source.path and head.is_plain:
        return source.path
    converted = io.BytesIO()
    with io.TextIOWrapper(source.open(), head.encoding, errors="replace") as text:
        while part := text.read(2**20):
            converted.write(part.encode())
    return converted.getvalue()


def _has_lost_letters(column: Column) -> bool:
    chunks = [] if column.text is None else column.text.chunks
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in chunks if chunk.type == pa.string())
    return any(text.max(initial=0) > 127 and "\N{REPLACEMENT CHARACTER}".encode() in text.tobytes() for text in texts)


def _forms(header: Header, rows: list[Row]) -> dict[int, str]:
    """The columns of numbers in which none of these rows has a word, and the only column of times if it is ISO."""
    cells = dict(enumerate(zip(*filter(any, rows), strict=False)))
    numeric = [j for j, kind in enumerate(header.kinds) if kind in (Kind.NUMBER, Kind.EMPTY)]
    forms = {j: NUMBER for j in numeric if not max(cells.get(j, [""]))[:1].isalpha()}
    if header.kinds.count(Kind.TIME) == 1:
        clock = header.kinds.index(Kind.TIME)
        shapes = {re.sub(r"\d", "0", cell) for cell in cells.get(clock, ())}
        if len(shapes) == 1 and (form := ISO_FORMS.get(shapes.pop())):
            forms[clock] = form
    return forms


def _parse(body: Body, forms: dict[int, str], expected_rows: int, notes: Notes) -> list[Column]:
    """The columns, by the quickest way that can read them."""
    if body.size > SMALL_BYTES and body.separator[0] != " " and can_use_polars(body.size):
        from polars.exceptions import PolarsError

        for attempt in (forms, None):
            with suppress(PolarsError):
                columns = _gather(by_polars(body, attempt), body, expected_rows)
                if not any(column.filled().any() for column in columns[body.width :]):
                    return columns
                break
    return _gather(by_csv(body, notes), body, expected_rows)


def _gather(batches: Iterable[Batch], body: Body, expected_rows: int) -> list[Column]:
    """Write each batch's numbers straight into the final arrays, so that the table is never held twice."""
    numbers = [np.empty(0) for _ in body.kinds]
    texts: list[list[pa.Array | None]] = [[] for _ in numbers]
    counts, end = [], 0
    for batch in batches:
        counts.append(len(batch[0][0]))
        start, end = end, end + counts[-1]
        limits.check_shape(body.name, end, len(batch))
        for j, (values, text) in enumerate(batch):
            texts[j].append(text)
            if text is not None and text.type == pa.string():
                _check_quotes(text, body)
            if not len(numbers[j]) and values.strides != (0,):  # the column's first numbers
                numbers[j] = np.empty(max(int(1.1 * expected_rows), end))
                numbers[j][:start] = np.nan
            if len(numbers[j]):
                if end > len(numbers[j]):
                    numbers[j].resize(int(1.3 * end), refcheck=False)
                numbers[j][start:end] = values
    for array in numbers:
        array.resize(min(end, len(array)), refcheck=False)
    return [
        Column("", array if len(array) else no_numbers(end), *_joined(parts, counts))
        for array, parts in zip(numbers, texts, strict=True)
    ]


def _check_quotes(text: pa.Array, body: Body) -> None:
    """Refuse a quoted cell that has swallowed rows of data. A remark may have several lines."""
    if not (np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord("\n")).any():
        return
    delimiter = body.separator.strip(" ") or "\t"
    for cell in text.filter(pc.match_substring(text, "\n")).to_pylist():
        rows = [line.split(delimiter) for line in cell.split("\n")[1:4] if delimiter in line]
        if any(kind_of(part.strip()) in (Kind.TIME, Kind.NUMBER) for row in rows for part in row[:3]):
            raise InputError(f"{body.name} has a quotation mark that is never closed, at {quote([cell])}. Remove it.")


def _joined(parts: list[pa.Array | None], counts: list[int]) -> tuple[pa.ChunkedArray | None, pa.ChunkedArray | None]:
    """A column's text and moments from its batches', which have `counts` rows."""
    kind = next((part.type for part in parts if part is not None), None)
    if kind is None:
        return None, None
    cells = pa.chunked_array(pa.nulls(n, kind) if p is None else p for p, n in zip(parts, counts, strict=True))
    return (cells, None) if kind == pa.string() else (None, cells)
