"""What the sensor has learnt about each input."""

from dataclasses import dataclass

import numpy as np

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.model.snapshot import MixtureSnapshot

RESULTS_A_PERIOD, MOST_PERIODS = 20, 6
ONSET = 0.05  # of the squared response
MAIN_IMPORTANCE = 0.1


@dataclass(frozen=True)
class InputEffect:
    """One input's part in the estimate, averaged over the stored lab results.

    Attributes:
        importance: Its share of the variance that all inputs cause in the estimate.
        gain: The settled change of the estimate per unit of the tag.
        lags: The lag at which each window peaks, in nanoseconds, a long dead time included.
        response: The part of the gain that comes through each window.
        period_gains: The gain learnt from each of a few successive periods alone, by the period's last sample time.
    """

    tag: str
    unit: str
    importance: float
    gain: float
    lags: list[int]
    response: Floats
    period_gains: dict[int, float]

    @property
    def main_lag(self) -> int:
        """The lag by which half of the response has come."""
        return self._lag_of(0.5)

    @property
    def dead_time(self) -> int:
        """The lag at which the response sets in."""
        return self._lag_of(ONSET)

    @property
    def agreeing_periods(self) -> int:
        """In how many periods the gain had the sign that it has overall."""
        return sum(gain * self.gain > 0 for gain in self.period_gains.values())

    def _lag_of(self, share: float) -> int:
        size = np.square(self.response).cumsum()
        return self.lags[int(size.searchsorted(share * size[-1]))]


def explain(mixture: MixtureSnapshot, *, by_period: bool = True) -> list[InputEffect]:
    """The inputs that move the estimate, the most important first. The gains `by_period` take most of the time."""
    config, slopes, periods = mixture.config, mixture.slopes(), _period_gains(mixture) if by_period else {}
    contributions, responses = mixture.variance_contributions(slopes), _responses(config, slopes)
    gains, basis = _gains(responses), config.basis
    lags = (basis.shifts(config.tags)[:, None] + basis.lags[:-1]) * basis.period
    inputs = [
        InputEffect(
            config.tags[column],
            config.units[column],
            float(contributions[column] / contributions.sum()),
            float(gains[column]),
            lags[column].tolist(),
            responses[column],
            {end: float(own[column]) for end, own in periods.items() if own[column] and gains[column]},
        )
        for column in np.flatnonzero(contributions > 0)
    ]
    return sorted(inputs, key=lambda effect: -effect.importance)


def main_inputs(inputs: list[InputEffect]) -> list[InputEffect]:
    """Those with a tenth of the importance or more, and at least the most important."""
    return inputs[:1] + [effect for effect in inputs[1:] if effect.importance >= MAIN_IMPORTANCE]


def _responses(config: FittedConfig, slopes: Floats) -> Floats:
    """The mean slopes in plant units, (tags, windows)."""
    return (slopes.mean(0) * config.std / config.statistics.scale).T


def _gains(responses: Floats) -> Floats:
    """Each tag's settled gain. One that is pinned to zero must not get a sign from rounding errors."""
    gains = responses.sum(1)
    return np.where(np.abs(gains) > 1e-9 * np.abs(responses).sum(1), gains, 0)


def _period_gains(mixture: MixtureSnapshot) -> dict[int, Floats]:
    """Each tag's gain from each period's results alone. Results that accumulate would hardly ever turn a sign."""
    sampled = mixture.labs.sampled
    count = min(max(len(sampled) // RESULTS_A_PERIOD, 2), MOST_PERIODS)
    periods = np.array_split(np.argsort(sampled, kind="stable"), count)
    return {int(sampled[own[-1]]): _gains(_responses(mixture.config, mixture.slopes_from(own))) for own in periods}
