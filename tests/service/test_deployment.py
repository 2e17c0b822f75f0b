"""Restarts, new models and rollbacks."""

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.errors import InputError
from mts_torch.service.model_clock import ModelClock
from tests.plants import SPLIT
from tests.service.bench import PERIOD, PLANT, TARGET, Bench, assert_as_predicted, fitted


def stored(bench):
    return bench.running[0].model.sensor.fitted_state().labs.table.sampled


def test_after_a_stop_or_a_kill_at_any_cycle_it_carries_on_as_if_there_had_been_none(tmp_path):
    bench = Bench(tmp_path)
    for number, cycles in enumerate([1, 9, 2, 30, 17, 1, 120, 55, 3, 200]):
        bench.run(cycles)
        if number % 4 == 3:
            bench.service.close()
        bench.time += number % 3 * 10 * PERIOD
        bench.start()
    bench.run(2)
    assert_as_predicted(bench.estimates(), bench.predicted())
    due = [row.sampled for row in bench.lims.rows.values() if row.reported < bench.time]
    assert stored(bench).tolist() == due
    assert bench.results()["sampled"].tolist() == [
        sampled for sampled in due if sampled not in fitted().snapshot().labs.sampled
    ]
    assert (bench.trail.events()["text"] == "The last run ended without a stop.").sum() == 8
    assert "re-tuned" in bench.events()


def test_a_new_model_file_is_deployed_catches_up_and_can_be_rolled_back(tmp_path):
    bench = Bench(tmp_path)
    bench.run(60)
    bench.service.close()
    new = mts.SoftSensor(TARGET, PLANT.lab_delay, inputs=["feed_flow"], model="lssvm")
    mts.save(new.fit(mts.read(PLANT.sensors, PLANT.lab), SPLIT), tmp_path / "sensor.mts")
    bench.start()
    bench.run(40)
    bench.service.close()
    as_first, bench.sensor = bench.predicted(), new
    assert_as_predicted(bench.estimates().iloc[:60], as_first)
    assert_as_predicted(bench.estimates().iloc[60:], bench.predicted())

    assert main(["rollback", str(bench.site.state), "--to", "1", "--relearn"]) == 0
    bench.start()
    bench.run(20)
    bench.service.close()
    bench.sensor = fitted()
    assert_as_predicted(bench.estimates().iloc[100:], bench.predicted())

    assert main(["rollback", str(bench.site.state), "--to", "1"]) == 0
    bench.start()
    rolled_back = bench.time
    bench.run(40)
    later = [row.sampled for row in bench.lims.rows.values() if rolled_back <= row.reported < bench.time]
    assert stored(bench).tolist() == [*fitted().snapshot().labs.sampled, *later]


def test_two_models_of_one_target_and_one_from_the_future_are_refused(tmp_path):
    with pytest.raises(InputError, match="both estimate 'unconverted'"):
        Bench(tmp_path, sensors=["sensor.mts", "sensor.mts"])
    with pytest.raises(InputError, match=r"sensor\.mts ends 5 h from now.*timezone"):
        Bench(tmp_path, timezone="America/New_York")


def test_a_model_without_a_zone_keeps_running_when_the_clocks_go_back():
    clock = ModelClock("Europe/Berlin", pd.Timestamp("2024-10-01 12:00").value)
    utc = pd.date_range("2024-10-26", "2024-10-28", freq="30min").as_unit("ns").asi8
    assert np.array_equal(clock.to_model(utc), utc + pd.Timedelta("2h").value)
    assert clock.to_utc(clock.time_to_model(int(utc[-1]))) == utc[-1]
    winter = pd.Timestamp("2024-01-10 08:00").value  # a result of its training keeps its local time
    assert clock.time_to_model(winter) == pd.Timestamp("2024-01-10 09:00").value
    assert clock.to_utc(clock.time_to_model(winter)) == winter
