"""The values in the rows of a query for tags, which has a row for each value or a column for each tag."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Mask, Rows
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.numbers import normalise
from mts_torch.records.names import fold, key
from mts_torch.records.options import quote
from mts_torch.records.quality.codes import is_good, shown_convention, word_is_good
from mts_torch.records.quality.flags import STANDARDS
from mts_torch.records.quality.marks import WORDS
from mts_torch.service.links import Needs
from mts_torch.service.sources.cells import Names, decimal_mark, is_blank, to_number

Columns = Mapping[str, np.ndarray]  # of objects, by their names as the query spells them


class TagColumns:
    """Finds the tags in a query's rows.

    Attributes:
        seen: The tags that the query has had a column or a row for.
        is_long: It has a row for each value.
    """

    def __init__(self, tags: Sequence[str], needs: Needs) -> None:
        self._states, self._analyses = needs.states, set(map(key, needs.analyses))
        self._tags: dict[str, list[str]] = {}  # by column, which stands for several tags if it holds states
        for tag in tags:
            self._tags.setdefault(needs.states.get(tag, tag), []).append(tag)
        self._names = Names(self._tags, needs)
        self._convention = _fitted_convention(needs)
        self._mark: str | None = None
        self.seen: set[str] = set()
        self.is_long = False

    def values(self, columns: Columns) -> Iterator[tuple[str, Rows, Floats]]:
        """Each wanted tag, the rows that have it, and its values there. `columns` are those beside the time."""
        folded = {fold(name): cells for name, cells in columns.items()}
        self.is_long = {"tag", "value"} <= folded.keys()
        for name, rows, cells in self._long(folded) if self.is_long else self._wide(columns):
            for tag in self._tags[name]:
                self.seen.add(tag)
                yield tag, rows, _in_state(cells, tag[len(name) + 1 :]) if tag in self._states else self._numbers(cells)

    def _long(self, columns: Columns) -> Iterator[tuple[str, Rows, np.ndarray]]:
        cells = columns["value"]
        cells = np.where(self._good(columns["quality"], "quality"), cells, np.nan) if "quality" in columns else cells
        codes, names = pd.factorize(columns["tag"])
        for code, spelt in enumerate(names):
            if name := self._names.find(str(spelt).strip()):
                rows = np.flatnonzero(codes == code)
                yield name, rows, cells[rows]

    def _wide(self, columns: Columns) -> Iterator[tuple[str, Rows, np.ndarray]]:
        names = {spelt: self._names.find(spelt) for spelt in columns}
        known = self._analyses.union(map(key, self._names.units))
        others = {key(spelt): spelt for spelt, name in names.items() if not name and key(spelt) not in known}
        for spelt, name in names.items():
            if name:
                cells = columns[spelt]
                for bare, flag in others.items():  # the whole row's, such as quality, or its own: feed_quality
                    if words.QUALITY.fullmatch(bare.removeprefix(key(spelt))):
                        cells = np.where(self._good(columns[flag], flag), cells, np.nan)
                yield name, np.arange(len(cells)), cells

    def _numbers(self, cells: np.ndarray) -> Floats:
        if set(map(type, cells)) <= {float, int, type(None)}:
            numbers = cells.astype(float)
            return np.where(np.isfinite(numbers), numbers, np.nan)
        self._mark = self._mark or decimal_mark(cells)
        switches = (words.SWITCH.get(normalise(cell)) if isinstance(cell, str) else None for cell in cells)
        return np.array([to_number(c, self._mark) if on is None else on for c, on in zip(cells, switches, strict=True)])

    def _good(self, cells: np.ndarray, column: str) -> Mask:
        """A quality that is not known to be good is not. A blank one says nothing against its value."""
        rows, entries = pd.factorize(cells)
        texts = [fold(str(entry)) for entry in entries]
        codes = {text: int(number) for text in texts if np.isfinite(number := to_number(text, "."))}
        if (shown := shown_convention(list(codes.values()))) in STANDARDS:
            self._convention = shown
        if codes and not self._convention:
            raise InputError(
                f"The codes in the column {column!r} of the query for tags ({quote(list(codes))}) do not show which "
                "are good. Have it give the words 'good' and 'bad', with CASE."
            )
        verdicts = [
            is_good(codes[text], self._convention or "")
            if text in codes
            else words.TRUTH.get(text, not text or bool(word_is_good(text, lab=False)))
            for text in texts
        ]
        return np.array([*verdicts, True])[rows]


def _in_state(cells: np.ndarray, state: str) -> Floats:
    rows, entries = pd.factorize(cells)
    return np.array([*(_is_state(entry, fold(state)) for entry in entries), np.nan])[rows]


def _is_state(cell: Any, state: str) -> float:
    label = fold(f"{cell:g}" if isinstance(cell, float) else str(cell))
    return np.nan if is_blank(cell) or words.STATUS.fullmatch(label) else float(label == state)


def _fitted_convention(needs: Needs) -> str | None:
    """What the quality codes of the training data meant, if it was the same everywhere."""
    decisions = [own for config in needs.configs for own in config.conventions.decisions if own.subject == "quality"]
    conventions = {convention for decision in decisions for convention in decision.value.values()} - {WORDS}
    return conventions.pop() if len(conventions) == 1 else None
