"""What a column's text cells mean: numbers, limits, states or nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records import vocabulary as words
from mts_torch.records.grid import Column, Floats, Integers, are_whole
from mts_torch.records.options import Notes, quote
from mts_torch.records.record import Channel, state_name
from mts_torch.records.spelling import EITHER_MARK, NUMERAL, normalise, possible_marks, shown_mark, to_number
from mts_torch.records.vocabulary import as_unit, fold, split_unit

MAX_STATES = 24
_QUANTITY = re.compile(
    rf"(?:(?P<limit>[<>≤≥]=?)|(?P<about>[~≈]|ca\.?|approx\.?|about|circa|est\.?))? ?(?P<number>{NUMERAL})"
    rf"(?: ?(?:-|to|\.\.) ?(?P<upper>{NUMERAL}))?(?P<remark> ?\*+)? ?(?P<unit>[^\d\s.,:/-].{{0,11}})?"
)
MARKS = {".": "point", ",": "comma"}


class Quantity(NamedTuple):
    """A cell such as "<0.5 mg/l" in parts."""

    number: str
    upper: str | None = None
    limit: str | None = None
    about: str | None = None
    remark: str | None = None
    unit: str | None = None


@dataclass
class ValueReader:
    """Turns the columns of one table into channels.

    Attributes:
        mark: The table's decimal mark, if it shows one.
        forced: The user gave the mark, so no column's own spelling overrules it.
    """

    table: str
    mark: str | None
    forced: bool
    notes: Notes

    def channels(self, column: Column, times: Integers) -> list[Channel]:
        """One channel for a column of numbers, one for each state of a column of names, and none for free text."""
        channel = Channel(
            column.name, times, column.numbers, None, column.unit or split_unit(column.name)[1], self.table
        )
        codes, texts = column.words
        if not texts:
            return [replace(channel, values=np.require(column.numbers, requirements="W"))]
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        cells = [normalise(text) for text in texts]
        quantities = _quantities(cells, counts)
        names = [j for j, cell in enumerate(cells) if not quantities[j] and not words.STATUS.fullmatch(cell)]
        plain = column.numbers[~np.isnan(column.numbers)]
        if names and not any(quantities) and np.isin(plain, (0, 1)).all():
            switches = [words.SWITCH.get(cell, np.nan) for cell in cells]
            if all(cells[j] in words.SWITCH for j in names):
                self.notes.add("On and off are read as 1 and 0", f"{column.name} ({quote([texts[j] for j in names])})")
                return [replace(channel, values=self._filled(column, np.array(switches), counts))]
        numeric = len(plain) + sum(count for count, quantity in zip(counts, quantities, strict=True) if quantity)
        if counts[names].sum() > numeric:  # some grades are called by a number, and some remarks are one
            few_numbers = are_whole(plain) and len(np.unique(plain)) + sum(map(bool, quantities)) <= MAX_STATES / 2
            if not numeric or (few_numbers and len(names) > 1) or len(names) > MAX_STATES:
                return list(self._states(column, channel))
        values = self._numbers(column, quantities, counts, plain)
        unit = next((_as_typed(q.unit, texts[j]) for j, q in enumerate(quantities) if q and q.unit), "")
        return [replace(channel, values=self._filled(column, values, counts), unit=channel.unit or unit)]

    def _filled(self, column: Column, values: Floats, counts: Integers) -> Floats:
        """The column's numbers, with each text's value written into its rows."""
        codes, _ = column.words
        self._report("Cells that hold no number are missing", column, np.isnan(values).tolist(), counts)
        numbers, rows = np.require(column.numbers, requirements="W"), np.flatnonzero(codes >= 0)
        numbers[rows] = values[codes[rows]]
        del column.words  # as large as the numbers
        return numbers

    def _report(self, decision: str, column: Column, chosen: list[bool], counts: Integers) -> None:
        if any(chosen):
            examples = [column.words[1][j] for j in np.flatnonzero(chosen)[:5]]
            self.notes.add(decision, f"{counts[chosen].sum():,} of {column.name} ({quote(examples)})")

    def _numbers(self, column: Column, quantities: list[Quantity | None], counts: Integers, plain: Floats) -> Floats:
        mark = self._mark(column, [quantity.number for quantity in quantities if quantity], plain)
        values = np.full(len(quantities), np.nan)
        for j, quantity in enumerate(quantities):
            if quantity:
                value = to_number(quantity.number, mark)
                values[j] = (value + to_number(quantity.upper, mark)) / 2 if quantity.upper else value
        for part, decision in (
            ("limit", "Results beyond a limit are read as that limit"),
            ("upper", "Ranges are read as their middle"),
            ("about", "Approximate values are read as they stand"),
            ("remark", "Starred values are read as they stand"),
            ("unit", "Units typed beside numbers are taken off"),
        ):
            self._report(decision, column, [bool(q and getattr(q, part)) for q in quantities], counts)
        bare = [bool(quantity and not any(quantity[1:])) for quantity in quantities]
        self._report(f"Numbers with other marks or digits are read (decimal {MARKS[mark]})", column, bare, counts)
        return values

    def _mark(self, column: Column, numerals: list[str], plain: Floats) -> str:
        """The mark that decides between the two readings of 1,234."""
        doubtful = [numeral for numeral in numerals if EITHER_MARK.fullmatch(numeral)]
        if self.forced and self.mark:
            return self.mark
        shown = shown_mark(numerals)
        if not doubtful or shown:
            return shown or self.mark or "."
        if len(plain) > len(doubtful) and np.abs(plain).max() < 100:  # "1,234" typed among 1.2 and 1.3
            return doubtful[0][-4]
        if self.mark is None:
            raise InputError(
                f"{doubtful[0]!r} in {column.name!r} of {self.table} may be about {float(doubtful[0][:-4]):g} or a "
                "thousand times that. Say which mark is the decimal one: --decimal point or --decimal comma."
            )
        return self.mark

    def _states(self, column: Column, channel: Channel) -> Iterator[Channel]:
        """A channel for each state: 1 in it, 0 in any other. Unlike codes, these mean the same in every export."""
        codes, labels = column.labels()
        folded = [None if words.STATUS.fullmatch(fold(label)) else fold(label) for label in labels]
        states = sorted(set(filter(None, folded)))
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        if len(states) > MAX_STATES or (len(states) > 3 and 2 * len(states) > counts.sum()):
            self.notes.add("Left out columns of free text", f"{column.name} ({quote(labels, 2)})")
            return
        self._report(
            "Cells that hold no number are missing",
            column,
            [not f for f in folded[: len(column.words[1])]],
            counts[: len(column.words[1])],
        )
        self.notes.add(
            "States become a channel each, 1 in that state and 0 in another", f"{column.name} ({quote(states)})"
        )
        for state in states:
            values = np.array([*(np.nan if label is None else label == state for label in folded), np.nan])[codes]
            yield replace(channel, name=state_name(column.name, state), values=values, unit="", state_of=column.name)


def _as_typed(unit: str, cell: str) -> str:
    return next((cell[-size:] for size in range(1, len(cell)) if fold(cell[-size:]) == unit), unit)


def _quantities(cells: list[str], counts: Integers) -> list[Quantity | None]:
    """Each cell's parts, if it is a number in the column's unit."""
    quantities = [_quantity(cell) for cell in cells]
    units: Counter[str] = Counter()
    for quantity, count in zip(quantities, counts, strict=True):
        if quantity and quantity.unit:
            units[quantity.unit] += count
    unit = units.most_common(1)[0][0] if units else None
    # Only the many numbers that it stands beside tell an unknown unit, or one of one letter, from a grade such as 5A.
    if unit and len(cells) <= MAX_STATES and (not as_unit(unit) or any(re.fullmatch(r"\d+[a-z]", c) for c in cells)):
        unit = None
    return [quantity if quantity and quantity.unit in (None, unit) else None for quantity in quantities]


def _quantity(cell: str) -> Quantity | None:
    if possible_marks(cell):
        return Quantity(cell)
    match = _QUANTITY.fullmatch(cell[1:] + cell[0] if cell.startswith(("$", "€", "£", "¥")) else cell)
    if not match or not possible_marks(match["number"]):
        return None
    if match["upper"] and not to_number(match["number"], ".") <= to_number(match["upper"], "."):
        return None
    return Quantity(**match.groupdict())
