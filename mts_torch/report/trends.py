"""Plots over time, which behave alike in every report: one hover for all traces, and periods that always show."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mts_torch.report.figures import Figure, Trace, figure, places

MOST_PERIODS = 500  # about one for every two pixels of a wide screen
MARGIN = {"l": 64, "r": 8, "t": 8, "b": 8}  # wide enough for most axes, so that stacked trends line up
SHADING_AXIS = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}


def trend(traces: list[Trace], y_title: str, height: int, span: pd.Index | None = None, **layout: Any) -> Figure:
    """Traces against time or row numbers.

    A page's trends that have a `span` show it from its first to its last, and zoom together. The others are close-ups.
    """
    plot = figure(traces, "", y_title, height, hovermode="x unified", hoverdistance=10, margin=dict(MARGIN), **layout)
    plot["layout"]["yaxis9"] = SHADING_AXIS
    if span is not None:
        plot["layout"]["xaxis"]["range"], plot["layout"]["meta"] = places(span[[0, -1]]), "linked"
    return plot


def shading(starts: ArrayLike, ends: ArrayLike, name: str, colour: str) -> list[Trace]:
    """A trace that shades periods on a trend, or none without any. Each is outlined, so that the shortest shows."""
    periods, remark = joined(pd.DataFrame({"start": pd.Index(starts), "end": pd.Index(ends)}), name)
    if periods.empty:
        return []
    x = [place for start, end in period_ends(periods) for place in (start, start, end, end, end)]
    look = {"mode": "lines", "fill": "toself", "fillcolor": colour, "line": {"color": colour, "width": 1.5}}
    where = {"x": x, "y": [-1, 2, 2, -1, None] * len(periods), "yaxis": "y9"}
    return [{**where, **look, **remark, "name": name, "opacity": 0.2, "hoverinfo": "skip"}]


def joined(periods: pd.DataFrame, name: str) -> tuple[pd.DataFrame, Trace]:
    """At most MOST_PERIODS that cover all, by closing the shortest gaps, and a remark for their trace that says so."""
    if len(periods) <= MOST_PERIODS:
        return periods, {}
    periods = periods.sort_values("start", kind="stable")
    ends = periods["end"].cummax()
    gaps = (periods["start"] - ends.shift()).iloc[1:].to_numpy()
    first = np.sort(np.append(gaps.argsort()[1 - MOST_PERIODS :] + 1, 0))
    remark = f"{name}: {len(periods):,} periods, with the nearest joined to make {MOST_PERIODS}"
    return periods.iloc[first].assign(end=ends.iloc[np.append(first[1:], len(periods)) - 1].array), {"meta": remark}


def period_ends(periods: pd.DataFrame) -> list[tuple[Any, Any]]:
    return list(zip(places(pd.Index(periods["start"])), places(pd.Index(periods["end"])), strict=True))
