"""A text file that ends in mid-row, as one does that is still being written or was copied in part."""

import re
from pathlib import Path

from mts_torch.records.formats.dialect import split_rows
from mts_torch.records.formats.parsers import Body
from mts_torch.records.options import Notes, quote

TAIL_BYTES = 2**18
FEWEST_ROWS, MOST_ROWS = 5, 100  # before the last, to show what a whole row looks like


def without_cut_row(body: Body, notes: Notes) -> Path | bytes:
    """The body's content, less its last row if no line feed ends it and it stops short of all the rows before it.

    Many programs end a whole file without a line feed, so that alone proves nothing.
    """
    size = body.size
    with body.open() as stream:
        start = stream.seek(max(size - TAIL_BYTES, 0))
        *lines, last = stream.read(size - start).split(b"\n")
        lines = [line for line in lines[1 if start else body.skip :] if line.strip()][-MOST_ROWS:]
        if not last.strip() or len(lines) < FEWEST_ROWS:
            return body.content
        texts = [line.decode(errors="replace") for line in (*lines, last)]
        *rows, ending = (row for text in texts for _, row in split_rows([text], body.separator, body.name))
        if not ending[0].startswith("#") and all(_stops_short(ending, row) for row in rows):
            notes.add("Left out a last row that is cut off", f"{quote(texts[-1:])} in {body.name}")
            stream.seek(0)
            return stream.read(size - len(last))
    return body.content


def _stops_short(ending: list[str], row: list[str]) -> bool:
    """Whether it has fewer cells, or its last number or time lacks more than some decimals."""
    if len(ending) != len(row):
        return len(ending) < len(row)
    own, whole = (re.sub(r"(?<=[.,])0+", "", re.sub(r"\d", "0", cells[-1].lstrip("+-"))) for cells in (ending, row))
    return own != whole and whole.startswith(own) and own.startswith("0")
