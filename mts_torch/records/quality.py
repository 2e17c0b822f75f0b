"""Columns that say whether the value beside them can be trusted."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mts_torch.records import vocabulary as words
from mts_torch.records.grid import Column, Flags
from mts_torch.records.options import Notes, quote
from mts_torch.records.vocabulary import fold, key, named

OPC_GOOD = {128, 192, 216}
SAYS_VALID = re.compile(r".*(valid(ity)?|good)")


def is_flag(column: Column) -> bool:
    """Whether a column of a wide table holds quality flags. A product's quality or a pump's status does not."""
    if not named(words.QUALITY, column.name) and not _flagged_name(column.name):
        return False
    if column.has_numbers():
        codes = set(np.unique(column.numbers[~np.isnan(column.numbers)]))
        is_opc = (
            192 in codes and all(code < 100 or (code < 1000 and code % 4 == 0) for code in codes) and len(codes) <= 12
        )
        return is_opc or (codes <= {0, 1, 2} and bool(re.search("valid|questionable", key(column.name))))
    labels = [fold(label) for label in column.words[1]]
    if re.search("valid|questionable", key(column.name)) and all(label in words.SWITCH for label in labels):
        return True
    known = [bool(words.GOOD_FLAG.fullmatch(label) or words.BAD_FLAG.fullmatch(label)) for label in labels]
    return 2 * sum(known) > len(known)


def _flagged_name(name: str) -> str | None:
    """The key of the tag that a name such as "FI101.Quality" speaks of."""
    match = re.fullmatch(f"(.+?){words.QUALITY.pattern}", key(name))
    return match[1] if match else None


def apply_wide_flags(columns: list[Column], keep: set[str], table: str, notes: Notes) -> list[Column]:
    """The columns without their flags. A flag speaks of the tag that it names, else of those since the last flag."""
    flags = [column for column in columns if is_flag(column)]
    result = {column: column for column in columns if column not in flags}
    for flag in flags:
        before = columns[: columns.index(flag)]
        since = max((j + 1 for j, column in enumerate(before) if column in flags), default=0)
        own = [column for column in result if key(column.name).removesuffix("value") == _flagged_name(flag.name)]
        if not own and not named(words.QUALITY, flag.name):
            result[flag] = flag
            continue
        bad = bad_rows(flag, table, notes)
        for column in own or before[since:] or list(result):
            if fold(column.name) not in keep:
                result[column] = blanked(result[column], bad)
    return [result[column] for column in columns if column in result]


def bad_rows(flag: Column, table: str, notes: Notes) -> Flags:
    """The rows that a column of flags marks as bad. Words that are not known to mean bad do not."""
    name = key(flag.name)
    truth = 0.0 if "questionable" in name else 1.0 if SAYS_VALID.fullmatch(name) else None
    codes, labels = flag.words
    switches = [words.SWITCH.get(fold(label), np.nan) for label in labels]
    numbers = np.where(codes >= 0, np.array([*switches, np.nan])[codes], flag.numbers)
    bad = np.array([*(bool(words.BAD_FLAG.fullmatch(fold(label))) for label in labels), False])[codes]
    present, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if truth is not None:
        good = present == truth
    elif OPC_GOOD & set(present):
        good = (present >= 128) & (present < 256)
    else:  # 0 is good in PI, Wonderware and OPC UA, and 1 elsewhere; 133 is Wonderware's first value of a query
        good = (counts == counts.max(initial=0)) | (present == 133)
    bad |= np.isin(numbers, present[~good])
    where = f"{flag.name!r} in {table}"
    if bad.any():
        cells, cell_labels = flag.take(np.flatnonzero(bad)).labels()
        notes.add("Values flagged as bad are missing", f"{len(cells):,} by {where} ({quote(cell_labels)})")
    else:
        notes.add("Quality flags mark no value as bad", where, routine=True)
    return bad


def blanked(column: Column, rows: Flags) -> Column:
    """The column with `rows` empty."""
    if not rows.any():
        return column
    text = None if column.text is None else pc.if_else(pa.array(rows), None, column.text)
    return replace(column, numbers=np.where(rows, np.nan, column.numbers), text=text)
