"""How long each status lasted. Rows need not be evenly spaced, so a share of them is not a share of the time."""

import numpy as np
import pandas as pd

from mts_torch.records.clock import to_index
from mts_torch.sensor.arrivals import Times
from mts_torch.sensor.config import FittedConfig

GAP_REASON = "no sensor rows"


def longest_hold(config: FittedConfig) -> int:
    """For how long an estimate stands if no row follows it: until the fastest tag is stale."""
    return min(config.statistics.stale.tolist(), default=config.interval)


def durations(times: Times, hold: int) -> Times:
    """How long each row's estimate stood. The last counts as long as the one before."""
    steps = np.diff(times)
    return np.minimum(np.append(steps, steps[-1] if len(steps) else hold), hold)[: len(times)]


def status_periods(estimates: pd.DataFrame, hold: int) -> pd.DataFrame:
    """start, end, status and reason of each stretch, without a break from the first estimate to the last.

    A gap in the rows is `bad` from `hold` after it begins, as a live sensor would be. One that is already bad, or in
    training, stays so.
    """
    times, states = estimates.index.asi8, estimates[["status", "reason"]].reset_index(drop=True)
    ends = times + durations(times, hold)
    gaps = np.flatnonzero(ends[:-1] < times[1:])
    gaps = gaps[~states["status"].iloc[gaps].isin(["bad", "training"]).to_numpy()]
    first = np.union1d(np.flatnonzero(states.ne(states.shift()).any(axis=1)), gaps + 1)
    empty = pd.DataFrame({"start": ends[gaps], "status": "bad", "reason": GAP_REASON})
    periods = pd.concat([states.iloc[first].assign(start=times[first]), empty]).sort_values("start", ignore_index=True)
    edges = to_index(np.append(periods.pop("start").to_numpy(np.int64), ends[-1:]), None)
    if estimates.index.tz is not None:
        edges = edges.tz_localize("UTC").tz_convert(estimates.index.tz)
    return periods.assign(start=edges[:-1], end=edges[1:])[["start", "end", "status", "reason"]]


def time_shares(periods: pd.DataFrame, by: str | list[str] = "status") -> pd.Series:
    """The share of the time by some of the periods' columns, the largest first."""
    seconds = (periods["end"] - periods["start"]).dt.total_seconds()
    return periods.assign(share=seconds / seconds.sum()).groupby(by)["share"].sum().sort_values(ascending=False)
