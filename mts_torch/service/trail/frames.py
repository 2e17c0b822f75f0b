"""The trail's readings and times in pandas."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mts_torch.records.clock import to_index
from mts_torch.service.links import Readings


def as_frame(readings: Readings) -> pd.DataFrame:
    return pd.DataFrame(readings.values, readings.times, list(readings.tags))


def merged(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """A row for each time, with each tag's first value."""
    rows = pd.concat([pd.DataFrame(index=pd.Index([], np.int64)), *frames])
    return rows.sort_index() if rows.index.is_unique else rows.groupby(level=0).first()


def with_times(table: pd.DataFrame, zone: str | None, columns: Iterable[str]) -> pd.DataFrame:
    """With these columns of integers as times."""
    nothing = np.iinfo(np.int64).min  # NaT
    return table.assign(**{name: to_index(table[name].to_numpy(np.int64, na_value=nothing), zone) for name in columns})
