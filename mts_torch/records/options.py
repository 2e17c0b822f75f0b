"""What the user tells the reader, and what the reader tells the user."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mts_torch.errors import InputError
from mts_torch.records.clock import Duration, Time
from mts_torch.records.decisions import Decision, recall
from mts_torch.records.names import matching

QUALITY_CONVENTIONS = ("opc-da", "opc-ua", "zero-good", "one-good")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `mts.read`. None is needed unless a message or a note asks for it.

    Attributes:
        timezone: The zone of times without an offset, and of the output: "Europe/Berlin" or "+01:00".
        day_first: Whether 01/02/2024 is 1 February. Used where a column fits both orders.
        period: The time between rows, for tables with no time column.
        start: The time of the first row of such tables.
        time_column: The column that says when each value was sampled.
        reported_column: The column that says when each lab result was reported.
        tag_column: In a table with one value a row, the column that names the tag.
        decimal: The decimal mark.
        encoding: The encoding of text files.
        quality: What quality codes mean: "opc-da", "opc-ua", "zero-good", "one-good", or the good ones: "good=3,100".
        missing: Numbers that mean no value.
        keep: Tags whose numbers are taken as they stand: no sentinels, quality flags or recovery of lab results.
        lab: Tags that hold lab results, held or interpolated, although they could pass for fast tags.
        held_delay: How long after sampling a held or interpolated lab column reaches each result.
        skip_empty: Skip a source that has a header but no rows, as long as another has some.
        number_rows: If no source has times, take the rows in order; see `Record.numbered`.
        most_tags: Refuse a table with more columns of numbers, beside its times, before they are interpreted.
        decisions: Those of an earlier read, which this one follows. `mts.read(like=sensor)` sets them.
    """

    timezone: str | None = None
    day_first: bool | None = None
    period: Duration | None = None
    start: Time = "2000-01-01"
    time_column: str | None = None
    reported_column: str | None = None
    tag_column: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    quality: str | None = None
    missing: Sequence[float] = ()
    keep: Sequence[str] = ()
    lab: Sequence[str] = ()
    held_delay: Duration | None = None
    skip_empty: bool = False
    number_rows: bool = False
    most_tags: int | None = None
    decisions: Sequence[Decision] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"{self.decimal!r} is not a decimal mark. Give 'point' or 'comma'.")
        if self.quality not in (None, *QUALITY_CONVENTIONS) and not str(self.quality).startswith("good="):
            raise InputError(
                f"{self.quality!r} is not a quality convention. Give one of {quote(QUALITY_CONVENTIONS)}, "
                "or the good codes, as in 'good=3,100'."
            )
        for name in ("day_first", "skip_empty", "number_rows"):  # the text "false" would count as true
            if (value := getattr(self, name)) not in (None, True, False):
                raise InputError(f"{name} is {value!r}. Give true or false, without quotes.")
        for name in ("keep", "lab", "missing"):
            if isinstance(getattr(self, name), str | int | float):
                object.__setattr__(self, name, [getattr(self, name)])

    @property
    def mark(self) -> str | None:
        return {"point": ".", "comma": ",", None: None}[self.decimal]

    def kept(self, name: str) -> bool:
        """Whether `keep` names this tag."""
        return any(matching(pattern, [name]) for pattern in self.keep)

    def earlier(self, subject: str, columns: Iterable[str]) -> Any:
        """What an earlier read settled for a table with these columns; None if nothing."""
        return recall(self.decisions, subject, columns)


class Notes:
    """The reader's decisions. Each is one line that lists all the places where it was made.

    Attributes:
        guessed_autumn_hour: Some times were taken as the second run of the repeated hour, for lack of evidence.
    """

    def __init__(self) -> None:
        self.guessed_autumn_hour = False
        self._places: dict[str, dict[str, None]] = {}
        self._routine: set[str] = set()
        self._settled: dict[Decision, None] = {}

    @property
    def decisions(self) -> list[Decision]:
        return list(self._settled)

    def settle(self, subject: str, columns: Iterable[str], value: Any) -> None:
        """Keep a decision about the table with these columns, for `Options.earlier` in a later read."""
        self._settled[Decision.of(subject, columns, value)] = None

    def add(self, decision: str, place: str, *, routine: bool = False) -> None:
        """Record a decision. Routine ones change no value, and are listed last."""
        self._places.setdefault(decision, {})[place] = None
        if routine:
            self._routine.add(decision)

    def lines(self) -> list[str]:
        decisions = sorted(self._places, key=self._routine.__contains__)
        return [f"{decision}: {'; '.join(self._places[decision])}." for decision in decisions]


class NoTableError(InputError):
    """A file or sheet without timed values. In a folder, archive or workbook it is skipped, with a note."""


class NoRowsError(NoTableError):
    """A table with a header alone, as a lab export is when no sample fell in its period."""


class NoTimesError(NoTableError):
    """A table with no column that is meant to hold times."""


def quote(texts: Sequence[str], most: int = 4) -> str:
    """The first few texts, shortened and in quotes, for a message."""
    shown = [repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:most]]
    return ", ".join(shown + ["..."] * (len(texts) > most))
