"""A site file's query, run read-only."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any

from sqlalchemy import Engine, Result, text

from mts_torch.errors import InputError
from mts_torch.records.names import fold
from mts_torch.records.options import quote
from mts_torch.service.engines import explained, make_engine
from mts_torch.service.sources.cells import at
from mts_torch.service.sources.settings import Query

# No clock is further behind UTC, so a time that is written at this offset sorts before any other spelling of itself.
WESTMOST = timezone(timedelta(hours=-12))


class Runner:
    """Runs one query, each time in a new transaction that is never committed."""

    def __init__(self, query: Query, purpose: str) -> None:
        self._query, self._statement = query, text(query.query.strip().rstrip(";"))
        self.name = f"The query for {purpose}"
        self.has_since = "since" in (parameters := self._statement.compile().params)
        self._unknown = [name for name in parameters if name != "since"]

    @property
    def reads_offsets(self) -> bool:
        """Whether `:since` can be text, which is read as the type that it is compared with, offset and all."""
        return self._engine.name in ("sqlite", "postgresql")

    @cached_property
    def _engine(self) -> Engine:
        return make_engine(self._query, read_only=True)

    @contextmanager
    def run(self, since: datetime, separator: str = " ") -> Iterator[Result[Any]]:
        """The rows, which are fetched as they are asked for. `since` must have an offset."""
        if self._unknown:
            raise InputError(
                f"{self.name} has the parameter :{self._unknown[0]}, and only :since is filled in. "
                "Write a plain colon as \\:."
            )
        bound = since.isoformat(separator) if self.reads_offsets else since.replace(tzinfo=None)
        with explained(self._query), self._engine.connect() as connection:
            connection.begin()
            # On PostgreSQL this makes it a cursor's query, which can only be one statement.
            with connection.execute(self._statement, {"since": bound}, execution_options={"yield_per": 5000}) as result:
                if not result.returns_rows:
                    raise InputError(f"{self.name} gives no table. Write it as one SELECT.")
                yield result

    def columns(self, result: Result[Any], needed: Sequence[str] = ()) -> list[str]:
        """The columns' names in lower case."""
        names = [fold(name) for name in result.keys()]  # noqa: SIM118 (it iterates over rows)
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{self.name} gives two columns {twice[0]!r}. Leave one out, or rename it with AS.")
        if lacking := [name for name in needed if name not in names]:
            raise InputError(
                f"{self.name} gives no column {lacking[0]!r}, only {quote(names, 12)}. Name one so with AS."
            )
        return names

    def unreadable(self, column: str, cells: Sequence[Any]) -> str:
        return (
            f"{self.name} has rows whose {column} is not a time, such as {quote([str(cells[0])])}. "
            "Have it give a timestamp, or text such as 2024-03-09 14:30."
        )

    def close(self) -> None:
        if "_engine" in vars(self):
            self._engine.dispose()


def safely_before(time: int) -> datetime:
    """A value for `:since` that leaves out no row from `time` on, whatever the column's type and the session's zone."""
    return at(max(time, 0), WESTMOST) - timedelta(minutes=1)
