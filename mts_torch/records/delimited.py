"""CSV and other delimited text as a Grid, parsed a block at a time on all cores."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from mts_torch.errors import InputError
from mts_torch.records import limits
from mts_torch.records.dates import is_stamp
from mts_torch.records.grid import Column, Floats, Grid, no_numbers, split_numbers, tidy
from mts_torch.records.header import HEAD_ROWS, Header, Kind, Row, decimal_mark, find_header, kind_of, spread
from mts_torch.records.options import NoTableError, Notes, Options, quote
from mts_torch.records.sources import Source

# With more, short headers are misread: Shift JIS, full GBK and Windows-1251 take "°C" or "m³" for their own letters.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "gb2312"]
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", "  ": "runs of spaces", " ": "spaces"}
USUAL_HEAD_ROWS = 128  # enough, if the later ones have times
HEAD_BYTES = 2**18
BLOCK_BYTES = 2**22
LEAST_BYTES_A_COLUMN = 2**16  # of a block, since each column of each has a price of its own
BLOCKS_A_CORE = 6  # so that a small file is shared out too
ISO_TIME = re.compile(r"(19[7-9]|2[01]\d)\d-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?")
MOMENTS, LABELS = pa.timestamp("ns"), pa.dictionary(pa.int32(), pa.string())

Piece = tuple[Floats | None, pa.Array | None]  # one block's numbers, and text or moments, of one column


def read_delimited(source: Source, options: Options, notes: Notes) -> Grid:
    """Read a text file's table."""
    with source.open() as stream:
        raw = stream.read(HEAD_BYTES)
        for _ in range(8):  # of a very wide table, a few rows
            raw += _finish_line(stream, source.name)
    encoding = _encoding(raw, source.name, options, notes)
    head = raw.decode(encoding, errors="replace").removeprefix("\ufeff")
    lines = list(islice(io.StringIO(head, newline=None), HEAD_ROWS))
    if any("\x00" in line.strip("\x00\n") for line in lines[:3]) or re.match(
        r"(?i)\s*(<[?!]|<html|<table|\{\s*\"|%PDF)", head
    ):
        raise NoTableError(f"{source.name} is not a table. Export it as CSV, Excel or Parquet.")
    separator = _separator(lines, source.name)
    if separator != ",":
        notes.add(f"Cells are separated by {SEPARATORS[separator]}", source.name, routine=True)
    ends, rows = _split_rows(lines[:USUAL_HEAD_ROWS], separator, source.name)
    if len(lines) > USUAL_HEAD_ROWS and not all(any(map(is_stamp, row)) for row in rows[USUAL_HEAD_ROWS // 2 :: 16]):
        ends, rows = _split_rows(lines, separator, source.name)
    header = find_header(rows, source.name, notes)
    _align_names(header, rows[header.start :], separator)
    limits.check_shape(source.name, 1, len(header.names))
    mark = options.mark or decimal_mark(rows[header.start :], separator)
    width, clock = header.width or len(header.kinds), _iso_clock(header, rows[header.start :])
    parser = _Parser(source.name, separator, mark, header.kinds, width, notes, clock)
    parser.wordy = (_wordy_columns(rows[header.start :]),)
    size = min(max(source.size // (BLOCKS_A_CORE * pa.cpu_count()), LEAST_BYTES_A_COLUMN * width), BLOCK_BYTES)
    with source.open() as stream:
        as_it_is = encoding == "utf-8" and not re.search("\r(?!\n)", head)
        text = None if as_it_is else io.TextIOWrapper(stream, encoding, errors="replace")
        blocks = _blocks(text or stream, ends[header.start], size, source.name)
        columns = _gather(_in_parallel(parser, blocks), header, source, source.size * len(lines) // len("".join(lines)))
    return Grid(source.name, header.tag or source.stem, columns, source.optional, mark)


def _encoding(head: bytes, name: str, options: Options, notes: Notes) -> str:
    if options.encoding:
        try:
            io.TextIOWrapper(io.BytesIO(), options.encoding)
        except LookupError as error:
            raise InputError(f"{options.encoding!r} is not an encoding. Try utf-8, cp1252 or gbk.") from error
        return codecs.lookup(options.encoding).name
    # A UTF-16 line ends one byte after its line feed.
    whole = head[: len(head) // 2 * 2] if len(head) > HEAD_BYTES and head.endswith(b"\n") else head
    # A table is mostly digits, so neither its messiness nor its language says anything.
    match = from_bytes(
        whole, cp_isolation=ENCODINGS, steps=1, threshold=1, language_threshold=1.1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise NoTableError(
            f"{name} is not text in a usual encoding. Give --encoding, such as cp1251, or export it as CSV."
        )
    encoding = codecs.lookup(match.encoding).name
    if encoding != "utf-8":
        notes.add(f"Text is {encoding} (if names look wrong, give --encoding, such as cp1251)", name, routine=True)
    return encoding


def _finish_line(stream: IO, name: str) -> bytes:
    line = stream.readline(limits.MAX_LINE + 1)
    if isinstance(line, str) or b"\r" not in line:
        limits.check(name, len(line), limits.MAX_LINE, "bytes in a line")
    return line.encode() if isinstance(line, str) else line


def _delimit(text: str, separator: str) -> str:
    """Text with a tab for each gap, if spaces separate its cells."""
    if separator[0] != " ":
        return text
    text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)
    return re.sub(rf'("[^"\n]*")|{separator}[ \t]*|\t[ \t]*', lambda match: match[1] or "\t", text)


def _split_rows(lines: Iterable[str], separator: str, name: str, strict: bool = False) -> tuple[list[int], list[Row]]:
    """How many lines come before each row, and the rows."""
    delimiter = "\t" if separator[0] == " " else separator
    spaced = (_delimit(line, separator) for line in lines)
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    before, rows = [0], []
    try:
        for row in reader:
            if strict and reader.line_num - before[-1] > 1 and any(_has_rows(cell, delimiter) for cell in row):
                raise csv.Error
            rows.append([cell.strip() for cell in row])
            before.append(reader.line_num)
    except csv.Error as error:
        after = f" after the row {quote([delimiter.join(rows[-1])])}" if rows else ""
        raise InputError(f"{name} has a quotation mark that is never closed{after}. Remove it.") from error
    return before, rows


def _has_rows(cell: str, delimiter: str) -> bool:
    """Whether a quoted cell has swallowed rows of data."""
    lines = [line.split(delimiter) for line in cell.split("\n")[1:4] if delimiter in line]
    return any(kind_of(part.strip()) in (Kind.TIME, Kind.NUMBER) for line in lines for part in line[:3])


def _separator(lines: list[str], name: str) -> str:
    """The separator that leaves most of the text in cells that are numbers or times."""
    probes = [line[:2000] for line in spread([line for line in lines if line.strip()], 8)]
    used = [separator for separator in SEPARATORS if any(separator in line for line in probes)]
    if any(len({line.count(separator) for line in probes}) == 1 for separator in used if separator[0] != " "):
        used = [separator for separator in used if separator[0] != " "]

    def score(separator: str) -> float:
        rows = [row for line in probes for row in _split_rows([line], separator, name)[1] if len(row) > 1]
        size = sum(len(cell) for row in rows for cell in row if kind_of(cell) in (Kind.NUMBER, Kind.TIME))
        return size * (0.7 if separator[0] == " " else 1)  # spaces stand inside times too

    return max(used, key=score, default=",") if len(used) != 1 else used[0]


def _align_names(header: Header, body: list[Row], separator: str) -> None:
    """Give a name to the column that some programs leave without one, so that the others stand over their own."""
    if header.width != len(body[0]) - 1 or not body[0][-1]:
        return
    dates = [j for j, pair in enumerate(pairwise(header.kinds)) if separator == " " and pair == (Kind.TIME, Kind.TIME)]
    counted = len(body) > 1 and all(row[:1] == [str(n)] for n, row in enumerate(body[:3], 1))  # R's row names
    if dates or counted:
        for labels in (header.names, header.units):
            labels.insert(dates[0] if dates else 0, "")
            labels.pop()
        header.width += 1


def _iso_clock(header: Header, body: list[Row]) -> int | None:
    """The table's only column of times, if it starts in the one form that Arrow can parse as it reads."""
    times = [j for j, kind in enumerate(header.kinds) if kind is Kind.TIME]
    is_iso = len(times) == 1 and all(times[0] < len(row) and ISO_TIME.fullmatch(row[times[0]]) for row in body)
    return times[0] if is_iso else None


def _wordy_columns(body: list[Row]) -> frozenset[int]:
    """The columns in which the first rows have a cell that starts with a letter."""
    return frozenset(j for j, cells in enumerate(zip(*body, strict=False)) if max(cells)[:1].isalpha())


def _blocks(stream: IO, skip: int, size: int, name: str) -> Iterator[bytearray]:
    """The file after its first `skip` lines, in blocks of whole rows, as UTF-8."""
    for _ in range(skip):
        _finish_line(stream, name)
    while block := _read(stream, size):
        block += _finish_line(stream, name)
        quotes = _count(block, b'"')
        for _ in range(100):  # the block may end inside a remark of several lines
            if not quotes % 2:
                break
            line = _finish_line(stream, name)
            block += line
            quotes += line.count(b'"')
        yield block


def _read(stream: Any, size: int) -> bytearray:
    """A block with room to finish its last line without a copy."""
    if isinstance(stream, io.TextIOWrapper):
        return bytearray(stream.read(size), "utf-8")
    block = bytearray(size + HEAD_BYTES // 4)
    del block[stream.readinto(memoryview(block)[:size]) :]
    return block


def _count(block: bytearray, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0])) if byte in block else 0


@dataclass
class _Parser:
    """Parses a block by the quickest of three ways that can: as numbers, as text, or row by row."""

    name: str
    separator: str
    mark: str | None
    kinds: list[Kind]
    width: int
    notes: Notes
    clock: int | None  # the column to parse as moments, until that fails
    wordy: tuple[frozenset[int], ...] = ()  # the last blocks' columns with text; only saves time, so threads may race

    def __call__(self, block: bytearray) -> list[Piece]:
        for types in self._attempts():
            if table := self._by_arrow(block, types):
                pieces = [self._piece(c.chunk(0), kind) for c, kind in zip(table.columns, self.kinds, strict=True)]
                self.wordy = (*self.wordy[-7:], frozenset(j for j, piece in enumerate(pieces) if piece[1] is not None))
                self.clock = self.clock if MOMENTS in types else None
                return pieces
        columns = list(zip(*self._by_row(block), strict=True)) or [()] * len(self.kinds)
        return [
            self._piece(pa.array(cells, pa.string()), kind) for cells, kind in zip(columns, self.kinds, strict=True)
        ]

    def _attempts(self) -> list[tuple[pa.DataType, ...]]:
        """The columns' types, from the quickest to parse to those that take any cell."""
        wordy, clock = frozenset().union(*self.wordy), self.clock
        texts = tuple(LABELS if kind is Kind.WORD else pa.string() for kind in self.kinds)
        timed = tuple(MOMENTS if j == clock else text for j, text in enumerate(texts))
        numeric = {j for j, kind in enumerate(self.kinds) if self.mark and kind in (Kind.NUMBER, Kind.EMPTY)} - wordy
        typed = tuple(pa.float64() if j in numeric else other for j, other in enumerate(timed))
        return [types for types, later in pairwise([typed, timed, texts, None]) if types and types != later]

    def _piece(self, cells: pa.Array, kind: Kind) -> Piece:
        if cells.type == pa.float64():
            return cells.to_numpy(zero_copy_only=False), None
        if cells.type == MOMENTS:
            return None, cells
        return (None, tidy(cells)) if kind is Kind.TIME else split_numbers(cells, self.mark)

    def _by_arrow(self, block: bytearray, column_types: tuple[pa.DataType, ...]) -> pa.Table | None:
        types = {str(j): kind for j, kind in enumerate(column_types)}
        if self.separator[0] == " ":
            block = bytearray(_delimit(block.decode(errors="replace"), self.separator), "utf-8")
        quoted = b'"' in block
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter="\t" if self.separator[0] == " " else self.separator,
                    quote_char=quoted and '"',
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True, decimal_point=self.mark or "."
                ),
            ).combine_chunks()
        except pa.ArrowInvalid:
            return None
        beyond_names = any(cells.null_count < len(cells) for cells in table.columns[self.width :])
        joined_lines = quoted and len(table) < _count(block, b"\n")
        return None if beyond_names or joined_lines else table

    def _by_row(self, block: bytearray) -> Iterator[Row]:
        text = io.StringIO(block.decode(errors="replace").removeprefix("\ufeff"), newline=None)
        short = False
        for row in _split_rows(text, self.separator, self.name, strict=True)[1]:
            if len(row) < self.width or any(row[self.width :]):
                kinds = [kind_of(cell) for cell in row]
                is_data = Kind.NUMBER in kinds and not row[0].startswith("#")
                is_remark = len(row) > self.width and Kind.NUMBER not in kinds[self.width - 1 :]
                if is_data and (not is_remark if len(row) > self.width else self.separator[0] == " "):
                    raise InputError(
                        f"{self.name} has {self.width} columns, but {len(row)} cells in the row "
                        f"{quote([self.separator.join(row)])}. Mend that row, or export with semicolons or tabs."
                    )
                if is_data and not is_remark and not short:
                    short = True
                    self.notes.add("Rows with too few cells are taken to lack their last ones", self.name)
            yield row[: self.width] + [""] * (len(self.kinds) - min(len(row), self.width))


def _in_parallel(parser: _Parser, blocks: Iterator[bytearray]) -> Iterator[list[Piece]]:
    """Parse blocks in order, holding only a few at a time."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        pending: deque[Future[list[Piece]]] = deque()
        for block in blocks:
            pending.append(pool.submit(parser, block))
            if len(pending) > 2 * pa.cpu_count():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _gather(blocks: Iterator[list[Piece]], header: Header, source: Source, expected_rows: int) -> list[Column]:
    """Write each block's numbers straight into the final arrays, so that the table is never held twice."""
    numbers = [np.empty(0) for _ in header.kinds]
    texts: list[list[pa.Array | int]] = [[] for _ in numbers]
    rows = 0
    for pieces in blocks:
        count = next(len(part) for part in pieces[0] if part is not None)
        limits.check_shape(source.name, rows + count, len(pieces))
        for j, (values, text) in enumerate(pieces):
            texts[j].append(count if text is None else text)
            if values is not None and not len(numbers[j]) and values.strides != (0,):
                numbers[j] = np.empty(max(int(1.1 * expected_rows), rows + count))
                numbers[j][:rows] = np.nan
            if len(numbers[j]):
                if rows + count > len(numbers[j]):
                    numbers[j].resize(int(1.3 * (rows + count)), refcheck=False)
                numbers[j][rows : rows + count] = values
        rows += count
    columns = []
    for name, unit, array, parts in zip(header.names, header.units, numbers, texts, strict=True):
        array.resize(min(rows, len(array)), refcheck=False)
        columns.append(Column(name, array if len(array) else no_numbers(rows), *_text_or_moments(parts), unit=unit))
    return columns


def _text_or_moments(parts: list[pa.Array | int]) -> tuple[pa.ChunkedArray | None, pa.ChunkedArray | None]:
    """A column's cells from its blocks', where a number stands for that many without text."""
    if all(isinstance(part, int) for part in parts):
        return None, None
    if all(not isinstance(part, int) and part.type == MOMENTS and not part.null_count for part in parts):
        return None, pa.chunked_array(parts)
    return pa.chunked_array(pa.nulls(p, pa.string()) if isinstance(p, int) else _as_text(p) for p in parts), None


def _as_text(cells: pa.Array) -> pa.Array:
    if cells.type != MOMENTS:
        return cells
    whole_seconds = cells.cast(pa.timestamp("s"), safe=False)
    return (whole_seconds if whole_seconds.cast(MOMENTS).equals(cells) else cells).cast(pa.string())
