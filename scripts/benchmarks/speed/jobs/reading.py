"""Reading exports, beside pandas told all that it needs to know and made to give the same: sorted times and numbers."""

import json
import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import mts_torch as mts
from benchmarks import peers
from benchmarks.speed.jobs.tables import run_command
from benchmarks.speed.racing import Bench, Job, Race

DAY_FIRST = "%d.%m.%Y %H:%M:%S"
TAGS = {"wide": 50, "European": 20, "status words": 20, "long": 20, "Parquet": 50}
READERS = {
    "wide": partial(pd.read_csv, index_col=0, parse_dates=True),
    "European": partial(pd.read_csv, sep=";", decimal=",", index_col=0, parse_dates=True, date_format=DAY_FIRST),
    "status words": partial(pd.read_csv, index_col=0, parse_dates=True, na_values=["Bad Input"]),
    "long": lambda path: pd.read_csv(path, parse_dates=["time"]).pivot(index="time", columns="tag", values="value"),
    "Parquet": lambda path: pd.read_parquet(path).set_index("time"),
}


def export(form: str, rows: int, bench: Bench) -> tuple[Path, pd.DataFrame]:
    """A file of that form, and the values in it."""
    random, path = np.random.default_rng(bench.seed), bench.folder / f"export {form} {rows}"
    values = 10 ** random.uniform(0, 3, (TAGS[form], 1)) + random.normal(size=(TAGS[form], rows))
    if form == "status words":
        values[random.random(values.shape) < 0.01] = np.nan
    clock = pd.date_range("2024-01-01", periods=rows, freq="10s", unit="s")
    truth = pd.DataFrame((values if form == "Parquet" else values.round(4)).T, clock).add_prefix("TI")
    if form == "Parquet":
        pyarrow.parquet.write_table(_cells(form, truth), path)
    elif not path.exists():
        pyarrow.csv.write_csv(_cells(form, truth), path, pyarrow.csv.WriteOptions(quoting_style="none"))
        if form == "European":  # the writer refuses a comma in a cell without quotes
            path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",_", b";,")))
    for late in "polars", "mts_torch.cli.inspect":  # calls are timed with imports done
        import_module(late)
    os.sync()  # or writing it out takes a core from whichever side is timed first
    return path, truth


def _cells(form: str, truth: pd.DataFrame) -> pa.Table:
    times, columns = pa.array(truth.index), {tag: pa.array(truth[tag]) for tag in truth}
    if form == "long":
        rows, tags = np.divmod(np.arange(truth.size), truth.shape[1])
        names = pa.array(list(truth)).take(tags)
        return pa.table({"time": times.take(rows), "tag": names, "value": truth.to_numpy().ravel()})
    if form == "European":
        times = pc.strftime(times, DAY_FIRST)
        columns = {tag: pc.replace_substring(pc.cast(x, pa.string()), ".", "_") for tag, x in columns.items()}
    if form == "status words":
        columns = {tag: pc.cast(x, pa.string()).fill_null("Bad Input") for tag, x in columns.items()}
    return pa.table({"time": times, **columns})


def read(form: str, rows: int, bench: Bench, **options: str) -> Race:
    path, truth = export(form, rows, bench)

    def wrong(table: Any) -> float:
        found = (table[tag].reindex(truth.index) for tag in truth)
        return 1 - np.mean([np.isclose(x, truth[x.name], 1e-12, 0, equal_nan=True).mean() for x in found])

    return Race(partial(mts.read, path, day_first=True), lambda: READERS[form](path, **options).sort_index(), wrong)


def inspect(rows: int, bench: Bench) -> Race:
    path, truth = export("wide", rows, bench)
    return Race(
        lambda: json.loads(run_command("inspect", path, "--json"))["channels"],
        lambda: json.loads(peers.describe(path)),
        lambda channels: np.mean([not np.isclose(channels[tag]["mean"], truth[tag].mean(), 1e-9) for tag in truth]),
    )


JOBS = [
    Job("read CSV, 50 tags", 1_000_000, "pandas on Arrow", "share wrong", partial(read, "wide", engine="pyarrow")),
    Job("read CSV, 500 MB", 1_200_000, "pandas", "share wrong", partial(read, "wide")),
    Job("read CSV, decimal commas", 500_000, "pandas", "share wrong", partial(read, "European")),
    Job("read CSV, status words", 1_000_000, "pandas", "share wrong", partial(read, "status words")),
    Job("read CSV, a value a line", 250_000, "pandas", "share wrong", partial(read, "long")),
    Job("read Parquet", 3_000_000, "pandas", "share wrong", partial(read, "Parquet")),
    Job("mts inspect", 500_000, "pandas", "share wrong", inspect),
]
