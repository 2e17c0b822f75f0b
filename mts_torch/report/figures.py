"""Parts of plots, as Plotly JSON. Plotly reads tags in its text, so users' names go through `plain`."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Figure = dict[str, Any]
Trace = dict[str, Any]

LINE_POINTS = 4_000
MOST_BANDS = 200
BLUE, BAND, ORANGE, GREY, RED = "#1f5fa8", "rgba(31,95,168,0.18)", "#d9730d", "#7a7f87", "#c0392b"
COLOURS = (BLUE, ORANGE, "#2e8b57", RED, "#8e5bb5", "#7a5c3d")


def figure(traces: list[Trace], x_title: str, y_title: str, height: int, **layout: Any) -> Figure:
    """Traces in the reports' common frame. The titles may be users' text."""

    def axis(title: str) -> dict[str, Any]:
        return {"title": {"text": plain(title)}, "automargin": True, "gridcolor": "#eceef1"}

    legend = {"orientation": "h", "y": 1, "yanchor": "bottom"}
    frame = {"height": height, "margin": {"l": 8, "r": 8, "t": 8, "b": 8}, "legend": legend}
    return {"data": traces, "layout": {**frame, "xaxis": axis(x_title), "yaxis": axis(y_title), **layout}}


def line(series: pd.Series, name: str, colour: str = BLUE, points: int = LINE_POINTS) -> Trace:
    """A series against its index, broken at gaps and thinned to `points`."""
    return {**_trace(series, name, points), "mode": "lines", "line": {"color": colour, "width": 1.1}}


def dots(series: pd.Series, name: str, colour: str = ORANGE, points: int = LINE_POINTS) -> Trace:
    """A series' values as markers against its index, thinned to `points`."""
    return {**_trace(series.dropna(), name, points), "mode": "markers", "marker": {"color": colour, "size": 4}}


def bands(starts: ArrayLike, ends: ArrayLike, colour: str = "rgba(0,0,0,0.08)") -> list[dict[str, Any]]:
    """Shapes that shade periods behind a trend: the longest MOST_BANDS of them."""
    first, last = pd.Index(starts), pd.Index(ends)
    if first.empty:
        return []
    shown = np.sort((last - first).argsort()[-MOST_BANDS:])
    box = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": colour, "line": {"width": 0}}
    spans = zip(places(first[shown]), places(last[shown]), strict=True)
    return [{**box, "layer": "below", "x0": start, "x1": end} for start, end in spans]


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


def _trace(series: pd.Series, name: str, points: int) -> Trace:
    shown = series.iloc[thinned(series, points)]
    return {"x": places(shown.index), "y": numbers(shown), "name": plain(name)}
