"""Windows as the members should read them: dead tags filled in, faults taken out, and each input's pull bounded."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mts_torch.sensor.faults import Faults, Stakes
from mts_torch.sensor.feed import Flags, Floats
from mts_torch.sensor.outlook import Outlook
from mts_torch.sensor.state import SensorState

PULL_MARGIN = 0.5  # an input counts up to this share of its known range beyond that range
FAULT_TOLERANCE = 0.3  # the variance that a fault may add, as a share of the sensor's recent squared error
LEAST_SHARE = 0.01  # of the effect of all tags, for a tag's faults to matter


class Mended(NamedTuple):
    """Rows of windows, (rows, windows, tags).

    Attributes:
        windows: For the members.
        readings: With dead tags filled in, and nothing else done.
        unknown: The share of each tag's effect that is lost because it is dead, (rows, tags).
        faults: The sudden faults, or None if there are none.
    """

    windows: Floats
    readings: Floats
    unknown: Floats
    faults: Faults | None


class Mender:
    """Mends each row by itself, as its outlook has it. What holds for each tag is (..., 1, tags)."""

    def __init__(self, state: SensorState, outlook: Outlook) -> None:
        self.memory, self.validator, watch, effects = state.memory, state.validator, state.memory.watch, outlook.effects
        self.watch = None if watch is None else watch.as_it_stood(outlook.watch)
        low, high = outlook.low[..., None, :], outlook.high[..., None, :]
        self.margin = PULL_MARGIN * (high - low)
        self._lowest, self._highest = low - self.margin, high + self.margin
        tolerance = FAULT_TOLERANCE * np.asarray(outlook.mean_square)[..., None, None]
        least = np.sqrt(tolerance / np.maximum(effects, 1e-12))
        matters = (least < self.margin) & (effects > LEAST_SHARE * effects.sum())
        self.stakes = Stakes(effects, np.where(matters, least, np.inf))

    def bounded(self, windows: Floats) -> Floats:
        """Windows with each input's pull bounded. Proven tags' bounds follow the lab results, and so real drift."""
        return np.minimum(np.maximum(windows, self._lowest), self._highest)

    def __call__(self, windows: Floats, dead: Flags) -> Mended:
        stand_ins, watch, unknown = self.memory.stand_ins, self.watch, dead.astype(float)
        if stand_ins is not None and dead.any():
            filled, unknown = stand_ins.fill(self.bounded(windows), dead)
            windows = np.where(dead[:, None], filled, windows)
        if watch is not None and self.validator is not None:
            faults = watch.find(self.validator, windows, dead, self.stakes)
            if faults is not None:
                return Mended(self.bounded(windows - watch.corrections(faults)), windows, unknown, faults)
        return Mended(self.bounded(windows), windows, unknown, None)

    def witnessed(self, windows: Floats, dead: Flags, odds: Callable[[Floats, Floats], float]) -> Mended:
        """Mend the one row of a lab result, which may also show that a suspected tag reads right or wrong.

        Args:
            odds: The log odds that the result came from the first of two rows of windows.
        """
        mended, watch = self(windows, dead), self.memory.watch
        if watch is None or self.validator is None:
            return mended
        readings, faults = mended.readings, mended.faults
        if faults is not None:
            faults = watch.weigh(faults, odds(self.bounded(readings - faults.fresh), self.bounded(readings)))
            mended = mended._replace(windows=self.bounded(readings - watch.corrections(faults)), faults=faults)
        watch.follow(self.validator, readings, faults, self.stakes)
        return mended
