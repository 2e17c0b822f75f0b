"""The report of `mts modes`."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from mts_torch.automaton.description import equations
from mts_torch.changepoints.wavelets import switch_kinds, wavelet_transform
from mts_torch.report.figures import (
    COLOURS,
    GREY,
    LINE_POINTS,
    Figure,
    figure,
    line,
    numbers,
    places,
    thinned,
    thinning,
    wrapped,
)
from mts_torch.report.modes_tables import ModeStudy
from mts_torch.report.page import MOST_ROWS, render_page
from mts_torch.report.trends import trend

PALETTE = (*COLOURS, "#17a2b8", "#d16ba5", "#8a9a1b", "#34495e", "#e6b400", "#6c9bd2")
MOST_TRENDS = 6
SCALOGRAM_COLUMNS = 1000
SCALOGRAM_ROWS = 100_000  # longer records are averaged down to this first


def render(study: ModeStudy) -> str:
    shown = study.telling[:MOST_TRENDS]
    shown[MOST_TRENDS - 2 :] = [tag for tag in study.inputs if tag not in shown[: MOST_TRENDS - 2]][:2] or shown[
        MOST_TRENDS - 2 :
    ]
    return render_page(
        "modes.html",
        study.table.notes,
        summary=study.summary(),
        modes=study.mode_table(MOST_TRENDS),
        trends={study.table.label(tag): mode_trend(study, tag) for tag in shown},
        main_tag=shown[0],
        scalogram=scalogram(study, shown[0]),
        diagram=diagram(study) if study.transitions else None,
        transitions=study.transition_table(),
        laws=[(colour(mode), own) for mode, own in enumerate(equations(study.model, study.watched + study.inputs))],
        segments=_segments(study, shown),
    )


def colour(mode: int) -> str:
    return PALETTE[mode % len(PALETTE)]


def mode_trend(study: ModeStudy, tag: str) -> Figure:
    """The tag over time, with one line for each mode."""
    peaks = thinned(study.table.frame[tag], LINE_POINTS)
    kept = np.union1d(peaks, study.starts[:: -(-len(study.starts) // LINE_POINTS)])  # so that short visits show
    values, modes, traces = study.table.frame[tag].iloc[kept], study.modes[kept], []
    for mode in range(len(study.levels)):
        drawn = (modes == mode) | np.append(False, modes[:-1] == mode)  # on to the next visit's first point
        needed = drawn | np.append(False, drawn[:-1])  # and one gap after it
        traces.append(line(values.where(drawn)[needed], f"Mode {mode}", colour(mode), len(kept)))
    traces[0] |= thinning("All modes", len(kept), len(study.modes))
    return trend(traces, study.table.units[tag], 220, study.table.frame.index)


def scalogram(study: ModeStudy, tag: str) -> Figure:
    """The size of the wavelet details over time and scale; each column shows the largest of its rows."""
    values = study.table.frame[tag]
    stride = -(-len(values) // SCALOGRAM_ROWS)
    means = values.groupby(np.arange(len(values)) // stride).mean().to_numpy()
    scales = np.geomspace(1, max(len(means) / 40, 2), 24)
    sizes = wavelet_transform(means, scales).abs() / torch.from_numpy(np.sqrt(scales)).unsqueeze(1)
    width = -(-len(means) // SCALOGRAM_COLUMNS)
    peaks = torch.nn.functional.max_pool1d(sizes, width, ceil_mode=True).numpy()
    heatmap = {
        "type": "heatmap",
        "x": places(values.index[:: stride * width]),
        "y": numbers(scales * stride),
        "z": (100 * peaks / (peaks.max() or 1)).round().astype(int).tolist(),
        "colorscale": [[0, "#ffffff"], [1, "#12355f"]],
        "showscale": False,
        "hoverinfo": "x+y",
        **thinning("Scalogram", peaks.shape[1], len(values), "each the largest of its stretch"),
    }
    plot = trend([heatmap], "Time scale (rows)", 260, values.index)
    plot["layout"]["yaxis"]["type"] = "log"
    tick = {"type": "line", "yref": "paper", "y0": 0, "y1": 0.06, "line": {"color": COLOURS[3], "width": 1.5}}
    cuts = places(values.index[study.starts[1:]]) if len(study.starts) <= MOST_ROWS else []
    plot["layout"]["shapes"] = [{**tick, "x0": cut, "x1": cut} for cut in cuts]
    return plot


def diagram(study: ModeStudy) -> Figure:
    """Modes on a circle, and an arrow for each kind of switch, whose hover gives its condition."""
    count = len(study.levels)
    nodes = np.exp(1j * (np.pi - 2 * np.pi * np.arange(count) / count)) * (count > 1)
    ranked = sorted(study.transitions, key=lambda each: -each.seen)
    traces: list[dict[str, Any]] = []
    for each in ranked:
        path = _arc(nodes[each.source], nodes[each.target])
        stroke = {"color": colour(each.source), "width": 1 + 2.5 * each.seen / ranked[0].seen}
        text = wrapped(f"{each.seen:,}x {study.guard(each)}")
        sizes = [0] * (len(path) - 1) + [14]
        head = {"symbol": "arrow", "angleref": "previous", "size": sizes, "color": stroke["color"], "opacity": 1}
        traces.append(
            {
                **_points(path),
                "mode": "lines+markers",
                "line": stroke,
                "marker": head,
                "text": text,
                "hoverinfo": "text",
            }
        )
    marker = {"size": 46, "color": [colour(mode) for mode in range(count)], "opacity": 1}
    labels = {"text": list(map(str, range(count))), "textfont": {"color": "#fff", "size": 18}, "hoverinfo": "skip"}
    traces.append({**_points(nodes), "mode": "markers+text", "marker": marker, **labels})
    axes = {"xaxis": {"visible": False}, "yaxis": {"visible": False, "scaleanchor": "x"}}
    return figure(traces, "", "", 200 if count <= 2 else 340, showlegend=False, font={"color": GREY}, **axes)


def _arc(start: complex, end: complex) -> np.ndarray:
    """Points of a curve that bends to the left, so that the two directions part, and stops short of the nodes."""
    along = np.linspace(0, 1, 60)
    if start == end:
        outward = start / abs(start) if start else 1j
        path = start + 0.3 * outward * (1 - np.exp(2j * np.pi * along))
    else:
        path = start + (end - start) * (along + 0.6j * along * (1 - along))
    return path[np.minimum(abs(path - start), abs(path - end)) > 0.15]


def _points(path: np.ndarray) -> dict[str, Any]:
    return {"x": numbers(1.7 * path.real), "y": numbers(path.imag)}


def _segments(study: ModeStudy, shown: list[str]) -> pd.DataFrame:
    """The table of segments with the tags on show, and whether the first ones begin with a jump or a kink."""
    segments = study.segments()
    table = segments.iloc[:, :4].set_axis(["From", "To", "Rows", "Mode"], axis=1)
    cuts = study.starts[1 : MOST_ROWS + 1]
    end = study.starts[MOST_ROWS + 1] if len(study.starts) > MOST_ROWS + 1 else None
    watched = study.table.frame[[tag for tag in shown if tag in study.outputs]].iloc[:end]
    table["Begins with"] = pd.Series(["", *(switch_kinds(watched.to_numpy(), cuts) if len(cuts) else [])])
    return pd.concat([table, segments[shown].rename(columns=study.table.label)], axis=1)
