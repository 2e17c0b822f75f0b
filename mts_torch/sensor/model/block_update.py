"""Learning a run of lab results for the price of one visit to the members.

How far a result is believed depends on those before it, but its covariances do not. So they are worked out for the
whole run at once, and what is left for each result is one column of a small Cholesky factor, for all members together.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.members import LabTensors
from mts_torch.sensor.model.posterior import Posterior


class BlockUpdate:
    """Results that are expected, in order; any may be skipped. Arrays are on the host, with members first.

    Attributes:
        learnt: The places of those that were learnt.
    """

    def __init__(self, posteriors: list[Posterior], expected: LabTable, rows: LabTensors) -> None:
        self._posteriors, self._expected, self._rows = posteriors, expected, rows
        self._previews = [posterior.preview(rows) for posterior in posteriors]
        self.learnt: list[int] = []
        self._start, self._written, self._place = len(posteriors[0].whitened), 0, -1
        self._judged = np.zeros((3, len(expected)))  # each result's value and its two extra variances
        self._reads = np.array([bool(posterior.member.tags) for posterior in posteriors])
        self._transforms = [(place, own.transform) for place, own in enumerate(posteriors) if own.transform]
        _, _, _, projected, left, means, estimates = zip(*self._previews, strict=True)
        self._factor = _stacked(projected, len(expected))
        self._whitened = _stacked(tuple(posterior.whitened for posterior in posteriors), len(expected))
        self._left, self._means = _stacked(left), _stacked(means)
        self._covariances = self._left[:, 0]  # of the present result with itself and the later ones, given those learnt
        self._offsets = _stacked(estimates) - self._means

    @property
    def finished(self) -> bool:
        return self._place == len(self._expected) - 1

    def turn_to(self, lab: LabTable) -> bool:
        """Go on to a result, and say whether it was expected with these very lag features."""
        for place in range(self._place + 1, len(self._expected)):
            if self._expected.sampled[place] == lab.sampled[0]:
                if not (self._expected.lag_features[place] == lab.lag_features[0]).all():
                    return False
                self._place, learnt = place, self._factor[:, place:, self._start : self._start + len(self.learnt)]
                self._covariances = self._left[:, place, place:] - (learnt @ learnt[:, 0, :, None])[..., 0]
                return True
        return False

    def compare(self, known_count: int) -> Floats:
        """Each member's mean and variance for the result: from all earlier ones, then from the first `known_count`."""
        place, size = self._place, self._start + len(self.learnt)
        means, variances = self._means[:, place] + self._offsets[:, place], self._covariances[:, 0]
        moments = np.array([means, variances, means, variances])
        if known_count < size:
            since = self._factor[:, place, known_count:size]
            moments[2] -= np.vecdot(since, self._whitened[:, known_count:size])
            moments[3] += np.vecdot(since, since)
        for member, transform in self._transforms:
            own = moments[:, member]
            own[::2], own[1::2] = transform.moments(own[::2], own[1::2])
        return moments

    def learn(self, lab: LabTable) -> None:
        """Learn the result with the extra variances that it has been given."""
        place, size = self._place, self._start + len(self.learnt)
        self._judged[:, place] = lab.value[0], lab.outlier_variance[0], lab.missing_input_variance[0]
        root = np.sqrt(self._covariances[:, 0] + lab.outlier_variance + lab.missing_input_variance * self._reads)
        values = lab.value.repeat(len(root))
        for member, transform in self._transforms:
            values[member] = transform(values[member])[0]
        whitened = self._whitened[:, size] = (values - self._means[:, place]) / root
        later = slice(place + 1, None)
        column = self._factor[:, later, size] = self._covariances[:, 1:] / root[:, None]
        self._factor[:, place, size] = root
        self._means[:, later] += column * whitened[:, None]
        self.learnt.append(place)

    def write_back(self) -> None:
        """Bring the posteriors up to the results that have been learnt."""
        if self._written < len(self.learnt):
            self._write(self.learnt[self._written :], self._start + self._written, self._start + len(self.learnt))
            self._written = len(self.learnt)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _write(self, places: list[int], start: int, end: int) -> None:
        arrays = (self.learnt, self._judged[:, places], self._factor[:, places, :end], self._whitened[:, start:end])
        learnt, judged, factors, whitened = (torch.as_tensor(array, device=self._rows.time.device) for array in arrays)
        labs = LabTensors(*(part[learnt[-len(places) :]] for part in self._rows[:3]), *judged)
        for posterior, preview, *own in zip(self._posteriors, self._previews, factors, whitened, strict=True):
            posterior.append(preview, learnt, labs, *own)


class Posteriors:
    """The members' posteriors, each worked out when first asked for, and never out of date when asked for.

    Attributes:
        block: The run of results that is being learnt.
    """

    def __init__(self, first: Iterable[Posterior | Callable[[], Posterior]]) -> None:
        self._posteriors = list(first)
        self.block: BlockUpdate | None = None

    def __getitem__(self, place: int) -> Posterior:
        if not isinstance(posterior := self._posteriors[place], Posterior):
            with torch.inference_mode(False):
                posterior = self._posteriors[place] = posterior()
        self.write_back()
        return posterior

    def current(self) -> list[Posterior]:
        return [self[place] for place in range(len(self._posteriors))]

    def write_back(self) -> None:
        if self.block is not None:
            self.block.write_back()


def _stacked(parts: tuple[Tensor, ...], room: int = 0) -> Floats:
    return torch.constant_pad_nd(torch.stack(parts), (0, room)).cpu().numpy()
