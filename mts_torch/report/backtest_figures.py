"""The smaller plots of a backtest's report."""

import numpy as np
import pandas as pd

from mts_torch.fuzzy.rules import RuleBase
from mts_torch.records.clock import describe_duration, to_index
from mts_torch.records.names import with_unit
from mts_torch.report.backtest_marks import LAB_POINTS, USUAL, marked, rule, scored_points, spec_lines
from mts_torch.report.backtest_trend import time_span
from mts_torch.report.figures import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Figure,
    Trace,
    figure,
    line,
    numbers,
    places,
    thinned,
    thinning,
)
from mts_torch.report.trends import trend
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.backtest import Backtest
from mts_torch.sensor.backtest.explanation import InputEffect


def scatter(result: Backtest, unit: str) -> Figure:
    """Estimates against the lab results that came later. A result that is far off stands at the edge."""
    points, judged = scored_points(result), result.judged
    lab = _at_the_edge(points["lab"], points["far"])
    ends, rows = numbers(lab.agg(["min", "max"])), judged.iloc[thinned(judged["linear"] - judged["lab"], LAB_POINTS)]
    remark = thinning("Linear model", len(rows), len(judged))
    rows, grey = rows[rows["lab"].between(*ends)], {"color": GREY, "size": 4, "opacity": 0.35}
    traces: list[Trace] = [
        {"x": ends, "y": ends, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False},
        {
            "x": numbers(rows["lab"]),
            "y": numbers(rows["linear"]),
            "mode": "markers",
            "marker": grey,
            "name": "Linear model",
            **remark,
        },
        *_marked(points.assign(x=numbers(lab), y=points["estimate"]), "Soft sensor"),
    ]
    shapes = spec_lines(result, "x") + spec_lines(result, "y")
    return figure(traces, with_unit("Lab result", unit), with_unit("Estimate", unit), 340, shapes=shapes)


def bias(result: Backtest, unit: str) -> Figure:
    """The sensor's error at each lab result, and its running mean beside the linear model's."""
    points, judged = scored_points(result), result.judged
    errors = _at_the_edge(points["estimate"] - points["lab"], points["far"])
    means = _running(judged[["estimate", "linear"]].sub(judged["lab"], axis=0), running_count(judged))
    traces = [
        *_marked(points.assign(x=places(points.index), y=errors), "Each result"),
        line(means["linear"], "Linear model's bias", GREY, LAB_POINTS),
        _bold(line(means["estimate"], "Soft sensor's bias", BLUE, LAB_POINTS)),
    ]
    return trend(traces, with_unit("Estimate minus lab", unit), 340, time_span(result))


def coverage(result: Backtest) -> Figure:
    """The running share of lab results inside the interval."""
    rows = result.comparison
    held = rows["lab"].between(rows["lower"], rows["upper"]).astype(float)
    running = _bold(line(_running(held, 2 * running_count(rows)), "Coverage", BLUE, LAB_POINTS))
    plot = trend([running], "Coverage", 200, time_span(result), shapes=[rule("y", 0.9, GREY)])
    plot["layout"]["yaxis"] |= {"tickformat": ".0%", "range": [0, 1.03]}
    return plot


def lag_profile(effect: InputEffect) -> Figure:
    """The part of an input's gain that comes through each lag window."""
    return _signed_bars(
        [describe_duration(lag) if lag else "now" for lag in effect.lags], effect.response, "Gain by lag"
    )


def gain_history(effect: InputEffect, zone: str | None) -> Figure:
    """An input's gain as learnt from each period alone."""
    ends = to_index(np.array(list(effect.period_gains), np.int64), zone)
    form = "%Y-%m-%d" if ends.normalize().is_unique else "%m-%d %H:%M"
    return _signed_bars(ends.strftime(form).tolist(), np.array(list(effect.period_gains.values())), "Gain by period")


def running_count(results: pd.DataFrame) -> int:
    """How many results a running mean takes."""
    return min(max(len(results) // 15, 7), 100)


def memberships(rules: RuleBase, column: int) -> Figure:
    """Each rule's membership over the training range of one input."""
    x = np.linspace(*rules.ranges[column], 60)
    traces = [
        {
            "x": numbers(x),
            "y": numbers(np.exp(-0.5 * ((x - own.centres[column]) / own.widths[column]) ** 2)),
            "name": f"Rule {number + 1}",
            "mode": "lines",
            "line": {"color": COLOURS[number % len(COLOURS)], "width": 1.5},
        }
        for number, own in enumerate(rules.rules)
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


def _marked(points: pd.DataFrame, usual_name: str) -> list[Trace]:
    """The points as in the trend, whose legend serves for these too, and a frame round those that are far off."""
    points = points.assign(error=points["estimate"] - points["lab"])
    traces = [
        {**own, "name": usual_name} if kind == USUAL else {**own, "showlegend": False}
        for kind, own in marked(points, "error").items()
    ]
    if len(edge := points[points["far"]].head(LAB_POINTS)):
        marker = {"symbol": "square-open", "size": 20, "color": GREY}
        where = {"x": edge["x"].tolist(), "y": numbers(edge["y"]), "mode": "markers", "marker": marker}
        traces.append({**where, "name": "Off the scale", "hoverinfo": "skip"})
    return traces


def _at_the_edge(values: pd.Series, far: pd.Series) -> pd.Series:
    """Those that are far off, drawn in to just beyond the others."""
    low, high = values[~far].min(), values[~far].max()
    return values.clip(low - (high - low) / 4, high + (high - low) / 4)
