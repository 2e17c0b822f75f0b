"""The service's view as it stands at this moment, as JSON values. The page, its API and the metrics all read this."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from mts_torch.records.clock import describe_duration
from mts_torch.service.settings import SECOND
from mts_torch.service.view import SensorView, SiteView

Json = dict[str, Any]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def iso(moment: int | None, zone: str) -> str | None:
    if moment is None:
        return None
    return (EPOCH + timedelta(microseconds=int(moment) // 1000)).astimezone(ZoneInfo(zone)).isoformat()


def number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def site_now(view: SiteView) -> Json:
    """Once the view is stale, every sensor is bad. `fresh_for` is the seconds until then."""
    now, fresh_for = time.time_ns(), view.stale_at - time.monotonic()
    if view.time is None:
        stale = "the service is starting, and has not finished a cycle"
    elif fresh_for <= 0:
        stale = f"the service has finished no cycle for {describe_duration(max(now - view.time, view.period))}"
    else:
        stale = ""
    return {
        "now": iso(now, view.zone),
        "time": iso(view.time, view.zone),
        "zone": view.zone,
        "period": view.period / SECOND,
        "stale": stale,
        "fresh_for": 0.0 if stale else number(fresh_for),
        "cycles": view.cycles,
        "missed": view.missed,
        "seconds": number(view.seconds),
        "links": [
            {"name": name, "up": not link.fault, "fault": link.fault, "since": iso(link.since, view.zone)}
            for name, link in view.links.items()
        ],
        "tag_faults": [{"tag": tag, "fault": fault} for tag, fault in view.tag_faults.items()],
        "sensors": [_sensor(sensor, view.zone, now, stale) for sensor in view.sensors.values()],
    }


def _sensor(sensor: SensorView, zone: str, now: int, stale: str) -> Json:
    output, health = sensor.output, sensor.health
    return {
        "target": sensor.target,
        "time": iso(output.time, zone),
        "estimate": number(output.estimate),
        "lower": number(output.lower),
        "upper": number(output.upper),
        "status": "bad" if stale else output.status,
        "reason": stale or output.reason,
        "age": round(max(now - int(output.time), 0) / SECOND, 3),
        "unit": sensor.unit,
        "spec": sensor.spec and [number(limit) for limit in sensor.spec],
        "off_spec": number(output.off_spec),
        "waiting": sensor.waiting,
        "health": {
            "degraded": bool(health.degraded),
            "running_error": number(health.running_error),
            "fit_error": number(health.fit_error),
            "lab_only_error": number(health.lab_only_error),
        },
    }
