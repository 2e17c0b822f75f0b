"""Which values a table's flags mark as bad, and which results its statuses withdraw."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mts_torch.errors import InputError
from mts_torch.records.arrays import Integers, Mask
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.context import TableContext
from mts_torch.records.grid import Column
from mts_torch.records.names import key, named
from mts_torch.records.options import quote
from mts_torch.records.quality.codes import is_good, listed, may_be_all_bad, shown_convention, word_is_good
from mts_torch.records.quality.flags import STANDARDS, Flag, given_convention

OPC_GOOD = 192
WORDS = "words"  # the convention of a column without codes


@dataclass
class Marks:
    """The rows that flags mark as bad, and those that the lab has withdrawn. None stands for no row."""

    bad: Mask | None = None
    withdrawn: Mask | None = None

    def __or__(self, other: "Marks") -> "Marks":
        pairs = (self.bad, other.bad), (self.withdrawn, other.withdrawn)
        return Marks(*(a if b is None else b if a is None else a | b for a, b in pairs))

    def take(self, rows: Integers) -> "Marks":
        return Marks(*(None if marked is None else marked[rows] for marked in (self.bad, self.withdrawn)))

    def blanked(self, column: Column) -> Column:
        """The column with its bad rows empty. Withdrawn results stay, until they have been read as numbers."""
        if self.bad is None:
            return column
        text = None if column.text is None else pc.if_else(pa.array(self.bad), None, column.text)
        return replace(column, numbers=np.where(self.bad, np.nan, column.numbers), text=text)


def read_flags(flags: list[Flag], context: TableContext) -> list[Marks]:
    """What each flag marks.

    Raises:
        InputError: A flag's convention is unknown.
    """
    earlier, nearby = context.earlier("quality"), context.earlier("quality nearby")
    settled: dict[str, str] = {}
    marks = []
    for flag in flags:
        before = earlier.get(flag.family)
        convention = _convention(flag, None if before == WORDS else before, nearby.get(flag.family), context)
        verdicts = _word_verdicts(flag, before is not None, context)
        if convention:
            settled[flag.family] = convention
        elif before is None and any(word_is_good(word, flag.is_lab(context)) is not None for word in flag.words):
            settled.setdefault(flag.family, WORDS)
        marks.append(_marks(flag, convention, verdicts, context))
    context.settle("quality", settled)
    if flags and (given := given_convention(context)):
        context.settle("quality option", {"given": given})
    return marks


def _convention(flag: Flag, earlier: str | None, nearby: str | None, context: TableContext) -> str | None:
    """The convention of a flag's codes; None if it has none.

    Args:
        flag: The column.
        earlier: What its family followed in an earlier read.
        nearby: What its family shows elsewhere in this read.
    """
    codes, given = flag.codes, given_convention(context)
    if not flag.column.has_numbers() and not codes:
        return None
    if named_so := _named_convention(flag, context):
        return named_so
    if given and (not listed(given) or any(entry == "*" or entry[:1].isdigit() for entry in listed(given))):
        _check_given(flag, given, context)
        return given
    shown = shown_convention(codes)
    if flag.family == "opcquality" or context.has(words.BESIDE_OPC_DA):
        return "opc-ua" if shown == "opc-ua" else "opc-da"
    if earlier and shown not in (None, "opc-da", earlier) and (earlier, shown) != ("zero-good", "opc-ua"):
        if any(is_good(code, shown) != is_good(code, earlier) for code in codes):
            raise _unknown(flag, f"do not fit {earlier}, by which the sensor was fitted", context)
        return earlier
    if found := shown or earlier or nearby:
        return found
    if codes == [0]:
        return "zero-good"
    if 0 not in codes and may_be_all_bad(codes):
        return "opc-da"
    raise _unknown(flag, "do not show which of them are good", context)


def _check_given(flag: Flag, given: str, context: TableContext) -> None:
    """Refuse a convention that was meant for another file, and would discard just the good values of this one."""
    is_meant = listed(given) and any(is_good(code, given) for code in flag.codes)
    if OPC_GOOD in flag.codes and not is_good(OPC_GOOD, given) and not is_meant:
        raise InputError(
            f"--quality {given} holds for all files, and would take {OPC_GOOD} in {flag.column.name!r} of "
            f"{context.table} as bad, which is good in OPC DA. List the good codes of all files, as in "
            f"--quality good=1,{OPC_GOOD}, or export the files with one convention."
        )


def _named_convention(flag: Flag, context: TableContext) -> str | None:
    """The convention that a flag's name settles, whatever the option says of other flags."""
    is_yes_or_no = set(flag.codes) <= {-1, 0, 1, 2} and flag.holds_codes()
    if named(words.YES_OR_NO, flag.family) and is_yes_or_no:
        return "zero-good" if named(words.SAYS_BAD, flag.family) else "one-good"
    if flag.family in ("confidence", "percentgood"):
        return "one-good" if is_yes_or_no and 1 in flag.codes else "percent"
    if flag.family == "quality" and {"qualitydetail", "opcquality"}.intersection(map(key, context.headings)):
        return None if shown_convention(flag.codes) == "opc-da" else "zero-good"
    if "::" in flag.column.name and not given_convention(context) and set(flag.codes) <= set(range(7)):
        return "aspen"
    return {"dataintegrity": "opc-da", "qualitydetail": "wonderware-detail"}.get(flag.family)


