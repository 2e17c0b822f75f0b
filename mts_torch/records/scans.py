"""Tags that are read one after another in each scan, each with a stamp of its own, put on the scans' common clock."""

import numpy as np

from mts_torch.records.arrays import Times

SAME_RATE = 1.3
FIRST_TAG_BONUS = 0.1  # of a period


def scan_times(clocks: list[Times]) -> list[Times]:
    """Each clock's times, moved to the start of their scans. Scans follow at the period of the fastest clocks."""
    usual = np.median([len(times) for times in clocks])
    steps = (np.diff(times) for times in clocks if len(times) >= usual)
    periods = np.array([np.median(own[own > 0]) for own in steps if own.any()] or [1])
    period = int(np.median(periods[periods <= SAME_RATE * periods.min()]))
    firsts = [times[0] if len(times) else np.iinfo(np.int64).max for times in clocks]
    earliest = int(np.argmin(firsts))
    origin = firsts[earliest]
    # A clock's phase is a mean on the circle, so that its jitter moves no value into a neighbouring scan.
    turns = [np.exp(2j * np.pi * ((times - origin) % period / period)).sum() for times in clocks]
    phases = np.angle(turns) / (2 * np.pi) % 1
    # A scan starts after the longest pause, or if the tags leave none, with the record's first stamp.
    order = phases.argsort(stable=True)
    pauses = np.diff(phases[order], prepend=phases[order[-1]] - 1) + FIRST_TAG_BONUS * (order == earliest)
    start = phases[order[pauses.argmax()]]
    delays = (phases - start) % 1
    return [
        origin + period * np.rint((times - origin) / period - (delay - delays[earliest])).astype(np.int64)
        for times, delay in zip(clocks, delays, strict=True)
    ]
