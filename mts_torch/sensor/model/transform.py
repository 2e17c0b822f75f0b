"""A learned transform for a skewed target: z = ln(1 + bend y) / bend, with y in standard deviations.

A positive bend is a logarithm above some floor, and a negative one its mirror image, as for a purity near 100%. Beyond
the results that it was learnt on the transform goes straight on, so that no estimate grows exponentially.
"""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from mts_torch.sensor.arrivals import Floats

LEAST_SLOPE = 0.15  # bounds the reward for squeezing tied results, as at a detection limit

Values = TypeVar("Values", Tensor, Floats)


class OutputTransform(NamedTuple):
    """`low` and `high` bound bend y. All are tensors while it is tuned or exported, and numbers otherwise."""

    bend: Any
    low: Any
    high: Any

    @classmethod
    def over(cls, span: Tensor, bend: Tensor) -> "OutputTransform":
        """One that bends between the two values of `span`, (..., 2). Its parts are (..., 1), as `bend` is."""
        low, high = (bend * span).sort().values.split(1, -1)
        return cls(bend, low.clamp(LEAST_SLOPE - 1, 0), high.clamp_min(0))

    def fixed(self) -> "OutputTransform":
        return OutputTransform(*torch.hstack(self).tolist())

    def __call__(self, y: Values) -> tuple[Values, Values]:
        """z, and dy/dz."""
        bent = y * self.bend
        within = bent.clip(self.low, self.high)
        return (_library(y).log1p(within) + (bent - within) / (1 + within)) / self.bend, 1 + within

    def back(self, z: Values) -> tuple[Values, Values]:
        """y, and dy/dz."""
        bent, log1p = z * self.bend, _library(self.low, math).log1p
        within = bent.clip(log1p(self.low), log1p(self.high))
        slope = _library(z).exp(within)
        return (slope * (1 + bent - within) - 1) / self.bend, slope

    def moments(self, mean: Values, variance: Values) -> tuple[Values, Values]:
        """Those of y from those of z, to first order."""
        y, slope = self.back(mean)
        return y, variance * slope * slope


def _library(values: Any, otherwise: Any = np) -> Any:
    return torch if isinstance(values, Tensor) else otherwise
