"""The report of `mts denoise`."""

import pandas as pd

from mts_torch.report.denoising import Denoising
from mts_torch.report.figures import BLUE, GREY, RED, Figure, dots, figure, line
from mts_torch.report.page import render_page

MOST_TRENDS, MOST_EPISODES = 12, 15
POINTS = 1200


def render(result: Denoising) -> str:
    cleaned, record = result.cleaned(), result.record()
    trends = [
        (result.table.label(tag), count, _before(result, tag, record), _trend([_measured(cleaned[tag])]))
        for tag, count in result.by_tag().head(MOST_TRENDS).items()
    ]
    return render_page(
        "denoise.html",
        result.table.notes,
        summary=result.summary(),
        scores=_scores(result.scores.dropna(subset="score")),
        episodes=result.episodes(MOST_EPISODES),
        regimes=result.regimes(),
        trends=trends,
        blamed_tags=len(result.by_tag()),
    )


def _scores(scores: pd.DataFrame) -> Figure:
    excess = scores["score"] / scores["limit"]
    limit = line(pd.Series(1.0, scores.index[[0, -1]]), "limit", GREY)
    plot = figure([line(excess, "rows"), limit, dots(excess[scores["odd"]], "odd", RED)], "", "score ÷ limit", 280)
    if (excess > 10).any():
        plot["layout"]["yaxis"]["type"] = "log"
    return plot


def _before(result: Denoising, tag: str, record: pd.DataFrame) -> Figure:
    return _trend([_measured(result.table.frame[tag]), dots(record["value"][record["tag"] == tag], "odd", RED, POINTS)])


def _measured(series: pd.Series) -> dict:
    return line(series.dropna(), "measured", BLUE, POINTS)


def _trend(traces: list[dict]) -> Figure:
    return figure(traces, "", "", 200, showlegend=False)
