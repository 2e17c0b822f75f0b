"""A simulated record, played against the wall clock."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.records.arrays import Floats
from mts_torch.records.clock import to_duration, to_index
from mts_torch.records.read import read
from mts_torch.records.record import Record
from mts_torch.simulate.reactor import Plant

# Each upset comes back after so many live results or rows, at these places among them.
RESULT_ROUND, WILD, MISTYPED, VOIDED = 13, 2, 6, 10
ROW_ROUND, FAILING = 400, range(90, 120)
WILD_ERROR, TYPING_ERROR = 4.0, 0.3  # in standard deviations of the results


class LabChange(NamedTuple):
    """A result that is entered or corrected at the row `due`; without a value, one that is voided."""

    due: int
    analysis: str
    sampled: int
    value: float | None


class Playback:
    """Gives each row of a plant `period` nanoseconds, so that the last of its `training_rows` is at this moment.

    The rows after those are the live ones, and they start over when they run out.

    Args:
        plant: Each column of its lab is a target, and its samples are taken at rows.
        failing_tag: It has no valid reading now and then.
        lab_errors: Now and then a live result is wild, is corrected later, or is voided.
    """

    def __init__(
        self, plant: Plant, training_rows: int, period: int, *, failing_tag: str | None = None, lab_errors: bool = False
    ) -> None:
        clock = plant.sensors.index
        self.plant, self.training_rows, self.period, self._lab_errors = plant, training_rows, period, lab_errors
        self.tags, self.targets = list(plant.sensors.columns), list(plant.lab.columns)
        self.delay_rows = round(to_duration(plant.lab_delay) / (clock[1] - clock[0]).value)
        self._origin = (time.time_ns() // period - training_rows + 1) * period
        self._values, self._failing = plant.sensors.to_numpy(float), np.array(self.tags) == failing_tag
        self._lab = plant.lab.set_axis(clock.get_indexer(plant.lab.index))
        self._samples = {row: number for number, row in enumerate(self._lab.index)}
        self._training_samples = int((self._lab.index < training_rows).sum())

    def time_of(self, row: int) -> int:
        return self._origin + row * self.period

    def training_record(self) -> Record:
        """What was known at the last training row. Its lab delay is `delay_rows` periods."""
        lab = self._lab[self._lab.index + self.delay_rows < self.training_rows]
        tables = (self.plant.sensors.iloc[: self.training_rows].reset_index(drop=True), lab)
        return read(
            *(own.set_axis(to_index(self._origin + own.index.to_numpy() * self.period, "UTC")) for own in tables)
        )

    def readings(self, row: int) -> Floats:
        """NaN for a tag that has failed."""
        failed = row >= self.training_rows and (row - self.training_rows) % ROW_ROUND in FAILING
        return np.where(self._failing & failed, np.nan, self._values[self._played(row)])

    def lab_changes(self, row: int) -> Iterator[LabChange]:
        """All that will become of the sample that is taken at this row, if one is."""
        if (number := self._samples.get(self._played(row))) is None:
            return
        upset = (
            (number - self._training_samples) % RESULT_ROUND if self._lab_errors and row >= self.training_rows else -1
        )
        for analysis, value in self._lab.iloc[number].items():
            if pd.isna(value):
                continue
            error = {WILD: WILD_ERROR, MISTYPED: TYPING_ERROR}.get(upset)
            entered = value if error is None else round(value + error * self._lab[analysis].std(), 4)
            yield LabChange(row + self.delay_rows, analysis, self.time_of(row), entered)
            if upset in (MISTYPED, VOIDED):
                mended = value if upset == MISTYPED else None
                yield LabChange(row + 2 * self.delay_rows + 1, analysis, self.time_of(row), mended)

    def _played(self, row: int) -> int:
        live = row - self.training_rows
        return row if live < 0 else self.training_rows + live % (len(self._values) - self.training_rows)
