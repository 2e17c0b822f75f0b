"""The bias update that keeps a frozen model on its lab results."""

from typing import NamedTuple

import numpy as np

from mts_torch.records.clock import describe_duration
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.snapshot import SensorSnapshot

# A model has met the drift of its training span, but not that to come. With none, the least gain costs 5% in RMSE.
GAINS = (0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
LIMIT_DEVIATIONS = 4.0
NO_VALUE = 1e30  # Structured Text has no test for NaN or infinity, but neither is less than this


class BiasUpdate(NamedTuple):
    """On each result, bias += gain * clip(lab - unbiased - bias, -limit, limit). `unbiased` is for its sample time.

    A result that is NaN or infinite, or whose `unbiased` is, leaves the bias alone.

    Attributes:
        start: The bias before the first result.
    """

    gain: float
    limit: float
    start: float

    def levels(self, residuals: Floats) -> Floats:
        """The bias at the start, and after each of the results, given lab - unbiased in order of arrival."""
        levels = [self.start]
        for residual in residuals.tolist():
            error = residual - levels[-1] if abs(residual) < NO_VALUE else 0.0
            levels.append(levels[-1] + self.gain * min(max(error, -self.limit), self.limit))
        return np.array(levels)


def composite_usage(composite: int) -> str:
    """A line for an export's usage; none for grab samples."""
    line = f"\nResults are composites: take the mean of unbiased over the {describe_duration(composite)} before each."
    return line if composite else ""


def recommend(snapshot: SensorSnapshot, unbiased: Floats, error: float) -> BiasUpdate:
    """The update that would have forecast the stored results best, each from those known when it was sampled.

    Args:
        unbiased: The model's estimate for each of them.
        error: The RMSE of the full sensor. The frozen model is taken to be no better.
    """
    labs, believed = snapshot.labs, snapshot.believed
    labs, residuals = labs[believed], (labs.reading - unbiased)[believed]
    counts = labs.known_counts(labs.sampled)

    def rmse(gain: float) -> float:
        levels = BiasUpdate(gain, np.inf, float(np.median(residuals))).levels(residuals)
        return float(np.sqrt(np.square(residuals - levels[counts]).mean()))

    gain = min(GAINS, key=rmse)
    update = BiasUpdate(gain, float(f"{LIMIT_DEVIATIONS * max(rmse(gain), error):.3g}"), float(np.median(residuals)))
    return update._replace(start=float(update.levels(residuals)[-1]))
