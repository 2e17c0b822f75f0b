"""Telling a set point or a standby machine, which holds the level that it was put at, from a tag that has failed."""

import torch
from torch import Tensor

NOISE_TIMES, LEAST_MOVEMENT, MOST_MOVEMENT = 2.0, 0.1, 1 / 3  # the last two in healthy standard deviations
FOLLOWING = 0.5  # correlation with what the others imply; a biased tag still follows the plant
AGREEING_SPREADS = 3.0
FIRST_ROWS = 3


def put_at_level(readings: Tensor, deviations: Tensor, first: int, last: int, std: float, spread: float) -> bool:
    """Whether a tag was steady from row `first` to `last`, at levels that it stepped to or is in the habit of holding.

    A tag that sticks is steady too, but it stops where it was right, and it moved until then.

    Args:
        readings: The tag's whole record, with NaN for gaps.
        deviations: The readings less what the other tags imply.
        std, spread: Of its healthy readings and deviations.
    """
    read = ~(readings + deviations).isnan()
    start, end, count = int(read[:first].sum()), int(read[: last + 1].sum()), int(read.sum())
    readings, deviations, tenth = readings[read], deviations[read], max((end - start) // 10, 1)
    inner, lag = slice(start + tenth, end - tenth), max(min(tenth, count // 100), 1)  # without the steps at its ends
    values = readings[inner]
    noise, movement = (float(_changes(values, rows).abs().median()) for rows in (1, lag))
    moves = torch.stack([_changes(own, tenth) for own in (values, values - deviations[inner])])
    still = min(max(NOISE_TIMES * noise, LEAST_MOVEMENT * std), MOST_MOVEMENT * std)
    if moves.shape[1] < FIRST_ROWS or movement > still or moves[0].median().abs() > still:
        return False
    if torch.corrcoef(moves)[0, 1] > FOLLOWING:
        return False
    if _changes(readings[:start], lag).abs().median() <= NOISE_TIMES * movement:
        return True
    elsewhere = ((readings[:start] - values[:tenth].median()).abs() > 2 * NOISE_TIMES * movement).nonzero()[:, 0]
    arrival = int(elsewhere[-1]) + 1 if len(elsewhere) else 0
    return bool(deviations[arrival : arrival + FIRST_ROWS].abs().min() > AGREEING_SPREADS * spread)


def _changes(values: Tensor, rows: int) -> Tensor:
    return values[rows:] - values[:-rows]
