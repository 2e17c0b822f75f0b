"""Where the ordinary rows around each centre end."""

import math
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from mts_torch.numerics.quantiles import column_quantiles

LIMIT_SIGMAS = 3.0
LEAST_LIMIT = 9.0  # no row within three standard deviations is an outlier, even where most rows are equal
MOST_MEDIANS = 30.0  # a normal cloud's limit is at most 24 medians; more means that outliers were counted in it
UPPER_SHARE, UPPER_SIGMAS = 0.8, 0.8416  # the quantile that measures the scores' spread, and its normal deviate
TAG_SIGMAS = 5
TAG_FACTOR, LEAST_TAG_LIMIT = (TAG_SIGMAS / 1.96) ** 2, 20.0


class Regimes(NamedTuple):
    """Centres (regimes, columns), with the median and the limit of their rows' squared distances, and their shares."""

    centres: Tensor
    medians: Tensor
    limits: Tensor
    shares: Tensor


def limit_of(squares: Tensor) -> Tensor:
    """The squared distance that about one in a thousand of a normal cloud's rows passes, whatever the top fifth holds.

    Cube roots of sums of squares are nearly normal (Wilson & Hilferty 1931). Few rows place it less surely, so higher.
    """
    middle, upper = squares.pow(1 / 3).quantile(squares.new_tensor([0.5, UPPER_SHARE]))
    return (middle + (upper - middle) * LIMIT_SIGMAS * (1 + 1.5 / len(squares) ** 0.5) / UPPER_SIGMAS) ** 3


def describe(squares: Tensor, centres: Tensor, mean_rule: bool = False) -> Regimes:
    """Give each row to its nearest centre, by squares (centres, rows), and drop the centres that get none.

    Regimes share the largest one's limit, unless they are wider. The paper's `mean_rule` uses each mean distance.
    """
    least, nearest = squares.min(0)
    used, counts = nearest.unique(return_counts=True)
    groups = [least[nearest == place] for place in used]
    medians = torch.stack([group.median() for group in groups])
    if mean_rule:
        limits = torch.stack([group.sqrt().mean().square() for group in groups])
    else:
        limits = torch.stack([limit_of(group) for group in groups]).clamp_max(MOST_MEDIANS * medians)
        limits = limits.clamp_min(limits[counts.argmax()].clamp_min(LEAST_LIMIT))
    return Regimes(centres[used], medians, limits, counts.double() / len(least))


def shared_limits(medians: Tensor, limits: Tensor, by_tag: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Limits of squares and of contributions, raised so that so many groups of tags together flag what one did."""
    normal, middle = NormalDist(), medians.pow(1 / 3)
    stretch = -normal.inv_cdf(normal.cdf(-LIMIT_SIGMAS) / groups) / LIMIT_SIGMAS
    return middle.lerp(limits.pow(1 / 3), stretch) ** 3, by_tag * (1 + 2 * math.log(groups) / TAG_SIGMAS**2)


def tag_limits(contributions: Tensor, nearest: Tensor, regimes: Regimes) -> Tensor:
    """For each regime and tag, the contribution that makes a row an outlier by itself.

    Among many tags, a sum would hide it. It is five standard deviations for a normal tag, and more for one with
    heavy tails or in a wide regime.
    """
    overall = column_quantiles(contributions, [0.95])
    if len(regimes.centres) == 1:  # a lower quantile of the same rows would add nothing
        return (TAG_FACTOR * overall).clamp_min(LEAST_TAG_LIMIT)
    own = [column_quantiles(contributions[nearest == place], [0.9]) for place in range(len(regimes.centres))]
    return (TAG_FACTOR * torch.fmax(overall, torch.cat(own))).clamp_min(LEAST_TAG_LIMIT)
