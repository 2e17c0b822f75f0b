"""Composite samples: a lab result that is the mean over a period, which ends at its sample time."""

from typing import NamedTuple

import numpy as np

from mts_torch.errors import InputError
from mts_torch.records.clock import describe_duration, to_duration
from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Rows, Times

LEAST_SHARE = 0.75  # of a period, which must be seen for its mean to be known


def usual_period(given: str | None, results: list[LabResult], length: int) -> int:
    """The period of a result that states none: the given one, or else the median of those that do; 0 for none.

    Args:
        length: Of the training rows.
    """
    stated = [result.period for result in results if result.period is not None]
    period = int(np.median(stated or [0])) if given is None else to_duration(given)
    if 2 * period > length:
        raise InputError(
            f"Composite samples of {describe_duration(period)} need a record of several times that, and the training "
            f"rows span {describe_duration(length)}. Check --composite, or the lab's columns of start and end."
        )
    return period


def instants(end: int, period: int, step: int, most: int | None = None) -> Times:
    """Times that stand for equal parts of a period, in order: one for each row of length `step`, or `most` of them.

    A row stands for the step that it ends. So a period of one step or less, like a grab sample's, has only its end.
    """
    count = max(round(period / step), 1)
    if most is None or count <= most:
        return end - np.arange(count - 1, -1, -1) * (period // count)
    part = period // most
    return end - np.arange(most - 1, -1, -1) * part - (part - step) // 2


class Periods(NamedTuple):
    """The instants of several results' periods, one result after the other.

    Attributes:
        owners: The result that each belongs to.
    """

    times: Times
    owners: Rows

    @classmethod
    def of(cls, ends: Times, periods: Times, step: int, most: int | None = None) -> "Periods":
        if not periods.any():
            return cls(ends, np.arange(len(ends)))
        parts = [instants(end, period, step, most) for end, period in zip(ends.tolist(), periods.tolist(), strict=True)]
        return cls(np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts))))

    def only(self, kept: Flags) -> "Periods":
        """Each result must keep an instant."""
        return Periods(self.times[kept], self.owners[kept])

    def mean(self, values: Floats | Flags) -> Floats:
        """Each result's mean of `values`, which have a row for each instant. It passes over NaN."""
        starts, given = np.flatnonzero(np.diff(self.owners, prepend=-1)), ~np.isnan(values)
        totals, counts = (np.add.reduceat(own, starts, dtype=float) for own in (np.where(given, values, 0), given))
        return totals / np.where(counts > 0, counts, np.nan)
