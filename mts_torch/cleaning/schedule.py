"""Which empty cells of an export are gaps, and the even clocks on which to fill them.

A tag that is logged every other row has no gap in the rows between, and a row that only holds a lab result is no gap
in the tags. Times are int64 in any unit, and never decrease.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]
Mask = NDArray[np.bool_]

ADJACENT_SHARE = 0.05  # of a tag's samples that directly follow another, if it is logged in every row
SAME_RATE = 1.3
LONGEST_JUMP = 500  # periods; a longer break in the rows counts as this


class Schedule(NamedTuple):
    """Tags that are logged at one rate.

    Attributes:
        tags: Their columns.
        helpers: The columns of faster tags, which inform their fills.
        slots: Each row's step on their clock, or -1 for none.
        due: Their gaps, (rows, tags).
    """

    tags: list[int]
    helpers: list[int]
    slots: Places
    due: Mask


def schedules(times: Places, seen: Mask, every_row: bool = False) -> Iterator[Schedule]:
    """Sort tags by rate, the fastest first, given where they have values, (rows, tags)."""
    ranks = seen.any(1).cumsum()
    slow = {}
    for tag, column in enumerate(seen.T):
        steps = np.diff(ranks[column])
        if not every_row and len(steps) > 2 and (steps == 1).mean() < ADJACENT_SHARE:
            slow[tag] = _period(times[column])
    helpers = [tag for tag in range(seen.shape[1]) if tag not in slow]
    if helpers:
        rows = np.arange(len(times)) if every_row else _logged_rows(times, np.any(seen[:, helpers], axis=1))
        slots = np.full(len(times), -1)
        slots[rows] = _shortened(np.rint(np.diff(times[rows]) / _period(times[rows])).clip(1))
        yield Schedule(helpers, [], slots, ~seen[:, helpers] & (slots >= 0)[:, None])
    while slow:
        period = min(slow.values())
        periods = {tag: slow.pop(tag) for tag in list(slow) if slow[tag] <= SAME_RATE * period}
        due = np.stack([_missed(times, seen[:, tag], own) for tag, own in periods.items()], 1)
        steps = np.rint((times - times[seen[:, list(periods)].any(1)][0]) / period)
        yield Schedule(list(periods), helpers, _shortened(np.diff(steps)), due)
        helpers = [*helpers, *periods]


def _period(times: Places) -> float:
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0


def _shortened(steps: NDArray[np.float64]) -> Places:
    """Slots from the steps between rows, with breaks cut so that the clock is at most a few times the table."""
    longest = LONGEST_JUMP
    while longest > 2 and steps.clip(max=longest).sum() > 3 * len(steps) + 10 * LONGEST_JUMP:
        longest //= 2
    return np.concatenate([[0], steps.clip(max=longest).cumsum()]).astype(np.int64)


def _logged_rows(times: Places, has_value: Mask) -> Places:
    """The rows with a value, and the others unless they are squeezed between two beats of the clock."""
    own = np.flatnonzero(has_value)
    period = _period(times[own])
    return np.flatnonzero(has_value | (np.abs(times - times[own][_nearest(times[own], times)]) >= 0.75 * period))


def _missed(times: Places, seen: Mask, period: float) -> Mask:
    """The rows nearest to the times at which a tag with this period should have had a value."""
    own = times[seen]
    anchors = own[_nearest(own, times)]
    apart = (times - anchors) / period
    rows = np.flatnonzero(np.abs(apart) > 0.75)
    # Beats are counted from the nearest sample, and each goes to the row that is closest to it.
    beats = np.rint((anchors[rows] - own[0]) / period + np.rint(apart[rows]))
    off = np.abs(apart[rows] - np.rint(apart[rows]))
    order = np.lexsort((off, beats))
    best = order[np.unique(beats[order], return_index=True)[1]]
    due = np.zeros(len(times), bool)
    due[rows[best[off[best] < 0.4]]] = True
    return due


def _nearest(times: Places, others: Places) -> Places:
    """The place in `times` of the one nearest to each of `others`."""
    return (times[:-1] + np.diff(times) // 2).searchsorted(others)
