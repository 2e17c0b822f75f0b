"""MultiRateFuzzy on a million rows: one CPU rank beside two under Lightning's DDP, with one thread each.

Seconds run from the start of training to its end, so they include the scaling, the fill, the search and every exchange.
The whole run's seconds add the imports and the simulation. On a busy machine, read the processor seconds, which are
those of the busier rank. The difference is the largest between the two models' estimates on new rows.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lightning.pytorch import Trainer

from benchmarks.devices.stopwatch import Stopwatch, longest_times
from benchmarks.harness.arguments import chosen
from benchmarks.harness.measuring import SCRIPTS, measure_command, scratch_folder
from benchmarks.harness.simulated import curved, every
from benchmarks.harness.tables import stream
from mts_torch import MultiRateFuzzy
from mts_torch.fuzzy.lightning_module import FuzzyTraining
from mts_torch.training.whole_table import WholeTable

# Inputs, rows between samples of the second input, and the model's options.
CASES = {
    "complete": (20, 1, {"rules": 20}),
    "slow-input": (4, 4, {"rules": 20}),
    "paper": (4, 4, {"recipe": "paper"}),
}


def table(case, rows):
    """x with its gaps, y, and new rows of x."""
    inputs, period, _ = CASES[case]
    rng = np.random.default_rng(400)
    x, new = rng.standard_normal((rows, inputs)), rng.standard_normal((1000, inputs))
    y = curved(x) + 0.1 * rng.standard_normal(rows)
    x[:, 1] = every(period, x[:, 1])
    return x, y, new


def train(case, rows, count, folder):
    """One rank's work. Lightning starts the second by running this module again."""
    x, y, new = table(case, rows)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", devices=count, max_epochs=-1, callbacks=[Stopwatch(folder)], **quiet)
    model = MultiRateFuzzy(**CASES[case][2])
    trainer.fit(FuzzyTraining(model), WholeTable(x, y))
    if trainer.is_global_zero:
        np.save(folder / "estimates.npy", model.predict(new).numpy())


def measure(case, rows, count):
    with scratch_folder() as folder:
        command = ["env", "OMP_NUM_THREADS=1", sys.executable, "-m", __name__, case, rows, count, folder]
        whole = measure_command(*command, folder=SCRIPTS).seconds
        wall, processor = longest_times(folder)
        return {"wall": wall, "processor": processor, "whole": whole}, np.load(folder / "estimates.npy")


def compare(case, rows):
    (one, alone), (two, together) = (measure(case, rows, count) for count in (1, 2))
    row = {"case": case}
    for label, kind in {"seconds": "wall", "processor seconds": "processor", "whole run": "whole"}.items():
        row[label] = f"{one[kind]:.1f} / {two[kind]:.1f} = {one[kind] / two[kind]:.2f}"
    return row | {"difference": f"{np.abs(alone - together).max():.1g}"}


def ranks(*, only: Sequence[str] = (), rows: int = 1_000_000) -> None:
    stream((compare(case, rows) for case in chosen(CASES, only)), f"{rows:,} rows; one rank / two ranks")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
