"""What the trail deletes. Results and the list of versions are small, and stay for good."""

from sqlalchemy import Connection, delete, func, select

from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.tables import estimates, events, steps, versions


def prune(connection: Connection, settings: TrailSettings, now: int, span: int, targets: list[str]) -> None:
    """Delete at most `span` from the oldest end, so that a clock that jumps ahead costs little."""
    firsts = [select(func.min(estimates.c.time)).where(estimates.c.target == target) for target in targets]
    times = [connection.scalar(query) for query in [*firsts, select(func.min(events.c.time))]]
    oldest = min((time for time in times if time is not None), default=now)
    if oldest < now - settings.keep:
        cut = min(now - settings.keep, oldest + span)
        connection.execute(delete(estimates).where(estimates.c.target.in_(targets), estimates.c.time < cut))
        connection.execute(delete(events).where(events.c.time < cut))

    horizon = now - settings.keep_readings
    oldest = connection.scalar(select(func.min(steps.c.last_time)))
    if oldest is not None and oldest < horizon:
        # The + 0 makes the database go by the index of times, which leaves few rows to look at.
        past = (steps.c.last_time < min(horizon, oldest + span)) | steps.c.last_time.is_(None)
        connection.execute(delete(steps).where(past, steps.c.number + 0 <= _last_unneeded(connection, horizon)))


def _last_unneeded(connection: Connection, horizon: int) -> int:
    """The last step that no current version needs. The very last one stays, since the next is numbered from it.

    A sensor that has been silent since the horizon, while others have not, has left the site and needs none.
    """
    query = select(versions.c.target, versions.c.step).where(versions.c.kept).order_by(versions.c.number)
    current = {row.target: row.step for row in connection.execute(query)}
    lasts = {
        target: connection.scalar(select(func.max(estimates.c.time)).where(estimates.c.target == target))
        for target in current
    }
    newest = max((last for last in lasts.values() if last is not None), default=horizon)
    needed = [step for target, step in current.items() if not (lasts[target] or horizon) < horizon <= newest]
    return min([*needed, (connection.scalar(select(func.max(steps.c.number))) or 0) - 1])
