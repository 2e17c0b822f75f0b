"""The `trail` section of a site file."""

from mts_torch.service.settings import SECOND, Duration, Section

DAY = 86400 * SECOND


class TrailSettings(Section):
    url: str | None = None
    password_env: str | None = None
    keep: Duration = 400 * DAY
    keep_readings: Duration = 14 * DAY
