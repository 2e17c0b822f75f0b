"""What each member of the mixture would have estimated on its own, on the rows at which lab samples were taken."""

import numpy as np

from mts_torch.sensor.arrivals import Floats, Times
from mts_torch.sensor.model.snapshot import MixtureSnapshot

PREFIX = "member: "  # of its column in a comparison, since a member may be called what a baseline is


class MemberEstimates:
    """A replay's `watch`. Each member has the inputs, the results and the guards that the mixture had on that row.

    Args:
        times: Of the rows that get an estimate.
        sampled: When the lab samples were taken.
    """

    def __init__(self, times: Times, sampled: Times) -> None:
        self._times = np.unique(times[np.maximum(times.searchsorted(sampled, "right") - 1, 0)])
        self._estimates: dict[str, Floats] = {}

    def __call__(self, mixture: MixtureSnapshot, lag_features: Floats, times: Times, lost: Floats | None) -> None:
        places = self._times.searchsorted(times)
        # With no lab delay a row is estimated twice, and only the estimate that does not know its result counts.
        latest = mixture.doubts.latest_sample
        rows = np.flatnonzero((self._times.searchsorted(times, "right") > places) & (latest < times))
        if not len(rows):
            return
        config, (low, high) = mixture.config, mixture.config.limits
        for name, means in mixture.member_estimates(lag_features, times, lost, rows).items():
            column = self._estimates.setdefault(name, np.full(len(self._times), np.nan))
            column[places[rows]] = np.clip(means * config.std + config.mean, low, high)

    def columns(self, times: Times) -> dict[str, Floats]:
        """Each member's estimates on some of those rows."""
        return {PREFIX + name: own[self._times.searchsorted(times)] for name, own in self._estimates.items()}
