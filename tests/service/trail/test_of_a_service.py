"""`mts history` and `mts rollback` on what a service has recorded."""

import re

import pandas as pd

from mts_torch.cli.main import main
from tests.service.bench import TARGET, Bench, assert_as_predicted


def test_the_history_repeats_the_run_and_a_rollback_unlearns_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = Bench(tmp_path)
    bench.run(50)
    bench.lims.change(corrected := bench.lims.latest(), value=corrected.value + 0.05)
    bench.run(5)
    bench.service.close()
    assert main(["history", "state", "--out", "."]) == 0
    results = pd.read_csv("results.csv").query("fate != 'repeat'")
    assert results["fate"].str.startswith("withdrawn: corrected").sum() == 1
    assert main(["predict", "sensor.mts", "readings.csv", "lab.csv", "--out", "again.csv"]) == 0
    again = pd.read_csv("again.csv", index_col=0, parse_dates=True).astype({"reason": "str"})
    assert_as_predicted(bench.estimates(), again)

    assert main(["rollback", "state", "--to", "1"]) == 0
    bench.start()
    bench.run(2)
    bench.service.close()
    assert set(bench.results().query("withdrawn.isna()")["fate"]) == {"rolled back"}
    stored = bench.running[0].model.sensor.state.labs.table.sampled
    assert stored.tolist() == bench.sensor.state.labs.table.sampled.tolist()
    assert bench.trail.events(TARGET)["kind"].tolist().count("rolled back") == 1


def test_a_rollback_does_not_turn_a_held_back_result_into_an_error_of_the_past(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bench = Bench(tmp_path)
    bench.run(60)
    bench.lims.add(bench.time - 1, 600.0, reported=bench.time)
    bench.run(3)
    bench.service.close()
    assert bench.results()["fate"].str.startswith("held back: far").sum() == 1
    for words in (["history", "state", "--out", "."], ["rollback", "state", "--to", "1"]) * 2:
        assert main(words) == 0
    before, after = re.findall(r"RMSE \S+ on \d+", capsys.readouterr().out)
    assert before == after
