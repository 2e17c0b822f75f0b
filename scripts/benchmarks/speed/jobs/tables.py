"""What the jobs on a table's file share."""

from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers import read_table
from benchmarks.speed.racing import Bench, Race
from mts_torch.cli.main import main
from mts_torch.simulate.reactor import wander

WARMING_ROWS = 1000


def plant_table(rows: int, seed: int, tags: int = 10) -> np.ndarray:
    """Noisy tags of about unit size that follow three wandering causes."""
    random = np.random.default_rng(seed)
    causes = np.column_stack([wander(random, rows, memory) for memory in (10, 30, 100)])
    return causes @ random.normal(size=(3, tags)) / np.sqrt(3) + 0.2 * random.normal(size=(rows, tags))


def run_command(*words: object) -> str:
    """What `mts` prints. It runs in this process, whose imports are done."""
    with redirect_stdout(StringIO()) as printed, redirect_stderr(StringIO()) as messages:
        if main(list(map(str, words))):
            raise RuntimeError(messages.getvalue())
    return printed.getvalue()


def command_race(
    name: str,
    script: Callable[..., None],
    x: np.ndarray,
    error: Callable[[pd.DataFrame], Any],
    bench: Bench,
    files: tuple[str, ...] = ("result.csv",),
) -> Race:
    """`mts NAME` and the script on an export of x. The script is given the `files` to write, and the last is scored."""
    path, outs = bench.folder / "table.csv", [bench.folder / file for file in files]
    clock = pd.date_range("2024-01-01", periods=len(x), freq="1min", name="time")
    table = pd.DataFrame(x, clock).add_prefix("x").round(5)
    ours = partial(run_command, name, path, "--out", bench.folder, "--device", bench.device)
    table[:WARMING_ROWS].to_csv(path)
    ours()  # the report imports its libraries late
    table.to_csv(path)
    import_module("polars")  # as the reader does, for a large file

    def score(_: object) -> float:
        result = read_table(outs[-1])
        outs[-1].unlink()
        return error(result)

    return Race(ours, partial(script, path, *outs), score)
