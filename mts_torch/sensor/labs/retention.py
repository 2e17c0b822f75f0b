"""Which results are kept when there are too many: the latest, and a thinning of the whole history before them.

The latest alone would span few of the plant's conditions. If they come densely, they would also tune the members to
follow the previous result, instead of the sensors.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mts_torch.sensor.arrivals import Floats, Rows, Times
from mts_torch.sensor.labs.outliers import coarse

LATEST_SHARE = 0.3  # are never thinned: the weights, the interval and the status rest on them
COMPARED, NEIGHBOUR = 500, 10  # a row is compared with so many, and its distance is that of the tenth nearest
LASTING = 5  # results in a row that must share a rare condition
MOST_RARITY = 8.0  # or the results of an instrument fault could fill the store
GOLDEN_RATIO = (1 + 5**0.5) / 2


def retained(sampled: Times, count: int, lag_features: Floats | None = None) -> Rows:
    """The places of `count` results, whose gaps in time grow with the root of their age. The oldest stays.

    Args:
        sampled: In order of arrival, which the places keep.
        lag_features: With them, and if most results must go, those from rare conditions are kept more closely.
    """
    if (excess := len(sampled) - count) <= 0:
        return np.arange(len(sampled))
    older = len(sampled) - int(LATEST_SHARE * count)
    kept, age = np.argsort(sampled[:older], kind="stable"), np.sqrt(sampled.max() - sampled)
    # Uneven weights keep a regular rhythm from being thinned to one hour of the day.
    weights = 1 + (sampled // 10**9 * GOLDEN_RATIO) % 1
    if lag_features is not None and excess > count:  # otherwise enough of every condition stays
        weights *= _rarity(lag_features.reshape(len(sampled), -1))
    while excess:
        losses = (age[kept[:-2]] - age[kept[2:]]) * weights[kept[1:-1]]
        going = _least_apart(losses, min(excess, (len(losses) + 1) // 2))
        kept, excess = np.delete(kept, going + 1), excess - len(going)
    return np.concatenate([np.sort(kept), np.arange(older, len(sampled))])


def _least_apart(losses: Floats, count: int) -> Rows:
    """The places of those among the `count` least losses that are less than both their neighbours."""
    ranks = np.full(len(losses) + 2, count)
    ranks[np.argsort(losses, kind="stable")[:count] + 1] = np.arange(count)
    return np.flatnonzero(ranks[1:-1] < np.minimum(ranks[:-2], ranks[2:]))


def _rarity(rows: Floats) -> Floats:
    """Each row's squared distance from its near neighbours, over the usual one. One odd row is no condition."""
    others = rows[:: -(-len(rows) // COMPARED)]
    distances = np.vecdot(rows, rows)[:, None] + np.vecdot(others, others) - 2 * rows @ others.T
    rank = min(NEIGHBOUR, len(others) - 1)
    near = coarse(np.maximum(np.partition(distances, rank)[:, rank], 1e-6))
    near = sliding_window_view(np.pad(near, LASTING // 2, "edge"), LASTING).min(1)
    return (near / np.median(near)).clip(1 / MOST_RARITY, MOST_RARITY)
