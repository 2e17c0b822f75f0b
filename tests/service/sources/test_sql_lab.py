from dataclasses import replace

import pytest

from mts_torch.errors import InputError
from mts_torch.service.links import Outage
from mts_torch.service.sources.settings import Query
from mts_torch.service.sources.sql_lab import SqlLab
from tests.service.databases import postgres  # noqa: F401
from tests.service.sources.plants import MINUTE, PLAIN, execute, listed, utc

QUERY = "select * from results where sampled >= :since;"


@pytest.fixture
def lims(tmp_path):
    def make(rows, columns="ID, Sampled, Value", query=QUERY, needs=PLAIN, zone="UTC"):
        execute(file, f"create table results ({columns}); insert into results values {rows}")
        return SqlLab(Query(url=f"sqlite:///{file}", query=query), needs, zone)

    make.file = file = tmp_path / "lims.db"
    return make


def test_text_times_are_compared_as_times(lims):
    times = ["01 09:59", "01T09:59:59", "01 10:00", "01T10:01:00", "01T09:02:00Z", "01 04:03-05:00", "01 13:00+05:00"]
    lab = lims(", ".join(f"({n}, '2024-03-{time}', {n})" for n, time in enumerate(times)), zone="Europe/Berlin")
    assert listed(lab.read(utc("09:00"))) == [("09:00", 2), ("09:01", 3), ("09:02", 4), ("09:03", 5)]


def test_values_are_read_as_in_an_export(lims):
    values = ["'<0.1'", "'5,2'", "null", "' '", "'spilt'", "'1,234'", "3", "9e999"]
    lab = lims(", ".join(f"({n}, '2024-03-01 10:0{n}', {value})" for n, value in enumerate(values) if n != 0))
    assert [value for _, value in listed(lab.read(0))] == [5.2, "spilt", 1.234, 3, "inf"]
    execute(lims.file, f"insert into results values (0, '2024-03-01 10:00', {values[0]})")
    assert [value for _, value in listed(lab.read(0))] == [0.1, 5.2, "spilt", 1.234, 3, "inf"]


def test_a_number_that_may_be_a_thousand_times_larger_is_not_guessed(lims):
    assert listed(lims("(1, '2024-03-01 10:00', '1,234')").read(0)) == [("10:00", "1,234")]


def test_a_row_with_an_unreadable_time_is_shown_and_neither_stops_the_others_nor_voids(lims):
    lab = lims("(1, '2024-03-01 10:00', 1), (2, '2024-03-01 11:00', 2), (3, '2024-03-01 12:00', 3)")
    spoilt, deleted, _ = lab.read(0).rows
    execute(lims.file, "update results set sampled = '2024-13-01' where id = 1; delete from results where id = 2")
    listing = lab.read(0)
    assert listed(listing) == [("12:00", 3)]
    assert (listing.covers(spoilt), listing.covers(deleted)) == (False, True)
    assert "'2024-13-01'" in lab.faults()["sampled"]
    assert not lab.read(utc("11:30")).covers(deleted)


def test_changes_of_the_clocks(lims):
    rows = "('2024-03-31 02:30', null, 1), ('2024-10-27 02:10', null, 2), ('2024-10-27 02:20', '2024-10-27 00:50Z', 3)"
    lab = lims(rows, "sampled, reported, value", zone="Europe/Berlin")
    assert listed(lab.read(0)) == [("01:30", 1), ("00:20", 3), ("01:10", 2)]


def test_analyses_composites_replicates_and_corrections(lims):
    rows = """('PURITY ', '2024-03-01 02:00', '2024-03-01 10:00', '2024-03-01 11:00', 1),
        ('purity', '2024-03-01 02:00', '2024-03-01 10:00', '2024-03-01 12:00', 2),
        ('purity', '2024-03-01 02:00', '2024-03-01 10:00', '2024-03-01 12:00', 3),
        ('colour', null, '2024-03-01 10:00', null, 4), ('Free Acid', null, '2024-03-01 10:30', null, 5)"""
    needs = replace(PLAIN, analyses=["purity", "free_acid", "ash"])
    lab = lims(rows, "analysis, started, sampled, reported, value", needs=needs)
    assert [(row.analysis, row.value, row.reported, row.period) for row in lab.read(0).rows] == [
        ("purity", 2, utc("12:00"), 480 * MINUTE),
        ("purity", 3, utc("12:00"), 480 * MINUTE),
        ("free_acid", 5, None, None),
    ]
    said = "\n".join(lab.check())
    assert "2 results of purity, the latest sampled at 2024-03-01 10:00" in said
    assert "no results of 'ash'" in said
    assert "other analyses: 'colour'" in said


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select id, value from results", "no column 'sampled', only 'id', 'value'"),
        ("select sampled, value from results", "no column 'analysis'"),
        ("select * from result", "no such table: result"),
        ("select * from results where sampled > :start", "parameter :start"),
        ("select '01/03/2024' as sampled, value, 'ash' as analysis from results", "not a time, such as '01/03/2024'"),
        ("delete from results", "readonly"),
    ],
)
def test_a_wrong_query_is_named(lims, query, message):
    lab = lims("(1, '2024-03-01 10:00', 1)", query=query, needs=replace(PLAIN, analyses=["purity", "ash"]))
    with pytest.raises(InputError, match=message):
        lab.check()


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz", "text"])
def test_any_column_type_in_any_session_zone(postgres, kind):  # noqa: F811
    url = postgres.new_database()
    with postgres.connect(url) as connection:
        connection.execute(f"create table results (sampled {kind}, value numeric)")
        connection.execute("insert into results values ('2024-03-01 09:59+01', 1), ('2024-03-01 10:00+01', 2.5)")
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        lab = SqlLab(Query(url=f"{url}?options=-ctimezone%3D{zone}", query=QUERY), PLAIN, "Europe/Berlin")
        assert listed(lab.read(utc("09:00"))) == [("09:00", 2.5)]
        lab.close()


def test_a_slow_transaction_a_restart_and_a_second_statement(postgres):  # noqa: F811
    url = postgres.new_database()
    lab = SqlLab(Query(url=url, query=QUERY), PLAIN, "UTC")
    with postgres.connect(url) as quick, postgres.connect(url, autocommit=False) as slow:
        quick.execute("create table results (id serial, sampled timestamp, value float)")
        slow.execute("insert into results (sampled, value) values ('2024-03-01 10:00', 1)")
        quick.execute("insert into results (sampled, value) values ('2024-03-01 11:00', 2)")
        assert listed(lab.read(0)) == [("11:00", 2)]
    writer = SqlLab(Query(url=url, query="select * from results; commit; delete from results"), PLAIN, "UTC")
    with pytest.raises(InputError, match="multiple commands"):
        writer.read(0)
    writer.close()
    assert listed(lab.read(0)) == [("10:00", 1), ("11:00", 2)]
    postgres.stop()
    with pytest.raises(Outage, match=str(postgres.port)):
        lab.read(0)
    postgres.start()
    assert listed(lab.read(0)) == [("10:00", 1), ("11:00", 2)]
    lab.close()
