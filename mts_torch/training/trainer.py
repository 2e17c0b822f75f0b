"""Running a LightningModule from inside a `fit`, without a trace."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mts_torch.numerics.module import FittedModule
from mts_torch.training.lightning_module import StagedTraining
from mts_torch.training.stages import Plan, Stage
from mts_torch.training.whole_table import WholeTable

TERMINATED = 128 + signal.SIGTERM  # the exit status that a shell gives


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """The stock strategy moves the model to the CPU."""


class _FittingTrainer(Trainer):
    def _run_stage(self) -> None:
        """The stock one saves every GPU's generator around its sanity check, which starts CUDA even for the CPU."""
        self.fit_loop.run()


class _GivenStage(StagedTraining):
    def plan(self, batch: Any) -> Plan[None]:
        yield batch[0]


def fit_quietly(model: FittedModule, x: Any, y: Any, **options: Any) -> None:
    """Train the model's `stages` for these arguments of its `fit`."""
    run_quietly(StagedTraining(model), WholeTable(x, y, **options), device=model.device)


def run_stage_quietly(stage: Stage, device: torch.device) -> None:
    """Train a stage that belongs to no one model."""
    run_quietly(_GivenStage(None), WholeTable(stage), device=device)


def run_quietly(
    module: LightningModule,
    batches: Iterable[Any],
    *,
    device: torch.device,
    epochs: int = -1,
) -> None:
    """Train `module` on one device. Prints nothing, writes no files and leaves global state as it was."""
    strategy = _StayOnDevice(torch.device("cuda", device.index or 0) if device.type == "cuda" else device)
    # Lightning makes its GPU the current one.
    with _undisturbed(device), torch.cuda.device(device if device.type == "cuda" else -1), torch.enable_grad():
        trainer = _FittingTrainer(
            accelerator=device.type,
            strategy=strategy,
            devices=1,
            plugins=[LightningEnvironment()],
            max_epochs=epochs,
            barebones=True,
            default_root_dir=os.devnull,  # under SLURM, Lightning resumes from any hpc_ckpt_*.ckpt in this folder
        )
        try:
            with exiting_on_sigterm(lambda: trainer.received_sigterm):
                trainer.fit(module, batches)
        except SystemExit:
            if trainer.interrupted and not trainer.received_sigterm:
                raise KeyboardInterrupt from None
            raise


@contextmanager
def exiting_on_sigterm(received: Callable[[], bool]) -> Iterator[None]:
    """Lightning takes SIGTERM over, and then exits with 0 or, late in a run, carries on. This exits with 143."""
    with suppress(SIGTERMException):
        yield
        if not received():
            return
    raise SystemExit(TERMINATED)


@contextmanager
def _undisturbed(device: torch.device) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    interrupt_handler = signal.getsignal(signal.SIGINT)
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        # After Ctrl-C, Lightning ignores further ones.
        if threading.current_thread() is threading.main_thread() and interrupt_handler is not None:
            signal.signal(signal.SIGINT, interrupt_handler)
