"""`mts serve` with many sensors at a period of 1 s, against an OPC UA server and a LIMS that share its machine.

Each sensor reads 24 tags of its own, and holds as many rows as it ever will. Four in five hold all the lab results that
they can store, and the rest so few that they are re-tuned every few minutes. A result comes about every 40 s for each.
The page's list of sensors is fetched every second, as an open page does.
"""

import gc
import json
import re
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import yaml

import mts_torch as mts
from benchmarks.harness.measuring import MTS, scratch_folder
from benchmarks.harness.tables import show
from mts_torch.service.demo.plant import LivePlant
from mts_torch.service.demo.playback import Playback
from mts_torch.service.trail.connection import DATABASE
from mts_torch.simulate.reactor import Plant, lagged, wander

SECOND = 10**9
TAGS, TRAINING_ROWS, SAMPLE_ROWS, FEW_RESULTS = 24, 23_000, 40, 24


def unit(number: int, clock: pd.DatetimeIndex) -> tuple[pd.DataFrame, pd.Series]:
    """Tags, and the lab results of a curved function of six of them."""
    generator, rows = np.random.default_rng(number), len(clock)
    tags = np.stack([wander(generator, rows, generator.uniform(20, 200)) for _ in range(TAGS)])
    a, b, c, d, e, f = (lagged(tag, generator.uniform(1, 10), int(generator.integers(5))) for tag in tags[:6])
    truth = 10 + a + 0.6 * np.tanh(b) + 0.3 * a * c + 0.3 * (d - e + f) + 0.1 * generator.standard_normal(rows)
    sampled = np.cumsum(generator.integers(SAMPLE_ROWS - 8, SAMPLE_ROWS + 9, rows // SAMPLE_ROWS))
    first = TRAINING_ROWS - FEW_RESULTS * SAMPLE_ROWS if number % 5 == 4 else 0
    sampled = sampled[(first < sampled) & (sampled < rows)]
    readings = 50 + tags.T + 0.05 * generator.standard_normal((rows, TAGS))
    table = pd.DataFrame(readings, clock, [f"unit_{number}_tag_{tag}" for tag in range(TAGS)])
    return table, pd.Series(truth[sampled], clock[sampled], name=f"quality_{number}").round(4)


def fitted_playback(count: int, seconds: int, folder: Path) -> Playback:
    clock = pd.date_range("2024-01-01", periods=TRAINING_ROWS + seconds + 1000, freq="1s")
    tables, labs = zip(*(unit(number, clock) for number in range(count)), strict=True)
    plant = Plant(pd.concat(tables, axis=1), pd.concat(labs, axis=1, sort=True), pd.Series(), "20s")
    playback = Playback(plant, TRAINING_ROWS, SECOND)
    record = playback.training_record()
    for table, lab in zip(tables, labs, strict=True):
        own = replace(record, channels={name: record.channels[name] for name in (*table, lab.name)})
        mts.save(
            mts.SoftSensor(lab.name, "20s", inputs=list(table), spec=(None, 12)).fit(own), folder / f"{lab.name}.mts"
        )
    return playback


def watch(service: subprocess.Popen[str], seconds: int) -> Iterator[dict[str, float]]:
    """The metrics and the memory, each second."""
    assert service.stdout is not None
    address, fetch = re.findall(r"http://[\d.:]+", service.stdout.readline())[0], build_opener(ProxyHandler({})).open
    began = time.monotonic()
    for second in range(1, seconds + 1):
        time.sleep(max(began + second - time.monotonic(), 0))
        bad = sum(sensor["status"] == "bad" for sensor in json.load(fetch(f"{address}/api/sensors")))
        metrics = re.findall(r"(?m)^mts_(\w+) (\S+)$", fetch(f"{address}/metrics").read().decode())
        memory = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{service.pid}/status").read_text())[0]
        yield {name: float(value) for name, value in metrics} | {"megabytes": int(memory) * 1024 / 1e6, "bad": bad}


def counts(trail: Path) -> dict[str, int]:
    queries = {
        "results learnt": "select count(*) from mts_results where fate = 'learnt'",
        "re-tunings": "select count(*) from mts_events where kind = 're-tuned'",
    }
    with closing(sqlite3.connect(trail)) as connection:
        return {name: connection.execute(query).fetchone()[0] for name, query in queries.items()}


def serve(*, sensors: int = 50, minutes: int = 10) -> None:
    with scratch_folder() as folder:
        playback = fitted_playback(sensors, 60 * minutes, folder)
        with LivePlant(playback, folder / "lims.db") as plant:
            gc.disable()  # or collecting the server's history stalls its answers, for up to a second
            models = [f"{target}.mts" for target in playback.targets]
            tree = {"state": "state", "sensors": models, **plant.sections(folder), "page": {"port": 0}}
            (folder / "site.yaml").write_text(yaml.dump(tree), encoding="utf-8")
            began, command = time.monotonic(), [str(MTS), "serve", str(folder / "site.yaml")]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
                try:
                    seen = pd.DataFrame(watch(service, 60 * minutes))
                    start_up = time.monotonic() - began - 60 * minutes
                finally:
                    service.terminate()
        by_minute = seen.groupby(pd.Index(seen.index // 60 + 1, name="minute"))
        table = {
            "cycles": by_minute["cycles_total"].max().astype(int),
            "missed": by_minute["missed_cycles_total"].max().astype(int),
            "seconds with a bad sensor": by_minute["bad"].agg(np.count_nonzero),
            "median cycle, s": by_minute["cycle_seconds"].median(),
            "longest cycle, s": by_minute["cycle_seconds"].max(),
            "most memory, MB": by_minute["megabytes"].max().round().astype(int),
        }
        show(pd.DataFrame(table), f"{sensors} sensors; the counts of cycles are from the start", ".2f")
        done = ", ".join(f"{count} {name}" for name, count in counts(folder / "state" / DATABASE).items())
        print(f"It started in {start_up:.0f} s. The trail has {done}.")
