"""What a column's text cells mean: numbers, limits, states or nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Integers
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.numbers import EITHER_MARK, normalise, shown_mark
from mts_torch.records.cells.quantities import Quantity, read_quantity
from mts_torch.records.cells.units import in_one_unit, is_known, surely_differ
from mts_torch.records.channel import Channel, state_name
from mts_torch.records.grid import Column, are_whole
from mts_torch.records.names import as_unit, fold, named, split_unit
from mts_torch.records.options import Notes, Options, quote

MAX_STATES = 24
MARKS = {".": "point", ",": "comma"}
CONTENTS, UNIT = "contents", "unit in cells"  # the subjects of decisions about a column
NUMBERS, SWITCH, STATES = "numbers", "on and off", "states"
# A plant may have these among its states, but a column with nothing else is an instrument that gave no value.
OUTAGE = re.compile(r".*([ck]alib|maint|wartung|off.?line|fault|störung|disabled|disconnect|no.signal|warm.?up).*")
# An accountant's negative number or a lab's tentative one; nothing in a column says which. "(2)" may be a grade.
BRACKETED = re.compile(r"\( ?[\d ']*[.,][\d.,]*\d ?\)")


@dataclass
class ValueReader:
    """Turns the columns of one table into channels.

    Attributes:
        mark: The table's decimal mark, if it shows one.
    """

    table: str
    mark: str | None
    options: Options
    notes: Notes

    def channels(self, column: Column, times: Integers) -> list[Channel]:
        """One channel for a column of numbers, one for each state of a column of names, and none for free text."""
        unit = column.unit or split_unit(column.name)[1]
        channel = Channel(column.name, times, column.numbers, None, unit, self.table)
        earlier = self._earlier.get((CONTENTS, fold(column.name)))
        codes, texts = column.words
        if not texts and earlier != STATES:
            if column.has_numbers():
                self._settle(CONTENTS, column, earlier or NUMBERS)
            return [replace(channel, values=np.require(column.numbers, requirements="W"))]
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        plain = column.numbers[~np.isnan(column.numbers)]
        quantities = self._quantities(column, counts, earlier == NUMBERS)
        contents = _contents(texts, quantities, counts, plain, earlier)
        if contents == STATES:
            return list(self._states(column, channel, earlier == STATES))
        if contents == SWITCH:
            values = np.array([words.SWITCH.get(normalise(text), np.nan) for text in texts])
            switches = [text for text, value in zip(texts, values, strict=True) if not np.isnan(value)]
            if switches:
                self.notes.add("On and off are read as 1 and 0", f"{column.name} ({quote(switches)})")
        else:
            values, unit = self._numbers(column, quantities, counts, plain, unit)
        if contents:
            self._settle(CONTENTS, column, contents)
        return [replace(channel, values=self._filled(column, values, counts), unit=unit)]

    @cached_property
    def _earlier(self) -> dict[tuple[str, str], str]:
        """What an earlier read settled for each column, where its files agreed, and the units of this read so far."""
        found: dict[tuple[str, str], set[str]] = {}
        own = [decision for decision in self.notes.decisions if decision.subject == UNIT]
        for decision in [*self.options.decisions, *own]:
            if decision.subject in (CONTENTS, UNIT):
                found.setdefault((decision.subject, decision.columns[0]), set()).add(decision.value)
        return {key: values.pop() for key, values in found.items() if len(values) == 1}

    def _settle(self, subject: str, column: Column, value: str) -> None:
        if not named(words.VALUE, column.name) and not re.fullmatch(r"column \d+", column.name):  # any tag's name
            self.notes.settle(subject, [column.name], value)

    def _quantities(self, column: Column, counts: Integers, is_numeric: bool) -> list[Quantity | None]:
        """Each text's parts, if it is a number."""
        texts = column.words[1]
        quantities = [read_quantity(text) for text in texts]
        units: Counter[str] = Counter()
        for quantity, count in zip(quantities, counts, strict=True):
            if quantity and quantity.unit:
                units[quantity.unit] += count
        # Only the many numbers beside it tell an unknown unit, or one of one letter, from a grade such as 5A.
        if not units or len(texts) > MAX_STATES or is_numeric:
            return quantities
        unit = units.most_common(1)[0][0]
        is_unit = (
            as_unit(unit) or is_known(unit) or any(q and q.unit == unit and not q.number.isdigit() for q in quantities)
        )
        if is_unit and not any(re.fullmatch(r"\d+[A-Za-z]", text) for text in texts):
            return quantities
        return [None if quantity and quantity.unit else quantity for quantity in quantities]

    def _filled(self, column: Column, values: Floats, counts: Integers) -> Floats:
        """The column's numbers, with each text's value written into its rows."""
        codes, texts = column.words
        missing = np.isnan(values)
        bracketed = missing.copy()
        bracketed[missing] = [bool(BRACKETED.fullmatch(texts[j])) for j in np.flatnonzero(missing)]
        self._report("Cells that hold no number are missing", column, (missing & ~bracketed).tolist(), counts)
        advice = "if they are negative, export them with a minus sign"
        self._report(f"Numbers in brackets are missing ({advice})", column, bracketed.tolist(), counts)
        numbers, rows = np.require(column.numbers, requirements="W"), np.flatnonzero(codes >= 0)
        numbers[rows] = values[codes[rows]]
        del column.words  # as large as the numbers
        return numbers

    def _report(self, decision: str, column: Column, chosen: list[bool], counts: Integers) -> None:
        if any(chosen):
            examples = [column.words[1][j] for j in np.flatnonzero(chosen)[:5]]
            self.notes.add(decision, f"{counts[chosen].sum():,} of {column.name} ({quote(examples)})")

    def _numbers(
        self, column: Column, quantities: list[Quantity | None], counts: Integers, plain: Floats, unit: str
    ) -> tuple[Floats, str]:
        """Each text's value, and the column's unit."""
        mark = self._mark(column, [quantity.number for quantity in quantities if quantity], plain)
        values = np.array([quantity.value(mark) if quantity else np.nan for quantity in quantities])
        if any(suffixes := [quantity.unit or "" if quantity else "" for quantity in quantities]):
            earlier, place = self._earlier.get((UNIT, fold(column.name))), f"{column.name!r} of {self.table}"
            factors, typed_unit = in_one_unit(values, suffixes, counts, plain, unit or earlier, place)
            if len(typed_unit) > 1 and surely_differ(typed_unit, unit):
                raise InputError(f"{place} is headed {unit} but has values in {typed_unit}. Export it in one unit.")
            values, unit = values * factors, unit or typed_unit
            self._settle(UNIT, column, typed_unit)
            converted = (~np.isnan(factors) & (factors != 1)).tolist()
            self._report(f"Values are converted to {typed_unit or 'plain numbers'}", column, converted, counts)
            quantities = [None if np.isnan(value) else q for q, value in zip(quantities, values, strict=True)]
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
        return values, unit

    def _mark(self, column: Column, numerals: list[str], plain: Floats) -> str:
        """The mark that decides between the two readings of 1,234."""
        doubtful = [numeral for numeral in numerals if EITHER_MARK.fullmatch(numeral)]
        if self.options.mark and self.mark:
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

    def _states(self, column: Column, channel: Channel, is_settled: bool) -> Iterator[Channel]:
        """A channel for each state: 1 in it, 0 in any other. Unlike codes, these mean the same in every export."""
        codes, labels = column.labels()
        folded = [None if words.STATUS.fullmatch(fold(label)) else fold(label) for label in labels]
        states = sorted(set(filter(None, folded)))
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        if len(states) > MAX_STATES or (not is_settled and len(states) > 3 and 2 * len(states) > counts.sum()):
            self.notes.add("Left out columns of free text", f"{column.name} ({quote(labels, 2)})")
            return
        self._settle(CONTENTS, column, STATES)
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


