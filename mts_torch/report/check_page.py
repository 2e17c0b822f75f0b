"""The report of `mts check`."""

import pandas as pd

from mts_torch.records.table import Table
from mts_torch.report.check_tables import fault_table, sensor_table, sentence, summary
from mts_torch.report.figures import BLUE, GREY, ORANGE, RED, Figure, line
from mts_torch.report.page import render_page
from mts_torch.report.trends import shading, trend
from mts_torch.validation.audit import Audit
from mts_torch.validation.faults import Fault

MOST_PLOTS, MOST_CARDS = 8, 24
CLEAR, DOUBTFUL = ("Fault", RED), ("Possible fault", ORANGE)
HEADINGS = {"sensor": "Tag", "size": "Error", "size_at_end": "Error at the end", "goes_on": "Still present"}


def render(table: Table, found: Audit) -> str:
    learnt = table.frame.index[found.reference.cpu().numpy()]
    doubts = [_doubt(table, fault) for fault in found.doubtful]
    flagged = found.verdict.faulty.sum(0).masked_fill(~found.checkable, -1)
    columns = flagged.argsort(descending=True, stable=True)[: min(int(found.checkable.sum()), MOST_CARDS)].tolist()
    return render_page(
        "check.html",
        table.notes,
        summary=summary(table, found),
        sentences=[sentence(table, fault) for fault in found.faults[:MOST_PLOTS]],
        faults=fault_table(table, found.faults).rename(columns=HEADINGS),
        fault_plots=[(sentence(table, own), _trend(table, found, own)) for own in _longest(found.faults, MOST_PLOTS)],
        doubtful=fault_table(table, found.doubtful).rename(columns=HEADINGS).assign(**{"Why in doubt": doubts}),
        doubtful_plots=[(sentence(table, own), _trend(table, found, own)) for own in _longest(found.doubtful, 3)],
        sensors=sensor_table(table, found),
        cards={table.label(table.sensors[column]): _deviation(table, found, column) for column in sorted(columns)},
        checked=int(found.checkable.sum()),
        learnt=learnt,
        shortest=found.shortest,
    )


def _doubt(table: Table, fault: Fault) -> str:
    return fault.doubt + ("" if fault.rival is None else f"; check {table.sensors[fault.rival]} too")


def _longest(faults: list[Fault], count: int) -> list[Fault]:
    return sorted(sorted(faults, key=lambda fault: fault.first - fault.last)[:count], key=lambda fault: fault.first)


def _trend(table: Table, found: Audit, fault: Fault) -> Figure:
    """The reading beside what the others imply, from half the fault's length before it to as long after."""
    tag, index, margin = table.sensors[fault.column], table.frame.index, (fault.last - fault.first) // 2 + 20
    rows = slice(max(fault.first - margin, 0), fault.last + margin)
    read, corrected = table.frame[tag].iloc[rows], found.corrected[rows, fault.column].cpu().numpy()
    implied = (read - found.verdict.deviation[rows, fault.column].cpu().numpy()).where(read == corrected, corrected)
    shade = shading(index[[fault.first]], index[[fault.last]], *(DOUBTFUL if fault.doubt else CLEAR))
    traces = [line(read, "As read", ORANGE, 2000), line(implied, "Predicted from other tags", BLUE, 2000)]
    return trend(traces + shade, table.units[tag], 260)


def _deviation(table: Table, found: Audit, column: int) -> Figure:
    index, shades = table.frame.index, []
    for faults, look in (found.faults, CLEAR), (found.doubtful, DOUBTFUL):
        own = [fault for fault in faults if fault.column == column]
        shades += shading(index[[fault.first for fault in own]], index[[fault.last for fault in own]], *look)
    deviation = pd.Series(found.verdict.deviation[:, column].cpu().numpy(), index)
    return trend([line(deviation, "Residual", GREY, 600), *shades], "", 160, index, showlegend=False)
