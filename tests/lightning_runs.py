"""Running `mts lightning` in the tests' own process."""

from pathlib import Path

from mts_torch.cli.main import main


def lightning(*words, accelerator="cpu"):
    quiet = ["--trainer.accelerator", accelerator, "--trainer.enable_progress_bar", "false"]
    return main(["lightning", *map(str, words), *quiet])


def checkpoint():
    """The latest run's."""
    return max(Path("lightning_logs").glob("*/checkpoints/*"), key=lambda path: path.stat().st_mtime_ns)
