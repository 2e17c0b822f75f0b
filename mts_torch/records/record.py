"""Channels at their own times."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.errors import InputError
from mts_torch.records.clock import to_index


@dataclass(frozen=True, eq=False)
class Channel:
    """One tag's values.

    Attributes:
        times: When each value was sampled, as int64 nanoseconds that never decrease. The columns of one table
            share one array. A time repeats for replicates and corrections.
        values: float64, finite or NaN; NaN where the tag was not sampled.
        known: When each value was reported, if the file says so.
        table: The file or sheet that it came from; files in sequence count as one.
    """

    name: str
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    known: NDArray[np.int64] | None = None
    unit: str = ""
    table: str = ""

    def sampled(self) -> "Channel":
        """The channel without its empty rows."""
        keep = ~np.isnan(self.values)
        if keep.all():
            return self
        known = None if self.known is None else self.known[keep]
        return replace(self, times=self.times[keep], values=self.values[keep], known=known)


@dataclass(frozen=True, eq=False)
class Record:
    """A plant's channels, as `mts.read` returns them. `record[name]` is a Series of one channel's samples.

    Attributes:
        zone: The zone that times are shown in, a name or an offset such as "+01:00"; they are stored as UTC.
            None if the times are naive.
        notes: Every decision that the reader made.
    """

    channels: dict[str, Channel]
    zone: str | None = None
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> pd.Series:
        channel = self.channels[self.find(name)].sampled()
        return pd.Series(channel.values, index=to_index(channel.times, self.zone), name=channel.name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.channels)

    def __len__(self) -> int:
        return len(self.channels)

    def find(self, name: str) -> str:
        """The channel's exact name."""
        if name in self.channels:
            return name
        near = get_close_matches(name, self.channels, n=3, cutoff=0)
        raise InputError(f"No channel is named {name!r}. The nearest names are {', '.join(map(repr, near))}.")

    def results(self, name: str) -> Channel:
        """A channel read as lab results: one row a result."""
        return self.channels[self.find(name)].sampled()
