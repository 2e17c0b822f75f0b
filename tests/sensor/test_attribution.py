import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.sensor.attribution import CORRECTION, Row, _parts
from tests.plants import HOUR, SPLIT

START = SPLIT + 30 * HOUR


def change(estimates, start, end):
    return estimates["estimate"].asof(end) - estimates["estimate"].asof(start)


@pytest.mark.parametrize("hours", [(-50, -20), (-20, 0), (0, 0), (3.1, 9.3), (1, 90)])
def test_the_parts_add_up_to_the_change_within_limits_and_with_a_dead_tag(plant, sensor, hours):
    sensors, (start, end) = plant.sensors.copy(), (SPLIT + own * HOUR for own in hours)
    sensors.loc[SPLIT + 5 * HOUR : SPLIT + 12 * HOUR, "reactor_temperature"] = np.nan
    record, limited = mts.read(sensors[: end + HOUR], plant.lab), sensor.copy()
    limited.state.config.limits[1] = float(plant.truth[[start.floor("h"), end.floor("h")]].mean())
    parts = limited.explain(record, start, end)
    assert parts.sum() == pytest.approx(change(limited.predict(record), start, end), abs=1e-9)
    assert sorted(parts.index) == sorted([*sensor.state.config.tags, CORRECTION])
    assert parts.abs().is_monotonic_decreasing


def test_a_move_is_put_down_to_the_tag_or_the_result_that_made_it(plant, sensor):
    sampled = plant.lab[START:].index[0]
    end = sampled + pd.Timedelta(plant.lab_delay)
    start = end - HOUR / 2
    sensors, lab = plant.sensors[:end].copy(), plant.lab.copy()
    usual = sensor.explain(mts.read(sensors, lab), start, end)
    lab.loc[sampled] += 0.2
    moved = sensor.explain(mts.read(sensors, lab), start, end) - usual
    assert moved[CORRECTION] > 5 * moved.drop(CORRECTION).abs().max()

    start, lab = end - 1.75 * HOUR, plant.lab[: sampled - 5 * HOUR]
    usual = sensor.explain(mts.read(sensors, lab), start, end)
    sensors.loc[start + HOUR / 8 :, "feed_flow"] += 0.5 * sensors["feed_flow"].std()
    moved = sensor.explain(mts.read(sensors, lab), start, end) - usual
    assert moved["feed_flow"] > 5 * moved.drop("feed_flow").abs().max()


def test_what_two_tags_do_together_is_shared_evenly(sensor):
    class Product:
        def estimate(self, x, times, lost, in_sample):
            return [x[:, 0, 0] * x[:, 0, 1] + x[:, 1, 2] ** 3]

    config = sensor.state.config
    start = Row(config, 0, np.zeros((2, len(config.tags))), 0.0)
    parts = _parts(
        Product(), start, start._replace(lag_features=start.lag_features + 2), 13 * config.std, in_sample=False
    )
    np.testing.assert_allclose(parts[[*config.tags[:4], CORRECTION]] / config.std, [2, 2, 8, 0, 1])


def test_a_stream_explains_its_recent_past_alike_and_nothing_changes(plant, sensor, record, estimates):
    live, end = sensor.stream(), START + 12 * HOUR
    live.feed(past := mts.read(plant.sensors[:end], plant.lab))
    before = [[own.clone() for own in model.parameters()] for model in (sensor, live)]
    whole, recent = sensor.explain(record, START, end), live.explain_recent(START)
    assert (recent - whole).abs().max() < 0.05 * whole.abs().sum()
    assert live.explain_recent(START, change=0.25).sum() == pytest.approx(0.25)
    assert live.sensor.explain(past, START, end).sum() == pytest.approx(change(live.predict(past), START, end))
    torch.testing.assert_close([list(model.parameters()) for model in (sensor, live)], before, rtol=0, atol=0)
    later = end + HOUR
    assert live.feed(mts.read(plant.sensors[:later]))["estimate"][later] == pytest.approx(estimates["estimate"][later])
    with pytest.raises(mts.InputError, match="outside the rows that the sensor keeps"):
        live.explain_recent("2020-01-01")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2024-01-15", "2024-01-14", "after the end"),
        ("2023-01-01", "2024-01-14", "outside the data"),
        ("2024-01-14", "2025-01-01", "outside the data"),
        ("noon", "2024-01-14", "not a time"),
    ],
)
def test_wrong_times_are_refused(sensor, record, start, end, message):
    with pytest.raises(mts.InputError, match=message):
        sensor.explain(record, start, end)


def test_the_command_prints_and_writes_the_parts(plant, sensor, estimates, tmp_path, capsys):
    model, data, out = (tmp_path / name for name in ("model.mts", "data.csv", "parts.csv"))
    mts.save(sensor, model)
    plant.sensors.join(plant.lab).to_csv(data)
    assert main(["explain", *map(str, (model, data, "--start", SPLIT, "--end", START, "--out", out))]) == 0
    parts, lines = pd.read_csv(out, index_col="cause")["change"], capsys.readouterr().out.splitlines()
    assert parts.sum() == pytest.approx(change(estimates, SPLIT, START), abs=1e-6)
    assert lines[1].split() == [f"{parts.iloc[0]:+.4g}", parts.index[0]]
