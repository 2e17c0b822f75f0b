"""Connections to SQL databases: with time limits, read-only if asked, and with errors that can be shown."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, exc, make_url

from mts_torch.errors import InputError
from mts_torch.service.database import Database
from mts_torch.service.links import Outage
from mts_torch.service.logins import LoginError, Logins
from mts_torch.service.settings import password

CONNECT_TIMEOUT = 5  # seconds, as is the next
STATEMENT_TIMEOUT = 30
REFUSED_LOGIN = re.compile("authentication|password|access denied|login failed|logon denied", re.IGNORECASE)
# A server that answers, and will not have this host or has no such database; or a file that is not there.
TURNED_AWAY = re.compile("pg_hba|does not exist|unknown database|unable to open database", re.IGNORECASE)
PACKAGES = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}


def make_engine(database: Database, *, read_only: bool = False, timeout: float = STATEMENT_TIMEOUT) -> Engine:
    """An engine, which has not connected yet. Use it inside `explained`.

    Args:
        read_only: Have SQLite, PostgreSQL or MySQL refuse any write. Other databases have no such mode.
        timeout: The seconds that a statement may take. On a writable SQLite file only the wait for a lock is limited.
    """
    try:
        url = _with_password(make_url(database.url), password(database.password_env))
        kind = url.get_backend_name()
        make = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql, "mariadb": _mysql}.get(kind, _other)
        engine = make(url, read_only, timeout)
        return engine if kind == "sqlite" else _sparing_the_account(engine, database)
    except InputError:
        raise
    except ImportError as error:
        module = (error.name or url.get_driver_name()).partition(".")[0]
        raise InputError(
            f"{database.url} needs the driver {module}. Install it: pip install '{PACKAGES.get(module, module)}'."
        ) from None
    except exc.NoSuchModuleError:
        raise InputError(
            f"There is no driver for {database.url.partition(':')[0]!r}. Start the url with sqlite, postgresql, "
            "mysql+pymysql, mssql+pyodbc or oracle+oracledb, or install that database's SQLAlchemy dialect."
        ) from None
    except (exc.ArgumentError, ValueError):
        raise InputError(f"{database.url} is not a database's URL. Check its host, port and options.") from None


@contextmanager
def explained(database: Database) -> Iterator[None]:
    """Raises a database's error in its own words: as `Outage` if it may pass by itself, and else as `InputError`."""
    try:
        yield
    except exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        words = own_words(error, database)
        no_database = getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB  # which only a query shows
        if no_database or (getattr(error, "statement", None) is None and TURNED_AWAY.search(words)):
            remedy = "Check its path" if database.url.startswith("sqlite") else "Check the url and password_env"
            raise InputError(f"{database.url} cannot be opened: {words}. {remedy}.") from None
        if _is_an_outage(error, cause):
            raise Outage(f"{database.url} is not available: {words}. Check the database and the url.") from None
        raise InputError(f"{database.url} refused the query: {words}. Check the query and the user's rights.") from None


def own_words(error: Exception, database: Database) -> str:
    """The first line of what the driver says, without the password."""
    cause = getattr(error, "orig", None) or error
    words = cause.args[0] if isinstance(cause, exc.SQLAlchemyError) and cause.args else cause
    words = str(words).strip().partition("\n")[0].rstrip(".")
    if secret := password(database.password_env):
        words = words.replace(secret, "***")
    return words


def file_uri(file: Path) -> str:
    """For SQLite. `as_uri` would make a share's host the URI's."""
    path = quote(file.absolute().as_posix(), safe="/:")
    return f"file://{'' if path.startswith('/') else '/'}{path}"


def _is_an_outage(error: exc.SQLAlchemyError, cause: BaseException) -> bool:
    if isinstance(cause, sqlite3.Error):  # it calls a wrong query operational too
        code = getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        return code not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY) and code & 255 != sqlite3.SQLITE_CONSTRAINT
    lost = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return lost or isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)


def _sparing_the_account(engine: Engine, database: Database) -> Engine:
    logins = Logins()

    @event.listens_for(engine, "do_connect")
    def log_in(dialect: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        with logins.attempt():
            try:
                return dialect.connect(*arguments, **keywords)
            except dialect.loaded_dbapi.Error as error:
                if not REFUSED_LOGIN.search(words := own_words(error, database)):
                    raise
                raise LoginError(f"{database.url} cannot be opened: {words}. Check the url and password_env.") from None

    return engine


def _with_password(url: URL, secret: str | None) -> URL:
    if secret is None or url.get_backend_name() == "sqlite":
        return url
    if odbc := url.query.get("odbc_connect"):
        return url.update_query_dict({"odbc_connect": f"{str(odbc).rstrip(';')};PWD={{{secret.replace('}', '}}')}}}"})
    return url.set(password=secret)


def _engine(url: URL, defaults: dict[str, Any], **options: Any) -> Engine:
    """`defaults` are the driver's arguments, which the URL's own overrule."""
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    return create_engine(url, connect_args=arguments, pool_pre_ping=True, hide_parameters=True, **options)


def _sqlite(url: URL, read_only: bool, timeout: float) -> Engine:
    if not read_only:
        return _engine(url, {"timeout": min(timeout, CONNECT_TIMEOUT)})
    address = f"{file_uri(Path(url.database or ''))}?mode=ro"

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(address, uri=True, timeout=min(timeout, CONNECT_TIMEOUT))
        connection.execute("pragma query_only = on")
        deadline = time.monotonic() + timeout
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        return connection

    # A connection that was kept would go on reading a file that has been replaced.
    return create_engine(url, creator=connect, poolclass=NullPool, hide_parameters=True)


def _postgresql(url: URL, read_only: bool, timeout: float) -> Engine:
    libpq = {"connect_timeout": CONNECT_TIMEOUT, "tcp_user_timeout": int(1000 * timeout), "keepalives_idle": 10}
    defaults = libpq if url.get_driver_name().startswith("psycopg") else {}
    engine = _engine(url, defaults, execution_options={"postgresql_readonly": True} if read_only else {})

    @event.listens_for(engine, "begin")
    def limit(connection: Connection) -> None:  # for the transaction alone, since a pooler shares sessions
        connection.exec_driver_sql(f"set local statement_timeout = {int(1000 * timeout)}")

    return engine


def _mysql(url: URL, read_only: bool, timeout: float) -> Engine:
    defaults: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT}
    if url.get_driver_name() in ("pymysql", "mysqldb"):
        defaults |= {"read_timeout": max(1, round(timeout)), "write_timeout": max(1, round(timeout))}
    return _engine(url, defaults | ({"init_command": "set session transaction read only"} if read_only else {}))


def _other(url: URL, read_only: bool, timeout: float) -> Engine:
    driver = url.get_driver_name()
    defaults: dict[str, dict[str, Any]] = {
        "pyodbc": {"timeout": CONNECT_TIMEOUT},
        "pymssql": {"login_timeout": CONNECT_TIMEOUT, "timeout": max(1, round(timeout))},
        "oracledb": {"tcp_connect_timeout": CONNECT_TIMEOUT},
    }
    engine = _engine(url, defaults.get(driver, {}))
    if limit := {"pyodbc": ("timeout", round(timeout)), "oracledb": ("call_timeout", int(1000 * timeout))}.get(driver):
        event.listen(engine, "connect", lambda connection, _: setattr(connection, *limit))
    return engine
