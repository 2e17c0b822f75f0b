"""Late, corrected, re-timed and voided results reach the sensor, and the trail says what became of each."""

import math

import pytest

from mts_torch.service.lab_changes import LabChanges
from mts_torch.service.links import LabRow, Listing
from tests.service.bench import PERIOD, TARGET, Bench

DAY = 86400 * 10**9


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    made = Bench(tmp_path_factory.mktemp("site"))
    yield made
    made.service.close()


@pytest.fixture
def row(bench):
    """A result that has been learnt, and that no other test has changed."""
    bench.run(22)
    return bench.lims.latest()


def stored(bench, sampled):
    table = bench.running[0].model.sensor.fitted_state().labs.table
    return table.reading[table.sampled == sampled].tolist()


def fates(bench, sampled):
    results = bench.trail.results(TARGET)
    return results[results["sampled"] == sampled].set_index("value")["fate"].to_dict()


def test_a_correction_replaces_the_result_and_can_be_undone(bench, row):
    bench.lims.change(row, value=(value := round(row.value + 0.05, 4)))
    bench.run(2)
    assert stored(bench, row.sampled) == [value]
    assert fates(bench, row.sampled) == {row.value: f"withdrawn: corrected to {value:g}", value: "learnt"}
    bench.lims.change(row)
    bench.run(2)
    assert stored(bench, row.sampled) == [row.value]


def test_a_re_timed_result_moves(bench, row):
    bench.lims.change(row, sampled=row.sampled - PERIOD)
    bench.run(2)
    assert (stored(bench, row.sampled), stored(bench, row.sampled - PERIOD)) == ([], [row.value])
    assert fates(bench, row.sampled) == {row.value: "withdrawn: re-timed"}


def test_a_voided_result_is_taken_back(bench, row):
    bench.lims.change(row, analysis="void")
    bench.run(2)
    assert stored(bench, row.sampled) == []
    assert fates(bench, row.sampled) == {row.value: "withdrawn: voided"}


def test_a_late_result_is_learnt_at_its_sample_time(bench, row):
    bench.lims.add(sampled := row.sampled - DAY + 1, 6.0, reported=bench.time)
    bench.run(2)
    assert stored(bench, sampled) == [6.0]


def test_a_row_that_is_entered_twice_is_one_result_and_another_value_a_replicate(bench, row):
    twin, _ = bench.lims.add(row.sampled, row.value), bench.lims.add(row.sampled, row.value + 0.01)
    bench.run(2)
    bench.lims.change(bench.lims.rows[twin], analysis="void")
    bench.run(2)
    assert stored(bench, row.sampled) == [row.value, row.value + 0.01]
    assert fates(bench, row.sampled)[row.value + 0.01] == "replicate"


def test_text_is_refused_and_voiding_it_takes_back_no_number(bench, row):
    key = bench.lims.add(row.sampled, math.nan, text="see note")
    bench.run(2)
    assert "refused: not a number" in fates(bench, row.sampled).values()
    bench.lims.change(bench.lims.rows[key], analysis="void")
    bench.run(2)
    assert stored(bench, row.sampled) == [row.value]


def test_a_wild_result_is_held_back_and_shown(bench, row):
    bench.lims.add(sampled := row.sampled + PERIOD, 500.0, reported=bench.time)
    bench.run(2)
    assert fates(bench, sampled)[500.0].startswith("held back")
    assert (sampled, 500.0) in [(own.sampled, own.value) for own in bench.service.held_back(TARGET)]


def test_a_table_that_is_being_reloaded_voids_nothing(bench, row):
    rows, bench.lims.rows = bench.lims.rows, {}
    bench.run(2)
    assert "lists none" in bench.service.view.links["lab"].fault
    assert stored(bench, row.sampled) == [row.value]
    bench.lims.rows = rows


def test_results_that_were_held_back_and_turn_out_to_be_a_shift_are_listed_as_learnt(tmp_path):
    bench = Bench(tmp_path)
    shifted = [row._replace(value=row.value + 6) for row in bench.lims.rows.values() if row.reported > bench.time]
    bench.lims.rows |= {row.key: row for row in shifted}
    bench.run(24)
    assert bench.results()["fate"].iloc[0].startswith("held back")
    bench.run(96)
    assert set(bench.results()["fate"]) == {"learnt"}


def follow(changes, rows, now, of_table=True):
    changes.follow(rows, Listing(rows, lambda row: True, of_table), 0, now, now)
    return [(change.row.sampled // DAY, change.withdrawn) for change in changes.take_due(now, now)]


def test_results_that_age_out_of_the_labs_table_are_not_voided():
    rows = [LabRow(TARGET, day * DAY, 1.0) for day in range(1, 10)]
    assert follow(LabChanges(rows, 0), rows[3:5] + rows[6:], 9 * DAY) == [(6, "voided")]
    assert follow(LabChanges(rows, 0), rows[1:], 9 * DAY, of_table=False) == [(1, "voided")]
    assert follow(LabChanges(rows[-1:], 0), [], 9 * DAY) == [(9, "voided")]


def test_a_sensor_that_goes_back_to_an_earlier_state_gets_the_withdrawals_again_too():
    rows = [LabRow(TARGET, day * DAY, 1.0) for day in (1, 2, 3)]
    changes = LabChanges(rows, 0)
    assert follow(changes, rows[:2], 3 * DAY) == [(3, "voided")]
    changes.enter_again()
    assert follow(changes, rows[:1], 3 * DAY) == [(3, "voided"), (1, ""), (2, "voided")]


def test_a_result_waits_for_its_reported_time_and_so_does_the_one_that_it_corrects():
    old = LabRow(TARGET, DAY, 1.0)
    changes, new = LabChanges([old], 0), [LabRow(TARGET, DAY, 2.0, 3 * DAY)]
    assert follow(changes, new, 2 * DAY) == []
    assert follow(changes, new, 3 * DAY) == [(1, "corrected to 2"), (1, "")]


def test_without_a_reported_time_a_result_is_due_after_the_delay_or_when_first_seen():
    changes, rows = LabChanges([], 2 * DAY), [LabRow(TARGET, DAY, 1.0), LabRow(TARGET, 4 * DAY, 1.0)]
    for now in 5 * DAY, 9 * DAY:
        changes.follow(rows, Listing(rows, lambda row: True), 0, now, 0)
    assert (changes.next_due(0), changes.next_due(3 * DAY)) == (3 * DAY, 5 * DAY)
