"""Learned dynamics in a form that an engineer can read: each feature is one tag's mean over a span of lags."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mts_torch.records.clock import describe_duration
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.inputs.lag_basis import window_areas
from mts_torch.sensor.model.posterior import Posterior

SPAN_WIDTHS = (1, 2, 3, 5, 8)  # in windows
PROBES = 64
TOLERANCE = 0.03  # of the teacher's error variance


class Average(NamedTuple):
    """A tag's column, and the lags in nanoseconds at which its first and last window peak."""

    column: int
    first: int
    last: int

    def name(self, tags: list[str]) -> str:
        tag, first, last = tags[self.column], describe_duration(self.first), describe_duration(self.last)
        if self.first == self.last:
            return f"{tag}[{first} ago]" if self.first else tag
        return f"{tag}[{first} to {last} ago]" if self.first else f"{tag}[last {last}]"


def projection(averages: list[Average], lags: Floats, tags: int) -> Floats:
    """The matrix that takes flattened windows to the averages, (windows * tags, averages). `lags` are nanoseconds."""
    matrix = np.zeros((len(lags) - 1, tags, len(averages)))
    areas = window_areas(lags)
    for index, (column, first, last) in enumerate(averages):
        start, end = (int(np.abs(lags[:-1] - lag).argmin()) for lag in (first, last))
        matrix[start : end + 1, column, index] = areas[start : end + 1] / areas[start : end + 1].sum()
    return matrix.reshape(-1, len(averages))


def choose_averages(
    teacher: Posterior, lag_features: Tensor, lags: Floats, *, most: int, error: float
) -> list[Average]:
    """The few averages that best span the teacher's local slopes over `lag_features`, by forward selection.

    Args:
        error: The teacher's error variance; selection stops when what is left is small beside it.
    """
    count = len(lags) - 1
    spans = [(start, start + width - 1) for width in SPAN_WIDTHS for start in range(count - width + 1)]
    tags = teacher.member.tags
    choices = [Average(tag, int(lags[start]), int(lags[end])) for tag in tags for start, end in spans]
    weights = teacher.member.as_tensor(projection([own._replace(column=0) for own in choices[: len(spans)]], lags, 1))
    flat = lag_features[:, :, tags].mT.flatten(1)
    flat = flat - flat.mean(0)
    # Each window's covariance with each choice. A step then takes the chosen one out of the others, by Cholesky.
    spread = ((flat.mT @ flat / len(flat)).view(-1, count) @ weights).view(len(tags), count, -1)
    slopes = teacher.slopes(lag_features[:: max(len(lag_features) // PROBES, 1)])[:, :, tags].mT.flatten(1)
    own_blocks = spread.view(len(tags), count, len(tags), -1).diagonal(dim1=0, dim2=2)
    variances, pulls = (own_blocks * weights.unsqueeze(2)).sum(0).mT.flatten(), slopes @ spread.flatten(0, 1)
    chosen, taken = list[Average](), variances.new_empty(0, len(choices))
    while len(chosen) < most:
        gains = pulls.square().mean(0) / (variances + 1e-6)
        best = int(gains.argmax())
        if chosen and gains[best] < TOLERANCE * error:
            break
        chosen.append(choices[best])
        size = (variances[best].clamp_min(0) + 1e-12).sqrt()
        new = (weights[:, best % len(spans)] @ spread[best // len(spans)] - taken[:, best] @ taken) / size
        variances, pulls = variances - new.square(), pulls - torch.outer(pulls[:, best] / size, new)
        taken = torch.cat([taken, new.unsqueeze(0)])
    return sorted(chosen)
