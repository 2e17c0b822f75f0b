"""Member weights and the interval's width, both from errors on lab results that had not yet been seen."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.labs.outliers import NORMAL_90, at_rank
from mts_torch.sensor.model.roles import Role

FORGETTING = 0.97
SHARPNESS = 5.0
LEAST_WEIGHT = 0.02  # lighter members are not evaluated
# With many results the members in other roles are slow, and a third of them adds no accuracy.
MANY_RESULTS, CHEAP_ROLES, COSTLY_MEMBERS = 250, (Role.LAB, Role.LINEAR, Role.FACTORS), 2

COVERAGE = 0.9
CONFORMAL_RESULTS = 100
HIGHEST_LEVEL = 0.95  # any higher, and the first results of a shift would widen the interval until it hid the rest
WIDENING_STEP, NARROWING_STEP = 0.03, 0.01  # misses come in bursts, and cost more than width


def recent_mean_squares(errors: Floats) -> Floats:
    """Each member's mean squared error, with older results fading; errors are (results, members)."""
    return _fading(len(errors)) @ errors**2 + 1e-12


@lru_cache(maxsize=64)
def _fading(count: int) -> Floats:
    fading = FORGETTING ** np.arange(count)[::-1]
    return fading / fading.sum()


def member_weights(errors: Floats, roles: list[Role], mixed: Collection[str]) -> Floats:
    """Weights that fall with a power of the recent error; the fewer the results, the more even they are.

    Args:
        roles: Of the columns of `errors`.
        mixed: Those that may have weight.
    """
    squares = np.where([role in mixed for role in roles], recent_mean_squares(errors), np.inf)
    weights = (squares.min() / squares) ** min(SHARPNESS, len(errors) / 4)
    weights = np.maximum(weights / weights.sum() - LEAST_WEIGHT, 0)
    if len(errors) >= MANY_RESULTS:
        costly = np.flatnonzero([role not in CHEAP_ROLES for role in roles])
        weights[costly[weights[costly].argsort(kind="stable")[:-COSTLY_MEMBERS]]] = 0
    return weights / weights.sum()


def interval_factor(scores: Floats, missed: Floats) -> float:
    """The half-width of the interval in model deviations, by adaptive conformal inference.

    The quantile of the latest scores rises with each miss beyond one in ten, and falls otherwise.
    """
    scores = np.sort(scores[~np.isnan(scores)][-CONFORMAL_RESULTS:])
    missed = missed[-2 * CONFORMAL_RESULTS :]
    excess = np.count_nonzero(missed == 1) - (1 - COVERAGE) * np.count_nonzero(missed >= 0)
    level = min(max(COVERAGE + (WIDENING_STEP if excess > 0 else NARROWING_STEP) * float(excess), 0.8), HIGHEST_LEVEL)
    factor = at_rank(scores, level * (len(scores) + 1) - 1) if len(scores) else 0.0
    # A few scores can all be small by chance, so the model's own deviation counts as five.
    return (len(scores) * factor + 5 * NORMAL_90) / (len(scores) + 5)
