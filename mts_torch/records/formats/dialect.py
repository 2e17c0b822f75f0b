"""How a text file is written: its encoding, its separator, and its lines as rows of cells."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from typing import NamedTuple

from charset_normalizer import from_bytes

from mts_torch.errors import InputError
from mts_torch.records import limits
from mts_torch.records.formats.header import HEAD_ROWS, Kind, Row, kind_of, spread
from mts_torch.records.formats.sources import Source
from mts_torch.records.options import NoTableError, Notes, Options, quote

# With more, short headers are misread: Shift JIS, full GBK and Windows-1251 take "°C" or "m³" for their own letters.
NARROW_ENCODINGS = ["cp1252", "gb2312"]
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", *NARROW_ENCODINGS]
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", "  ": "runs of spaces", " ": "spaces"}
HEAD_BYTES = 2**18


class Head(NamedTuple):
    """The start of a text file.

    Attributes:
        is_plain: It is UTF-8 with a line feed after each line, which any parser takes as it is.
        is_ascii: It has only letters that the usual encodings share, so the rest of the file may be in another.
    """

    lines: list[str]
    encoding: str
    separator: str
    is_plain: bool
    is_ascii: bool


def read_head(source: Source, options: Options, notes: Notes) -> Head:
    """A file's first lines, and how it is written."""
    with source.open() as stream:
        raw = stream.read(HEAD_BYTES)
        for _ in range(8):  # of a very wide table, a few rows
            raw += (line := stream.readline(limits.MAX_LINE + 1))
            if b"\r" not in line:
                limits.check(source.name, len(line), limits.MAX_LINE, "bytes in a line")
    encoding = _encoding(raw, source.name, options, notes)
    text = raw.decode(encoding, errors="replace").removeprefix("\ufeff")
    lines = list(islice(io.StringIO(text, newline=None), HEAD_ROWS))
    is_binary = any("\x00" in line.strip("\x00\n") for line in lines[:3])
    if is_binary or re.match(r"(?i)\s*(<[?!]|<html|<table|\{\s*\"|%PDF)", text):
        raise NoTableError(f"{source.name} is not a table. Export it as CSV, Excel or Parquet.")
    separator = _separator(lines, source.name)
    if separator != ",":
        notes.add(f"Cells are separated by {SEPARATORS[separator]}", source.name, routine=True)
    is_utf8 = encoding == "utf-8"
    return Head(lines, encoding, separator, is_utf8 and not re.search("\r(?!\n)", text), is_utf8 and raw.isascii())


def later_encoding(source: Source, options: Options, notes: Notes) -> str:
    """The encoding of the first lines that have more than ASCII, in a file whose start has none."""
    with source.open() as stream:
        lines = list(islice(filterfalse(bytes.isascii, stream), HEAD_ROWS))
    # A damaged line among those in UTF-8, or one that no encoding explains, spoils only its own cell.
    if 2 * sum("\N{REPLACEMENT CHARACTER}" in line.decode(errors="replace") for line in lines) > len(lines):
        with suppress(NoTableError):
            return _encoding(b"".join(lines), source.name, options, notes, NARROW_ENCODINGS)
    return "utf-8"


def _encoding(head: bytes, name: str, options: Options, notes: Notes, among: list[str] = ENCODINGS) -> str:
    if options.encoding:
        try:
            io.TextIOWrapper(io.BytesIO(), options.encoding)
        except LookupError as error:
            raise InputError(f"{options.encoding!r} is not an encoding. Try utf-8, cp1252 or gbk.") from error
        return codecs.lookup(options.encoding).name
    # A UTF-16 line ends one byte after its line feed.
    whole = head[: len(head) // 2 * 2] if len(head) > HEAD_BYTES and head.endswith(b"\n") else head
    # A table is mostly digits and symbols, so neither its messiness nor its language rules an encoding out.
    matches = from_bytes(
        whole, cp_isolation=among, steps=1, threshold=math.inf, language_threshold=1.1, preemptive_behaviour=False
    )
    # Text is not UTF-8 by chance, however odd "CO₂" looks to the ranking. With NUL among its letters it is UTF-16.
    match = max(matches, key=lambda match: match.encoding == "utf_8" and b"\0" not in head[:8], default=None)
    if match is None:
        raise NoTableError(
            f"{name} is not text in a usual encoding. Give --encoding, such as cp1251, or export it as CSV."
        )
    encoding = codecs.lookup(match.encoding).name
    if encoding != "utf-8":
        notes.add(f"Text is {encoding} (if names look wrong, give --encoding, such as cp1251)", name, routine=True)
    return encoding


def _separator(lines: list[str], name: str) -> str:
    """The separator that leaves most of the text in cells that are numbers or times."""
    probes = [line[:2000] for line in spread([line for line in lines if line.strip()], 8)]
    used = [separator for separator in SEPARATORS if any(separator in line for line in probes)]
    if any(len({line.count(separator) for line in probes}) == 1 for separator in used if separator[0] != " "):
        used = [separator for separator in used if separator[0] != " "]

    def score(separator: str) -> float:
        rows = [row for line in probes for _, row in split_rows([line], separator, name) if len(row) > 1]
        size = sum(len(cell) for row in rows for cell in row if kind_of(cell) in (Kind.NUMBER, Kind.TIME))
        return size * (0.7 if separator[0] == " " else 1)  # spaces stand inside times too

    return max(used, key=score, default=",") if len(used) != 1 else used[0]


def split_rows(lines: Iterable[str], separator: str, name: str) -> Iterator[tuple[int, Row]]:
    """Each row's stripped cells, after the number of lines that come before it."""
    if separator[0] == " ":
        gap = re.compile(rf'("[^"\n]*")|{separator}[ \t]*|\t[ \t]*')
        lines, separator = (gap.sub(lambda match: match[1] or "\t", line.strip(" \t\n") + "\n") for line in lines), "\t"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    before = 0
    row: Row = []
    try:
        for row in reader:
            yield before, list(map(str.strip, row))
            before = reader.line_num
    except csv.Error as error:
        after = f" after the row {quote([separator.join(row)])}" if row else ""
        raise InputError(f"{name} has a quotation mark that is never closed{after}. Remove it.") from error
