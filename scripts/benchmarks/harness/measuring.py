"""The time and peak memory of a call or a command. Memory is read from /proc, so this needs Linux."""

import compileall
import ctypes
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow

import mts_torch

SCRIPTS = Path(__file__).parents[2]
MTS = Path(sys.executable).with_name("mts")
ENOUGH_SECONDS, MOST_RUNS = 0.6, 20
# A child's peak memory starts at its parent's, so a small process stands between.
BETWEEN = """
import resource, subprocess, sys, time
began = time.perf_counter()
try:
    subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL, timeout=float(sys.argv[1]) or None)
except subprocess.TimeoutExpired:
    print("null")
except subprocess.CalledProcessError:
    sys.exit(1)
else:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print([time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6])
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


class TooSlow(BaseException):
    """The time limit passed. Not an Exception, which scikit-learn's searches would swallow."""


def compile_sources() -> None:
    """An installed wheel has its bytecode, and a clone may not: each command would then compile it again."""
    for folder in mts_torch.__path__[0], SCRIPTS:
        compileall.compile_dir(folder, quiet=2)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def in_new_process(work: Callable[[], Any]) -> Any:
    """So that the peak memory is that of this work alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result and the seconds. With one thread and no GPU they are the processor's, which a busy machine spares."""
    torch = sys.modules.get("torch")
    one_thread = torch and torch.get_num_threads() == 1 and not torch.cuda.is_initialized()
    clock = time.process_time if one_thread else time.perf_counter
    began, result = clock(), work(*arguments)
    _wait_for_gpu()
    return result, clock() - began


def run_mts(*words: object) -> Cost:
    return measure_command(MTS, *words)


def measure_command(*words: object, limit: float = 0, folder: Path | None = None) -> Cost:
    """One run of a program from its start, with the whole process's peak memory."""
    done = subprocess.run(
        [sys.executable, "-c", BETWEEN, str(limit), *map(str, words)], capture_output=True, text=True, cwd=folder
    )
    if done.returncode:
        raise RuntimeError(f"{Path(str(words[0])).name} failed: {done.stderr.strip()[-300:]}")
    if (figures := json.loads(done.stdout)) is None:
        raise TooSlow
    return Cost(*figures)


def measure_call(act: Callable[[], Any], *, limit: float = 0) -> tuple[Cost, Any]:
    """The quickest of a few runs, or the only one if it is long; the memory that a run adds; and a result."""
    runs: list[Cost] = []
    while len(runs) < MOST_RUNS and sum(map(_busy, runs)) < ENOUGH_SECONDS * (1 + (len(runs) == 1)):
        if len(runs) < 2:  # the first run also brings the libraries' code into memory
            before = _restart_peak()
        began, used = time.perf_counter(), time.process_time()
        result = _within(limit, act)
        runs.append(Cost(time.perf_counter() - began, time.process_time() - used, peak_megabytes() - before))
    return Cost(*map(min, zip(*runs, strict=True)))._replace(megabytes=runs[:2][-1].megabytes), result


def _busy(run: Cost) -> float:
    """Its seconds, less those spent waiting for a core."""
    return min(run.seconds, run.processor_seconds)


def _wait_for_gpu() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _restart_peak() -> float:
    """The memory in use, once what is free has been handed back: it would be used again unseen."""
    pyarrow.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak_megabytes()


def _within(limit: float, act: Callable[[], Any]) -> Any:
    def give_up(*_: object) -> None:
        raise TooSlow

    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        result = act()
        _wait_for_gpu()
        return result
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def peak_megabytes() -> float:
    """The most that this process has held."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
