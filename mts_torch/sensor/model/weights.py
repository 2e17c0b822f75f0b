"""Member weights and the interval's width, both from errors on lab results that had not yet been seen."""

import math
from collections.abc import Collection

import numpy as np

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.labs.outliers import NORMAL_90, at_rank
from mts_torch.sensor.model.roles import Role

FORGETTING = 0.97
FADING = (1 - FORGETTING) * FORGETTING ** np.arange(1000)[::-1]  # the weight of each of the latest results
SHARPNESS = 5.0
LEAST_WEIGHT = 0.02  # lighter members are not evaluated
# With many results the members in other roles are slow, and a third of them adds no accuracy.
MANY_RESULTS, CHEAP_ROLES, COSTLY_MEMBERS = 250, (Role.LAB, Role.LINEAR, Role.FACTORS), 2

COVERAGE = 0.9
CONFORMAL_RESULTS = 100
HIGHEST_LEVEL = 0.95  # any higher, and the first results of a shift would widen the interval until it hid the rest
LOWEST_LEVEL, WIDENING_STEP = 0.8, 0.03


def recent_mean_squares(errors: Floats) -> Floats:
    """Each member's mean squared error, with older results fading; errors are (results, members)."""
    latest = errors[-len(FADING) :]
    return FADING[len(FADING) - len(latest) :] @ (latest * latest) / (1 - FORGETTING ** len(latest)) + 1e-12


def member_weights(errors: Floats, roles: list[Role], mixed: Collection[str]) -> Floats:
    """Weights that fall with a power of the recent error; the fewer the results, the more even they are.

    Args:
        roles: Of the columns of `errors`.
        mixed: Those that may have weight.
    """
    squares = zip(roles, recent_mean_squares(errors).tolist(), strict=True)
    own = [square if role in mixed else math.inf for role, square in squares]
    least, power = min(own), min(SHARPNESS, len(errors) / 4)
    odds = [(least / square) ** power for square in own]
    total = sum(odds)
    weights = [max(part / total - LEAST_WEIGHT, 0.0) for part in odds]
    if len(errors) >= MANY_RESULTS:
        costly = [place for place, role in enumerate(roles) if role not in CHEAP_ROLES]
        for place in sorted(costly, key=weights.__getitem__)[:-COSTLY_MEMBERS]:
            weights[place] = 0.0
    return np.divide(weights, sum(weights))


def interval_factor(scores: Floats, missed: Floats, narrowing_step: float = 0.0) -> float:
    """The half-width of the interval in model deviations, by adaptive conformal inference.

    The quantile of the latest scores rises with each miss beyond one in ten. Without a `narrowing_step` it never
    falls below the coverage asked for: misses come in bursts, so a calm spell says little about the next.
    """
    scores = np.sort(scores[~np.isnan(scores)][-CONFORMAL_RESULTS:])
    missed = missed[-2 * CONFORMAL_RESULTS :]
    excess = float(np.count_nonzero(missed == 1) - (1 - COVERAGE) * np.count_nonzero(missed >= 0))
    level = min(max(COVERAGE + (WIDENING_STEP if excess > 0 else narrowing_step) * excess, LOWEST_LEVEL), HIGHEST_LEVEL)
    factor = at_rank(scores, level * (len(scores) + 1) - 1) if len(scores) else 0.0
    # A few scores can all be small by chance, so the model's own deviation counts as five.
    return (len(scores) * factor + 5 * NORMAL_90) / (len(scores) + 5)
