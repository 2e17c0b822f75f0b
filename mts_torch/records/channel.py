"""One tag's values at their own times."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.saved_keys import saved


@dataclass(frozen=True)
class Filling:
    """What a column holds between results.

    Attributes:
        kind: "listed" if each value is a result.
        spacing: The usual nanoseconds between results.
        bridged: Lines across some of its gaps are to be left out.
        step: The last digit of an interpolated column.
        by_row: Its lines are straight over the rows, and not over time.
    """

    kind: Literal["listed", "held", "interpolated"] = saved("kind")
    spacing: int = saved("spacing")
    bridged: bool = saved("bridged", default=False)
    step: float = saved("step", default=0.0)
    by_row: bool = saved("by_row", default=False)


class Collected(NamedTuple):
    """Values beside the ends and the lengths of the periods that they are means over; negative if not stated."""

    ends: NDArray[np.int64]
    values: NDArray[np.float64]
    periods: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Channel:
    """One tag's values.

    Attributes:
        times: When each value was sampled, as int64 nanoseconds that never decrease. The columns of one table
            share one array. A time repeats for replicates and corrections.
        values: float64, finite or NaN; NaN where the tag was not sampled.
        known: When each value was reported, if the file says so.
        table: The file or sheet that it came from; files in sequence count as one.
        state_of: For the channel "grade=a", which is 1 in that state and 0 in any other, the column "grade".
        alias: Another name that finds it: its file's, if its column is only called "value".
        origin: Its tag with every qualifier, such as the sample point, even where the name needs none.
        withdrawn: The time and value of each result that the lab has withdrawn; NaN if the value is blank.
        collected: The periods of its values, from each table that has columns of start and end.
        sentinels: The numbers that stand for no value in its column.
        filling: What its column held between lab results, if that is settled.
        exported: That column, where `values` are only its results.
        declared: The user said that it is a lab's column.
        verbatim: The user asked for its numbers as they stand.
    """

    name: str
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    known: NDArray[np.int64] | None = None
    unit: str = ""
    table: str = ""
    state_of: str = ""
    alias: str = ""
    origin: str = ""
    withdrawn: tuple[tuple[int, float], ...] = ()
    sentinels: tuple[float, ...] = ()
    filling: Filling | None = None
    exported: NDArray[np.float64] | None = None
    declared: bool = False
    verbatim: bool = False
    collected: tuple[Collected, ...] = ()

    @property
    def recovered(self) -> bool:
        """Whether these are the real results of a column that was interpolated or held between them."""
        return self.exported is not None

    def sampled(self) -> "Channel":
        """The channel without its empty rows."""
        keep = ~np.isnan(self.values)
        return self if keep.all() else self.take(keep)

    def stated_periods(self) -> dict[tuple[int, float], int]:
        """By time and value, the length of the period that ends then."""
        rows = (row for part in self.collected for row in zip(*(column.tolist() for column in part), strict=True))
        return {(end, value): period for end, value, period in rows if period >= 0}

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Channel":
        known = None if self.known is None else self.known[rows]
        exported = None if self.exported is None else self.exported[rows]
        return replace(self, times=self.times[rows], values=self.values[rows], known=known, exported=exported)


def state_name(column: str, state: str) -> str:
    return f"{column}={state}"


def absent_state(sibling: Channel, name: str) -> Channel:
    """The channel of a state that never occurs, from that of another state of its column."""
    return replace(sibling, name=name, values=sibling.values * 0)
