"""The report's plots, as Plotly JSON. Plotly reads tags in its text, so users' names are escaped for it."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from mts_torch.fuzzy.rules import RuleBase
from mts_torch.records.clock import describe_duration
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.explanation import InputEffect

Figure = dict[str, Any]
Trace = dict[str, Any]

TREND_POINTS = 20_000
BLUE, BAND, ORANGE, GREY, RED = "#1f5fa8", "rgba(31,95,168,0.18)", "#d9730d", "#7a7f87", "#c0392b"
RULE_COLOURS = ("#1f5fa8", "#d9730d", "#2e8b57", "#c0392b", "#8e5bb5", "#7a5c3d")


def trend(result: Backtest, label: str) -> Figure:
    """The estimate and its interval, with the lab results and the masked periods."""
    shown, labs = _thinned(result.estimates), result.comparison
    times, believed, wild = _times(shown.index), labs[~labs["held_back"]], labs[labs["held_back"]]
    edge = {"x": times, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "legendgroup": "interval"}
    dots = {"mode": "markers", "marker": {"color": ORANGE, "size": 5}}
    traces: list[Trace] = [
        {**edge, "y": _numbers(shown["lower"]), "showlegend": False},
        {**edge, "y": _numbers(shown["upper"]), "fill": "tonexty", "fillcolor": BAND, "name": "90% interval"},
        {
            "x": times,
            "y": _numbers(shown["estimate"]),
            "name": "Estimate",
            "mode": "lines",
            "line": {"color": BLUE, "width": 1.2},
        },
        {**dots, "x": _times(believed.index), "y": _numbers(believed["lab"]), "name": "Lab result"},
    ]
    if len(wild):  # hidden at first, since one typing error would flatten the whole trend
        marker = {"color": RED, "symbol": "x", "size": 7}
        traces.append(
            {
                **dots,
                "x": _times(wild.index),
                "y": _numbers(wild["lab"]),
                "name": "Held back",
                "marker": marker,
                "visible": "legendonly",
            }
        )
    box = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": "rgba(0,0,0,0.08)", "line": {"width": 0}}
    spans = zip(*(_times(pd.DatetimeIndex(result.masked[end][:200])) for end in ("start", "end")), strict=True)
    return _figure(traces, "", label, 380, shapes=[{**box, "x0": start, "x1": end} for start, end in spans])


def scatter(comparison: pd.DataFrame, label: str) -> Figure:
    """Estimates against the lab results that came later."""
    rows = comparison[~comparison["held_back"]]
    lab, ends = _numbers(rows["lab"]), _numbers(rows["lab"].agg(["min", "max"]).fillna(0))
    dots = {"x": lab, "mode": "markers"}
    traces: list[Trace] = [
        {"x": ends, "y": ends, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False},
        {
            **dots,
            "y": _numbers(rows["linear"]),
            "name": "Linear model",
            "marker": {"color": GREY, "size": 4, "opacity": 0.45},
        },
        {
            **dots,
            "y": _numbers(rows["estimate"]),
            "name": "Soft sensor",
            "marker": {"color": BLUE, "size": 5, "opacity": 0.8},
        },
    ]
    return _figure(traces, f"Lab result: {label}", "Estimate", 360)


def errors(comparison: pd.DataFrame) -> Figure:
    """Each estimator's error at each lab result."""
    rows = comparison[~comparison["held_back"]]
    lines = (
        ("last_lab", "Last lab value", ORANGE),
        ("linear", "Linear model", GREY),
        ("estimate", "Soft sensor", BLUE),
    )
    traces = [
        {
            "x": _times(rows.index),
            "y": _numbers(rows[column] - rows["lab"]),
            "name": name,
            "mode": "markers",
            "marker": {"color": colour, "size": 5, "opacity": 0.9 if column == "estimate" else 0.4},
        }
        for column, name, colour in lines
    ]
    return _figure(traces, "", "Estimate minus lab result", 360)


def lag_profile(effect: InputEffect) -> Figure:
    """The part of an input's gain that comes through each lag window."""
    lags = [describe_duration(lag) if lag else "now" for lag in effect.lags]
    colours = [BLUE if part >= 0 else ORANGE for part in effect.response]
    figure = _figure(
        [{"type": "bar", "x": lags, "y": _numbers(effect.response), "marker": {"color": colours}}], "", "", 190
    )
    figure["layout"]["xaxis"] |= {"type": "category", "tickangle": -45, "tickfont": {"size": 10}}
    return figure


def memberships(rules: RuleBase, column: int) -> Figure:
    """Each rule's membership over the training range of one input."""
    x = np.linspace(*rules.ranges[column], 60)
    traces = [
        {
            "x": _numbers(x),
            "y": _numbers(np.exp(-0.5 * ((x - rule.centres[column]) / rule.widths[column]) ** 2)),
            "name": f"Rule {number + 1}",
            "mode": "lines",
            "line": {"color": RULE_COLOURS[number % len(RULE_COLOURS)], "width": 1.5},
        }
        for number, rule in enumerate(rules.rules)
    ]
    figure = _figure(traces, "", "", 160, showlegend=False)
    figure["layout"]["yaxis"]["range"] = [0, 1.05]
    return figure


def _figure(traces: list[Trace], x_title: str, y_title: str, height: int, **layout: Any) -> Figure:
    def axis(title: str) -> dict[str, Any]:
        return {"title": {"text": escape(title, quote=False)}, "automargin": True, "gridcolor": "#eceef1"}

    legend = {"orientation": "h", "y": 1, "yanchor": "bottom"}
    frame = {"height": height, "margin": {"l": 8, "r": 8, "t": 8, "b": 8}, "legend": legend}
    return {"data": traces, "layout": {**frame, "xaxis": axis(x_title), "yaxis": axis(y_title), **layout}}


def _thinned(estimates: pd.DataFrame) -> pd.DataFrame:
    """At most TREND_POINTS rows: the lowest and highest estimate of each stretch, so that peaks survive."""
    if len(estimates) <= TREND_POINTS:
        return estimates
    size = -(-2 * len(estimates) // TREND_POINTS)
    values = np.pad(estimates["estimate"].to_numpy(), (0, -len(estimates) % size), "edge").reshape(-1, size)
    starts = size * np.arange(len(values))
    return estimates.iloc[np.union1d(starts + values.argmin(1), starts + values.argmax(1))]


def _times(index: pd.DatetimeIndex) -> list[str]:
    """Wall-clock times, since Plotly knows no zones."""
    return np.datetime_as_string(index.tz_localize(None).to_numpy(), "ms").tolist()


def _numbers(values: Any) -> list[float]:
    return [float(f"{value:.8g}") for value in np.asarray(values, float).tolist()]
