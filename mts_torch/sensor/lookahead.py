"""Learning a run of lab results for the price of one visit to the members.

How far a result is believed depends on those before it, but its covariances do not. So they are worked out for the
whole run at once, and what is left for each result is one column of a small Cholesky factor, for all members together.
"""

import numpy as np
import torch
from torch import Tensor

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.lab_table import LabTable
from mts_torch.sensor.posterior import Posterior
from mts_torch.sensor.state import SensorState


class Lookahead:
    """Results that are expected, in order; any may be skipped. Arrays are on the host, with members first.

    Attributes:
        learnt: The places of those that were learnt.
    """

    def __init__(self, state: SensorState, posteriors: list[Posterior], expected: LabTable) -> None:
        self.state, self.posteriors, self.expected = state, posteriors, expected
        rows, stored = state.rows(expected), state.memory.labs
        self.previews = [posterior.preview(rows) for posterior in posteriors]
        self.learnt: list[int] = []
        self._table, self._start, self._handed, self._place = stored.with_room(len(expected)), len(stored), 0, -1
        self._reads = np.array([bool(posterior.member.tags) for posterior in posteriors])
        self._warps = [(place, posterior.warp) for place, posterior in enumerate(posteriors) if posterior.warp]
        _, _, _, projected, left, means, estimates = zip(*self.previews, strict=True)
        self._factor = _stacked(projected, len(expected))
        self._whitened = _stacked(tuple(posterior.whitened for posterior in posteriors), len(expected))
        self._left, self._means = _stacked(left), _stacked(means)
        self._offsets = _stacked(estimates) - self._means

    @property
    def finished(self) -> bool:
        return self._place == len(self.expected) - 1

    @property
    def owing(self) -> bool:
        return self._handed < len(self.learnt)

    def turn_to(self, lab: LabTable) -> bool:
        """Go on to a result, and say whether it was expected with these very windows."""
        for place in range(self._place + 1, len(self.expected)):
            if self.expected.sampled[place] == lab.sampled[0]:
                if not (self.expected.windows[place] == lab.windows[0]).all():
                    return False
                self._place = place
                return True
        return False

    def compare(self, known_count: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Each member's mean and variance for the result: from all earlier ones, then from the first `known_count`."""
        place, size = self._place, self._start + len(self.learnt)
        means, variances = self._means[:, place] + self._offsets[:, place], self._left[:, place, place]
        since = self._factor[:, place, known_count:size]
        taught = np.vecdot(since, self._whitened[:, known_count:size])
        means, variances = np.array([[means, means - taught], [variances, variances + np.vecdot(since, since)]])
        for member, warp in self._warps:
            means[:, member], variances[:, member] = warp.moments(means[:, member], variances[:, member])
        return means[0], variances[0], means[1], variances[1]

    def learn(self, lab: LabTable) -> LabTable:
        """Learn the result with the doubt that it has been given; returns all stored results."""
        place, size = self._place, self._start + len(self.learnt)
        root = np.sqrt(self._left[:, place, place] + lab.doubt + lab.blind * self._reads)
        values = lab.value.repeat(len(root))
        for member, warp in self._warps:
            values[member] = warp(lab.value)[0][0]
        whitened = self._whitened[:, size] = (values - self._means[:, place]) / root
        later = slice(place + 1, None)
        column = self._factor[:, later, size] = self._left[:, place, later] / root[:, None]
        self._factor[:, place, size] = root
        self._means[:, later] += column * whitened[:, None]
        self._left[:, later, later] -= column[:, :, None] * column[:, None]
        self.learnt.append(place)
        self._table[size : size + 1] = lab
        return self._table[: size + 1]

    @torch.inference_mode(False)
    @torch.no_grad()
    def hand_over(self) -> None:
        """Bring the posteriors up to the results that have been learnt."""
        places = self.learnt[self._handed :]
        start, end, device = self._start + self._handed, self._start + len(self.learnt), self.state.device
        arrays = (self.learnt, self._factor[:, places, :end], self._whitened[:, start:end])
        learnt, factors, whitened = (torch.as_tensor(array, device=device) for array in arrays)
        labs = self.state.rows(self._table[start:end])
        for posterior, preview, *own in zip(self.posteriors, self.previews, factors, whitened, strict=True):
            posterior.append(preview, learnt, labs, *own)
        self._handed = len(self.learnt)


def _stacked(parts: tuple[Tensor, ...], room: int = 0) -> Floats:
    return torch.constant_pad_nd(torch.stack(parts), (0, room)).cpu().numpy()
