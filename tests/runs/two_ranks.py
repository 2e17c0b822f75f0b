"""The program that both ranks of test_ddp.py run: each case under DDP, noting how many sums it exchanged."""

import json
import os
import signal
from pathlib import Path
from unittest import mock

import torch

from mts_torch.cli.main import main
from mts_torch.fuzzy import least_squares, paper_recipe
from mts_torch.fuzzy.lightning_module import FuzzyTraining
from mts_torch.runs import site, writing
from mts_torch.sensor.soft_sensor import SoftSensor
from tests.lightning_runs import few_network_steps

DDP = ["--trainer.devices", "2", "--trainer.strategy", "ddp", "--trainer.accelerator", "cpu"]


def terminate_second_rank(module):
    if name == "terminated" and module.global_rank == 1 and module.current_epoch == 1:
        signal.raise_signal(signal.SIGTERM)


FuzzyTraining.on_train_epoch_start = terminate_second_rank
paper_recipe.ITERATIONS, least_squares.SHARED_NUMBERS = 110, 0
notes = {}
for name, words in json.loads(Path("cases.json").read_text()).items():
    with (
        few_network_steps(50),
        mock.patch.object(torch.distributed, "all_reduce", wraps=torch.distributed.all_reduce) as exchange,
        mock.patch.object(writing, "replacing", wraps=writing.replacing) as write,
        mock.patch.object(writing, "save", wraps=writing.save) as save,
        mock.patch.object(site, "replacing", write),
        mock.patch.object(SoftSensor, "stages", autospec=True, side_effect=SoftSensor.stages) as stages,
    ):
        status = main(["lightning", *words, *DDP, "--trainer.enable_progress_bar", "false"])
    sums = sum(call.args[0].dtype == torch.float64 for call in exchange.call_args_list)
    gradients = sum(call.args[0].dtype == torch.float32 for call in exchange.call_args_list)
    notes[name] = {"status": status, "sums": sums, "gradients": gradients, "writes": write.call_count + save.call_count}
    notes[name]["fitted"] = [call.args[0].target for call in stages.call_args_list]
Path(f"rank{os.environ['LOCAL_RANK']}.json").write_text(json.dumps(notes))
torch.distributed.barrier()