def _contents(
    texts: list[str], quantities: list[Quantity | None], counts: Integers, plain: Floats, earlier: str | None
) -> str | None:
    """NUMBERS, SWITCH or STATES; None if the column has no values. A few rows may look like any, so `earlier` wins."""
    cells = [normalise(text) for text in texts]
    names = [j for j, cell in enumerate(cells) if not quantities[j] and not words.STATUS.fullmatch(cell)]
    names = [j for j in names if not BRACKETED.fullmatch(cells[j])]
    numeric = len(plain) + sum(count for count, quantity in zip(counts, quantities, strict=True) if quantity)
    if not numeric and not names:
        return None
    positions = [words.SWITCH.get(cells[j]) for j in names]
    may_switch = not any(quantities) and np.isin(plain, (0, 1)).all()
    if earlier == STATES or (earlier == SWITCH and may_switch):
        return earlier
    if may_switch and names and None not in positions and (not earlier or len(set(positions)) > 1):
        return SWITCH
    if earlier or counts[names].sum() <= numeric:
        return NUMBERS
    if not numeric:
        return None if all(OUTAGE.fullmatch(cells[j]) for j in names) else STATES
    # Some grades are called by a number, and some remarks are one.
    few_numbers = are_whole(plain) and len(np.unique(plain)) + sum(map(bool, quantities)) <= MAX_STATES / 2
    return STATES if (few_numbers and len(names) > 1) or len(names) > MAX_STATES else NUMBERS
