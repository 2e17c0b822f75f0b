"""The tags on offer: those that the sensor watches, and the spare ones that it may take up later."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mts_torch.numerics.scaling import CONSTANT_SHARE
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.inputs.calculated import Calculations
from mts_torch.sensor.inputs.lag_basis import LagBasis
from mts_torch.sensor.inputs.statistics import FOREVER, TagStatistics

MOST_OFFERED = 300
USUAL_ROWS, USUAL_VALUES, MOST_VALUES = 10_000, 10**6, 6 * 10**6  # of the rows that are kept of them
VOUCHING_RESULTS = 3  # a level that fewer samples show may be a glitch
OUTGROWN = 2.0  # a range this many times the described one needs a new scale


@dataclass(frozen=True)
class TagOffer:
    """Rows of raw readings have these tags' columns, for the life of a sensor.

    Attributes:
        delays, signs: As in `FittedConfig`.
        candidates: The columns that may become inputs; the others only show shutdowns.
        reach: For how long after a row its lag features stay at hand, in nanoseconds.
        calculations: How the calculated ones among the tags are made.
    """

    statistics: TagStatistics = saved("tag_statistics")
    delays: list[int] = saved("tag_delays")
    signs: list[int] = saved("gain_signs")
    candidates: list[int] = saved("candidates")
    reach: int = saved("reach")
    calculations: Calculations = saved("calculated", default_factory=Calculations)

    @property
    def tags(self) -> list[str]:
        return self.statistics.tags

    @cached_property
    def measured(self) -> dict[str, int]:
        """The delay of each tag that is read from the plant: those on offer that are not calculated, and all parts."""
        calculated = dict.fromkeys(self.calculations.by_name, 0)
        return self.calculations.measured_delays(dict(zip(self.tags, self.delays, strict=True)) | calculated)

    def columns(self, tags: list[str]) -> list[int]:
        return [self.tags.index(tag) for tag in tags]

    def trimmed(self, watched: list[int], spare: list[int], basis: LagBasis, lateness: int) -> Self:
        """With the `watched` columns, and as many of the `spare` ones, best first, as the limits allow.

        Args:
            lateness: How late lab results usually are.
        """
        room = min(MOST_OFFERED, MOST_VALUES * basis.period // (basis.span + 2 * lateness))
        columns = [*watched, *spare[: max(room - len(watched), 0)]]
        return replace(
            self,
            statistics=self.statistics.subset(columns),
            delays=[self.delays[column] for column in columns],
            signs=[self.signs[column] for column in columns],
            candidates=[place for place, column in enumerate(columns) if column in self.candidates],
            reach=max(2 * lateness, min(USUAL_ROWS, USUAL_VALUES // max(len(columns), 1)) * basis.period),
        )


def described_anew(statistics: TagStatistics, readings: Floats) -> TagStatistics:
    """With a new centre, scale and range for each tag that has outgrown its own, as a set point does once it moves.

    Args:
        readings: At lab samples, (results, tags); NaN where there is none.
    """
    centre, scale, low, high = (
        own.copy() for own in (statistics.centre, statistics.scale, statistics.low, statistics.high)
    )
    for tag, column in enumerate(readings.T):
        seen = np.sort(column[~np.isnan(column)])
        if len(seen) >= 2 * VOUCHING_RESULTS:
            least, most = min(seen[VOUCHING_RESULTS - 1], low[tag]), max(seen[-VOUCHING_RESULTS], high[tag])
            if most - least > max(OUTGROWN * (high[tag] - low[tag]), CONSTANT_SHARE * abs(centre[tag])):
                seen, low[tag], high[tag] = seen.clip(least, most), least, most
                centre[tag], scale[tag] = seen.mean(), max(seen.std(), (most - least) / 6)
    outgrown = scale != statistics.scale
    return replace(
        statistics,
        centre=centre,
        scale=scale,
        low=low,
        high=high,
        zero_band=np.where(outgrown & (low < 2 * statistics.zero_band), -1.0, statistics.zero_band),
        frozen=np.where(outgrown & np.isinf(statistics.scale), FOREVER, statistics.frozen),
    )
