"""A table's cells, whatever file they came from, before they are given a meaning."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(eq=False)
class Column:
    """One column.

    Attributes:
        numbers: The cells that are plain numbers; NaN elsewhere.
        text: The other cells, if there are any; null elsewhere.
        moments: The cells of a column that its file stores as timestamps.
    """

    name: str
    numbers: Floats
    text: pa.ChunkedArray | None = None
    moments: pa.ChunkedArray | None = None
    unit: str = ""

    @cached_property
    def words(self) -> tuple[Integers, list[str]]:
        """Each row's index into the distinct texts, -1 where it has none, and those texts."""
        if self.text is None:
            return np.broadcast_to(np.int64(-1), self.numbers.shape), []
        codes, distinct = encode(self.text)
        return codes, distinct.to_pylist()

    def labels(self) -> tuple[Integers, list[str]]:
        """As `words`, with numbers read as text too."""
        codes, words = self.words
        if not self.has_numbers():
            return codes, words
        numeric = ~np.isnan(self.numbers)
        numbers, indices = np.unique(self.numbers[numeric], return_inverse=True)
        codes = codes.copy()
        codes[numeric] = len(words) + indices
        return codes, words + [f"{number:.15g}" for number in numbers]

    def has_numbers(self) -> bool:
        if self.numbers.strides == (0,):  # from `no_numbers`
            return not np.isnan(self.numbers[:1]).all()
        return not (np.isnan(self.numbers[:64]).all() and np.isnan(self.numbers).all())

    def filled(self) -> Flags:
        filled = ~np.isnan(self.numbers)
        return filled if self.text is None else filled | self.text.is_valid().to_numpy()

    def cell(self, row: int) -> str:
        """One cell as text."""
        text = None if self.text is None else self.text[row].as_py()
        return text or ("" if np.isnan(self.numbers[row]) else f"{self.numbers[row]:.15g}")

    def take(self, rows: Integers) -> "Column":
        text, moments = (None if cells is None else cells.take(rows) for cells in (self.text, self.moments))
        text = None if text is None or text.null_count == len(text) else text
        return replace(self, numbers=self.numbers[rows], text=text, moments=moments)


@dataclass(eq=False)
class Grid:
    """One file's or sheet's table.

    Attributes:
        stem: What to call a column that has no name of its own.
        optional: It may hold something other than data, as a sheet or a file in a folder may.
        mark: The decimal mark, unless the first rows leave it open.
    """

    name: str
    stem: str
    columns: list[Column]
    optional: bool = False
    mark: str | None = "."

    def __len__(self) -> int:
        return len(self.columns[0].numbers) if self.columns else 0


def are_whole(numbers: Floats) -> bool:
    """Whether none of the numbers has a fraction."""
    return not (np.floor(numbers) < numbers).any()


def no_numbers(rows: int) -> Floats:
    """A column of NaN that takes no memory."""
    return np.broadcast_to(np.float64("nan"), rows)


def encode(text: pa.Array | pa.ChunkedArray) -> tuple[Integers, pa.Array]:
    """Each row's index into the distinct texts, -1 for null, and those texts."""
    if text.null_count:
        codes = np.full(len(text), -1)
        codes[text.is_valid().to_numpy(zero_copy_only=False)], distinct = encode(text.drop_null())
        return codes, distinct
    encoded = pc.dictionary_encode(text.cast(pa.large_string()))
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def tidy(cells: pa.Array) -> pa.Array:
    """Text without the spaces around it; null where nothing is left."""
    cells = pc.utf8_trim(cells, ' \t\r\n\xa0\u3000\ufeff\x00\x1a"')
    return pc.if_else(pc.equal(cells, ""), None, cells)


def split_numbers(cells: pa.Array, mark: str | None) -> tuple[Floats, pa.Array | None]:
    """Text cells as the `numbers` and `text` of a column. With no decimal mark, only whole numbers are plain."""
    if pa.types.is_dictionary(cells.type):
        numbers, text = split_numbers(cells.dictionary, mark)
        codes = cells.indices.fill_null(-1).to_numpy()
        numbers = no_numbers(len(cells)) if np.isnan(numbers).all() else np.append(numbers, np.nan)[codes]
        return numbers, None if text is None else text.take(cells.indices)
    try:
        return _split_by_last_character(cells, mark) if mark else _split_by_pattern(cells, mark)
    except pa.ArrowInvalid:
        return _split_by_pattern(cells, mark)


def _split_by_pattern(cells: pa.Array, mark: str | None) -> tuple[Floats, pa.Array | None]:
    cells = tidy(cells)
    if not _has_digits(cells):  # compiling the pattern takes longer than a few status words do
        return np.full(len(cells), np.nan), None if cells.null_count == len(cells) else cells
    digits = rf"(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?" if mark else r"\d+"
    plain = pc.match_substring_regex(cells, rf"^[+-]?{digits}$")
    numbers = pc.if_else(plain, cells, None)
    numbers = pc.replace_substring(numbers, ",", ".") if mark == "," else numbers
    text = pc.if_else(plain, None, cells)
    floats = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    return floats, None if text.null_count == len(text) else text


def _has_digits(cells: pa.Array) -> bool:
    data = cells.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) - ord("0") < 10).any())


def _offsets(cells: pa.Array) -> NDArray[np.int32] | Integers:
    """Where each cell starts in the array's bytes, and where the last one ends."""
    kind: type = np.int64 if cells.type == pa.large_string() else np.int32
    return np.frombuffer(cells.buffers()[1], kind)[cells.offset : cells.offset + len(cells) + 1]


def _only(rows: Flags, offsets: NDArray[np.int32] | Integers, cells: pa.Array) -> pa.Array:
    """The bytes of `cells` cut at `offsets`, with null outside `rows`."""
    buffers = [pa.py_buffer(np.packbits(rows, bitorder="little")), pa.py_buffer(offsets), cells.buffers()[2]]
    return pa.Array.from_buffers(cells.type, len(rows), buffers)


def _split_by_last_character(cells: pa.Array, mark: str) -> tuple[Floats, pa.Array | None]:
    """Thrice as quick as a pattern, where only numbers end in a digit. Raises ArrowInvalid where others do."""
    ends = _offsets(cells)
    if ends[0] == ends[-1]:
        return np.full(len(cells), np.nan), None
    filled = ends[1:] > ends[:-1]
    if cells.null_count:
        filled &= cells.is_valid().to_numpy(zero_copy_only=False)
    plain = filled & (np.frombuffer(cells.buffers()[2], np.uint8).take(ends[1:] - 1) - ord("0") < 10)
    digits = _only(plain, ends, cells)
    if mark == ",":  # a point, which may part thousands, must fail
        digits = pc.replace_substring(pc.replace_substring(digits, ".", "?"), ",", ".")
    digits[:64].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
    numbers = np.frombuffer(digits.cast(pa.float64()).buffers()[1], count=len(cells))
    numbers[~plain] = np.nan
    worded = filled & ~plain
    if not len(rows := np.flatnonzero(worded)):
        return numbers, None
    numbers[rows], text = _split_by_pattern(cells.take(rows), mark)
    if text is None:
        return numbers, None
    worded[rows] = text.is_valid().to_numpy(zero_copy_only=False)
    return numbers, _only(worded, _offsets(text).repeat(np.diff(rows, prepend=-1, append=len(cells))), text)
