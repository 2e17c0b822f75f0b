"""Jobs, each of which races us against a peer; the terms of a fair race; and the table's lines."""

import gc
import math
import multiprocessing
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.measuring import TooSlow, measure_call, measure_command
from benchmarks.harness.tables import line

GOAL = 2  # times as fast as the peer
SHORTEST = 0.5  # seconds that the slower side must take, or nobody would choose by the row
ALIKE = 1.5  # a peer with more than this times our error does a lesser job
SHARE = 0.01  # errors that are shares of the rows are alike within this much too
HUNG = 3  # time limits for a whole row, with its preparing and scoring
TIE, ROUNDING = 0.01, 1e-9  # errors that differ by less, as a share or in all, are equal
UNFAIR = "misses the terms"
HEADING = (
    "| job | rows | peer | s | peer's s | times as fast | error | ours | peer's | MB | peer's MB "
    "| verdict |\n|---|--:|---|--:|--:|--:|---|--:|--:|--:|--:|---|"
)


class Bench(NamedTuple):
    """What a job is given. Its `folder` is shared with the other jobs."""

    folder: Path
    device: str = "cpu"
    seed: int = 0
    limit: float = 0
    processor_time: bool = False


class Program(NamedTuple):
    """A process to time from its start. It has no result, and so no error."""

    words: list[object]


class Race(NamedTuple):
    """Two ways to do one thing, and the error of a result of either."""

    ours: Callable[[], Any] | Program
    peer: Callable[[], Any] | Program
    error: Callable[[Any], float] = float


class Job(NamedTuple):
    """A row of the table. Errors that differ by less than `slack` are alike, whatever their ratio."""

    name: str
    rows: int
    peer: str
    error: str
    prepare: Callable[[int, Bench], Race]
    slack: float = ROUNDING


class Outcome(NamedTuple):
    """One side's figures. A side that was stopped has the time limit for its seconds, and no others."""

    seconds: float
    error: float = math.nan
    megabytes: float = math.nan

    @property
    def stopped(self) -> bool:
        return math.isnan(self.megabytes)


def run(job: Job, bench: Bench) -> str:
    """The job's line of the table. It runs in a fork, so that a crash loses nothing else."""
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(job, bench, sending))
    worker.start()
    sending.close()
    try:
        if bench.limit and not receiving.poll(HUNG * bench.limit):
            worker.kill()
        return receiving.recv()
    except EOFError:
        return _failure(job, "the process died or hung")
    finally:
        worker.join()


def verdict(ours: Outcome, peer: Outcome) -> str:
    if ours.stopped:
        return "**lost**: stopped"
    ratio = peer.seconds / ours.seconds
    faults = ["slower"] if ratio < 1 else [f"under {GOAL}x"] if ratio < GOAL else []
    if math.isnan(ours.error) or ours.error > peer.error * (1 + TIE) + ROUNDING:
        faults.append("less accurate")
    if faults:
        return f"**lost**: {', '.join(faults)}"
    return "won on time; peer stopped" if peer.stopped else "won"


def missed_terms(ours: Outcome, peer: Outcome, slack: float = ROUNDING) -> list[str]:
    """Why the race says little to a user who must choose, whoever won it."""
    missed = {
        "too short": max(ours.seconds, peer.seconds) < SHORTEST,
        "peer far less accurate": peer.error > max(ALIKE * ours.error, ours.error + slack),
    }
    return [term for term, so in missed.items() if so]


def _work(job: Job, bench: Bench, sending: Connection) -> None:
    gc.freeze()  # neither side should pay for walking the other's imports
    warnings.simplefilter("ignore")
    try:
        race = job.prepare(job.rows, bench)
        sending.send(_line(job, *(_outcome(side, race.error, bench) for side in (race.ours, race.peer))))
    except Exception as error:
        sending.send(_failure(job, f"{type(error).__name__}: {error}"))


def _outcome(side: Callable[[], Any] | Program, error: Callable[[Any], float], bench: Bench) -> Outcome:
    try:
        if isinstance(side, Program):
            cost, result = measure_command(*side.words, limit=bench.limit, folder=bench.folder), 0
        else:
            cost, result = measure_call(side, limit=bench.limit)
    except TooSlow:
        return Outcome(bench.limit)
    return Outcome(cost.processor_seconds if bench.processor_time else cost.seconds, error(result), cost.megabytes)


def _line(job: Job, ours: Outcome, peer: Outcome) -> str:
    sides, ratio = (ours, peer), peer.seconds / ours.seconds
    seconds = [f"{'over ' * side.stopped}{side.seconds:.3g}" for side in sides]
    shown = f"{ratio:.2g}" if ratio < 1 else f"{math.floor(10 * ratio) / 10:.1f}"  # 1.97 must not read as 2.0
    times = "" if ours.stopped else "over " * peer.stopped + shown
    errors = ["" if side.stopped or not job.error else f"{side.error:.3g}" for side in sides]
    memory = ["" if side.stopped else f"{side.megabytes:,.0f}" for side in sides]
    missed = missed_terms(ours, peer, job.slack)
    remark = f" ({UNFAIR}: {', '.join(missed)})" if missed else ""
    return _cells(job, *seconds, times, job.error, *errors, *memory, verdict(ours, peer) + remark)


def _failure(job: Job, cause: str) -> str:
    return _cells(job, *[""] * 8, f"**failed**: {' '.join(cause.replace('|', '/').split())}")


def _cells(job: Job, *cells: str) -> str:
    return line([job.name, job.rows or "", job.peer, *cells])
