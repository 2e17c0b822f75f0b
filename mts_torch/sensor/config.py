"""What a fit fixes, until the sensor takes up another tag."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mts_torch.records.conventions import Conventions
from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import LabResult, Times
from mts_torch.sensor.inputs.calculated import Calculations
from mts_torch.sensor.inputs.lag_basis import LagBasis
from mts_torch.sensor.inputs.offer import TagOffer
from mts_torch.sensor.inputs.statistics import TagStatistics
from mts_torch.sensor.leaks import Leak


@dataclass(frozen=True)
class FittedConfig:
    """Times and durations are nanoseconds. Tags are given by their column in `tags`.

    Attributes:
        lab_tags: The target, then the channels that share its clock.
        conventions: How the training record was read, with every channel of it.
        delays: How late each watched tag is known.
        leaks: The tags that are delayed since they show lab results early, whether watched or not.
        interval: The usual time between the results that the fit stored; the members' unit of time.
        composite: The period that a result is the mean over, unless it states its own; 0 for grab samples.
        horizon: How late a result may come and still be learnt.
        patience: A wait for a lab result that was too long by the rhythm of training.
        settling: How long a restart lasts.
        mean, std: Of the target.
        limits: Its physical limits, as (low, high); either may be None.
        candidates: The tags that may be inputs.
        pool: How many tags those were chosen from; 0 if the user chose.
        signs: The expected sign of each tag's gain, or 0.
        offer: The watched tags and the spare ones.
        model, seed: The options that the members were fitted with.
    """

    lab_tags: list[str] = saved("lab_tags")
    conventions: Conventions = saved("conventions")
    zone: str | None = saved("zone")
    lab_delay: int | None = saved("lab_delay")
    delays: list[int] = saved("tag_delays")
    leaks: list[Leak] = saved("leaks")
    interval: int = saved("lab_interval")
    composite: int = saved("composite")
    horizon: int = saved("longest_lab_delay")
    patience: int = saved("longest_lab_gap")
    settling: int = saved("restart_time")
    mean: float = saved("target_mean")
    std: float = saved("target_std")
    limits: list[float | None] = saved("target_limits")
    statistics: TagStatistics = saved("tag_statistics")
    basis: LagBasis = saved("lag_basis")
    candidates: list[int] = saved("candidates")
    pool: int = saved("candidate_pool")
    signs: list[int] = saved("gain_signs")
    offer: TagOffer = saved("offer")
    model: str = saved("model")
    seed: int = saved("seed")

    @property
    def target(self) -> str:
        return self.lab_tags[0]

    @property
    def unit(self) -> str:
        return self.conventions.tags[self.target].unit

    @property
    def tags(self) -> list[str]:
        """The watched tags: those in use, and those that show shutdowns or may be used later."""
        return self.statistics.tags

    @property
    def calculations(self) -> Calculations:
        return self.offer.calculations

    @property
    def measured(self) -> list[str]:
        """What the plant must give for the watched tags: those that are not calculated, and the others' parts."""
        return self.calculations.measured(self.tags)

    @property
    def units(self) -> list[str]:
        return ["" if tag in self.calculations.by_name else self.conventions.tags[tag].unit for tag in self.tags]

    def traced(self, tag: str) -> str:
        """A tag's name; a calculated one's with the measured tags behind it."""
        own = self.calculations.by_name.get(tag)
        return tag if own is None else f"{tag} (from {' and '.join(own.holds)})"

    @property
    def dead_times(self) -> dict[str, int]:
        """Of the tags whose windows lie further back than the others'."""
        return {tag: rows * self.basis.period for tag, rows in self.basis.dead_rows.items()}

    def taking_up(self, columns: list[int], statistics: TagStatistics) -> Self:
        """With these columns of the offer among its candidates, as `statistics` describes them."""
        joined = self.statistics.joined(statistics)
        offered = self.offer.columns(joined.tags)
        return replace(
            self,
            statistics=joined,
            delays=[self.offer.delays[column] for column in offered],
            signs=[self.offer.signs[column] for column in offered],
            candidates=sorted({*self.candidates, *map(offered.index, columns)}),
            pool=len(self.offer.candidates) if self.pool else 0,
        )

    def periods(self, results: Iterable[LabResult]) -> Times:
        """For how long before its sample time each result was collected."""
        return np.array([self.composite if result.period is None else result.period for result in results], np.int64)

    def allows(self, value: float) -> bool:
        low, high = self.limits
        return (low is None or value >= low) and (high is None or value <= high)
