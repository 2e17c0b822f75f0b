"""The plots of a backtest's report."""

from typing import Any

import numpy as np
import pandas as pd

from mts_torch.fuzzy.rules import RuleBase
from mts_torch.records.clock import describe_duration, to_index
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
    dots,
    figure,
    line,
    numbers,
    places,
    thinned,
)
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.backtest.explanation import InputEffect

TREND_POINTS, LAB_POINTS = 12_000, 2_000
PALE = "rgba(31,95,168,0.35)"
STATUS_COLOURS = ("#8fc7a3", "#f0b24a", RED)


def trend(result: Backtest, label: str) -> Figure:
    """The estimate and its interval, with the lab results, the specification and the masked periods."""
    shown, labs = result.estimates.iloc[thinned(result.estimates["estimate"], TREND_POINTS)], result.comparison
    times, wild = places(shown.index), labs["lab"][labs["held_back"]]
    edge = {"x": times, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "legendgroup": "interval"}
    traces: list[Trace] = [
        {**edge, "y": numbers(shown["lower"]), "showlegend": False},
        {**edge, "y": numbers(shown["upper"]), "fill": "tonexty", "fillcolor": BAND, "name": "90% interval"},
        line(shown["estimate"], "Estimate", BLUE, TREND_POINTS),
        dots(labs["lab"][~labs["held_back"]], "Lab result"),
    ]
    if len(wild):  # hidden at first, since one typing error would flatten the whole trend
        marker = {"color": RED, "symbol": "x", "size": 7}
        traces.append({**dots(wild, "Held back"), "marker": marker, "visible": "legendonly"})
    shapes = bands(result.masked["start"], result.masked["end"]) + _limits(result, "y")
    return figure(traces, "", label, 380, shapes=shapes)


def scatter(result: Backtest, label: str) -> Figure:
    """Estimates against the lab results that came later."""
    rows = result.judged.iloc[thinned(result.judged["estimate"] - result.judged["lab"], LAB_POINTS)]
    ends = numbers(rows["lab"].agg(["min", "max"]))
    traces: list[Trace] = [
        {"x": ends, "y": ends, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False}
    ]
    for column, name, marker in (
        ("linear", "Linear model", {"color": GREY, "size": 4, "opacity": 0.45}),
        ("estimate", "Soft sensor", {"color": BLUE, "size": 5, "opacity": 0.8}),
    ):
        points = {"x": numbers(rows["lab"]), "y": numbers(rows[column])}
        traces.append({**points, "mode": "markers", "name": name, "marker": marker})
    return figure(traces, f"Lab result: {label}", "Estimate", 340, shapes=_limits(result, "x") + _limits(result, "y"))


def bias(judged: pd.DataFrame) -> Figure:
    """The sensor's error at each lab result, and its running mean beside the linear model's."""
    errors, count = judged[["estimate", "linear"]].sub(judged["lab"], axis=0), running_count(judged)
    means = _running(errors, count)
    traces = [
        dots(errors["estimate"], "Each result", PALE, LAB_POINTS),
        line(means["linear"], "Linear model's bias", GREY, LAB_POINTS),
        _bold(line(means["estimate"], "Sensor's bias", BLUE, LAB_POINTS)),
    ]
    return figure(traces, "", "Estimate minus lab result", 340)


def coverage(comparison: pd.DataFrame) -> Figure:
    """The running share of lab results inside the interval."""
    held = comparison["lab"].between(comparison["lower"], comparison["upper"]).astype(float)
    running = _bold(line(_running(held, 2 * running_count(comparison)), "Inside", BLUE, LAB_POINTS))
    plot = figure([running], "", "Inside the interval", 220, shapes=[_rule("y", 0.9, GREY)])
    plot["layout"]["yaxis"] |= {"tickformat": ".0%", "range": [0, 1.03]}
    return plot


def lag_profile(effect: InputEffect) -> Figure:
    """The part of an input's gain that comes through each lag window."""
    return _signed_bars([describe_duration(lag) if lag else "now" for lag in effect.lags], effect.response, "By lag")


def gain_history(effect: InputEffect, zone: str | None) -> Figure:
    """An input's gain as learnt from each period alone."""
    ends = to_index(np.array(list(effect.period_gains), np.int64), zone)
    form = "%Y-%m-%d" if ends.normalize().is_unique else "%m-%d %H:%M"
    return _signed_bars(ends.strftime(form).tolist(), np.array(list(effect.period_gains.values())), "By period")


def running_count(results: pd.DataFrame) -> int:
    """How many results a running mean takes."""
    return min(max(len(results) // 15, 7), 100)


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


def _running(values: pd.Series | pd.DataFrame, count: int) -> pd.Series | pd.DataFrame:
    return values.rolling(count, min_periods=1, center=True).mean()


def _bold(trace: Trace) -> Trace:
    return {**trace, "line": {**trace["line"], "width": 2.2}}


def _signed_bars(names: list[str], values: Floats, title: str) -> Figure:
    colours = [BLUE if value >= 0 else ORANGE for value in values]
    bars = {"type": "bar", "x": list(range(len(names))), "y": numbers(values), "marker": {"color": colours}}
    plot = figure([bars], "", title, 170)
    plot["layout"]["xaxis"] |= {"tickvals": bars["x"], "ticktext": names, "tickangle": -45, "tickfont": {"size": 10}}
    plot["layout"]["yaxis"] |= {"tickfont": {"size": 10}, "title": {"text": title, "font": {"size": 11}}}
    return plot


def _limits(result: Backtest, axis: str) -> list[dict[str, Any]]:
    """The specification limits that are near enough to be drawn without flattening the plot."""
    low, high = result.estimates["estimate"].min(), result.estimates["estimate"].max()
    limits = [limit for limit in result.sensor.spec or () if limit is not None]
    return [_rule(axis, limit, RED) for limit in limits if 2 * low - high <= limit <= 2 * high - low]


def _rule(axis: str, value: float, colour: str) -> dict[str, Any]:
    """A dashed line across the plot, at a value of one axis."""
    other = "x" if axis == "y" else "y"
    ends = {f"{axis}0": value, f"{axis}1": value, f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    return {"type": "line", "line": {"color": colour, "width": 1, "dash": "dash"}, **ends}
