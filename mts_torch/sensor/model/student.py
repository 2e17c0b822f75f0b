"""What the members that learn by the paper's transfer share: the fuzzy member, and any network."""

from typing import NamedTuple

from torch import Tensor

from mts_torch.sensor.model.members import Member
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan


class Lesson(NamedTuple):
    """The target filled on the fast grid, without its drift, in its standard deviations.

    Attributes:
        lag_features: Those of the believed results, then those of fast rows.
        fill, variance: For each of them.
        measured: The believed results, also without the drift.
    """

    lag_features: Tensor
    fill: Tensor
    variance: Tensor
    measured: Tensor


class Student(Member):
    """A member whose prior mean is a network. Its kernel then follows each result with a bias and a gain."""

    def learn(self, lesson: Lesson, seed: int, ranks: Ranks) -> Plan[None]:
        """Train a reference on the fill, weighted by its variance, and transfer that to the measured rows."""
        raise NotImplementedError
