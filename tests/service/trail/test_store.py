import json
import math
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mts_torch.errors import InputError
from mts_torch.service.links import Outage, Readings
from mts_torch.service.trail import tables
from mts_torch.service.trail.entries import Entries, Event, Step
from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.store import Trail
from tests.service.databases import postgres  # noqa: F401
from tests.service.trail.samples import MINUTE, START, a_few_minutes, at, cycle, dump, result, version

HERE = Path(__file__).parent
YEAR = 365 * 1440 * MINUTE


@pytest.fixture
def opened(tmp_path):
    trails = []

    def make(name="state ?#%41", **settings):
        trails.append(Trail(tmp_path / name, TrailSettings(**settings), "UTC"))
        trails[-1].open()
        return trails[-1]

    yield make
    for trail in trails:
        trail.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request, opened):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    return lambda **settings: opened(url=url, **settings)


def files(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def minutes(trail, target="a"):
    return ((trail.estimates(target)["time"] - START) // MINUTE).tolist()


def steps_with_rows(trail):
    return [step.number for step in trail.steps_after(0) if len(step.readings)]


def assert_holds_a_few_minutes(trail):
    estimates, results, steps = trail.estimates("a"), trail.results("a"), list(trail.steps_after(1))
    assert estimates["time"].tolist() == [at(1), at(2), at(3)]
    assert estimates.iloc[0].tolist()[1:6] == [1 / 7, -1, 9, "good", ""]
    assert (estimates["issued"] - estimates["time"] == 5).all()
    assert estimates["off_spec"].isna().all()
    assert results[["value", "known", "fate"]].to_numpy().tolist() == [
        [2.5, at(2), "withdrawn: corrected to 2.6"],
        [2.6, at(3), "learnt"],
    ]
    assert results["withdrawn"].tolist() == [at(3), pd.NA]
    assert [row.value for row in trail.standing(at(1))] == [2.6]
    assert trail.standing(at(1) + 1) == []
    assert [(step.number, step.readings.tags, *step.readings.times) for step in steps] == [
        (number, ("x", "y °C"), at(number)) for number in (2, 3)
    ]
    np.testing.assert_array_equal(steps[0].readings.values, [[2 / 3, math.nan]])
    assert steps[0].results == [result(1, 2.5, 2)]
    assert trail.events("a").to_numpy().tolist() == [[START, "", "start", "Of the site"]]
    assert (trail.current("a").kind, trail.current("a").anchor, trail.current("b")) == ("deployed", START, None)
    assert [trail.last_step(until) for until in (None, START, at(2), at(9))] == [3, 0, 2, 3]


def test_what_is_recorded_comes_back_and_a_repeat_changes_nothing(either):
    trail = either()
    entries = a_few_minutes(trail)
    trail.record(entries)
    trail.record(entries)
    (target, output, issued), *_ = cycle(1).estimates
    trail.record([Entries(estimates=[(target, output._replace(estimate=99.0), issued)])])
    assert_holds_a_few_minutes(trail)
    with closing(Trail.at(trail.folder)) as reader:
        assert_holds_a_few_minutes(reader)
        assert minutes(reader) == [1, 2, 3]
        assert reader.estimates("a", at(2), at(2))["time"].tolist() == [at(2)]


def test_odd_text_and_results_without_a_number_are_kept(either):
    trail = either()
    odd = [result(1, math.nan, 2, "refused", text) for text in ("<0.1", "a\0b\ud800")]
    trail.record([cycle(2, *odd), Entries(events=[Event(START, "a", "outage", "\0\ud800")])])
    assert [row.text for row in trail.standing(0)] == ["<0.1", "a?b?"]


def test_a_later_entry_changes_the_fate_alone(opened):
    trail = opened()
    trail.record([cycle(2, result(1, 2.5, 2, "held back: far")), cycle(3, result(1, 2.5, 3))])
    assert trail.results("a")[["known", "fate"]].to_numpy().tolist() == [[at(2), "learnt"]]


@pytest.mark.parametrize("schema", range(1, tables.SCHEMA + 1))
def test_the_database_of_each_schema_opens(opened, tmp_path, schema):
    (tmp_path / "old").mkdir()
    with closing(sqlite3.connect(tmp_path / "old" / "trail.db")) as connection:
        connection.executescript((HERE / f"schema_{schema}.sql").read_text(encoding="utf-8"))
    trail = opened("old")
    assert_holds_a_few_minutes(trail)
    trail.record([cycle(4)])
    assert trail.last_step() == 4


def test_the_tables_change_only_with_the_schema():
    def definitions(script):
        return sorted(" ".join(own.split()) for own in re.findall(r"CREATE [^;]*", script))

    assert definitions(dump()) == definitions((HERE / f"schema_{tables.SCHEMA}.sql").read_text(encoding="utf-8"))


def test_a_newer_schema_is_refused_and_left_alone(opened):
    trail = opened()
    with trail.database.transaction() as connection:
        connection.exec_driver_sql("update mts_facts set value = '99' where name = 'schema'")
    trail.close()
    before = files(trail.folder)
    for attempt in (opened, lambda: Trail.at(trail.folder)):
        with pytest.raises(InputError, match=r"has schema 99.*Upgrade"):
            attempt()
    assert files(trail.folder) == before


def test_checking_and_reading_write_nothing(opened, tmp_path):
    assert "will be made" in Trail(tmp_path / "new", TrailSettings(), "UTC").check()[0]
    assert not (tmp_path / "new").exists()
    trail = opened()
    trail.record(a_few_minutes(trail))
    trail.close()
    before = files(trail.folder)
    assert "3 steps" in Trail(trail.folder, TrailSettings(), "UTC").check()[0]
    assert_holds_a_few_minutes(Trail.at(trail.folder))
    assert files(trail.folder) == before


def test_a_full_disk_loses_nothing_and_needs_no_reopening(opened):
    trail = opened()
    trail.record(a_few_minutes(trail))
    noise = Readings(("x",), at(4) + np.arange(9000), np.random.default_rng(0).random((9000, 1)))
    large = [Entries([Step(4, noise, True)], cycle(4).estimates), version(trail, "checkpoint", 4)]

    def allow(pages):
        with trail.database.transaction() as connection:
            connection.exec_driver_sql(f"pragma max_page_count = {pages}")

    allow(1)
    with pytest.raises(Outage, match="disk is full"):
        trail.record(large)
    assert_holds_a_few_minutes(trail)
    allow(10**6)
    trail.record(large)
    assert (trail.last_step(), trail.current("a").step) == (4, 4)


def test_a_database_file_that_has_gone_is_an_outage(opened):
    trail = opened()
    trail.record(a_few_minutes(trail))
    trail.close()
    trail.last_step()
    try:
        moved = trail.folder.rename(trail.folder.with_name("moved"))
    except PermissionError:
        pytest.skip("this system does not move open files")
    for attempt in (lambda: trail.record([cycle(4)]), lambda: trail.write_model("a", b"")):
        with pytest.raises(Outage):
            attempt()
    moved.rename(trail.folder)
    trail.record([cycle(4)])
    assert minutes(trail) == [1, 2, 3, 4]
    trail.close()
    (trail.folder / "trail.db").unlink()
    with pytest.raises(InputError, match="has running models"):
        opened()
    assert len(list((trail.folder / "models").iterdir())) == 1


def test_a_server_that_is_lost_and_returns(opened, postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("TRAIL_PASSWORD", "hunter2")
    url = postgres.new_database()
    trail = opened(url=url, password_env="TRAIL_PASSWORD")
    trail.record(a_few_minutes(trail))
    postgres.stop()
    with pytest.raises(Outage, match="audit trail in postgresql"):
        trail.record([cycle(4)])
    postgres.start()
    trail.record([cycle(4)])
    assert minutes(trail) == [1, 2, 3, 4]
    note = (trail.folder / "trail.json").read_text()
    assert "hunter2" not in note
    assert json.loads(note)["settings"]["password_env"] == "TRAIL_PASSWORD"
    with pytest.raises(InputError, match="another state folder"):
        opened("other", url=url)


def test_the_deployed_and_latest_versions_stay(either):
    trail = either()
    trail.record([version(trail, "deployed", 0), version(trail, "checkpoint", 0, "b")])
    for step in range(1, 24):
        entries = [version(trail, "checkpoint", step), version(trail, "re-tuned", step)]
        trail.record([*entries, last := version(trail, "checkpoint", step)])
    trail.record([*entries, last])
    kept = trail.versions("a", kept=True)
    assert [(own.number, own.kind) for own in kept] == [
        (1, "deployed"),
        *((number, "re-tuned") for number in range(5, 25)),
        (25, "checkpoint"),
    ]
    assert len(trail.versions("a")) == 25
    named = {trail.folder / own.file for own in trail.versions(kept=True)}
    assert set((trail.folder / "models").iterdir()) == named
    trail.write_model("a", b"never recorded")
    (mine := trail.folder / "models" / "mine.mts").touch()
    trail.open()
    assert set((trail.folder / "models").iterdir()) == {*named, mine}


def test_the_fates_follow_rollbacks_back_and_forth(opened):
    trail = opened()

    def fates(*entries):
        trail.record(entries)
        return [fate == "rolled back" for fate in trail.results("a")["fate"]]

    fates(version(trail, "deployed", 0), cycle(1, result(0, 1.0, 1)), version(trail, "re-tuned", 1))
    assert fates(cycle(2, result(1, 2.0, 2)), version(trail, "rolled back", 0, skips_until=2, restores=1)) == [1, 1]
    assert fates(cycle(3, result(2, 3.0, 3)), version(trail, "re-tuned", 3)) == [1, 1, 0]
    assert fates(version(trail, "rolled back", 1, skips_until=3, restores=2)) == [0, 1, 1]
    assert fates(version(trail, "rolled back", 1, restores=2)) == [0, 0, 0]


def test_retention(either):
    trail = either(keep="20min", keep_readings="10min")
    trail.record([cycle(1, result(0, 1.0, 1)), Entries(events=[Event(at(1), "", "start", "")])])
    trail.record([*(cycle(number) for number in range(2, 41)), version(trail, "checkpoint", 25)])
    for _ in range(10):
        trail.prune(at(40))
    assert minutes(trail) == list(range(20, 41))
    assert trail.events().empty
    assert steps_with_rows(trail) == list(range(26, 41))  # the current version needs them
    trail.record([version(trail, "checkpoint", 40)])
    trail.prune(at(40))
    assert steps_with_rows(trail) == list(range(30, 41))
    assert [row.value for row in trail.standing(0)] == [1]
    assert next(trail.steps_after(0)).results == [result(0, 1.0, 1)]
    assert (trail.has_steps_for("a", 0), trail.has_steps_for("a", 1)) == (False, True)


def test_a_clock_that_jumps_costs_only_the_oldest_minutes(opened):
    trail = opened(keep="30D")
    trail.record([*(cycle(number) for number in range(1, 31)), version(trail, "checkpoint", 30)])
    trail.prune(at(30) + YEAR)
    assert minutes(trail) == steps_with_rows(trail) == list(range(6, 31))
    for _ in range(10):
        trail.prune(at(30) + YEAR)
    assert trail.last_step() == 30


def test_a_sensor_that_has_left_the_site_does_not_hold_the_readings_for_ever(opened):
    trail = opened(keep_readings="5min")
    trail.record([cycle(1, targets="ab"), version(trail, "checkpoint", 1, "b")])
    trail.record([*(cycle(number) for number in range(2, 11)), version(trail, "checkpoint", 10)])
    trail.prune(at(10))
    assert steps_with_rows(trail) == list(range(5, 11))
