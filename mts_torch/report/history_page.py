"""The pages of `mts history`: a backtest's report for each running sensor, and an overview that leads to them."""

from typing import NamedTuple, Self

import pandas as pd

from mts_torch.report.backtest_page import page_context
from mts_torch.report.page import render_page
from mts_torch.sensor.backtest import Backtest

SINCE = "with an issued estimate"


class Overview(NamedTuple):
    """One target in figures.

    Attributes:
        first, last: The times of its estimates; None without any.
        scored, rmse: The results that the verdict rests on, and the error on them.
    """

    target: str
    page: str
    estimates: int
    first: pd.Timestamp | None
    last: pd.Timestamp | None
    results: int
    scored: int
    rmse: float | None
    verdict: str | None

    @classmethod
    def of(cls, target: str, page: str, estimates: pd.DataFrame, results: int, result: Backtest | None) -> Self:
        first, last = estimates["time"].iloc[[0, -1]].dt.as_unit("s") if len(estimates) else (None, None)
        judgement = None if result is None else result.judgement
        scores = (0, None, None) if judgement is None else (judgement.results, judgement.rmse, judgement.outcome)
        return cls(target, page, len(estimates), first, last, results, *scores)


def render_target(
    overview: Overview, result: Backtest | None, events: pd.DataFrame, versions: pd.DataFrame, zone: str, up: str | None
) -> str:
    """`up` is the page of the overview, if there is one."""
    versions = _latest_first(versions[["number", "time", "kind"]], "Version", "Time", "Kind")
    if result is None:
        return render_overview([overview._replace(page="")], events, zone)
    events = _latest_first(events[["time", "kind", "text"]], "Time", "Event", "Details")
    context = page_context(result, SINCE)
    return render_page("history.html", [], own=overview, events=events, versions=versions, zone=zone, up=up, **context)


def render_overview(overviews: list[Overview], events: pd.DataFrame, zone: str) -> str:
    events = _latest_first(events, "Time", "Target", "Event", "Details")
    return render_page("history_overview.html", [], overviews=overviews, events=events, zone=zone)


def _latest_first(table: pd.DataFrame, *titles: str) -> pd.DataFrame:
    return table.assign(time=table["time"].dt.as_unit("s")).iloc[::-1].set_axis(titles, axis=1)