def _word_verdicts(flag: Flag, is_settled: bool, context: TableContext) -> dict[str, bool]:
    """Whether each of a flag's words is good. A quality that is not known to be good is not; a status is."""
    lab, given = flag.is_lab(context), listed(given_convention(context))
    is_strict = "qual" in flag.family and not lab
    verdicts: dict[str, bool | None] = {}
    for word in flag.words:
        if word in given or "*" in given:
            verdicts[word] = True
        elif word in words.TRUTH and (is_strict or named(words.YES_OR_NO, flag.family)):
            verdicts[word] = words.TRUTH[word] != named(words.SAYS_BAD, flag.family)
        else:
            verdicts[word] = word_is_good(word, lab)
            if verdicts[word] is None and (word in words.SWITCH or words.HARMLESS_FLAG.fullmatch(word)):
                verdicts[word] = True
    unknown = [word for word, verdict in verdicts.items() if verdict is None]
    if any(not entry[:1].isdigit() for entry in given):
        is_strict = True
    elif len(unknown) == len(verdicts) > (not is_strict) and not is_settled and not flag.codes:
        raise _unknown(flag, "are not known to mean good or bad", context)
    elif unknown and not is_strict:
        decision = "Statuses that are not known leave their values alone (see --quality)"
        context.notes.add(decision, f"{flag.column.name!r} in {context.table} ({quote(unknown)})")
    return {word: not is_strict if verdict is None else verdict for word, verdict in verdicts.items()}


def _unknown(flag: Flag, problem: str, context: TableContext) -> InputError:
    return InputError(
        f"The quality codes in {flag.column.name!r} of {context.table} ({quote(flag.column.labels()[1])}) {problem}. "
        "Give --quality opc-da, opc-ua, zero-good or one-good, or list the good ones, as in --quality good=3,100."
    )


def _marks(flag: Flag, convention: str | None, verdicts: dict[str, bool], context: TableContext) -> Marks:
    rows, entries = flag.entries
    is_bad = [
        not verdicts.get(entry, True) if isinstance(entry, str) else not _is_good(entry, convention or "zero-good")
        for entry in entries
    ]
    lab = (flag.is_lab(context) and convention not in STANDARDS) or named(words.ANNULLED, flag.family)
    is_withdrawn = [
        bad and (lab or bool(words.WITHDRAWN.fullmatch(str(e)))) for e, bad in zip(entries, is_bad, strict=True)
    ]
    is_bad = [bad and not withdrawn for bad, withdrawn in zip(is_bad, is_withdrawn, strict=True)]
    where = f"{flag.column.name!r} in {context.table}" + (f", read as {convention}" if convention else "")
    marks = Marks(*(np.array([*chosen, False])[rows] if any(chosen) else None for chosen in (is_bad, is_withdrawn)))
    for marked, decision in (
        (marks.bad, "Values flagged as bad are missing (see --quality)"),
        (marks.withdrawn, "Results that the lab has withdrawn are left out"),
    ):
        if marked is not None:
            cells, labels = flag.column.take(np.flatnonzero(marked)).labels()
            context.notes.add(decision, f"{len(cells):,} by {where} ({quote(labels)})")
    if marks.bad is None and marks.withdrawn is None:
        context.notes.add("Quality flags mark no value as bad", where, routine=True)
    return marks


def _is_good(number: float, convention: str) -> bool:
    return bool(np.isfinite(number)) and is_good(int(number), convention)
