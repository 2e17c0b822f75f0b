"""Between UTC and the clock of a model."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mts_torch.records.arrays import Times
from mts_torch.records.clock import to_index


@dataclass(frozen=True)
class ModelClock:
    """A model without a zone has local times up to its fit, and keeps the offset of that moment ever after.

    Local time would go back for an hour each autumn, and a sensor cannot.

    Attributes:
        zone: The site's; None for a model that has its own, whose times are UTC.
        anchor: The model's present when it was deployed, on its own clock.
    """

    zone: str | None
    anchor: int

    @cached_property
    def offset(self) -> int:
        if self.zone is None:
            return 0
        local = datetime.fromtimestamp(self.anchor // 10**9, UTC).replace(tzinfo=ZoneInfo(self.zone))
        return pd.Timedelta(local.utcoffset() or timedelta()).value

    def to_model(self, times: Times) -> Times:
        shifted = times + self.offset
        if self.zone is None or (shifted >= self.anchor).all():
            return shifted
        return np.where(shifted >= self.anchor, shifted, to_index(times, self.zone).tz_localize(None).asi8)

    def time_to_model(self, time: int) -> int:
        return self.to_model(np.array([time])).item()

    def to_utc(self, time: int) -> int:
        """A time before the anchor that the autumn repeats is taken as its first run."""
        if self.zone is None or time >= self.anchor:
            return time - self.offset
        return pd.Timestamp(time).tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward").value
