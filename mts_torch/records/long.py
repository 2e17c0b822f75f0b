"""Tables with one value a row, and a column that says whose it is."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mts_torch.records import limits
from mts_torch.records import vocabulary as words
from mts_torch.records.grid import Column, Grid, Integers, are_whole
from mts_torch.records.options import NoTableError, Notes, Options, quote
from mts_torch.records.quality import apply_wide_flags, bad_rows, blanked, is_flag
from mts_torch.records.vocabulary import fold, named

LOG_MARKER = re.compile(r"\$RT_\w+\$")  # WinCC's rows for a log's start, end and length


@dataclass
class Long:
    """The roles in a long table.

    Attributes:
        keys: The columns that tell tags apart. The first names them; the others are added where it is not enough.
        values: The columns that hold the one value; none if each row has several, as from a station or a machine.
    """

    keys: list[Column]
    values: list[Column]


def find_long(columns: list[Column], times: Integers, grid: Grid, options: Options) -> Long | None:
    """The table's roles if it is long, by the names of its columns or by times that repeat under other labels."""

    def called(pattern: re.Pattern[str]) -> list[Column]:
        return [column for column in columns if named(pattern, column.name)]

    chosen = [column for column in columns if options.tag_column and fold(column.name) == fold(options.tag_column)]
    values = [column for column in called(words.VALUE) if column not in chosen]
    weak = [column for column in called(words.WEAK_TAG) if values and _holds_labels(column)]
    strong = sorted((column for column in called(words.TAG) if _holds_labels(column) or values), key=Column.has_numbers)
    places = [column for column in called(words.PLACE) if _holds_labels(column) and len(column.labels()[1]) > 1]
    tags = chosen or strong[:1] or sorted(weak, key=lambda column: -len(column.labels()[1]))
    keys = list(dict.fromkeys(tags + places))
    spare = [column for column in columns if column not in keys and column not in values and _may_label(column)]
    if not keys:
        keys = tags = [c for c in spare if _separates(c, times) or _takes_turns(c, columns, times)][:1]
    elif tags:
        keys += _streams([column for column in spare if not named(words.UNIT, column.name)], keys, times)[:1]
    if not keys:
        return None
    if not values:
        if grid.optional and len(keys[0].labels()[1]) == len(times):
            raise NoTableError(f"{grid.name} is a list of tags, without their values.")
        numeric = [c for c in columns if c not in keys and c.has_numbers() and not _is_aside(c)]
        if tags and not chosen and len(numeric) > 1 and keys[0].name and not _separates(keys[0], times):
            return Long(places, []) if places else None  # "Tag" is also German for day
        headerless = not any(column.name for column in columns)
        values = numeric[:1] if tags and (len(numeric) == 1 or (headerless and len(numeric) == 2)) else []
        if headerless and len(numeric) == 2 and len(np.unique(numeric[1].numbers)) <= 6:
            numeric[1].name = "quality"
    return Long(keys, values if tags else [])


def _is_aside(column: Column) -> bool:
    return any(named(pattern, column.name) for pattern in (words.QUALITY, words.REMARK)) or (
        bool(column.name) and named(words.ROW_NUMBER, column.name)
    )


def _holds_labels(column: Column) -> bool:
    """Whether a column holds names or whole numbers, not measurements."""
    numbers = column.numbers[~np.isnan(column.numbers)] if column.has_numbers() else np.empty(0)
    if column.text is not None and len(column.text) - column.text.null_count > len(numbers):
        return not all(fold(label) in words.SWITCH for label in column.words[1][:3])
    return len(numbers) > 0 and are_whole(numbers) and 2 * len(np.unique(numbers)) <= len(numbers)


def _may_label(column: Column) -> bool:
    """Whether a column may say whose values a row holds. A shift or a replicate's number does not."""
    if named(words.TURN, column.name) or (
        named(words.REMARK, column.name) and not named(words.DESCRIPTION_ROW, column.name)
    ):
        return False
    if column.has_numbers():
        return named(words.NUMBERED, column.name) and _holds_labels(column)
    return column.text is not None and not is_flag(column)


def _streams(columns: list[Column], keys: list[Column], times: Integers) -> list[Column]:
    """The columns that tell apart one tag's values of one time, and whose labels come again as a sample's do not."""
    if not columns:
        return []
    moments = tagged = pd.factorize(times)[0]
    for column in keys:
        tagged = pd.factorize(tagged * (len(times) + 1) + column.labels()[0] + 1)[0]
    return [
        column
        for column in columns
        if _separates(column, tagged)
        and len(np.unique(moments * (len(times) + 1) + column.labels()[0])) >= 2 * len(column.labels()[1])
    ]


def _takes_turns(column: Column, columns: list[Column], times: Integers) -> bool:
    """Whether labels alternate beside a bare value, as tags with their own times do and a plant's states do not."""
    others = [other for other in columns if other is not column and not _is_aside(other)]
    if len(others) != 1 or (others[0].name and not named(words.BARE_VALUE, others[0].name)):
        return False
    codes, labels = column.labels()
    codes = codes[np.argsort(times, kind="stable")]
    return bool(4 * len(labels) <= len(times) and (codes >= 0).all() and np.mean(codes[1:] != codes[:-1]) > 0.3)


