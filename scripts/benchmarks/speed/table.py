"""Every feature's time, error and peak memory beside a peer that does the same job (the `peers` extra).

Each job runs on simulated data of one size, with imports done on both sides; start-up has a row of its own. A row says
so if the slower side takes under half a second, or the peer's error is over 1.5 times ours.
"""

import os
import pkgutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module

import mts_torch
from benchmarks.harness.arguments import chosen
from benchmarks.harness.measuring import compile_sources, scratch_folder
from benchmarks.peers import LIBRARIES
from benchmarks.speed.jobs import automaton, cleaning, export, reading, regression, selection, sensor, start_up
from benchmarks.speed.racing import HEADING, UNFAIR, Bench, run

SUBJECTS = start_up, reading, sensor, regression, cleaning, selection, automaton, export
JOBS = [job for subject in SUBJECTS for job in subject.JOBS]
BEFORE_IMPORTS = start_up.JOBS + reading.JOBS  # a fork cannot use the Polars that its parent has imported


@cache
def import_everything() -> None:
    """Each job runs in a fork of this process. One that lacks a library fails by itself, and says which."""
    for name in [*(module.name for module in pkgutil.walk_packages(mts_torch.__path__, "mts_torch.")), *LIBRARIES]:
        with suppress(ImportError):
            import_module(name)


def table(
    *, only: Sequence[str] = (), device: str = "cpu", seed: int = 8101, limit: float = 30, processor_time: bool = False
) -> None:
    wanted = chosen((job.name for job in JOBS), only)
    began, lines = time.perf_counter(), []
    compile_sources()
    print(HEADING, flush=True)
    with scratch_folder() as folder:
        bench = Bench(folder, device, seed, limit, processor_time)
        for job in (job for job in JOBS if job.name in wanted):
            if job not in BEFORE_IMPORTS:
                import_everything()
            lines.append(run(job, bench))
            print(lines[-1], flush=True)
    lost, failed = (sum(f"**{word}**" in line for line in lines) for word in ("lost", "failed"))
    print(
        f"\nOf {len(lines)} rows, {len(lines) - lost - failed} won, {lost} lost and {failed} failed; "
        f"{sum(UNFAIR in line for line in lines)} miss the terms. On {os.cpu_count()} cores and device {device}, "
        f"in {time.perf_counter() - began:.0f} s."
    )


def csv(*, processor_time: bool = False) -> None:
    """`mts.read` beside pandas on a CSV file of 500 MB, with 50 tags."""
    table(only=["500 MB"], processor_time=processor_time)
