"""The sections of a site file that name a SQL query or a folder of exports."""

from mts_torch.service.database import Database


class Query(Database):
    query: str
