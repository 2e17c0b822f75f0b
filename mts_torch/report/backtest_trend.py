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
    numbers,
    places,
    thinned,
    thinning,
    wrapped,
)
from mts_torch.report.trends import joined, period_ends, shading, trend
from mts_torch.sensor.backtest import Backtest

TREND_POINTS = 12_000
STRIP = {"good": "#8fc7a3", "uncertain": "#e8a020", "bad": RED, "masked": GREY}
ESTIMATE_HOVER = (
    "Estimate: %{y:.5g}<br>90% interval: %{customdata[0]:.5g} to %{customdata[1]:.5g}<br>Status: %{customdata[2]}"
    "<br>Latest lab result: %{customdata[3]}<extra></extra>"
)


def main_trend(result: Backtest, unit: str) -> Figure:
    """Results that would flatten the trend get a panel of their own above it, so none is hidden."""
    points = lab_points(result)
    points, far = points.assign(x=places(points.index), y=points["lab"]), points["far"]
    near, above = marked(points[~far], "lab"), marked(points[far], "lab")
    span = time_span(result)
    masked = result.masked.loc[[end > span[0] for end in result.masked["end"]]]
    traces = [
        *_estimates(result.estimates, points["lab"]),
        *({**own, "legendgroup": kind} for kind, own in near.items()),
        *({**own, "legendgroup": kind, "yaxis": "y3", "showlegend": kind not in near} for kind, own in above.items()),
        *shading(masked["start"], masked["end"], "Masked", GREY),
        *_strip({**dict(iter(result.periods.groupby("status", observed=True))), "masked": masked}),
    ]
    plot = trend(traces, unit, 560 if far.any() else 480, span, shapes=spec_lines(result, "y"))
    layout = plot["layout"]
    layout["xaxis"]["anchor"] = "y2"
    layout["yaxis"] |= {"domain": [0.19, 0.8 if far.any() else 1]}
    rows = len(STRIP) - masked.empty  # an empty row would say that none was masked, which a history does not know
    strip = {"tickvals": [0, 1, 2, 3], "ticktext": list(STRIP), "tickfont": {"size": 10}, "range": [-0.6, rows - 0.4]}
    layout["yaxis2"] = {**strip, "domain": [0, 0.16], "fixedrange": True, "automargin": True, "zeroline": False}
    if far.any():
        title = {"text": "Off scale", "font": {"size": 11}}
        layout["yaxis3"] = {"domain": [0.85, 1], "title": title, "automargin": True, "nticks": 3, "zeroline": False}
        divide = {"xref": "paper", "yref": "paper", "x0": 0, "x1": 1, "y0": 0.825, "y1": 0.825}
        layout["shapes"].append({"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}, **divide})
    layout["legend"] |= {"yref": "container", "y": 0}  # clear of the tool bar
    layout["margin"]["t"] = 26
    return plot


def time_span(result: Backtest) -> pd.Index:
    """That of every plot over time, with room for the markers at its ends."""
    start, end = result.periods["start"].iloc[0], result.periods["end"].iloc[-1]
    end = max([end, *result.comparison.index[-1:]])
    return pd.DatetimeIndex([start - (end - start) / 100, end + (end - start) / 100])


def _estimates(estimates: pd.DataFrame, lab: pd.Series) -> list[Trace]:
    shown = estimates.iloc[thinned(estimates["estimate"], TREND_POINTS)]
    times, lower, upper = places(shown.index), numbers(shown["lower"]), numbers(shown["upper"])
    latest = np.array([*(f"{value:.6g}" for value in lab), "none"])[lab.index.searchsorted(shown.index, "right") - 1]
    reasons = {reason: wrapped(reason) for reason in shown["reason"].dropna().unique() if reason}
    statuses = [
        f"{row.status}<br>{reasons[row.reason]}" if row.reason in reasons else row.status for row in shown.itertuples()
    ]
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
            "customdata": list(zip(lower, upper, statuses, latest.tolist(), strict=True)),
            "hovertemplate": ESTIMATE_HOVER,
            **thinning("Estimate", len(shown), len(estimates)),
        },
    ]


def _strip(periods: dict[str, pd.DataFrame]) -> list[Trace]:
    """A row for each kind of period. Its bars have a tick at both ends, so that the shortest shows."""
    traces = []
    for level, (name, colour) in enumerate(STRIP.items()):
        own, remark = joined(periods.get(name, pd.DataFrame()), name.capitalize())
        if own.empty:
            continue
        texts = [wrapped(f"{name}: {reason}" if reason else name) for reason in own["reason"]]
        traces.append(
            {
                "x": [time for start, end in period_ends(own) for time in (start, end, end)],
                "y": [level, level, None] * len(own),
                "text": [part for text in texts for part in (text, text, "")],
                "yaxis": "y2",
                "mode": "lines+markers",
                "line": {"color": colour, "width": 8},
                "marker": {"symbol": "line-ns", "size": 6, "line": {"color": colour, "width": 1.5}},
                "name": name,
                "showlegend": False,
                "hovertemplate": "%{text}<extra></extra>",
                **remark,
            }
        )
    return traces
