"""The table commands on very many tags: time, peak memory, and how good the answers are."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness.arguments import chosen
from benchmarks.harness.measuring import compile_sources, run_mts, scratch_folder
from benchmarks.harness.tables import stream
from mts_torch.report.csv_file import write_csv
from mts_torch.simulate.wide_tables import KINDS, wide_table

Judge = Callable[[Path], str]  # says how good the answer in a folder is
SPIKES, FAULTS, MODE_TAGS = 40, 3, 20


def for_impute(frame: pd.DataFrame, gaps: np.ndarray, random: np.random.Generator) -> Judge:
    truth, line = frame.to_numpy(copy=True), frame.mask(gaps).interpolate(limit_direction="both").to_numpy()

    def judge(out: Path) -> str:
        filled = pd.read_csv(out / "result.csv")[frame.columns].to_numpy()
        ours, lines = (np.sqrt(np.mean((own - truth)[gaps] ** 2)) if gaps.any() else 0 for own in (filled, line))
        return f"RMSE {ours:.3f}; a straight line's {lines:.3f}"

    return judge


def for_denoise(frame: pd.DataFrame, gaps: np.ndarray, random: np.random.Generator) -> Judge:
    cells = [np.unravel_index(cell, gaps.shape) for cell in random.choice(np.flatnonzero(~gaps), SPIKES, replace=False)]
    for cell in cells:
        frame.iloc[cell] += 10
    spikes = {(str(frame.index[row]), frame.columns[tag]) for row, tag in cells}

    def judge(out: Path) -> str:
        flagged = set(pd.read_csv(out / "flags.csv")[["time", "tag"]].itertuples(index=False, name=None))
        return f"{len(flagged & spikes)} of {SPIKES} spikes, and {len(flagged - spikes)} other values"

    return judge


def for_modes(frame: pd.DataFrame, gaps: np.ndarray, random: np.random.Generator) -> Judge:
    modes = np.arange(len(frame)) * 9 // len(frame) % 3
    frame.iloc[:, :MODE_TAGS] += 4 * random.normal(size=(3, MODE_TAGS))[modes]

    def judge(out: Path) -> str:
        found = pd.read_csv(out / "rows.csv")["mode"]
        return f"{found.nunique()} modes of 3, right in {(found == modes).mean():.1%} of the rows"

    return judge


def for_check(frame: pd.DataFrame, gaps: np.ndarray, random: np.random.Generator) -> Judge:
    faulty = random.choice(frame.columns, FAULTS, replace=False)
    for tag, start in zip(faulty, np.linspace(0.3, 0.8, FAULTS) * len(frame), strict=True):
        frame.loc[frame.index[int(start) :][: len(frame) // 8], tag] += 2

    def judge(out: Path) -> str:
        named = set(pd.read_csv(out / "faults.csv")["sensor"])
        return f"{len(named & set(faulty))} of {FAULTS} faulty tags, and {len(named - set(faulty))} others"

    return judge


def as_it_is(frame: pd.DataFrame, gaps: np.ndarray, random: np.random.Generator) -> Judge:
    return lambda out: ""


# Each plants in the frame what its command should find.
COMMANDS = {
    "impute": for_impute,
    "denoise": for_denoise,
    "modes": for_modes,
    "check": for_check,
    "select": as_it_is,
    "inspect": as_it_is,
}


def write_case(command: str, kind: str, path: Path, rows: int, tags: int, gaps: float, staggered: bool) -> Judge:
    """A wide CSV file, or if `staggered` a long one, in which the tags' stamps are spread over each minute."""
    random, times = np.random.default_rng(1), pd.date_range("2024-01-01", periods=rows, freq="min", name="time")
    frame = pd.DataFrame(wide_table(kind, rows, tags), times, [f"T{tag:04}" for tag in range(tags)])
    missing = random.random(frame.shape) < gaps
    judge = COMMANDS[command](frame, missing, random)
    frame = frame.mask(missing).round(4)
    if staggered:
        stamps = times.to_numpy()[:, None] + np.arange(tags) * np.timedelta64(60_000 // tags, "ms")
        columns = {"tag": np.tile(frame.columns, rows), "value": frame.to_numpy().ravel()}
        frame = pd.DataFrame(columns, pd.Index(stamps.ravel(), name="time")).dropna()
    write_csv(frame, path)
    return judge


def wide_tables(
    *,
    only: Sequence[str] = (),
    kinds: Sequence[str] = KINDS,
    rows: int = 2000,
    tags: int = 2000,
    gaps: float = 0.05,
    staggered: bool = False,
) -> None:
    def measured(command: str, kind: str) -> dict[str, object]:
        with scratch_folder() as scratch:
            judge = write_case(command, kind, scratch / "tags.csv", rows, tags, gaps, staggered)
            cost = run_mts(command, scratch / "tags.csv", *([] if command == "inspect" else ["--out", scratch / "out"]))
            costs = {"s": cost.seconds, "processor s": cost.processor_seconds, "peak GB": cost.megabytes / 1e3}
            return {"command": command, "tags": kind, **costs, "answer": judge(scratch / "out")}

    compile_sources()
    stream(measured(command, kind) for command in chosen(COMMANDS, only) for kind in kinds)
