"""Rows whose main inputs each lie within their known range, but together far from every stored lab result.

The members' variance does not show such a row: results on two edges of a square fit a sum of two effects as well as
an interaction, and the members then believe the simpler one. This decides the status, never a number.
"""

import numpy as np

from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.model.snapshot import MixtureSnapshot

MAIN_SHARE = 0.05  # of all tags' contributions
USUAL_QUANTILE, FAR = 0.9, 2.0  # a row is far at twice the distance within which most results have a neighbour
PROBED_RESULTS = 32  # nearly every row is near one of so many, which spares it the search of all


def new_combinations(mixture: MixtureSnapshot, values: Floats, spread: Floats) -> Flags | None:
    """The main inputs of each row that is far from every result that it knows, (rows, tags); None without such a row.

    Each input counts as far as it moves the estimate. A distance is far only if it is worth more than the inputs'
    whole effect, and more than the sensor's error.

    Args:
        values: The readings as the members get them, (rows, tags).
        spread: Each tag's at lab results, (tags,) or (rows, tags).
    """
    contributions = mixture.contributions
    whole = contributions.sum()
    main = np.flatnonzero(contributions > MAIN_SHARE * whole)
    if len(main) < 2 or mixture.config.composite:  # composites are narrower than the rows that went into them
        return None
    results, rows = mixture.labs.lag_features[:, 0], values[:, main]
    weights = contributions[main] / np.maximum(spread[..., main], 1e-6) ** 2
    shared = np.asarray(mixture.count).min()
    probed = results[: shared : shared // PROBED_RESULTS + 1, main]
    doubted = np.flatnonzero(_squares(rows, probed, weights).min(1, initial=np.inf) > whole)
    if not len(doubted):
        return None

    counts, least = (np.broadcast_to(own, len(rows)) for own in (mixture.count, np.maximum(mixture.mean_square, whole)))
    weights, new = np.broadcast_to(weights, rows.shape), np.zeros(values.shape, bool)
    for count in np.unique(counts[doubted][counts[doubted] > 1]):
        own, known = doubted[counts[doubted] == count], results[:count, main]
        # What lies beyond one tag's range is for the test of ranges to judge.
        squares = _squares(rows[own].clip(known.min(0), known.max(0)), known, weights[own]).min(1)
        if (far := squares > least[own]).any():
            neighbours = np.partition(_squares(known, known, weights[own[0]]), 1, axis=1)[:, 1]
            far &= squares > FAR**2 * np.quantile(neighbours, USUAL_QUANTILE)
            new[np.ix_(own[far], main)] = True
    return new if new.any() else None


def _squares(rows: Floats, results: Floats, weights: Floats) -> Floats:
    """Weighted squared distances, (rows, results). Each row may have its own weights."""
    weighted = weights * rows
    return (weighted * rows).sum(1, keepdims=True) - 2 * weighted @ results.T + weights @ (results * results).T
