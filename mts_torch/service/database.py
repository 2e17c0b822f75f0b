"""A SQL database as a site file names it."""

from mts_torch.service.settings import Section


class Database(Section):
    url: str
    password_env: str | None = None
