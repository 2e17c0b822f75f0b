"""Time and memory of `mts.read` beside pandas, on simulated exports.

    python scripts/benchmark_reading.py [--megabytes 50 500] [--forms clean long ...] [--folder DIR]

Each reading runs in a new process, after its imports; the best of `--repeats` counts.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

CLEAN = "pd.read_csv(path, index_col=0, parse_dates=True)"
# For each form: its tags, its decimals, and pandas told all that it needs to know.
FORMS = {
    "clean": (50, 4, CLEAN),
    "narrow": (8, 3, CLEAN),
    "precise": (20, 15, CLEAN),
    "european": (
        20,
        3,
        "pd.read_csv(path, sep=';', decimal=',', index_col=0, parse_dates=True, date_format=DAY_FIRST)",
    ),
    "words": (20, 3, "pd.read_csv(path, index_col=0, parse_dates=True, na_values=['Bad Input'])"),
    "long": (20, 3, "pd.read_csv(path, parse_dates=['time']).pivot(index='time', columns='tag', values='value')"),
    "parquet": (50, 15, "pd.read_parquet(path)"),
}
DAY_FIRST = "%d.%m.%Y %H:%M:%S"
MEASURE = """
import re, sys, time
import pandas as pd
from mts_torch import read
path, DAY_FIRST = sys.argv[1:]
start = time.perf_counter()
result = {call}
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def simulate(form: str, rows: int) -> pa.Table:
    tags, decimals, _ = FORMS[form]
    random = np.random.default_rng(0)
    times = pa.array(pd.date_range("2024-01-01", periods=rows, freq="10s", unit="s"))
    levels = 10 ** random.uniform(0, 3, tags)
    columns = {f"TI{j}": (level + random.normal(0, 1, rows)).round(decimals) for j, level in enumerate(levels)}
    if form == "long":
        names = pa.array(list(columns)).take(np.tile(np.arange(tags), rows))
        values = np.column_stack(list(columns.values())).ravel()
        return pa.table({"time": times.take(np.repeat(np.arange(rows), tags)), "tag": names, "value": values})
    if form == "european":
        times = pc.strftime(times, DAY_FIRST)
        columns = {name: pc.replace_substring(pc.cast(x, pa.string()), ".", "_") for name, x in columns.items()}
    if form == "words":
        bad = pa.array(random.random(rows) < 0.01)
        columns = {name: pc.if_else(bad, "Bad Input", pc.cast(x, pa.string())) for name, x in columns.items()}
    return pa.table({"time": times, **columns})


def write(form: str, rows: int, path: Path) -> None:
    table = simulate(form, rows)
    if form == "parquet":
        pyarrow.parquet.write_table(table, path)
        return
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    if form == "european":  # the writer refuses a comma in a cell without quotes
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",_", b";,")))


def export(form: str, megabytes: float, folder: Path) -> Path:
    path = folder / f"{form}_{megabytes:g}"
    if not path.exists():
        write(form, 5000, path)
        write(form, round(5000 * megabytes * 1e6 / path.stat().st_size), path)
    return path


def measure(call: str, path: Path, repeats: int) -> tuple[float, float]:
    """The least seconds, and the peak memory in MB."""
    command = [sys.executable, "-c", MEASURE.format(call=call), str(path), DAY_FIRST]
    runs = [subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split() for _ in range(repeats)]
    return min(float(seconds) for seconds, _ in runs), max(float(peak) for _, peak in runs) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[50, 500])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the simulated files here")
    arguments = parser.parse_args()
    print("| form | MB | mts, s | pandas, s | times as fast | mts, peak MB | pandas, peak MB |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for form in arguments.forms:
            for megabytes in arguments.megabytes:
                path = export(form, megabytes, arguments.folder or Path(scratch))
                (ours, our_peak), (theirs, their_peak) = (
                    measure(call, path, arguments.repeats) for call in ("read(path)", FORMS[form][2])
                )
                figures = f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} | {our_peak:.0f} | {their_peak:.0f}"
                print(f"| {form} | {megabytes:g} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
