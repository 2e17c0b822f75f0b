"""What the sensor has learnt about each input."""

from dataclasses import dataclass

import numpy as np

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.learner import Learner


@dataclass(frozen=True)
class InputEffect:
    """One input's part in the estimate, averaged over the stored lab results.

    Attributes:
        importance: Its share of the variance that all inputs cause in the estimate.
        gain: The settled change of the estimate per unit of the tag.
        lags: The lag at which each window peaks, in nanoseconds.
        response: The part of the gain that comes through each window.
    """

    tag: str
    unit: str
    importance: float
    gain: float
    lags: list[int]
    response: Floats

    @property
    def main_lag(self) -> int:
        """The lag by which half of the response has come."""
        size = np.square(self.response).cumsum()
        return self.lags[int(size.searchsorted(size[-1] / 2))]


def explain(learner: Learner) -> list[InputEffect]:
    """The inputs that move the estimate, the most important first."""
    facts, history = learner.facts, learner.memory.history
    slopes = learner.slopes()
    effects, responses = learner.effects(slopes), (slopes.mean(0) * facts.std / facts.habits.scale).T
    lags = (history.lags[:-1] * history.period).tolist()
    inputs = [
        InputEffect(tag, unit, float(effect / effects.sum()), float(response.sum()), lags, response)
        for tag, unit, effect, response in zip(facts.habits.tags, facts.units, effects, responses, strict=True)
        if effect > 0
    ]
    return sorted(inputs, key=lambda effect: -effect.importance)
