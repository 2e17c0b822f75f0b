"""The table and the report of `mts select`."""

import numpy as np
import pandas as pd
import torch

from mts_torch.numerics.spacing import spaced
from mts_torch.records.table import Table
from mts_torch.report.columns import with_columns
from mts_torch.report.figures import BLUE, GREEN, GREY, ORANGE, RED, Figure, dots, figure, line, numbers, thinning
from mts_torch.report.page import render_page
from mts_torch.report.trends import shading, trend
from mts_torch.selection.balancing import grid_classes
from mts_torch.selection.selector import Selection
from mts_torch.selection.steadiness import LIMIT

MOST_TRENDS = 6
CLOUD_POINTS = 3000


def selected_table(table: Table, selection: Selection) -> pd.DataFrame:
    """The selected rows with all their columns. A synthetic row has its first parent's time, and only the sensors."""
    frame, synthetic = table.frame.iloc[selection.indices.cpu().numpy()].copy(), selection.synthetic.cpu().numpy()
    frame.iloc[synthetic] = np.nan
    frame[table.sensors] = selection.rows.cpu().numpy()
    return with_columns(frame, weight=selection.weights.cpu().numpy(), synthetic=synthetic)


def summary(selection: Selection) -> str:
    rows, made = len(selection.steady), int(selection.synthetic.sum())
    kept = len(selection.rows) - made
    text = f"Kept {kept:,} of {rows:,} rows ({kept / rows:.1%})" + (f" and made {made:,} more." if made else ".")
    if selection.factor.isnan().all():
        return text
    return f"{text} The plant was steady in {selection.steady.double().mean():.0%} of the record."


def render(table: Table, selection: Selection) -> str:
    index, judged = table.frame.index, not selection.factor.isnan().all()
    kept = selection.indices[~selection.synthetic].cpu().numpy()
    edges = np.flatnonzero(np.diff(selection.steady.cpu().numpy() & judged, prepend=False, append=False))
    starts, ends = index[edges[::2]], index[edges[1::2] - 1]
    steady = shading(starts, ends, "Steady", GREEN)

    def tag_trend(tag: str) -> Figure:
        values = table.frame[tag]
        traces = [line(values, "As read", GREY, 2000), dots(values.iloc[kept], "Kept", BLUE, 2000), *steady]
        return trend(traces, table.units[tag], 220, index)

    factor = pd.Series(selection.factor.cpu().numpy(), index)
    limit = pd.Series(LIMIT, index[[0, -1]])
    periods = pd.DataFrame({"From": starts, "To": ends, "Rows": edges[1::2] - edges[::2]})
    return render_page(
        "select.html",
        table.notes,
        summary=summary(selection),
        selection=selection,
        trends={table.label(tag): tag_trend(tag) for tag in _most_moving(table, selection)},
        factor=trend([line(factor, "Factor", ORANGE), line(limit, "Limit", RED), *steady], "", 220, index),
        judged=judged,
        periods=periods.nlargest(10, "Rows").sort_index(),
        period_count=len(periods),
        cloud=_cloud(selection),
        shares=_shares(selection),
        ranges=_ranges(table, selection),
    )


def _most_moving(table: Table, selection: Selection) -> list[str]:
    """The tags that follow the principal components most closely, in the file's order."""
    rows = spaced(len(table.frame), CLOUD_POINTS, selection.scores.device)
    sample = table.frame.iloc[rows.cpu().numpy()][table.sensors].reset_index(drop=True)
    with np.errstate(all="ignore"):
        ties = sum(sample.corrwith(pd.Series(score)) ** 2 for score in selection.scores[rows].cpu().numpy().T)
    chosen = pd.Series(ties).dropna().nlargest(MOST_TRENDS).index
    return [tag for tag in table.sensors if tag in chosen]


def _cloud(selection: Selection) -> Figure:
    scores, traces = selection.scores, []
    for name, rows, colour in ("As read", scores, "#c4c8cf"), ("Kept", scores[selection.indices], BLUE):
        shown = rows[spaced(len(rows), CLOUD_POINTS, rows.device)].cpu()
        x, y = numbers(shown[:, 0]), numbers(shown[:, -1])
        look = {"name": name, "mode": "markers", "marker": {"color": colour, "size": 4}}
        traces.append({"x": x, "y": y, **look, **thinning(name, len(shown), len(rows), "evenly spaced")})
    return figure(traces, "First principal component", "Second principal component", 360)


def _shares(selection: Selection) -> Figure:
    """Each operating region's share of the rows, before and after."""
    classes = grid_classes(selection.scores, selection.scores[selection.indices])
    before, chosen = classes.bincount().double(), classes[selection.indices]
    after, weighted = (
        torch.zeros_like(before).index_add(0, chosen, w) for w in (selection.weights**0, selection.weights)
    )
    order = before.argsort(descending=True, stable=True)[: int((before > 0).sum())]
    regions = list(range(1, len(order) + 1))
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": regions,
            "y": numbers((100 * own[order] / own.sum()).cpu()),
            "marker": {"color": colour},
        }
        for name, own, colour in (("As read", before, GREY), ("Kept", after, BLUE), ("Weighted", weighted, ORANGE))
    ]
    return figure(traces, "Operating region, most common first", "% of rows", 360)


def _ranges(table: Table, selection: Selection) -> pd.DataFrame:
    before, after = table.frame[table.sensors], pd.DataFrame(selection.rows.cpu().numpy(), columns=table.sensors)
    columns = {"Lowest": before.min(), "Lowest kept": after.min(), "Highest kept": after.max(), "Highest": before.max()}
    return pd.DataFrame(columns).rename(index=table.label).rename_axis("Tag").reset_index()
