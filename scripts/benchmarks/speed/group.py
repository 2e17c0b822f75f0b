"""A SensorGroup's fit beside a loop of single fits, on a simulated site with six tags and a result every 4 hours.

`named`: the inputs are the six tags, and one sample gives every target. `apart`: the same inputs, but each target has
its own sample times and one of four delays. `default`: no inputs are named, so each sensor also weighs the other
targets. Each side runs in a new process, after one small fit that loads its code.
"""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness.arguments import chosen
from benchmarks.harness.measuring import scratch_folder
from benchmarks.harness.tables import stream
from mts_torch.simulate.site import site

LAYOUTS = ("named", "apart", "default")
DAYS = 60
# It uses only what 0.3.0 has too.
FIT = """
import json, pickle, sys, time
import mts_torch as mts

with open(sys.argv[1], "rb") as file:
    tables, options, together, device = pickle.load(file)
record = mts.read(*tables)
mts.SoftSensor(**options[0] | {"inputs": list(tables[0])[:2]}, device=device).fit(record, tables[0].index[2000])
sensors = [mts.SoftSensor(**own, device=device) for own in options]
began, used = time.perf_counter(), time.process_time()
for model in [mts.SensorGroup(sensors)] if together else sensors:
    model.fit(record)
print(json.dumps([time.perf_counter() - began, time.process_time() - used]))
"""


def site_of(layout: str, count: int) -> tuple[tuple[Any, Any], list[dict[str, Any]]]:
    """The two tables, and each sensor's arguments."""
    made = site(count, DAYS, together=layout != "apart")
    inputs = None if layout == "default" else list(made.sensors)
    delays = [f"{2 + number % 4 * (layout == 'apart')}h" for number in range(count)]
    options = [{"target": name, "lab_delay": own, "inputs": inputs} for name, own in zip(made.lab, delays, strict=True)]
    return (made.sensors, made.lab), options


def seconds(job: tuple[Any, ...], checkout: Path | None) -> list[float]:
    """On the clock, and of the processors."""
    path = {} if checkout is None else {"PYTHONPATH": str(checkout.resolve())}
    with scratch_folder() as folder:
        (folder / "job").write_bytes(pickle.dumps(job))
        command = [sys.executable, "-c", FIT, "job"]
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | path))


def race(layout: str, count: int, looped: int, released: Path | None, device: str) -> dict[object, object]:
    tables, options = site_of(layout, count)
    some = options[:looped] if looped else options
    loop = [own * count / len(some) for own in seconds((tables, some, False, "cpu"), released)]
    ours = seconds((tables, options, True, device), None)
    row: dict[object, object] = {"layout": layout}
    for label, slow, quick in zip(("seconds", "processor seconds"), loop, ours, strict=True):
        row[label] = f"{slow:.1f} / {quick:.1f} = {slow / quick:.2f}"
    return row


def group(
    *, only: Sequence[str] = (), sensors: int = 32, released: Path | None = None, looped: int = 0, device: str = "cpu"
) -> None:
    rows = (race(layout, sensors, looped, released, device) for layout in chosen(LAYOUTS, only))
    stream(rows, f"{sensors} sensors; a loop of {'0.3.0' if released else 'today'}'s fits / the group")
