"""The main plot of a backtest's report: the estimate over time, every lab result, and the status below them."""

import numpy as np
import pandas as pd

from mts_torch.report.backtest_marks import lab_points, marked, spec_lines
from mts_torch.report.figures import (
    BAND,
    BLUE,
    GREY,
    RED,
    Figure,
    Trace,
    bands,
    figure,
    numbers,
    places,
    plain,
    thinned,
)
from mts_torch.sensor.backtest import Backtest

TREND_POINTS, MOST_PERIODS = 12_000, 500
STATUS_COLOURS = {"good": "#8fc7a3", "uncertain": "#e8a020", "bad": RED}
ESTIMATE_HOVER = (
    "%{x}<br>Estimate %{y:.6g} (%{customdata[0]:.6g} to %{customdata[1]:.6g})<br>Status: %{customdata[2]}"
    "<br>Latest lab sample: %{customdata[3]}<extra></extra>"
)


def trend(result: Backtest, label: str) -> Figure:
    """Results that would flatten the trend get a panel of their own above it, so none is hidden."""
    points = lab_points(result)
    points, far = points.assign(x=places(points.index), y=points["lab"]), points["far"]
    near, above = marked(points[~far], "lab"), marked(points[far], "lab")
    traces = [
        *_estimates(result.estimates, points["lab"]),
        *({**own, "legendgroup": kind} for kind, own in near.items()),
        *({**own, "legendgroup": kind, "yaxis": "y3", "showlegend": kind not in near} for kind, own in above.items()),
        *_statuses(result.periods),
    ]
    masked = bands(result.masked["start"], result.masked["end"])  # outlined, so that the shortest shows
    shapes = [{**band, "line": {"color": band["fillcolor"], "width": 2}} for band in masked]
    plot = figure(traces, "", label, 520 if far.any() else 440, shapes=shapes + spec_lines(result, "y"), meta="time")
    layout = plot["layout"]
    layout["xaxis"] |= {"anchor": "y2", "range": time_range(result)}
    layout["yaxis"] |= {"domain": [0.17, 0.8 if far.any() else 1]}
    strip = {"tickvals": [0, 1, 2], "ticktext": list(STATUS_COLOURS), "tickfont": {"size": 10}, "range": [-0.6, 2.6]}
    layout["yaxis2"] = {**strip, "domain": [0, 0.14], "fixedrange": True, "automargin": True, "zeroline": False}
    if far.any():
        title = {"text": "Far off", "font": {"size": 11}}
        layout["yaxis3"] = {"domain": [0.85, 1], "title": title, "automargin": True, "nticks": 3, "zeroline": False}
        divide = {"xref": "paper", "yref": "paper", "x0": 0, "x1": 1, "y0": 0.825, "y1": 0.825}
        layout["shapes"].append({"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}, **divide})
    layout["legend"] |= {"traceorder": "normal", "yref": "container", "y": 0}  # clear of the tool bar
    layout["margin"]["t"] = 26
    return plot


def time_range(result: Backtest) -> list[str]:
    """That of every plot over time, with room for the markers at its ends."""
    start, end = result.periods["start"].iloc[0], result.periods["end"].iloc[-1]
    end = max([end, *result.comparison.index[-1:]])
    return places(pd.DatetimeIndex([start - (end - start) / 100, end + (end - start) / 100]))


def _estimates(estimates: pd.DataFrame, lab: pd.Series) -> list[Trace]:
    shown = estimates.iloc[thinned(estimates["estimate"], TREND_POINTS)]
    times, lower, upper = places(shown.index), numbers(shown["lower"]), numbers(shown["upper"])
    latest = np.array([*(f"{value:.6g}" for value in lab), "none"])[lab.index.searchsorted(shown.index, "right") - 1]
    edge = {"x": times, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "legendgroup": "interval"}
    return [
        {**edge, "y": lower, "showlegend": False},
        {**edge, "y": upper, "fill": "tonexty", "fillcolor": BAND, "name": "90% interval"},
        {
            "x": times,
            "y": numbers(shown["estimate"]),
            "name": "Estimate",
            "mode": "lines",
            "line": {"color": BLUE, "width": 1.1},
            "customdata": list(zip(lower, upper, shown["status"], latest.tolist(), strict=True)),
            "hovertemplate": ESTIMATE_HOVER,
        },
    ]


def _statuses(periods: pd.DataFrame) -> list[Trace]:
    """A bar for each period, with a tick at both ends so that the shortest shows."""
    traces = []
    for level, (status, colour) in enumerate(STATUS_COLOURS.items()):
        if (own := _joined(periods[periods["status"] == status])).empty:
            continue
        starts, ends = (places(pd.DatetimeIndex(own[side])) for side in ("start", "end"))
        texts = [plain(f"{status}: {reason}" if reason else status) for reason in own["reason"]]
        traces.append(
            {
                "x": [time for start, end in zip(starts, ends, strict=True) for time in (start, end, end)],
                "y": [level, level, None] * len(own),
                "text": [part for text in texts for part in (text, text, "")],
                "yaxis": "y2",
                "mode": "lines+markers",
                "line": {"color": colour, "width": 8},
                "marker": {"symbol": "line-ns", "size": 6, "line": {"color": colour, "width": 1.5}},
                "name": status,
                "showlegend": False,
                "hovertemplate": "%{x}<br>%{text}<extra></extra>",
            }
        )
    return traces


def _joined(periods: pd.DataFrame) -> pd.DataFrame:
    """At most MOST_PERIODS, by closing the shortest gaps between them. Each keeps its first reason."""
    if len(periods) <= MOST_PERIODS:
        return periods
    gaps = (periods["start"] - periods["end"].shift()).iloc[1:].to_numpy()
    first = np.sort(np.append(gaps.argsort()[1 - MOST_PERIODS :] + 1, 0))
    return periods.iloc[first].assign(end=periods["end"].iloc[np.append(first[1:], len(periods)) - 1].array)
