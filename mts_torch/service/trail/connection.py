"""The way to a state folder's audit database, and the note in the folder that says where that is."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from pandas import Timedelta
from sqlalchemy import URL, Connection, Engine, Insert, NullPool, Table, create_engine, event, inspect, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from mts_torch.errors import InputError
from mts_torch.files import replacing
from mts_torch.service.database import Database
from mts_torch.service.engines import explained, file_uri, make_engine, own_words
from mts_torch.service.links import Outage
from mts_torch.service.trail import tables
from mts_torch.service.trail.settings import TrailSettings

NOTE = "trail.json"
DATABASE = "trail.db"
LOG_LIMIT = 2**24  # bytes to which the write-ahead log shrinks again after a long read


class Note(NamedTuple):
    """What a reader needs who has only the state folder.

    Attributes:
        identity: Also in the database, so that two folders never share one.
    """

    identity: str
    zone: str
    settings: TrailSettings


def read_note(folder: Path) -> Note | None:
    path = folder / NOTE
    if not path.is_file():
        return None
    try:
        tree = json.loads(path.read_bytes())
        _refuse_newer(tree["schema"], folder)
        return Note(tree["identity"], tree["zone"], TrailSettings(**tree["settings"]))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Mend it, or restore it from a backup.") from None


class AuditDatabase:
    """Until `create` it only reads, and leaves every file as it is.

    Attributes:
        file: That of a SQLite database.
    """

    def __init__(self, folder: Path, settings: TrailSettings) -> None:
        self.folder, self.settings, self.writable = folder, settings, False
        self.name = settings.url or str(folder / DATABASE)
        url = settings.url or URL.create("sqlite", database=str(folder.absolute() / DATABASE)).render_as_string()
        self._database = Database.model_construct(url=url, password_env=settings.password_env)
        self.file = Path(make_url(url).database or "").absolute() if url.startswith("sqlite") else None

    @cached_property
    def engine(self) -> Engine:
        if self.file is None:
            return make_engine(self._database, read_only=not self.writable)
        if not self.writable:
            return create_engine("sqlite://", creator=partial(_reader, self.file), poolclass=NullPool)
        engine = make_engine(self._database)
        event.listen(engine, "connect", _make_durable)
        return engine

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.failing(), self._watching(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def failing(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            cause = own_words(error, self._database)
            raise Outage(f"The audit trail in {self.name} fails: {cause}. Check it, and the free space.") from None

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """SQLite would go on writing to a file that is deleted, and `_reader` would not notice a writer's start."""
        if self.file is None:
            yield
            return
        if not self.file.exists():
            self.close()
        before, unlocked = self.file.stat().st_mtime_ns, not self.writable and not _is_in_use(self.file)
        yield
        if unlocked and self.file.stat().st_mtime_ns != before:
            raise Outage(f"The audit trail in {self.name} changed while it was read. Run the command again.")

    def reach(self) -> None:
        """Connect to its server, if it has one. Unlike the rest, it raises `Outage` only if that does not answer."""
        if self.file is None:
            with explained(self._database):
                self.engine.connect().close()

    def insert_new(self, table: Table) -> Insert:
        """An insert that leaves the rows as they are that the table has."""
        return (sqlite.insert(table) if self.file else postgresql.insert(table)).on_conflict_do_nothing()

    def identity(self) -> str | None:
        """That of the trail in the database; None if it has none yet."""
        if self.file is not None and not self.file.exists():
            return None
        with self.transaction() as connection:
            if not inspect(connection).has_table(tables.facts.name):
                return None
            facts = {row.name: row.value for row in connection.execute(select(tables.facts))}
        _refuse_newer(int(facts.get("schema", 0)), self.folder)
        note, identity = read_note(self.folder), facts.get("identity")
        if self.settings.url and identity and (note is None or note.identity != identity):
            raise InputError(
                f"The database of trail.url holds the trail of another state folder than {self.folder}. "
                "Use that folder, or give this one a database of its own."
            )
        return identity

    def create(self, zone: str) -> None:
        """Make what is missing. The note comes first, so that a start that is cut short can be repeated."""
        note = read_note(self.folder)
        identity = self.identity() or (note.identity if note else secrets.token_hex(8))
        self.close()
        self.writable = True
        with self.failing():
            if note is None or (*note[:2], dict(note.settings)) != (identity, zone, dict(self.settings)):
                settings = {k: str(Timedelta(v)) if isinstance(v, int) else v for k, v in self.settings}
                tree = {"schema": tables.SCHEMA, "identity": identity, "zone": zone, "settings": settings}
                with replacing(self.folder / NOTE) as (draft,):
                    draft.write_text(json.dumps(tree, indent=1))
            if self.file is not None and not self.file.exists():
                self.file.touch()
        with self.transaction() as connection:
            tables.metadata.create_all(connection)
            facts = {"schema": str(tables.SCHEMA), "identity": identity}
            connection.execute(self.insert_new(tables.facts), [{"name": k, "value": v} for k, v in facts.items()])

    def close(self) -> None:
        if engine := self.__dict__.pop("engine", None):
            engine.dispose()


def _make_durable(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", f"journal_size_limit={LOG_LIMIT}"):
        connection.execute(f"PRAGMA {pragma}")


def _is_in_use(file: Path) -> bool:
    """Whether a writer has it open, or had when it was killed."""
    return Path(f"{file}-wal").exists()


def _reader(file: Path) -> sqlite3.Connection:
    """With `mode=ro` alone, SQLite would make a log and its index beside the file, and write to that index."""
    option = "immutable=1" if not _is_in_use(file) else f"readonly_shm={Path(f'{file}-shm').exists():d}"
    return sqlite3.connect(f"{file_uri(file)}?mode=ro&{option}", uri=True)


def _refuse_newer(schema: int, folder: Path) -> None:
    if schema > tables.SCHEMA:
        raise InputError(
            f"The audit trail of {folder} has schema {schema}, and this mts_torch knows up to {tables.SCHEMA}. "
            "Upgrade mts_torch."
        )
