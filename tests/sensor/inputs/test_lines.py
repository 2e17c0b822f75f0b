import numpy as np
import pytest

import mts_torch as mts
from mts_torch.sensor.arrivals import Arrivals
from mts_torch.sensor.inputs.running_ranges import tag_statistics
from mts_torch.sensor.inputs.screen import BRIDGED, InputScreen, ScreenMemory
from mts_torch.simulate.reactor import wander
from tests.plants import HOUR, SPLIT

ROWS, TRAINED = np.arange(4000), 2000
TIMES = ROWS * 60 * 10**9
OUTAGE = (ROWS > 3000) & (ROWS < 3100)


def tags(count=4):
    generator = np.random.default_rng(0)
    return np.column_stack([50 + wander(generator, len(ROWS), 20) for _ in range(count)])


def bridged(table, gap, times=TIMES):
    return np.column_stack([np.interp(times, times[~gap], column[~gap]) for column in table.T])


def screen_for(table, times=TIMES):
    inputs = {str(tag): Arrivals(times[:TRAINED], column[:TRAINED]) for tag, column in enumerate(table.T)}
    statistics = tag_statistics(inputs, times[:TRAINED], times[:TRAINED:20], [], np.empty((0, 2), np.int64))
    return InputScreen(statistics, ScreenMemory.empty(statistics), 0)


def missing(table, times=TIMES):
    return screen_for(table, times)(times, table).missing


def noticed(table, times=TIMES):
    rows = screen_for(table, times)(times, table)
    return rows.missing.any(1) | (rows.phase == BRIDGED)


@pytest.mark.parametrize("stored", [lambda x: x, lambda x: x.round(3), lambda x: x.astype(np.float32).astype(float)])
@pytest.mark.parametrize("uneven", [False, True])
def test_an_outage_shows_from_its_third_row_in_training_too(stored, uneven):
    times = TIMES + uneven * np.random.default_rng(0).integers(0, 10**10, len(ROWS))
    found = noticed(stored(bridged(tags(), OUTAGE | np.roll(OUTAGE, -2000), times)), times)
    for start in (1000, 3000):
        assert found[start + 3 : start + 100].all()
        found[start : start + 101] = False
    assert not found.any()


def test_one_tag_on_a_line_takes_longer_and_blames_no_other():
    table = tags()
    table[:, :1] = bridged(table[:, :1], OUTAGE)
    found = missing(table)
    assert found[3015:3100, 0].all()
    assert not found[:3010].any()
    assert not found[:, 1:].any()


def test_a_tag_from_another_system_hides_no_outage():
    table = tags(6)
    table[:, 1:] = bridged(table[:, 1:], OUTAGE)
    assert (missing(table)[3015:3100] == [False, True, True, True, True, True]).all()


def test_compression_rounding_ramps_and_counters_are_readings():
    generator, table = np.random.default_rng(1), tags()
    compressed = [bridged(column[:, None], generator.random(len(ROWS)) > 0.1)[:, 0] for column in table.T[:3]]
    ramps = np.interp(ROWS, [0, 700, 760, 1500, 1530, 3000, 3200], [40, 40, 45, 45, 42, 42, 48])
    assert not noticed(np.column_stack([*compressed, table[:, 3].round(), ramps, 1000 + 0.37 * ROWS]).round(4)).any()


def test_rows_one_by_one_give_what_a_batch_does():
    table = bridged(tags(), OUTAGE)
    table[np.random.default_rng(0).random(table.shape) < 0.1] = np.nan
    screen = screen_for(table)
    screen(TIMES[:2990], table[:2990])
    single = np.concatenate([screen(TIMES[[row]], table[[row]]).missing for row in range(2990, 3120)])
    assert single.any()
    assert (single == missing(table)[2990:3120]).all()


def test_no_estimate_on_drawn_lines_is_good(plant, sensor):
    sensors, outage = plant.sensors.copy(), slice(SPLIT + 50 * HOUR, SPLIT + 70 * HOUR)
    sensors[outage] = np.nan
    rows = sensor.predict(mts.read(sensors.interpolate(), plant.lab))[outage][3:]
    assert rows["reason"].str.contains("straight lines instead of readings").all()
    assert set(rows["status"][:8]) == {"uncertain"}
    assert set(rows["status"][12:]) == {"bad"}
