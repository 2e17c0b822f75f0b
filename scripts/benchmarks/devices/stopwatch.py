"""The time that each rank of a Lightning run trains for."""

import time
from pathlib import Path

import numpy as np
from lightning.pytorch import Callback


class Stopwatch(Callback):
    """Leaves each rank's seconds in a folder: on the clock, and of its processor."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_train_start(self, trainer, module):
        trainer.strategy.barrier()
        self.start = np.array([time.perf_counter(), time.process_time()])

    def on_train_end(self, trainer, module):
        seconds = np.array([time.perf_counter(), time.process_time()]) - self.start
        np.save(self.folder / f"rank{trainer.global_rank}.npy", seconds)
        trainer.strategy.barrier()


def longest_times(folder: Path) -> list[float]:
    """Of the ranks that a `Stopwatch` has timed."""
    return np.max([np.load(path) for path in folder.glob("rank*.npy")], axis=0).tolist()
