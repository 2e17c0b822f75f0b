"""One sensor's past, from the audit trail, in an answer of bounded size. Times are in milliseconds, for JavaScript."""

import math
import time
from itertools import pairwise
from statistics import median_low
from typing import Any

import pandas as pd
from sqlalchemy import Row, Select, case, func, select

from mts_torch.sensor.labs.held_back import OUTLIER_REASON
from mts_torch.service.page.present import Json, number
from mts_torch.service.settings import SECOND
from mts_torch.service.trail import tables
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.store import Trail
from mts_torch.service.view import Monitor

MILLISECOND = SECOND // 1000
SPANS = [60, 300, 900, 3600, *(3600 * hours for hours in (8, 24, 7 * 24, 30 * 24, 90 * 24, 365 * 24))]  # seconds
FEWEST_CYCLES, USUAL_CYCLES, MOST_CYCLES = 24, 240, 700_000  # in a span
MOST_POINTS, MOST_RESULTS, LISTED_RESULTS, LISTED_EVENTS = 720, 1000, 8, 12
GAP_STEPS, FEWEST_STEPS = 2.5, 5
UNDOUBTED = {f"held back: {OUTLIER_REASON}": "learnt, after being held back", "repeat": "learnt before"}


def spans(period: int) -> list[int]:
    """Those on offer, in seconds."""
    return [span for span in SPANS if FEWEST_CYCLES <= span * SECOND / period <= MOST_CYCLES] or SPANS[-1:]


def trend(monitor: Monitor, target: str, span: int | None) -> Json:
    """The last `span` seconds. One that is not on offer is replaced by the usual one."""
    trail, period, end = monitor.trail, monitor.view.period, time.time_ns()
    offered = spans(period)
    if span not in offered:
        span = next((own for own in offered if own * SECOND >= USUAL_CYCLES * period), offered[-1])
    start, width = end - span * SECOND, span * SECOND // MOST_POINTS
    if width > period:
        width = math.ceil(width / period) * period
    points = _points(trail, target, start, end, width, period)
    oldest_drawn, oldest_listed = (_sampled(trail, target, back) for back in (MOST_RESULTS, 3 * LISTED_RESULTS))
    results = _results(monitor, target, min(max(start, oldest_drawn), oldest_listed))
    estimates = tables.estimates.c
    ((first,),) = read(trail, select(func.min(estimates.time)).where(estimates.target == target))
    shown = min(max(start, first or start), end - span * SECOND // 10)  # so that a young trail fills the plot
    return {
        "spans": offered,
        "span": span,
        "start": shown // MILLISECOND,
        "end": end // MILLISECOND,
        "width": width / SECOND,
        "refresh": min(max(width / SECOND, period / SECOND / 4, 2), 60),
        "moved_since": (end - span * SECOND // 8) // MILLISECOND,
        "points": points,
        "results": [own for own in results if own["sampled"] >= shown // MILLISECOND],
        "results_left_out": oldest_drawn > start,
        "latest_results": results[::-1][:LISTED_RESULTS],
        "events": _events(trail, target),
    }


def read(trail: Trail, query: Select[Any]) -> list[Row[Any]]:
    with trail.database.transaction() as connection:
        return list(connection.execute(query))


def _points(trail: Trail, target: str, start: int, end: int, width: int, period: int) -> list[Json]:
    """The estimates of each `width` as one point, with their mean, widest interval and worst status.

    The database does the thinning, since that leaves the interpreter to the cycle. A point holds `until` the next,
    unless there is a gap between them.
    """
    table = tables.estimates.c
    query = select(
        func.min(table.time).label("first"),
        func.max(table.time).label("last"),
        func.count().label("estimates"),
        func.avg(table.estimate).label("estimate"),
        func.min(table.lower).label("lower"),
        func.max(table.upper).label("upper"),
        *(func.max(case((table.status == own, table.reason))).label(own) for own in ("uncertain", "bad")),
    )
    query = query.where(table.target == target, table.time.between(start, end)).group_by(table.time // width)
    rows = sorted(read(trail, query), key=lambda row: row.first)
    steps = [after.first - before.last for before, after in pairwise(rows)]
    usual = max(period, median_low(steps) if len(steps) >= FEWEST_STEPS else 0)  # exports have their own rhythm
    holds = [step if step <= GAP_STEPS * usual else usual for step in steps] + [usual]
    return [
        {
            "first": row.first // MILLISECOND,
            "last": row.last // MILLISECOND,
            "until": (row.last + hold) // MILLISECOND,
            "count": row.estimates,
            "estimate": number(row.estimate),
            "lower": number(row.lower),
            "upper": number(row.upper),
            "status": "bad" if row.bad is not None else "uncertain" if row.uncertain is not None else "good",
            "reason": row.bad or row.uncertain or "",
        }
        for row, hold in zip(rows, holds, strict=False)
    ]


def _sampled(trail: Trail, target: str, back: int) -> int:
    """The sample time of the entry that is so many from the latest; 0 if there are fewer."""
    table = tables.results.c
    query = select(table.sampled).where(table.analysis == target).order_by(table.sampled.desc())
    return next((row.sampled for row in read(trail, query.offset(back - 1).limit(1))), 0)


def _results(monitor: Monitor, target: str, start: int) -> list[Json]:
    """Later results can change the sensor's mind about one, either way, so its present doubts count for most."""
    entered = monitor.trail.results(target, start)
    doubted = {(own.sampled, own.value): f"held back: {own.reason}" for own in monitor.held_back(target)}
    results = []
    for row in entered.itertuples():
        withdrawn = not pd.isna(row.withdrawn)
        fate = row.fate if withdrawn else doubted.get((row.sampled, row.value), UNDOUBTED.get(row.fate, row.fate))
        unused = fate.startswith(("held back", "refused", ROLLED_BACK))
        results.append(
            {
                "sampled": row.sampled // MILLISECOND,
                "value": number(row.value),
                "text": row.text,
                "expected": number(row.expected),
                "fate": fate,
                "kind": "withdrawn" if withdrawn else "held" if unused else "learnt",
            }
        )
    return results


def _events(trail: Trail, target: str) -> list[Json]:
    table = tables.events.c
    query = select(table.time, table.kind, table.text).where(table.target.in_([target, ""]))
    rows = read(trail, query.order_by(table.number.desc()).limit(LISTED_EVENTS))
    return [{"time": row.time // MILLISECOND, "kind": row.kind, "text": row.text} for row in rows]
