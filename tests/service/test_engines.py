import math
import traceback
from types import SimpleNamespace

import pytest
from pydantic import ValidationError
from sqlalchemy import text

from mts_torch.errors import InputError
from mts_torch.service.database import Database
from mts_torch.service.engines import explained, make_engine
from mts_torch.service.links import Outage
from tests.service.databases import postgres  # noqa: F401
from tests.service.sources.plants import execute

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"


def run(database, statement, **options):
    engine = make_engine(database, **options)
    try:
        with explained(database), engine.begin() as connection:
            result = connection.execute(text(statement))
            return result.scalar() if result.returns_rows else None
    finally:
        engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else "sqlite:///a #1.db"
    database = Database.model_validate({"url": url}, context={"folder": tmp_path})
    run(database, "create table results (value integer)")
    return database


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://lab:hunter2@127.0.0.1/lims",
        "postgresql://lab:hunter2/x@127.0.0.1/lims",
        "postgresql://lab@127.0.0.1/lims?password=hunter2",
        "mssql+pyodbc:///?odbc_connect=DSN%3Dlims%3BPWD%3Dhunter2",
        "Server=127.0.0.1;Pwd = hunter2",
    ],
)
def test_a_password_in_the_url_is_refused_and_not_shown(url):
    with pytest.raises(ValidationError, match="password_env") as refusal:
        Database(url=url)
    assert "hunter2" not in str(refusal.value)


def test_a_sqlite_file_is_beside_the_site_file_and_is_never_made_by_reading(tmp_path):
    database = Database.model_validate({"url": "sqlite:///lims.db"}, context={"folder": tmp_path})
    with pytest.raises(InputError, match=r"lims\.db cannot be opened") as refusal:
        run(database, "select 1", read_only=True)
    assert not isinstance(refusal.value, Outage)
    assert not list(tmp_path.iterdir())
    execute(tmp_path / "lims.db", "create table a (b); insert into a values (7)")
    assert run(database, "select b from a", read_only=True) == 7


def test_the_database_refuses_a_write(database):
    with pytest.raises(InputError, match=r"read.?only"):
        run(database, "insert into results values (1)", read_only=True)
    assert run(database, "select count(*) from results") == 0


def test_a_statement_that_takes_too_long_is_an_outage(database):
    with pytest.raises(Outage, match=r"interrupted|timeout"):
        run(database, ENDLESS, read_only=True, timeout=0.05)


def test_a_wrong_query_is_told_in_the_databases_words(database):
    with pytest.raises(InputError, match=r"refused the query: .*valeu") as refusal:
        run(database, "select valeu from results", read_only=True)
    assert not isinstance(refusal.value, Outage)
    assert "sqlalche" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql+pg8000://lab@127.0.0.1/lims", "pip install 'pg8000'"),
        ("postgress://lab@127.0.0.1/lims", "no driver for 'postgress'"),
        ("postgresql://lab@127.0.0.1:port/lims", "not a database's URL"),
    ],
)
def test_a_missing_driver_is_named(url, message):
    with pytest.raises(InputError, match=message):
        make_engine(Database(url=url))


def test_the_password_comes_from_the_environment_and_is_never_shown(postgres, monkeypatch):  # noqa: F811
    with postgres.connect(postgres.url("postgres")) as connection:
        connection.execute("create user reader password 'p@ss/w:rd%'")
    database = Database(url=postgres.url("postgres", "reader"), password_env="LIMS_PASSWORD")
    with pytest.raises(InputError, match="LIMS_PASSWORD"):
        make_engine(database)
    monkeypatch.setenv("LIMS_PASSWORD", "p@ss/w:rd%")
    assert run(database, "select current_user") == "reader"
    monkeypatch.setenv("LIMS_PASSWORD", "hunter2")
    with pytest.raises(InputError, match="password authentication failed") as refusal:
        run(database, "select 1")
    assert not isinstance(refusal.value, Outage)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_refused_password_is_not_tried_again_for_a_while(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LIMS_PASSWORD", "new")
    engine = make_engine(Database(url=postgres.url("postgres", "changed"), password_env="LIMS_PASSWORD"))
    with pytest.raises(InputError, match="password authentication failed"):
        engine.connect()
    with postgres.connect(postgres.url("postgres")) as connection:
        connection.execute("create user changed password 'new'")
    with pytest.raises(InputError, match=r"password authentication failed.*next try is in 1 min"):
        engine.connect()
    monkeypatch.setattr("mts_torch.service.logins.time", SimpleNamespace(monotonic=lambda: math.inf))
    engine.connect().close()
    engine.dispose()
