"""Parts of plots, as Plotly JSON. Plotly reads tags in its text, so users' names go through `plain`."""

import textwrap
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Figure = dict[str, Any]
Trace = dict[str, Any]

LINE_POINTS = 4_000
BLUE, BAND, ORANGE, GREY, RED = "#1f5fa8", "rgba(31,95,168,0.18)", "#d9730d", "#7a7f87", "#c0392b"
GREEN = "#2e8b57"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#8e5bb5", "#7a5c3d")


def figure(traces: list[Trace], x_title: str, y_title: str, height: int, **layout: Any) -> Figure:
    """Traces in the reports' common frame. The titles may be users' text."""

    def axis(title: str) -> dict[str, Any]:
        titled = {"title": {"text": wrapped(title)}} if title else {}
        return {**titled, "automargin": True, "exponentformat": "none", "gridcolor": "#eceef1"}

    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
    frame = {"height": height, "margin": {"l": 8, "r": 8, "t": 8, "b": 8}, "legend": legend}
    return {"data": traces, "layout": {**frame, "xaxis": axis(x_title), "yaxis": axis(y_title), **layout}}


def line(series: pd.Series, name: str, colour: str = BLUE, points: int = LINE_POINTS) -> Trace:
    """A series against its index, broken at gaps and thinned to `points`. A value between two gaps is a dot."""
    trace = {**_trace(series, name, points), "mode": "lines", "line": {"color": colour, "width": 1.1}}
    drawn = np.array([False, *(value is not None for value in trace["y"]), False])
    if (lone := drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]).any():
        marker = {"color": colour, "size": (4 * lone).tolist(), "opacity": 1, "line": {"width": 0}}
        trace |= {"mode": "lines+markers", "marker": marker}
    return trace


def dots(series: pd.Series, name: str, colour: str = ORANGE, points: int = LINE_POINTS) -> Trace:
    """A series' values as markers against its index, thinned to `points`."""
    return {**_trace(series.dropna(), name, points), "mode": "markers", "marker": {"color": colour, "size": 4}}


def thinned(values: ArrayLike, points: int) -> NDArray[np.intp]:
    """The positions of at most `points` values: the lowest and highest of each stretch, so that peaks survive."""
    values = np.asarray(values, float)
    if len(values) <= points:
        return np.arange(len(values))
    size = -(-2 * len(values) // points)
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts, gaps = size * np.arange(len(stretches)), np.isnan(stretches)
    lowest, highest = np.where(gaps, np.inf, stretches).argmin(1), np.where(gaps, -np.inf, stretches).argmax(1)
    return np.union1d(starts + lowest, starts + highest)


def thinning(name: str, drawn: int, whole: int, how: str = "including the peaks") -> Trace:
    """A remark for a trace that leaves points out, which the page prints under its plot."""
    return {"meta": f"{name}: {drawn:,} of {whole:,} points, {how}"} if drawn < whole else {}


def places(index: pd.Index) -> list[Any]:
    """Row numbers as they are, and times by the wall clock, since Plotly knows no zones."""
    if not isinstance(index, pd.DatetimeIndex):
        return index.tolist()
    return np.datetime_as_string(index.tz_localize(None).to_numpy(), "ms").tolist()


def numbers(values: Any) -> list[float | None]:
    """Values to eight digits; None, which JSON can hold, for those that are not finite."""
    return [float(f"{value:.8g}") if abs(value) < np.inf else None for value in np.asarray(values, float).tolist()]


def plain(text: str) -> str:
    return escape(text, quote=False)


def wrapped(text: str) -> str:
    """A hover or a title in lines that fit a phone, since Plotly wraps nothing."""
    return "<br>".join(map(plain, textwrap.wrap(text, 34)))


def _trace(series: pd.Series, name: str, points: int) -> Trace:
    shown = series.iloc[thinned(series, points)]
    return {
        "x": places(shown.index),
        "y": numbers(shown),
        "name": plain(name),
        **thinning(name, len(shown), len(series)),
    }
