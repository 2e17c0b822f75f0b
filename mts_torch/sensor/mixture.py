"""Member weights and the interval's width, both from errors on lab results that had not yet been seen."""

import numpy as np

from mts_torch.sensor.feed import Floats
from mts_torch.sensor.screening import NORMAL_90

FORGETTING = 0.97
SHARPNESS = 5.0
LEAST_WEIGHT = 0.02  # lighter members are not evaluated

COVERAGE = 0.9
CONFORMAL_RESULTS = 100
CONFORMAL_STEP = 0.01


def recent_mean_squares(errors: Floats) -> Floats:
    """Each member's mean squared error, with older results fading; errors are (results, members)."""
    fading = FORGETTING ** np.arange(len(errors))[::-1]
    return fading @ errors**2 / fading.sum() + 1e-12


def member_weights(errors: Floats, mixed: list[bool]) -> Floats:
    """Weights that fall with a power of the recent error; the fewer the results, the more even they are."""
    squares = np.where(mixed, recent_mean_squares(errors), np.inf)
    weights = (squares.min() / squares) ** min(SHARPNESS, len(errors) / 4)
    weights = np.maximum(weights / weights.sum() - LEAST_WEIGHT, 0)
    return weights / weights.sum()


def interval_factor(scores: Floats, missed: Floats) -> float:
    """The half-width of the interval in model deviations, by adaptive conformal inference.

    The quantile of the latest scores rises with each miss beyond one in ten, and falls otherwise.
    """
    scores = np.sort(scores[~np.isnan(scores)][-CONFORMAL_RESULTS:])
    level = COVERAGE + CONFORMAL_STEP * np.nansum(missed[-2 * CONFORMAL_RESULTS :] - (1 - COVERAGE))
    rank = np.clip(level, 0.8, 0.98) * (len(scores) + 1)
    factor = float(np.interp(rank, np.arange(1, len(scores) + 1), scores)) if len(scores) else 0.0
    # A few scores can all be small by chance, so the model's own deviation counts as five.
    return (len(scores) * factor + 5 * NORMAL_90) / (len(scores) + 5)
