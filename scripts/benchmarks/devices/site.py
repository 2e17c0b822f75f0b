"""A site's sensors on one CPU rank beside two under Lightning's DDP, with one thread each.

The site is that of `speed group`. Seconds run from the start of training until every rank has every model file. The
whole run's add the imports and the simulation. On a busy machine, read the processor seconds, which are those of the
busier rank.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import Trainer

import mts_torch as mts
from benchmarks.devices.stopwatch import Stopwatch, longest_times
from benchmarks.harness.arguments import chosen
from benchmarks.harness.measuring import SCRIPTS, measure_command, scratch_folder
from benchmarks.harness.tables import stream
from benchmarks.speed.group import LAYOUTS, site_of
from mts_torch.runs.site import SiteTraining
from mts_torch.training.whole_table import WholeTable


def train(layout, sensors, ranks, folder):
    """One rank's work. Lightning starts the second by running this module again."""
    tables, options = site_of(layout, sensors)
    module = SiteTraining({own.pop("target"): own for own in options})
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", devices=ranks, max_epochs=-1, callbacks=[Stopwatch(folder)], **quiet)
    trainer.fit(module, WholeTable(mts.read(*tables)))
    assert len(module.fitted) == sensors, module.failures


def measure(layout, sensors, ranks):
    with scratch_folder() as folder:
        command = [sys.executable, "-m", __name__, layout, sensors, ranks, folder]
        whole = measure_command("env", "OMP_NUM_THREADS=1", *command, folder=SCRIPTS).seconds
        return *longest_times(folder), whole


def compare(layout, sensors):
    labels = "seconds", "processor seconds", "whole run"
    times = zip(labels, *(measure(layout, sensors, ranks) for ranks in (1, 2)), strict=True)
    return {"layout": layout} | {label: f"{one:.1f} / {two:.1f} = {one / two:.2f}" for label, one, two in times}


def site(*, only: Sequence[str] = (), sensors: int = 32) -> None:
    stream((compare(layout, sensors) for layout in chosen(LAYOUTS, only)), f"{sensors} sensors; one rank / two ranks")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
