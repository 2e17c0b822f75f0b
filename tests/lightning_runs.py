"""Running `mts lightning` in the tests' own process."""

from pathlib import Path
from unittest import mock

from mts_torch.cli.main import main
from mts_torch.networks import transfer


def lightning(*words, accelerator="cpu"):
    quiet = ["--trainer.accelerator", accelerator, "--trainer.enable_progress_bar", "false"]
    return main(["lightning", *map(str, words), *quiet])


def few_network_steps(most):
    """While it lasts, each stage of a sensor's network is cut short."""
    return mock.patch.multiple(transfer, REFERENCE_STEPS=most, TRANSFER_STEPS=most)


def checkpoint():
    """The latest run's."""
    return max(Path("lightning_logs").glob("*/checkpoints/*"), key=lambda path: path.stat().st_mtime_ns)
