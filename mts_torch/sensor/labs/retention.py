"""Which results are kept when there are too many: the latest, and a thinning of the whole history before them.

The latest alone would span few of the plant's conditions. If they come densely, they would also tune the members to
follow the previous result, instead of the sensors.
"""

import numpy as np

from mts_torch.sensor.arrivals import Floats, Rows, Times
from mts_torch.sensor.labs.outliers import coarse

LATEST = 60  # results that are never thinned: the status reads the lab's rhythm from them
COMPARED, NEIGHBOUR = 500, 10
MOST_RARITY = 8.0  # or the results of a sensor fault could fill the store
GOLDEN_RATIO = (1 + 5**0.5) / 2


def spread_over_history(sampled: Times, count: int, lag_features: Floats | None = None) -> Rows:
    """For a fit: `count` results that lie evenly in time, and more closely where `lag_features` show rare conditions.

    Results are given in order of arrival, and the answer is their places in that order.
    """
    rarity = 1.0 if lag_features is None or len(sampled) <= count else _rarity(lag_features.reshape(len(sampled), -1))
    return _thinned(sampled, count, (sampled.max() - sampled).astype(float), rarity)


def fading_with_age(sampled: Times, count: int) -> Rows:
    """The same for a running sensor, whose plant drifts: the gaps grow with the root of their age."""
    return _thinned(sampled, count, np.sqrt(sampled.max() - sampled), 1.0)


def _thinned(sampled: Times, count: int, age: Floats, worth: Floats | float) -> Rows:
    """A result goes first if the gap that it leaves in `age`, times its `worth`, is least. The oldest stays."""
    if (excess := len(sampled) - count) <= 0:
        return np.arange(len(sampled))
    older = len(sampled) - min(LATEST, count // 2)
    kept = np.argsort(sampled[:older], kind="stable")
    # Uneven weights keep a regular rhythm from being thinned to one hour of the day.
    weights = worth * (1 + (sampled // 10**9 * GOLDEN_RATIO) % 1)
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
    """Each row's squared distance from its near neighbours, over the usual one."""
    others = rows[:: -(-len(rows) // COMPARED)]
    distances = np.vecdot(rows, rows)[:, None] + np.vecdot(others, others) - 2 * rows @ others.T
    rank = min(NEIGHBOUR, len(others) - 1)
    near = coarse(np.maximum(np.partition(distances, rank)[:, rank], 1e-6))
    return (near / np.median(near)).clip(1 / MOST_RARITY, MOST_RARITY)