def _separates(column: Column, times: Integers) -> bool:
    """Whether times repeat often, but seldom under one label."""
    if (np.diff(times) > 0).all():
        return False
    codes, labels = column.labels()
    repeats = pd.Index(times).duplicated().sum()
    within = pd.DataFrame({"time": times, "label": codes}).duplicated().sum()
    return 2 * len(labels) <= len(times) and repeats >= 0.3 * len(times) and within <= 0.1 * repeats


def split_long(
    long: Long, columns: list[Column], table: str, keep: set[str], notes: Notes
) -> Iterator[tuple[Integers, list[Column]]]:
    """Each tag's rows and its columns."""
    others = [column for column in columns if column not in long.keys and column not in long.values]
    unit = next((column for column in others if long.values and named(words.UNIT, column.name)), None)
    by = " and ".join(repr(column.name or "a column of labels") for column in long.keys)
    notes.add(f"Rows belong to the tags named by {by}", table, routine=True)
    groups = _groups([*long.keys, *([unit] if unit else [])], table, notes)
    if not long.values:
        others = apply_wide_flags(others, keep, table, notes)
        for name, rows in groups.items():
            yield rows, [replace(column.take(rows), name=f"{name} {column.name}".strip()) for column in others]
        return
    unflagged = value = _joined(long.values, [column for column in others if named(words.QUALIFIER, column.name)])
    flags = [column for column in others if named(words.QUALITY, column.name)]
    for flag in flags:
        value = blanked(value, bad_rows(flag, table, notes))
    unused = [c.name or "unnamed" for c in others if c is not unit and c not in flags and c.filled().any()]
    if unused:
        notes.add("Left out columns beside the tag and its value", f"{quote(unused, 8)} in {table}", routine=True)
    for name, rows in groups.items():
        own = (unflagged if fold(name) in keep else value).take(rows)
        units = [] if unit is None else unit.take(rows).labels()[1]
        yield rows, [replace(own, name=name, unit=units[0] if units else value.unit)]


def _joined(values: list[Column], qualifiers: list[Column]) -> Column:
    """One column from those that hold a value each in some rows, with a "<" from a column of its own put before it."""
    first, *rest = values
    numbers, text = first.numbers, first.text
    for other in rest:
        numbers = np.where(np.isnan(numbers), other.numbers, numbers)
    if rest and (texts := [column.text.cast(pa.string()) for column in values if column.text is not None]):
        text = pc.coalesce(*(pc.if_else(pc.equal(cells, "NULL"), None, cells) for cells in texts))
        text = pc.if_else(pa.array(np.isnan(numbers)), text, None)
    for qualifier in qualifiers:
        codes, signs = qualifier.words
        limited = np.array([*(sign in ("<", ">", "<=", ">=") for sign in signs), False])[codes] & ~np.isnan(numbers)
        if limited.any():
            cells = np.array([None] * len(numbers) if text is None else text.to_pylist(), dtype=object)
            cells[limited] = [f"{signs[c]}{x:.15e}" for c, x in zip(codes[limited], numbers[limited], strict=True)]
            numbers, text = np.where(limited, np.nan, numbers), pa.chunked_array([pa.array(cells, pa.string())])
    return replace(first, numbers=numbers, text=text)


def _groups(keys: list[Column], table: str, notes: Notes) -> dict[str, Integers]:
    """Each tag's name and rows, in the order of the file."""
    labelled = [_folded_labels(column) for column in keys]
    tag_codes, tags = labelled[0]
    limits.check(table, len(tags), limits.MAX_COLUMNS, "tags")
    combined = tag_codes
    for codes, labels in labelled[1:]:
        if named(words.UNIT, keys[-1].name) and codes is labelled[-1][0]:  # a row without a unit has its tag's
            units = pd.Series(codes).where(codes >= 0).groupby(tag_codes).transform("first").fillna(-1)
            codes[codes < 0] = units.to_numpy(np.int64)[codes < 0]
        combined = pd.factorize(combined * (len(labels) + 1) + codes + 1)[0]
    limits.check(table, int(combined.max(initial=0)), limits.MAX_COLUMNS, "tags")
    order = np.argsort(combined.astype(np.int16), kind="stable")  # a radix sort
    groups = [rows for rows in np.split(order, np.bincount(combined + 1).cumsum()) if len(rows)]
    parts = [[labels[codes[rows[0]]] if codes[rows[0]] >= 0 else "" for codes, labels in labelled] for rows in groups]
    variety = [Counter(tag for tag, _ in {(part[0], part[j]) for part in parts}) for j in range(len(keys))]
    result = {}
    for rows, (tag, *rest) in zip(groups, parts, strict=True):
        if not tag or LOG_MARKER.fullmatch(tag):
            notes.add("Left out rows that belong to no tag", f"{len(rows):,} {tag or 'unlabelled'} in {table}")
        else:
            result[" ".join([tag, *(word for j, word in enumerate(rest, 1) if word and variety[j][tag] > 1)])] = rows
    return result


def _folded_labels(column: Column) -> tuple[Integers, list[str]]:
    """As `Column.labels`, with "pH" and "PH " as one."""
    codes, labels = column.labels()
    first: dict[str, int] = {}
    same = [first.setdefault(fold(label), j) for j, label in enumerate(labels)]
    return np.array([*same, -1])[codes], [" ".join(label.split()) for label in labels]
