"""Choosing the number of ARX modes, by BIC and by the simulation error."""

import math
from collections.abc import Callable

import torch

from mts_torch.automaton.identify.em import ArxFits, SwitchingArx
from mts_torch.automaton.least_squares import moments, solve
from mts_torch.automaton.segments import Segments, segments_of

MOST_MODES = 6
PLAIN_GAIN = 0.15  # nats a row beyond BIC's penalty; a mode that gains less must also lower the simulation error
RUN_SHARE = 0.8  # to this share
TURN_ROWS, TURN_SHARE = 1.6, 0.03  # the mean segment, and the share of the record, of a mode that is only a switch
DISTINCT = 0.5  # mean squared difference of two modes' outputs, in noise variances


def search_mode_counts(
    em: SwitchingArx, mode_count: int | None, run_error: Callable[[ArxFits], float]
) -> list[ArxFits]:
    """Add modes while each pays for itself, looking one further in case two are needed at once.

    Returns the best fit, then those of two or more modes that it beat on the way, the fewest first.
    """
    rows, size, outputs = float(em.counted.sum()), em.x.shape[1], em.y.shape[1]

    def is_better(more: ArxFits, fewer: ArxFits) -> bool:
        count = more.posteriors.shape[2]
        gain = float(more.score - fewer.score) / rows / (count - fewer.posteriors.shape[2])
        penalty = 0.5 * math.log(rows) * (size * outputs + size / 2 + count) / rows
        if not (gain > penalty and _distinct(em, more) > DISTINCT):
            return False
        if gain > penalty + PLAIN_GAIN:
            return True
        # Measurement noise makes the first rows after a switch look like a mode of their own, but only one step ahead.
        return run_error(more) < RUN_SHARE * run_error(fewer)

    best = latest = em.best(torch.ones_like(em.counted))
    passed = []
    for count in range(2, (mode_count or MOST_MODES) + 1):
        latest = em.best(em.splits(latest))
        if mode_count or is_better(latest, best):
            best = latest
            passed.append(best)
        elif count > 3 or count > best.posteriors.shape[2] + 1:
            break
    # A poor split early on can take an extra mode to mend; without it, the rest may now do as well.
    while not mode_count and best.posteriors.shape[2] > 2:
        fewer = em.best(em.removals(best))
        if not _has_a_mode_of_switches(likeliest_segments(best)) and is_better(best, fewer):
            break
        best = fewer
    return [best, *(fit for fit in passed if not mode_count and fit.posteriors.shape[2] < best.posteriors.shape[2])]


def likeliest_segments(fit: ArxFits) -> Segments:
    return segments_of(fit.posteriors[:, 0].argmax(1))


def _has_a_mode_of_switches(segments: Segments) -> bool:
    """Whether some rare mode is only the row or two at which others turn."""
    rows, count = segments.labels.bincount(segments.lengths.double()), segments.labels.bincount()
    return bool(((rows <= TURN_ROWS * count) & (rows < TURN_SHARE * segments.rows)).any())


def _distinct(em: SwitchingArx, fit: ArxFits) -> float:
    """The least distance of one mode's model from another's, on its own rows. Noise alone makes no mode."""
    posteriors = fit.posteriors[:, 0] * em.counted[:, 0]
    weights, covariance = solve(moments(em.table[:, 1:], posteriors * fit.robust_weights[:, 0]), em.y.shape[1])
    variance = covariance.diagonal(dim1=1, dim2=2)
    outputs = em.x @ weights
    squares = ((outputs.unsqueeze(1) - outputs).square() / variance.unsqueeze(1).maximum(variance).unsqueeze(2)).sum(-1)
    distances = (squares * posteriors.T.unsqueeze(1)).sum(-1) / posteriors.sum(0).clamp_min(1e-9).unsqueeze(1)
    return float(distances.fill_diagonal_(math.inf).min())
