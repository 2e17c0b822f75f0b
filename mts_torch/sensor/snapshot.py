"""A sensor at one moment, for the code that only reads it: backtests, reports and exports."""

from dataclasses import dataclass

from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.frozen import FrozenInputs
from mts_torch.sensor.inputs.reconciler import InputReconciler, InputSnapshot
from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.health import Health
from mts_torch.sensor.model.snapshot import MixtureSnapshot


@dataclass(frozen=True)
class SensorSnapshot:
    """It stays as it is while the sensor moves on, until that next tunes its members.

    Attributes:
        now: Everything known up to this time has been taken in.
        recent: The lag features of a sample of the latest rows on which the unit ran.
    """

    config: FittedConfig
    now: int
    inputs: InputSnapshot
    mixture: MixtureSnapshot
    held_back: list[HeldBack]
    recent: Floats

    @property
    def labs(self) -> LabTable:
        return self.mixture.labs

    @property
    def believed(self) -> Flags:
        """Which of `labs` are not held back as outliers."""
        return self.labs.outlier_variance < HELD_BACK

    @property
    def health(self) -> Health:
        return self.mixture.health.in_units(self.config.std)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """What each tag's lag features are kept within, in standard deviations."""
        low, high = InputReconciler(self.inputs, self.mixture.contributions, self.mixture.mean_square).bounds
        return low[0], high[0]

    @property
    def member_weights(self) -> dict[str, float]:
        """By the members' names."""
        return dict(
            zip((member.name for member in self.mixture.members.values()), self.mixture.weights.tolist(), strict=True)
        )

    @property
    def main_inputs(self) -> list[str]:
        """The tags that cause over 1% of the estimate's variance, the largest first."""
        shares = self.mixture.contributions
        return [self.config.tags[column] for column in shares.argsort()[::-1] if shares[column] > 0.01 * shares.sum()]

    def frozen_inputs(self) -> FrozenInputs:
        """The way from raw readings to lag features, as a module that can be exported."""
        return FrozenInputs(self.config.statistics, self.inputs.limits, self.config.basis, self.bounds)
