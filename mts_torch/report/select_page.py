"""The table and the report of `mts select`."""

import numpy as np
import pandas as pd
import torch

from mts_torch.numerics.spacing import spaced
from mts_torch.records.table import Table
from mts_torch.report.columns import with_columns
from mts_torch.report.figures import BLUE, GREY, ORANGE, RED, Figure, Trace, bands, dots, figure, line, numbers, places
from mts_torch.report.page import render_page
from mts_torch.selection.balancing import grid_classes
from mts_torch.selection.selector import Selection
from mts_torch.selection.steadiness import LIMIT

MOST_TRENDS = 6
CLOUD_POINTS = 3000
STEADY = "rgba(46,139,87,0.14)"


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
    shapes = bands(starts, ends, STEADY)

    def over_time(traces: list[Trace], unit: str) -> Figure:
        return figure(traces, "", unit, 220, shapes=shapes, xaxis={"range": places(index[[0, -1]]), "automargin": True})

    def trend(tag: str) -> Figure:
        values = table.frame[tag]
        traces = [line(values, "all rows", GREY, 2000), dots(values.iloc[kept], "kept", BLUE, 2000)]
        return over_time(traces, table.units[tag])

    factor = pd.Series(selection.factor.cpu().numpy(), index)
    limit = pd.Series(LIMIT, index[[0, -1]])
    periods = pd.DataFrame({"From": starts, "To": ends, "Rows": edges[1::2] - edges[::2]})
    return render_page(
        "select.html",
        table.notes,
        summary=summary(selection),
        selection=selection,
        trends={table.label(tag): trend(tag) for tag in _most_moving(table, selection)},
        factor=over_time([line(factor, "factor", ORANGE), line(limit, "limit", RED)], ""),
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
    for name, rows, colour in ("all rows", scores, "#c4c8cf"), ("kept", scores[selection.indices], BLUE):
        shown = rows[spaced(len(rows), CLOUD_POINTS, rows.device)].cpu()
        x, y = numbers(shown[:, 0]), numbers(shown[:, -1])
        traces.append({"x": x, "y": y, "name": name, "mode": "markers", "marker": {"color": colour, "size": 4}})
    return figure(traces, "first principal component", "second", 360)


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
        for name, own, colour in (("all rows", before, GREY), ("selected", after, BLUE), ("weighted", weighted, ORANGE))
    ]
    return figure(traces, "operating region, busiest first", "% of rows", 360)


def _ranges(table: Table, selection: Selection) -> pd.DataFrame:
    before, after = table.frame[table.sensors], pd.DataFrame(selection.rows.cpu().numpy(), columns=table.sensors)
    columns = {"Lowest": before.min(), "Lowest kept": after.min(), "Highest kept": after.max(), "Highest": before.max()}
    return pd.DataFrame(columns).rename(index=table.label).rename_axis("Tag").reset_index()
