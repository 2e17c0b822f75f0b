"""Why a sensor's estimate has moved since an earlier one was issued."""

from sqlalchemy import select

from mts_torch.errors import InputError
from mts_torch.service.page.present import Json, number
from mts_torch.service.page.trend import MILLISECOND, read
from mts_torch.service.trail import tables
from mts_torch.service.view import Monitor

NAMED_CAUSES, TRIES = 7, 3


def move(monitor: Monitor, target: str, start: int) -> Json:
    """From the estimate that stood at `start`, in milliseconds, or else the first after it, to the latest."""
    table, moment = tables.estimates.c, (start + 1) * MILLISECOND
    issued = select(table.time, table.estimate).where(table.target == target, table.estimate.is_not(None)).limit(1)
    rows = read(monitor.trail, issued.where(table.time < moment).order_by(table.time.desc()))
    rows = rows or read(monitor.trail, issued.order_by(table.time))
    for _ in range(TRIES):  # a cycle in between would put its own move into the lab's correction
        latest = monitor.view.sensors[target].output
        if not rows or number(latest.estimate) is None:
            raise InputError("There is no estimate yet.")
        parts = monitor.explain(target, rows[0].time, latest.estimate - rows[0].estimate)
        if monitor.view.sensors[target].output.time == latest.time:
            break
    causes = sorted(parts.items(), key=lambda own: -abs(own[1]))
    if len(others := causes[NAMED_CAUSES:]) > 1:
        causes[NAMED_CAUSES:] = [(f"{len(others)} others", sum(part for _, part in others))]
    return {
        "start": rows[0].time // MILLISECOND,
        "before": rows[0].estimate,
        "after": number(latest.estimate),
        "causes": [{"cause": cause, "part": number(part)} for cause, part in causes],
    }
