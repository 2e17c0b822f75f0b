"""The conditions in which lab results have shown that the estimate holds. They decide the status, never a number."""

from dataclasses import dataclass

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Rows

TRAINING_MARGIN = 0.25  # of the range at the training results, which fall short of the extremes by chance
LATER_MARGIN = 0.1  # of the range; without it, a tag that drifts would be outside again right after each result
FOLLOWING, FORGETTING = 0.5, 0.1  # at a result with a tag's fault, and at one without
FAULT_GROWTH = 1.5  # so it takes two results to check a fault


@dataclass(frozen=True)
class CheckedConditions:
    """One value a tag, in standard deviations. In one from `of_rows`, each has a leading axis of rows.

    Attributes:
        low, high: The range of its readings at results that agreed with the estimate.
        faults: The running mean of its fault at the latest results, which counts as 0 at those that did not agree.
    """

    low: Floats = saved("low")
    high: Floats = saved("high")
    faults: Floats = saved("faults")

    @classmethod
    def of_training(cls, readings: Floats, low: Floats, high: Floats) -> "CheckedConditions":
        """From the readings at the believed results, (results, tags), and the range in which the tags ran."""
        least, most = readings.min(0), readings.max(0)
        margin = TRAINING_MARGIN * (most - least)
        return cls(low.clip(least - margin, least), high.clip(most, most + margin), np.zeros_like(low))

    @classmethod
    def of_rows(cls, conditions: list["CheckedConditions"], owners: Rows) -> "CheckedConditions":
        """One for rows that each have their own, at `owners`."""
        return cls(*np.array([(own.low, own.high, own.faults) for own in conditions])[owners].swapaxes(0, 1))

    def after(self, readings: Floats, faults: Floats, agreed: Flags) -> "CheckedConditions":
        """With one more result's readings, (rows, tags). `agreed` are its live tags if it agreed with the estimate."""
        values, margin = np.where(agreed, readings, self.low), LATER_MARGIN * (self.high - self.low) * agreed
        followed = self.faults + (faults * agreed - self.faults) * np.where(faults != 0, FOLLOWING, FORGETTING)
        return CheckedConditions(
            np.minimum(self.low, values.min(0) - margin), np.maximum(self.high, values.max(0) + margin), followed
        )

    def excess(self, readings: Floats) -> Floats:
        """How far each reading is outside its range."""
        return np.maximum(np.maximum(readings - self.high, self.low - readings), 0)

    def covers(self, faults: Floats) -> Flags:
        """Whether the estimate has held with each fault, or with a larger one on the same side."""
        return faults**2 <= FAULT_GROWTH * faults * self.faults
