"""The shell of every report: one HTML file that needs no network, in which users' text stays text."""

from functools import partial
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from mts_torch.records.clock import describe_duration
from mts_torch.report.tables import rounded

MOST_ROWS = 200


def render_page(template: str, notes: list[str], **context: Any) -> str:
    """Fill a template that extends page.html. `notes` are the reader's decisions, which close the page.

    parts.html has the macros `plot(figure)`, `table(frame)` and `more(count)`. The filters are `rough`, `number`
    and `exact`; `percent` and `share`; `count`, `duration` (of nanoseconds) and `cell`.
    """
    environment = Environment(loader=PackageLoader("mts_torch.report"), autoescape=True, undefined=StrictUndefined)
    environment.globals["most_rows"] = MOST_ROWS
    environment.filters |= {
        "cell": cell,
        "cell_class": {"i": "number", "u": "number", "f": "number", "M": "time"}.get,
        "count": "{:,}".format,
        "duration": describe_duration,
        "exact": "{:.10g}".format,
        "number": partial(rounded, digits=4),
        "percent": "{:.0%}".format,
        "rough": rounded,
        "share": "{:.1%}".format,
    }
    return environment.get_template(template).render(notes=notes, plotly=get_plotlyjs(), **context)


def cell(value: Any) -> str:
    """A table's value as people read it."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, pd.Timedelta):
        return describe_duration(value.value)
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 or abs(value) >= 1e9 else f"{value:,.0f}"
    return f"{value:,}" if type(value) is int else str(value)
