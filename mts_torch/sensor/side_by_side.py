"""Several sensors' fits as one: each goes on until it needs its members tuned, and then all are tuned together."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.training.stages import Plan, run_directly

MOST_WORKERS = 4  # more would wait for the interpreter's lock

Outcome = SoftSensor | Exception


class Workers:
    """Threads that divide torch's own among them. A fit's tensors are too small to keep two cores busy."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, count: int = 1) -> None:
        self._pool, self.count = pool, count

    @classmethod
    @contextmanager
    def started(cls, most: int) -> Iterator["Workers"]:
        threads = torch.get_num_threads()
        if (count := min(threads, most, MOST_WORKERS)) < 2:
            yield cls()
            return
        pool = ThreadPoolExecutor(count, "mts", torch.set_num_threads, (threads // count,))
        try:
            with threadpool_limits(threads // count, "blas"):  # NumPy's
                yield cls(pool, count)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)  # a worker's number would be that of every later thread

    def map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The result for each item, or its error."""

        def tried(item: Any) -> Any:
            try:
                return work(item)
            except Exception as error:
                return error

        if self._pool is None:
            return list(map(tried, items))
        return [future.result() for future in [self._pool.submit(copy_context().run, tried, item) for item in items]]


def side_by_side(plans: Mapping[str, Plan[SoftSensor]], device: torch.device) -> dict[str, Outcome]:
    """What each plan ends with, for sensors on one device.

    A batch that fails cannot say whose fault that was. Its sensors are left out of the result, to be fitted alone.
    """
    outcomes, running = dict[str, Outcome](), list(plans)
    with Workers.started(len(plans)) as workers:
        while running:
            found = workers.map(lambda name: run_until(plans[name], (MemberTuning,)), running)
            reached = dict(zip(running, found, strict=True))
            waiting = [name for name in running if isinstance(reached[name], MemberTuning)]
            outcomes |= {name: reached[name] for name in running if name not in waiting}
            count = min(workers.count if device.type == "cpu" else 1, len(waiting))
            batches = [waiting[first::count] for first in range(count)]
            errors = workers.map(_tune, [[reached[name] for name in batch] for batch in batches])
            running = [name for batch, error in zip(batches, errors, strict=True) if error is None for name in batch]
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
        run_directly(own for own in [stage])


def _tune(stages: list[MemberTuning]) -> None:
    run_directly(stage for stage in [MemberTuning.joined(stages)])
