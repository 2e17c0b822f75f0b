"""Several sensors' fits as one: each goes on until it needs its members tuned, and then all are tuned together."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import torch

from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.training.stages import Plan

MOST_WORKERS = 4  # more would wait for the interpreter's lock
CPU_BATCH = 8  # sensors; a CPU takes their members in parts anyway

Outcome = SoftSensor | Exception


class Workers:
    """Threads that divide torch's own among them, since a fit's tensors are too small to keep two cores busy.

    Without a pool, the caller's thread does the work.

    Attributes:
        stopping: Once it is set, as after Ctrl-C, no further item is begun.
    """

    def __init__(
        self, pool: ThreadPoolExecutor | None = None, count: int = 1, stopping: threading.Event | None = None
    ) -> None:
        self._pool, self.count, self.stopping = pool, count, stopping or threading.Event()

    @classmethod
    @contextmanager
    def started(cls, most: int) -> Iterator["Workers"]:
        threads = torch.get_num_threads()
        if (count := min(threads, most, MOST_WORKERS)) < 2:
            yield cls()
            return
        pool = ThreadPoolExecutor(count, "mts", torch.set_num_threads, (threads // count,))
        workers = cls(pool, count)
        try:
            with numpy_on_one_thread():
                yield workers
        finally:
            workers.stopping.set()
            pool.shutdown()
            torch.set_num_threads(threads)  # a worker's number would be that of every later thread

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The result for each item, or its error."""

        def tried(item: Any) -> Any:
            try:
                return CancelledError() if self.stopping.is_set() else work(item)
            except Exception as error:
                return error

        if self._pool is None:
            return list(map(tried, items))
        return [future.result() for future in [self._pool.submit(copy_context().run, tried, item) for item in items]]


def side_by_side(plans: Mapping[str, Plan[SoftSensor]], device: torch.device) -> dict[str, Outcome]:
    """What each plan ends with, for sensors on one device.

    A GPU takes them as one batch, and the workers share what lies between the tunings. On a CPU each worker has batches
    of its own, and so never waits for another.

    A batch that fails cannot say whose fault that was. Its sensors are left out of the result, to be fitted alone.
    """
    with Workers.started(len(plans)) as workers:
        if device.type != "cpu":
            return _in_step(plans, workers)
        count = workers.count * math.ceil(len(plans) / (workers.count * CPU_BATCH))
        batches = [dict(list(plans.items())[first::count]) for first in range(count)]
        ends = workers.map(lambda batch: _in_step(batch, Workers(stopping=workers.stopping)), batches)
    return {name: outcome for end in ends if isinstance(end, dict) for name, outcome in end.items()}


def _in_step(plans: Mapping[str, Plan[SoftSensor]], workers: Workers) -> dict[str, Outcome]:
    outcomes, running = dict[str, Outcome](), list(plans)
    while running:
        found = workers.map(lambda name: run_until(plans[name], (MemberTuning,)), running)
        reached = dict(zip(running, found, strict=True))
        running = [name for name in running if isinstance(reached[name], MemberTuning)]
        outcomes |= {name: own for name, own in reached.items() if name not in running}
        try:
            if running:
                MemberTuning.joined([reached[name] for name in running]).finish()
        except Exception:  # each of them will meet it again, if it is at fault
            break
    return outcomes


def run_until(plan: Plan[SoftSensor], kinds: tuple[type, ...], autocast: torch.dtype | None = None) -> Any:
    """Run a plan's stages up to the first of these kinds, and return that; the sensor, if none comes."""
    while True:
        try:
            stage = next(plan)
        except StopIteration as end:
            return end.value
        if isinstance(stage, kinds):
            return stage
        stage.autocast = autocast
        stage.finish()
