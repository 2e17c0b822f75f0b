"""The lab results that the members are conditioned on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mts_torch.sensor.feed import Flags, Floats, Times
from mts_torch.sensor.ledger import WILD_REASON, HeldBack
from mts_torch.sensor.members import LabRows
from mts_torch.sensor.screening import HELD_BACK, coarse

CAPACITY = 500
SLACK = 50  # results are dropped this many at a time, since dropping needs a new factorisation


@dataclass
class LabTable:
    """One row a result, in order of arrival. Values and variances are in standard deviations of the target.

    Attributes:
        reading, expected: The result in plant units, and the estimate that it was compared with.
        dead: Which tags were dead at the sample time, (results, tags).
        windows: The lag windows at the sample time, (results, windows, tags).
        doubt: Extra noise variance for a result that the others contradict.
        blind: Extra noise variance because a sensor was dead.
        shifted: The summed variance of the shifts of the target up to the sample time.
        surprise: The signed error on arrival, in calibrated standard deviations.
        errors: Each member's error for the sample time, from what was known then; (results, members).
        score: The mixture's error then, over its standard deviation.
        missed: 1 if that interval missed the result, 0 if it held it, NaN if none was issued.
    """

    sampled: Times
    known: Times
    reading: Floats
    value: Floats
    windows: Floats
    dead: Flags
    expected: Floats
    doubt: Floats
    blind: Floats
    shifted: Floats
    surprise: Floats
    errors: Floats
    score: Floats
    missed: Floats

    @classmethod
    def of(
        cls, sampled: Times, known: Times, reading: Floats, value: Floats, windows: Floats, dead: Flags
    ) -> "LabTable":
        """Results that no member has seen yet."""
        doubt, blind, shifted, surprise = np.zeros((4, len(value)))
        expected, score, missed = np.full((3, len(value)), np.nan)
        errors = np.empty((len(value), 0))
        seen = (expected, doubt, blind, shifted, surprise, errors, score, missed)
        return cls(sampled, known, reading, value, windows, dead, *seen)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: Any) -> "LabTable":
        return LabTable(*[column[rows] for column in vars(self).values()])

    def __setitem__(self, rows: slice, other: "LabTable") -> None:
        for column, new in zip(vars(self).values(), vars(other).values(), strict=True):
            column[rows] = new

    def __add__(self, other: "LabTable") -> "LabTable":
        return LabTable(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def with_room(self, rows: int) -> "LabTable":
        """A copy with so many more rows, yet to be written."""
        return self + self[np.zeros(rows, int)]

    def known_counts(self, sampled: Times) -> Times:
        """How many of the results were known at each sample time, leaving out those of that very sample."""
        return np.maximum.accumulate(np.maximum(self.known, self.sampled + 1)).searchsorted(sampled, "right")

    def shifted_at(self, times: Times) -> Floats:
        """The summed variance of the shifts up to each time."""
        if (least := self.shifted.min()) == self.shifted.max():
            return np.full(len(times), least)
        return np.where(self.sampled <= times[:, None], self.shifted, least).max(1)

    def add_shift(self, start: int, size: float) -> None:
        """Let the bias step by about `size` just before the sample time `start`."""
        self.shifted = self.shifted + (self.sampled >= start) * coarse(np.array(min(size**2, 1e6)))

    def wild(self) -> list[HeldBack]:
        """The results that are held back because the others contradict them."""
        rows = self.doubt >= HELD_BACK
        columns = (self.sampled[rows].tolist(), self.reading[rows].tolist(), self.expected[rows].tolist())
        return [HeldBack(*row, reason=WILD_REASON) for row in zip(*columns, strict=True)]

    def tensors(self, origin: int, interval: int, device: torch.device) -> LabRows:
        time = (self.sampled - origin) / interval
        arrays = (self.windows, time, self.shifted, self.value, self.doubt, self.blind)
        return LabRows(*(torch.as_tensor(array, device=device) for array in arrays))
