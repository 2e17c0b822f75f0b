"""The report of `mts denoise`."""

import pandas as pd

from mts_torch.report.denoising import Denoising
from mts_torch.report.figures import BLUE, GREY, RED, Figure, Trace, dots, line
from mts_torch.report.page import render_page
from mts_torch.report.trends import trend

MOST_TRENDS, MOST_EPISODES = 12, 15
POINTS = 1200


def render(result: Denoising) -> str:
    frame, cleaned, record = result.table.frame, result.cleaned(), result.record()

    def plot(tag: str, values: pd.Series, name: str, *marks: Trace) -> Figure:
        traces = [line(values.dropna(), name, BLUE, POINTS), *marks]
        return trend(traces, result.table.units[tag], 200, frame.index, showlegend=False)

    trends = [
        (
            result.table.label(tag),
            count,
            plot(tag, frame[tag], "As read", dots(record["value"][record["tag"] == tag], "Flagged", RED, POINTS)),
            plot(tag, cleaned[tag], "Cleaned"),
        )
        for tag, count in result.by_tag().head(MOST_TRENDS).items()
    ]
    return render_page(
        "denoise.html",
        result.table.notes,
        summary=result.summary(),
        scores=_scores(result.excess, result.scores["odd"]),
        episodes=result.episodes(MOST_EPISODES),
        regimes=result.regimes(),
        trends=trends,
        blamed_tags=len(result.by_tag()),
    )


def _scores(excess: pd.Series, odd: pd.Series) -> Figure:
    limit = line(pd.Series(1.0, excess.index[[0, -1]]), "Limit", GREY)
    traces = [line(excess.dropna(), "Score ÷ limit"), limit, dots(excess[odd], "Outlier", RED)]
    plot = trend(traces, "Score ÷ limit", 280, excess.index)
    if (excess > 10).any():
        plot["layout"]["yaxis"]["type"] = "log"
    return plot
