"""What the sensor has learnt about each input."""

import copy
from dataclasses import dataclass

import numpy as np
import torch

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.fuzzy_member import FuzzyMember
from mts_torch.sensor.learner import Learner
from mts_torch.sensor.posterior import Posterior

RESULTS_A_PERIOD, MOST_PERIODS = 20, 6
ONSET = 0.05  # of the squared response


@dataclass(frozen=True)
class InputEffect:
    """One input's part in the estimate, averaged over the stored lab results.

    Attributes:
        importance: Its share of the variance that all inputs cause in the estimate.
        gain: The settled change of the estimate per unit of the tag.
        lags: The lag at which each window peaks, in nanoseconds.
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


def explain(learner: Learner) -> list[InputEffect]:
    """The inputs that move the estimate, the most important first."""
    habits, history, slopes = learner.facts.habits, learner.memory.history, learner.slopes()
    effects, responses, periods = learner.effects(slopes), _responses(learner, slopes), _period_gains(learner)
    gains, lags = _gains(responses), (history.lags[:-1] * history.period).tolist()
    inputs = [
        InputEffect(
            habits.tags[column],
            learner.facts.units[column],
            float(effects[column] / effects.sum()),
            float(gains[column]),
            lags,
            responses[column],
            {end: float(own[column]) for end, own in periods.items() if own[column] and gains[column]},
        )
        for column in np.flatnonzero(effects > 0)
    ]
    return sorted(inputs, key=lambda effect: -effect.importance)


def _responses(learner: Learner, slopes: Floats) -> Floats:
    """The mean slopes in plant units, (tags, windows)."""
    return (slopes.mean(0) * learner.facts.std / learner.facts.habits.scale).T


def _gains(responses: Floats) -> Floats:
    """Each tag's settled gain. One that is pinned to zero must not get a sign from rounding errors."""
    gains = responses.sum(1)
    return np.where(np.abs(gains) > 1e-9 * np.abs(responses).sum(1), gains, 0)


@torch.no_grad()
def _period_gains(learner: Learner) -> dict[int, Floats]:
    """Each tag's gain from each period's results alone. Results that accumulate would hardly ever turn a sign."""
    state, labs = learner.state, learner.memory.labs
    # A kernel's tuning says nothing of signs, whereas a fuzzy network was taught by all periods at once.
    ranks = [(not isinstance(m, FuzzyMember) and bool(m.tags), len(m.tags)) for m in state.members]
    member = state.members[max(range(len(ranks)), key=lambda place: (ranks[place], learner.weights[place]))]
    count = min(max(len(labs) // RESULTS_A_PERIOD, 2), MOST_PERIODS)
    gains = {}
    for period in np.array_split(np.argsort(labs.sampled, kind="stable"), count):
        rows = state.rows(labs[period])
        slopes = Posterior(copy.deepcopy(member), rows).slopes(rows.windows)  # a copy, since it may pin gains
        gains[int(labs.sampled[period[-1]])] = _gains(_responses(learner, slopes.cpu().numpy()))
    return gains
