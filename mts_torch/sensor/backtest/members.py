"""What each member of the mixture would have estimated on its own, on the rows at which lab samples were taken."""

import numpy as np

from mts_torch.sensor.arrivals import Floats, Times
from mts_torch.sensor.model.snapshot import MixtureSnapshot

PREFIX = "member: "  # of its column in a comparison, since a member may be called what a baseline is
MOST_WAITING = 64  # rows


class MemberEstimates:
    """A replay's `watch`. Each member has the inputs, the results and the guards that the mixture had on that row.

    A block holds few such rows, so they wait for more while the same posteriors can answer for them.

    Args:
        times: Of the rows that get an estimate.
        sampled: When the lab samples were taken.
    """

    def __init__(self, times: Times, sampled: Times) -> None:
        self._times = np.unique(times[np.maximum(times.searchsorted(sampled, "right") - 1, 0)])
        self._estimates: dict[str, Floats] = {}
        self._mixture: MixtureSnapshot | None = None
        self._waiting: list[tuple[Floats, Times, Floats, Times]] = []

    def __call__(self, mixture: MixtureSnapshot, lag_features: Floats, times: Times, lost: Floats | None) -> None:
        places = self._times.searchsorted(times)
        # With no lab delay a row is estimated twice, and only the estimate that does not know its result counts.
        latest = mixture.doubts.latest_sample
        rows = np.flatnonzero((self._times.searchsorted(times, "right") > places) & (latest < times))
        if not len(rows):
            return
        if self._mixture is not None and not mixture.shares_posteriors(self._mixture):
            self._estimate()
        lost, counts = np.zeros(len(times)) if lost is None else lost, np.broadcast_to(mixture.count, len(times))
        self._mixture = mixture
        self._waiting.append((lag_features[rows], times[rows], lost[rows], counts[rows]))
        if mixture.stepwise or sum(len(own[1]) for own in self._waiting) >= MOST_WAITING:
            self._estimate()

    def columns(self, times: Times) -> dict[str, Floats]:
        """Each member's estimates on some of those rows."""
        self._estimate()
        return {PREFIX + name: own[self._times.searchsorted(times)] for name, own in self._estimates.items()}

    def _estimate(self) -> None:
        if (mixture := self._mixture) is None:
            return
        lag_features, times, lost, counts = map(np.concatenate, zip(*self._waiting, strict=True))
        config, (low, high), places = mixture.config, mixture.config.limits, self._times.searchsorted(times)
        self._mixture, self._waiting = None, []
        for name, means in mixture.member_estimates(lag_features, times, lost, counts).items():
            column = self._estimates.setdefault(name, np.full(len(self._times), np.nan))
            column[places] = np.clip(means * config.std + config.mean, low, high)
