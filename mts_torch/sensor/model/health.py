"""Whether a sensor still does what it did at its fit: a CUSUM test on its errors for results that it had not seen."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Floats

RUNNING_RESULTS, ACCEPTING_RESULTS = 20, 30
LEAST_RISE, MOST_RISE = 1.6, 3.0  # of a degraded sensor's error over the warranted one
# Log likelihood ratios. It takes four results to raise the alarm, and a long fault ends as soon as a short one.
LARGEST_STEP, ALARM, CEILING = 1.5, 5.0, 8.0
LEAST_ERROR = 1e-6


class Health(NamedTuple):
    """Mean absolute errors, in the target's unit, on lab results that the sensor had not yet seen.

    Attributes:
        degraded: Whether the errors have been clearly larger than the fit warrants, and have not come back.
        running_error: Over about the latest 20 results.
        fit_error: Over the training results.
        lab_only_error: The running error of an estimate from lab results alone.
    """

    degraded: bool
    running_error: float
    fit_error: float
    lab_only_error: float


@dataclass(frozen=True)
class HealthTest:
    """Errors are mean absolute ones, in standard deviations of the target.

    Attributes:
        fit_share: The error at the fit over that of lab results alone.
        accepted_error: That of the fit, or a larger one that has lasted while the tags still clearly helped.
        evidence: The CUSUM of the log likelihood ratios for a degraded sensor.
    """

    fit_error: float = saved("fit_error")
    fit_share: float = saved("fit_share_of_lab_only_error")
    accepted_error: float = saved("accepted_error")
    running_error: float = saved("running_error")
    lab_only_error: float = saved("lab_only_error")
    evidence: float = saved("evidence", default=0.0)
    degraded: bool = saved("degraded", default=False)

    @classmethod
    def of(cls, errors: Floats, lab_only_errors: Floats) -> Self:
        """A test against the errors of a fit, which are 0 for the results that say nothing."""
        count = max(np.count_nonzero(errors), 1)
        error, lab_only = (max(float(np.abs(own).sum() / count), LEAST_ERROR) for own in (errors, lab_only_errors))
        return cls(error, min(error / lab_only, 1.0), error, error, lab_only)

    def after(self, error: float, lab_only_error: float, missing_input_variance: float) -> Self:
        """The test once one more result has been believed."""
        running = self.running_error + (abs(error) - self.running_error) / RUNNING_RESULTS
        lab_only = self.lab_only_error + (abs(lab_only_error) - self.lab_only_error) / RUNNING_RESULTS
        # A target that has become harder to follow warrants more error, and so do dead tags. A wider interval does not.
        warranted = math.sqrt(max(self.accepted_error, self.fit_share * lab_only) ** 2 + missing_input_variance)
        # Tags that say nothing leave the error of lab results alone. The errors are taken to be Laplace distributed.
        rise = min(max(lab_only / warranted, LEAST_RISE), MOST_RISE)
        step = min(abs(error) / warranted * (1 - 1 / rise) - math.log(rise), LARGEST_STEP)
        evidence, accepted = min(max(self.evidence + step, 0.0), CEILING), self.accepted_error
        if running < max(math.sqrt(self.fit_share) * lab_only, accepted):
            accepted = max(accepted + (running - accepted) / ACCEPTING_RESULTS, self.fit_error)
        return replace(
            self,
            accepted_error=accepted,
            running_error=running,
            lab_only_error=lab_only,
            evidence=evidence,
            degraded=evidence > (0 if self.degraded else ALARM),
        )

    def rescaled(self, ratio: float) -> Self:
        """For a target whose standard deviation is taken to be `ratio` times smaller."""
        errors = ("fit_error", "accepted_error", "running_error", "lab_only_error")
        return replace(self, **{name: getattr(self, name) * ratio for name in errors})

    def in_units(self, std: float) -> Health:
        """For a target of this standard deviation."""
        return Health(self.degraded, self.running_error * std, self.fit_error * std, self.lab_only_error * std)
