"""What the tests for held and for interpolated columns share.

Each verdict rests on the first few dozen results where it can, so that later rows do not change how earlier ones
are read.
"""

from collections.abc import Iterator

import numpy as np

from mts_torch.records.arrays import Floats, Rows, Times

ENOUGH = 60  # results to judge by
FEWEST = 6
SLOWER_THAN_SENSORS = 4 * 3600 * 10**9


def beginnings(times: Times, values: Floats) -> Iterator[tuple[Times, Floats]]:
    """Ever longer beginnings of a channel, as one value a time."""
    size = 256
    while True:
        rows = usable_rows(times[:size], values[:size])
        if len(rows) > 2:
            yield times[rows], values[rows]
        if size >= len(values):
            return
        size *= 4


def usable_rows(times: Times, values: Floats) -> Rows:
    rows = np.flatnonzero(~np.isnan(values))
    return rows[np.append(True, np.diff(times[rows]) > 0)] if len(rows) else rows


def is_noisy(values: Floats) -> bool:
    """A quick look that rules out most tags: held or interpolated values turn back only at results."""
    moves = np.diff(values[:256])
    return bool(len(moves) > 100 and np.count_nonzero(moves[1:] * moves[:-1] < 0) > 0.48 * len(moves))


def keep_to_a_clock(times: Times) -> bool:
    """Whether the first times keep to a clock as a logger's do and a lab's samples seldom do."""
    steps = np.diff(times[:ENOUGH])
    usual = float(np.median(steps)) if len(steps) else 0.0
    return bool(usual and np.mean(np.abs(steps - usual) <= 0.02 * usual) >= 0.6)


def last_of_each_time(times: Times, values: Floats) -> tuple[Times, Floats]:
    """The values that are there. Of several at one time, the last is from the latest export."""
    present = ~np.isnan(values)
    times, values = times[present], values[present]
    last = np.diff(times, append=times[-1:] + 1) > 0
    return times[last], values[last]


def run_starts(values: Floats) -> Rows:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
