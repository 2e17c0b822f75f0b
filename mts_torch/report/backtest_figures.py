"""The plots of a backtest's report."""

import numpy as np
import pandas as pd

from mts_torch.fuzzy.rules import RuleBase
from mts_torch.records.clock import describe_duration
from mts_torch.report.figures import (
    BAND,
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    RED,
    Figure,
    Trace,
    bands,
    figure,
    numbers,
    places,
    thinned,
)
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.explanation import InputEffect

TREND_POINTS = 20_000


def trend(result: Backtest, label: str) -> Figure:
    """The estimate and its interval, with the lab results and the masked periods."""
    shown, labs = result.estimates.iloc[thinned(result.estimates["estimate"], TREND_POINTS)], result.comparison
    times, believed, wild = places(shown.index), labs[~labs["held_back"]], labs[labs["held_back"]]
    edge = {"x": times, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "legendgroup": "interval"}
    dots = {"mode": "markers", "marker": {"color": ORANGE, "size": 5}}
    traces: list[Trace] = [
        {**edge, "y": numbers(shown["lower"]), "showlegend": False},
        {**edge, "y": numbers(shown["upper"]), "fill": "tonexty", "fillcolor": BAND, "name": "90% interval"},
        {
            "x": times,
            "y": numbers(shown["estimate"]),
            "name": "Estimate",
            "mode": "lines",
            "line": {"color": BLUE, "width": 1.2},
        },
        {**dots, "x": places(believed.index), "y": numbers(believed["lab"]), "name": "Lab result"},
    ]
    if len(wild):  # hidden at first, since one typing error would flatten the whole trend
        marker = {"color": RED, "symbol": "x", "size": 7}
        traces.append(
            {
                **dots,
                "x": places(wild.index),
                "y": numbers(wild["lab"]),
                "name": "Held back",
                "marker": marker,
                "visible": "legendonly",
            }
        )
    return figure(traces, "", label, 380, shapes=bands(result.masked["start"], result.masked["end"]))


def scatter(comparison: pd.DataFrame, label: str) -> Figure:
    """Estimates against the lab results that came later."""
    rows = comparison[~comparison["held_back"]]
    lab, ends = numbers(rows["lab"]), numbers(rows["lab"].agg(["min", "max"]).fillna(0))
    dots = {"x": lab, "mode": "markers"}
    traces: list[Trace] = [
        {"x": ends, "y": ends, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False},
        {
            **dots,
            "y": numbers(rows["linear"]),
            "name": "Linear model",
            "marker": {"color": GREY, "size": 4, "opacity": 0.45},
        },
        {
            **dots,
            "y": numbers(rows["estimate"]),
            "name": "Soft sensor",
            "marker": {"color": BLUE, "size": 5, "opacity": 0.8},
        },
    ]
    return figure(traces, f"Lab result: {label}", "Estimate", 360)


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
            "x": places(rows.index),
            "y": numbers(rows[column] - rows["lab"]),
            "name": name,
            "mode": "markers",
            "marker": {"color": colour, "size": 5, "opacity": 0.9 if column == "estimate" else 0.4},
        }
        for column, name, colour in lines
    ]
    return figure(traces, "", "Estimate minus lab result", 360)


def lag_profile(effect: InputEffect) -> Figure:
    """The part of an input's gain that comes through each lag window."""
    lags = [describe_duration(lag) if lag else "now" for lag in effect.lags]
    colours = [BLUE if part >= 0 else ORANGE for part in effect.response]
    plot = figure(
        [{"type": "bar", "x": lags, "y": numbers(effect.response), "marker": {"color": colours}}], "", "", 190
    )
    plot["layout"]["xaxis"] |= {"type": "category", "tickangle": -45, "tickfont": {"size": 10}}
    return plot


def memberships(rules: RuleBase, column: int) -> Figure:
    """Each rule's membership over the training range of one input."""
    x = np.linspace(*rules.ranges[column], 60)
    traces = [
        {
            "x": numbers(x),
            "y": numbers(np.exp(-0.5 * ((x - rule.centres[column]) / rule.widths[column]) ** 2)),
            "name": f"Rule {number + 1}",
            "mode": "lines",
            "line": {"color": COLOURS[number % len(COLOURS)], "width": 1.5},
        }
        for number, rule in enumerate(rules.rules)
    ]
    plot = figure(traces, "", "", 160, showlegend=False)
    plot["layout"]["yaxis"]["range"] = [0, 1.05]
    return plot
