import numpy as np
import pandas as pd
import pytest
from sqlalchemy import Engine, event

from mts_torch.errors import InputError
from mts_torch.service.settings import SECOND
from mts_torch.service.sources import handout, sql_tags
from mts_torch.service.sources.settings import Query
from mts_torch.service.sources.sql_tags import SqlTags
from tests.service.databases import postgres  # noqa: F401
from tests.service.sources.plants import MINUTE, PLAIN, execute, fitted_needs, given, utc

QUERY, START = "select * from tags where time >= :since", utc("09:00")


class Historian:
    def __init__(self, file, columns="Time, Tag, Value", needs=PLAIN, zone="UTC"):
        execute(file, f"create table tags ({columns})")
        self.file, self.query = file, Query(url=f"sqlite:///{file}", query=QUERY)
        self.source = SqlTags(self.query, needs, zone)

    def add(self, *rows):
        rows = [(row[0] if "-" in row[0] else f"2024-03-01 {row[0]}", *row[1:]) for row in rows]
        execute(self.file, f"insert into tags values {str(rows)[1:-1].replace('None', 'null')}")

    def both(self, *times):
        self.add(*((time, tag, value) for time in times for tag, value in (("feed", 1), ("heat", 2))))

    def read(self, now, since=START):
        return given(self.source.read(since, utc(now)))


@pytest.fixture
def long(tmp_path):
    return Historian(tmp_path / "tags.db")


def test_each_value_is_given_once_however_late_and_none_before_its_time(long):
    long.both("10:00", "10:02", "10:03")
    assert {time for time, _ in long.read("10:02")} == {"10:00", "10:02"}
    assert long.read("10:02:30") == {}
    long.add(("10:01", "FEED", 5))
    assert long.read("10:03") == {("10:01", "feed"): 5, ("10:03", "feed"): 1, ("10:03", "heat"): 2}
    assert long.read("10:04") == {}


def test_a_restart_loses_no_value_that_came_late(long):
    long.both("10:00", "10:02")
    long.add(("10:01", "feed", 5))
    assert long.read("10:03", since=utc("10:02"))["10:01", "feed"] == 5


def test_rows_that_are_written_tag_by_tag_are_given_whole(long):
    long.both("10:00", "10:01")
    long.read("10:01")
    long.add(("10:02", "feed", 3), ("10:03", "feed", 4))
    assert long.read("10:03") == {}
    long.add(("10:02", "heat", 5))
    assert long.read("10:03:01") == {("10:02", "feed"): 3, ("10:02", "heat"): 5}


def test_a_dead_tag_is_waited_for_once_and_then_named(long):
    long.both("10:00", "10:01")
    long.read("10:01")
    long.add(("10:02", "feed", 3))
    assert long.read("10:02") == {}
    assert long.read("10:02:10") == {("10:02", "feed"): 3}
    long.add(("10:05", "feed", 4))
    assert long.read("10:05") == {("10:05", "feed"): 4}
    assert long.source.faults() == {"heat": "no valid value since 2024-03-01 10:01:00+00:00"}


def test_a_slower_tag_holds_nothing_up(long):
    long.both("09:50", "10:00")
    long.read("10:00")
    long.add(("10:01", "feed", 3))
    assert long.read("10:01") == {("10:01", "feed"): 3}


def test_a_wide_table_with_states_text_and_a_tags_own_quality(tmp_path):
    wide = Historian(tmp_path / "tags.db", "time, Feed, feed_quality, heat, grade, other")
    wide.add(("10:00", "1,5", 192, "On", "A", 1), ("10:01", 2, 0, "I/O Timeout", "b", 1), ("9-99", 1, 192, 1, "a", 1))
    expected = {("10:00", "feed"): 1.5, ("10:00", "heat"): 1, ("10:00", "grade=a"): 1, ("10:01", "grade=a"): 0}
    wide.add(("10:02", 3, 192, 4, None, 1))
    assert wide.read("10:02") == expected | {("10:02", "feed"): 3, ("10:02", "heat"): 4}
    assert "'9-99'" in wide.source.faults()["time"]


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 0), (0, 0x80000000), (None, "odd"), ("true", "f")])
def test_a_value_of_bad_quality_is_missing(tmp_path, good, bad):
    long = Historian(tmp_path / "tags.db", "time, tag, value, quality")
    long.add(("10:00", "feed", 1, good), ("10:00", "heat", 2, bad))
    assert long.read("10:00") == {("10:00", "feed"): 1}


def test_quality_codes_are_not_guessed(tmp_path):
    long = Historian(tmp_path / "tags.db", "time, tag, value, quality")
    long.add(("10:00", "feed", 1, 1), ("10:00", "heat", 2, 0))
    with pytest.raises(InputError, match="do not show which are good"):
        long.read("10:00")


