"""The report of `mts impute`."""

import numpy as np
import pandas as pd

from mts_torch.report.figures import BLUE, ORANGE, Figure, dots, line
from mts_torch.report.imputation import GOOD, GUESS, Imputation
from mts_torch.report.page import render_page
from mts_torch.report.trends import trend

MOST_TRENDS, MOST_GAPS = 16, 15
POINTS, MARGIN_ROWS = 1200, 40
PALE = "rgba(217,115,13,0.45)"


def render(result: Imputation) -> str:
    tags = result.by_tag
    drawn = tags["tag"][tags["filled"] > 0].head(MOST_TRENDS)
    return render_page(
        "impute.html",
        result.table.notes,
        summary=result.summary(),
        rows=len(result.table.frame),
        good=GOOD,
        guess=GUESS,
        tags=tags.assign(tag=tags["tag"].map(result.table.label)),
        untouched=[tag for tag in result.table.frame if tag not in result.fills],
        gaps=result.longest_gaps(MOST_GAPS),
        trends=[(result.table.label(tag), _whole(result, tag), _longest_gap(result, tag)) for tag in drawn],
    )


def _whole(result: Imputation, tag: str) -> Figure:
    before, own = result.table.frame[tag], result.fills[tag]
    filled = pd.Series(own.values, before.index[own.rows])
    traces = [line(_on_own_clock(before, own.rows), "Measured", BLUE, POINTS), dots(filled, "Filled", ORANGE, POINTS)]
    return trend(traces, result.table.units[tag], 220, before.index, showlegend=False)


def _longest_gap(result: Imputation, tag: str) -> Figure:
    before, own = result.table.frame[tag], result.fills[tag]
    rows = own.rows[own.gaps == np.bincount(own.gaps).argmax()]
    margin = max(len(rows), MARGIN_ROWS)
    first, end = max(rows[0] - margin, 0), rows[-1] + margin + 1
    near = (own.rows >= first) & (own.rows < end)
    index = before.index[own.rows[near]]
    traces = [line(_on_own_clock(before.iloc[first:end], own.rows[near] - first), "Measured", BLUE, POINTS)]
    traces.append(dots(pd.Series(own.values[near], index), "Filled", ORANGE, POINTS // 2))
    for name, ends in zip(("Lower end", "Upper end"), own.interval(), strict=True):
        bound = dots(pd.Series(ends[near], index), name, PALE, POINTS // 2)
        traces.append(bound | {"marker": {"symbol": "line-ew", "size": 5, "line": {"color": PALE, "width": 1}}})
    return trend(traces, result.table.units[tag], 220, showlegend=False)


def _on_own_clock(series: pd.Series, gaps: np.ndarray) -> pd.Series:
    """Its samples and its gaps, so that a line is not broken by the rows of other clocks."""
    shown = series.notna().to_numpy(copy=True)
    shown[gaps] = True
    return series[shown]
