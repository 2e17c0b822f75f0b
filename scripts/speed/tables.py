"""What the jobs of the table commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mts_torch.simulate.reactor import wander
from speed.peers import read_table
from speed.racing import Bench, Race, mts_command, peer_command


def plant_table(rows: int, seed: int, tags: int = 10) -> np.ndarray:
    """Noisy tags of about unit size that follow three wandering causes."""
    random = np.random.default_rng(seed)
    causes = np.column_stack([wander(random, rows, memory) for memory in (10, 30, 100)])
    return causes @ random.normal(size=(3, tags)) / np.sqrt(3) + 0.2 * random.normal(size=(rows, tags))


def write_table(x: np.ndarray, bench: Bench, **more: np.ndarray) -> Path:
    """As an export with a row a minute."""
    clock = pd.date_range("2024-01-01", periods=len(x), freq="1min", name="time")
    path = bench.folder / "table.csv"
    pd.DataFrame(x, clock).add_prefix("x").assign(**more).round(5).to_csv(path)
    return path


def command_race(
    name: str,
    script: Callable[..., None],
    x: np.ndarray,
    error: Callable[[pd.DataFrame], Any],
    bench: Bench,
    files: tuple[str, ...] = ("result.csv",),
) -> Race:
    """`mts NAME` and the script on x. The script is given the `files` to write, and the last of them is scored."""
    path, outs = write_table(x, bench), [bench.folder / file for file in files]
    words = [name, path, "--out", bench.folder, "--device", bench.device]

    def result() -> pd.DataFrame:
        table = read_table(outs[-1])
        outs[-1].unlink()
        return table

    return Race(mts_command(*words, result=result), peer_command(script, path, *outs, result=result), error)