def test_another_unit_is_refused(tmp_path):
    wide = Historian(tmp_path / "tags.db", 'time, "feed [kg/h]", heat', fitted_needs())
    wide.add(("10:00", 1, 2))
    with pytest.raises(InputError, match="is in kg/h, and the model was fitted on it in t/h"):
        wide.read("10:00")


@pytest.mark.parametrize("restarts", [False, True])
def test_the_repeated_autumn_hour_is_followed(tmp_path, restarts):
    long, found, since = Historian(tmp_path / "tags.db", zone="Europe/Berlin"), {}, utc("2024-10-26 23:00")
    times = pd.date_range("2024-10-26 23:30", "2024-10-27 02:30", freq="15min", tz="UTC")
    for number, time in enumerate(times):
        long.add((f"{time.tz_convert('Europe/Berlin'):%Y-%m-%d %H:%M}", "feed", number))
        long.source = SqlTags(long.query, PLAIN, "Europe/Berlin") if restarts else long.source
        readings = long.source.read(since, time.value)
        found, since = given(readings) | found, int(readings.times[-1])
    assert found == {(f"{time:%H:%M}", "feed"): number for number, time in enumerate(times)}


@pytest.mark.parametrize(
    ("kind", "form", "zone"),
    [
        ("sqlite", "%Y-%m-%d %H:%M:%S", "Europe/Berlin"),
        ("sqlite", "%Y-%m-%dT%H:%M:%SZ", "UTC"),
        ("sqlite", "%Y-%m-%dT%H:%M:%S%z", "America/Chicago"),
        ("timestamp", "%Y-%m-%d %H:%M:%S", "Europe/Berlin"),
        ("timestamptz", "%Y-%m-%d %H:%M:%S%z", "Asia/Tokyo"),
    ],
)
def test_a_busy_table_is_asked_for_little_and_loses_nothing(request, tmp_path, monkeypatch, kind, form, zone):
    monkeypatch.setattr(sql_tags, "CHEAP_ROWS", 50)
    times = pd.date_range("2024-03-01", periods=900, freq="min", tz="UTC")
    rows = [f"('{time:{form}}', {n}, 0)" for n, time in enumerate(times.tz_convert(zone))]
    url, write = f"sqlite:///{tmp_path}/tags.db", lambda script: execute(tmp_path / "tags.db", script)
    if kind != "sqlite":
        server = request.getfixturevalue("postgres")
        request.addfinalizer((connection := server.connect(url := server.new_database())).close)
        write = connection.execute
    write(f"create table tags (time {kind.replace('sqlite', 'text')}, feed float, heat float)")
    write(f"insert into tags values {', '.join(rows[:800] + rows[801:890])}")
    source, found, bounds = SqlTags(Query(url=url, query=QUERY), PLAIN, "Europe/Berlin"), [], []

    def note(connection, statement, many, parameters, options):
        bounds.append(pd.Timestamp(parameters["since"]).value)

    event.listen(Engine, "before_execute", note)
    source.read(times[880].value, times[889].value)
    write(f"insert into tags values {rows[800]}")
    for number in range(890, 900):
        write(f"insert into tags values {rows[number]}")
        found += source.read(times[number - 1].value, times[number].value).values[:, 0].tolist()
    event.remove(Engine, "before_execute", note)
    source.close()
    np.testing.assert_array_equal(sorted(found), [800, *range(890, 900)])
    assert max(bounds) > times[885].value - 10 * MINUTE - SECOND


def test_too_long_a_gap_is_refused(long, monkeypatch):
    monkeypatch.setattr(handout, "MOST_CELLS", 10)
    long.both("10:00", "10:01", "10:02")
    with pytest.raises(InputError, match="too many to catch up on"):
        long.read("10:02")


def test_check_says_what_it_found_and_names_a_tag_that_never_appears(long):
    assert "no rows yet" in long.source.check()[0]
    long.add(("10:00", "feed", 1))
    with pytest.raises(InputError, match="no tag 'heat', which purity needs"):
        long.source.check()
    long.add(("10:01", "heat", 1))
    assert "2 recent rows of 2 tags, the latest at 2024-03-01 10:01" in long.source.check()[0]
    assert len(long.read("10:05", since=utc("09:59"))) >= 1


def test_a_tag_that_has_long_been_dead_is_named_but_does_not_end_the_start(long, monkeypatch):
    monkeypatch.setattr(sql_tags, "CHECKED_ROWS", 2)
    monkeypatch.setattr(sql_tags.time, "time_ns", lambda: utc("10:05"))
    long.add(("2023-01-01 10:00", "heat", 1), ("10:00", "feed", 1), ("10:01", "feed", 1))
    assert "no valid value of 'heat'" in long.source.check()[1]
