"""The `trail` section of a site file."""

from pydantic import field_validator

from mts_torch.errors import InputError
from mts_torch.service.database import Url
from mts_torch.service.settings import SECOND, Duration, Section

DAY = 86400 * SECOND


class TrailSettings(Section):
    url: Url | None = None
    password_env: str | None = None
    keep: Duration = 400 * DAY
    keep_readings: Duration = 14 * DAY

    @field_validator("url")
    @classmethod
    def _is_supported(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("sqlite", "postgresql")):
            raise InputError("The audit trail needs SQLite or PostgreSQL. Leave the key out to keep it in the state.")
        return url
