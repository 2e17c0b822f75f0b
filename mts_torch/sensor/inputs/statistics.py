"""What is normal for each tag while the unit runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.inputs.condition import Comparison

SPIKE_WIDTHS = 3.0  # how far outside its range, in widths of that range, a sudden reading counts as a spike
FOREVER = 2**61


@dataclass(frozen=True)
class TagStatistics:
    """Arrays hold one value a tag.

    Attributes:
        centre, scale: Mean and standard deviation; the scale of a constant tag is infinite.
        low, high: The running range.
        zero_band: A reading no larger than this in size is near zero; negative if that is usual for the tag.
        rarely_zero: Whether a reading of exactly zero is a sign of a shutdown.
        shutdown_indicator: Whether the tag is one of those that fell to near zero together in the training shutdowns.
        period: The usual time between readings.
        stale, frozen: How long the tag may go without a valid reading, and without a change.
        straight: How long its long straight lines last.
        resolution: The step that its readings are rounded to.
        condition: The user's running condition; if empty, shutdowns are found from the readings.
        excluded: The user's excluded periods, (periods, 2).
    """

    tags: list[str] = saved("tags")
    centre: Floats = saved("mean")
    scale: Floats = saved("std")
    low: Floats = saved("low")
    high: Floats = saved("high")
    zero_band: Floats = saved("zero_band")
    rarely_zero: Flags = saved("rarely_zero")
    shutdown_indicator: Flags = saved("shutdown_indicator")
    period: Times = saved("period")
    stale: Times = saved("stale_after")
    frozen: Times = saved("frozen_after")
    straight: Times = saved("usual_line")
    resolution: Floats = saved("resolution")
    condition: list[Comparison] = saved("running_condition")
    excluded: Times = saved("excluded_periods")

    def subset(self, columns: list[int]) -> "TagStatistics":
        arrays = {name: array[columns] for name, array in self._arrays().items()}
        return replace(self, tags=[self.tags[column] for column in columns], **arrays)

    def joined(self, other: "TagStatistics") -> "TagStatistics":
        """With the other's tags too. Those that both have keep their places, and are as the other describes them."""
        places = {tag: place for place, tag in enumerate(self.tags + other.tags)}
        arrays: dict[str, Any] = {name: np.append(own, getattr(other, name)) for name, own in self._arrays().items()}
        return replace(self, tags=self.tags + other.tags, **arrays).subset(list(places.values()))

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("tags", "condition", "excluded")}


def within(times: Times, periods: Times) -> Flags:
    """Whether each time lies in one of `periods`, (periods, 2), ends included."""
    return ((times[:, None] >= periods[:, 0]) & (times[:, None] <= periods[:, 1])).sum(1) > 0
