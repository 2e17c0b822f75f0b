"""What the service asks of the plant's systems, and what they answer.

Making a link does no input or output. Its methods raise `InputError` for what only the user can mend, such as a wrong
node or query, and `Outage` when the other side does not answer. The first ends the start of new settings, and either
ends `--check`. Otherwise they mark the link as down, and the next call tries again. One thread at a time calls a link.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.arrays import Floats, Times

if TYPE_CHECKING:
    from mts_torch.sensor.config import FittedConfig

Identity = tuple[str, int, float | str]


class Outage(InputError):
    """A server, database or folder does not answer. The message names it, and holds no password."""


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows of tags.

    Attributes:
        times: Increasing.
        values: (rows, tags), NaN where a tag has no valid reading.
    """

    tags: tuple[str, ...]
    times: Times
    values: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Readings":
        return Readings(self.tags, self.times[rows], self.values[rows])


def joined(parts: Sequence[Readings]) -> Iterator[Readings]:
    """The same rows in as few parts as keep their tags alike and their times increasing."""
    parts, runs = [part for part in parts if len(part)], [0]
    for before, after in pairwise(parts):
        runs.append(runs[-1] + (before.tags != after.tags or before.times[-1] >= after.times[0]))
    for _, run in groupby(zip(runs, parts, strict=False), lambda pair: pair[0]):
        own = [part for _, part in run]
        yield Readings(own[0].tags, np.concatenate([p.times for p in own]), np.concatenate([p.values for p in own]))


@dataclass(frozen=True)
class Needs:
    """What the sensors read.

    Attributes:
        required: By each tag that must come from the source of tags, a target that needs it.
        optional: The tags that are welcome too: spare ones, and those that the lab may give instead.
        states: For a tag such as "grade=a", which is 1 in that state and 0 in any other, its column "grade".
        analyses: What is wanted of the lab: the targets, then its other analyses that are inputs.
        configs: The sensors', for their periods, delays and ways of reading exports.
    """

    required: Mapping[str, str]
    optional: Sequence[str]
    states: Mapping[str, str]
    analyses: Sequence[str]
    configs: Sequence["FittedConfig"] = ()


class TagSource(Protocol):
    """Where the rows of tags come from.

    Attributes:
        polled: Whether it gives one row a cycle, stamped by the service's clock, with each value as it is known then.
            If not, it gives rows at their own times, dated as an export would be.
    """

    polled: bool

    def check(self) -> list[str]:
        """Try the connection and every node or query, without writing. Returns lines that say what was found."""

    def read(self, since: int, now: int) -> Readings:
        """What it has not given yet, up to `now`. A polled source ends with a row at `now`.

        Args:
            since: The latest row that every sensor has. A polled source fills the gap after it from the server's
                history. Another may also give earlier rows, with only the values that have come late.
        """

    def faults(self) -> Mapping[str, str]:
        """By tag, why the last read had no valid value for it."""

    def close(self) -> None: ...


class LabRow(NamedTuple):
    """One result as the lab lists it.

    Attributes:
        value: NaN if it is not a number; `text` then has what the lab wrote.
        key: The row's identity in the lab's table, which tells a correction from a new result; "" if it has none.
        period: For how long before `sampled` it was collected, if that is stated.
    """

    analysis: str
    sampled: int
    value: float
    reported: int | None = None
    key: str = ""
    period: int | None = None
    text: str = ""

    @property
    def identity(self) -> "Identity":
        """As a sensor tells results apart: a row that is entered twice is one result."""
        return self.analysis, self.sampled, self.text if math.isnan(self.value) else self.value


class Listing(NamedTuple):
    """The results that stand now.

    Attributes:
        covers: Whether a result of an earlier listing would be in this one, had the lab not taken it back.
        of_table: It is of a table, whose rows may also vanish by age or while it is reloaded.
    """

    rows: list[LabRow]
    covers: Callable[[LabRow], bool]
    of_table: bool = False


class LabSource(Protocol):
    def check(self) -> list[str]:
        """As `TagSource.check`."""

    def read(self, since: int) -> Listing:
        """Every standing result of the wanted analyses that was sampled at or after `since`."""

    def faults(self) -> Mapping[str, str]:
        """Why the last read left out some files or rows."""

    def close(self) -> None: ...


class Output(NamedTuple):
    """What is issued for one target. The numbers are NaN before the first estimate, and `off_spec` without limits."""

    time: int
    estimate: float
    lower: float
    upper: float
    status: str
    reason: str
    off_spec: float


class Publisher(Protocol):
    def check(self) -> list[str]:
        """As `TagSource.check`."""

    def write(self, outputs: Mapping[str, Output], heartbeat: int | None) -> None:
        """Write each target's output, and then, if all were taken, the heartbeat. None leaves it as it stands."""

    def close(self) -> None: ...
