"""How the plots of a backtest's report mark each lab result and the specification."""

from typing import Any

import numpy as np
import pandas as pd

from mts_torch.report.figures import GREY, ORANGE, RED, Trace, numbers, thinned, thinning, wrapped
from mts_torch.sensor.backtest import Backtest, scores

LAB_POINTS = 1_000
ROOM = 1.0  # beyond the estimates and believed results, in their own span: a plot stretches so far
PURPLE, DARK = "#8e5bb5", "#1d2129"
MARKERS: dict[str, dict[str, Any]] = {
    "Lab result": {"color": ORANGE, "size": 4},
    "Outside interval": {"color": ORANGE, "size": 6, "line": {"color": DARK, "width": 1.2}},
    "Off-spec, caught": {"color": RED, "size": 6, "symbol": "diamond"},
    "Off-spec, missed": {"color": RED, "size": 13, "symbol": "circle-open-dot", "line": {"width": 2}},
    "Held back": {"color": PURPLE, "size": 7, "symbol": "x"},
    "Not scored": {"color": GREY, "size": 7, "symbol": "square-open", "line": {"width": 1.5}},
}
USUAL, OUTSIDE, CAUGHT, MISSED, HELD_BACK, NOT_SCORED = MARKERS
STOOD = (
    "Estimate then: %{customdata[2]:.5g}, %{customdata[5]}<br>"
    "90% interval: %{customdata[3]:.5g} to %{customdata[4]:.5g}"
)


def scored_points(result: Backtest) -> pd.DataFrame:
    """The comparison, with each result's `kind` among MARKERS, and whether it is `far` off."""
    rows, spec = result.comparison, result.sensor.spec
    miss, broken = scores.miss_kinds(rows, spec), scores.side(rows["lab"], spec) != 0
    applies = {MISSED: miss == scores.NO_ALARM, HELD_BACK: rows["held_back"], CAUGHT: broken, OUTSIDE: miss != ""}
    kinds = np.select(list(applies.values()), list(applies), USUAL)
    return rows.assign(kind=kinds, far=~rows["lab"].between(*_usual_range(result)))


def lab_points(result: Backtest) -> pd.DataFrame:
    """The same with the results that were not scored, as far as the estimates reach."""
    left_out = result.left_out[result.left_out.index <= result.periods["end"].iloc[-1]]
    far = ~left_out["value"].between(*_usual_range(result))
    others = left_out.rename(columns={"value": "lab"}).assign(kind=NOT_SCORED, held_back=False, far=far)
    return pd.concat([scored_points(result), others]).sort_index(kind="stable")


def marked(points: pd.DataFrame, by: str) -> dict[str, Trace]:
    """A trace of each kind of the points, at their `x` and `y`.

    Each is thinned on its own to the extremes of the column `by`, so that the rare kinds are all there.
    """
    traces = {}
    for kind, marker in MARKERS.items():
        own = points[points["held_back"] if kind == HELD_BACK else points["kind"] == kind]
        count = len(own)
        if len(own := own.iloc[thinned(own[by], LAB_POINTS)]):
            where = {"x": own["x"].tolist(), "y": numbers(own["y"]), "mode": "markers", "marker": marker}
            traces[kind] = {**where, "name": kind, **_hover(own, kind), **thinning(kind, len(own), count)}
    return traces


def spec_lines(result: Backtest, axis: str) -> list[dict[str, Any]]:
    """The specification limits that lie within the usual range."""
    low, high = _usual_range(result)
    return [rule(axis, limit, RED) for limit in result.sensor.spec or () if limit is not None and low <= limit <= high]


def rule(axis: str, value: float, colour: str) -> dict[str, Any]:
    """A dashed line across the plot, at a value of one axis."""
    other = "x" if axis == "y" else "y"
    ends = {f"{axis}0": value, f"{axis}1": value, f"{other}ref": "paper", f"{other}0": 0, f"{other}1": 1}
    return {"type": "line", "line": {"color": colour, "width": 1, "dash": "dash"}, **ends}


def _hover(points: pd.DataFrame, kind: str) -> Trace:
    """The result, and the estimate, interval and status that stood when it was sampled, or why it is not scored."""
    columns: list[Any] = [points.index.strftime("%Y-%m-%d %H:%M"), numbers(points["lab"])]
    if kind == NOT_SCORED:
        columns, details = [*columns, map(wrapped, points["reason"])], "%{customdata[2]}"
    else:
        columns += [*(numbers(points[name]) for name in ("estimate", "lower", "upper")), points["status"]]
        details = STOOD
    template = f"{kind}: %{{customdata[1]}}<br>Sampled %{{customdata[0]}}<br>{details}<extra></extra>"
    return {"customdata": list(zip(*columns, strict=True)), "hovertemplate": template}


def _usual_range(result: Backtest) -> tuple[float, float]:
    """What a plot of the target may span without flattening the estimates."""
    believed = result.comparison["lab"][~result.comparison["held_back"]]
    ends = pd.concat([result.estimates["estimate"].agg(["min", "max"]), believed, result.comparison["upper"]])
    low, high = float(ends.min()), float(ends.max())
    return low - ROOM * (high - low), high + ROOM * (high - low)
