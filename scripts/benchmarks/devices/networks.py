"""A GRU and a TCN on the filled rows of a long record: seconds an epoch on a GPU beside two cores.

Lightning trains each on `LagDataset.batches`, in float32, with the same batches and first weights on both devices. A
short fit comes first, so that times leave out imports and CUDA's start. They include copying the dataset to the GPU.
Without a GPU, only the CPU's side is measured.
"""

import os

import torch

import mts_torch as mts
from benchmarks.harness.measuring import timed
from benchmarks.harness.simulated import wide_plant
from benchmarks.harness.tables import stream
from mts_torch.networks.models import BUILT_IN
from mts_torch.training.trainer import run_quietly

CORES, TAGS = 2, 20


def train(name: str, dataset: mts.LagDataset, device: str, batch_size: int, epochs: int) -> torch.nn.Module:
    torch.manual_seed(0)
    module = mts.NetworkTraining(BUILT_IN[name](len(dataset.tags)), complete=True)
    run_quietly(module, dataset.batches(batch_size, device=device), device=torch.device(device), epochs=epochs)
    return module.network


def compare(name: str, dataset: mts.LagDataset, small: mts.LagDataset, batch_size: int, epochs: int) -> dict:
    row: dict[str, object] = {"network": name}
    x, y = dataset[:: len(dataset) // 5000 + 1]
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        train(name, small, device, batch_size, 1)
        network, seconds = timed(train, name, dataset, device, batch_size, epochs)
        error = (network.cpu()(x) - y).detach().square().mean().sqrt()
        row |= {f"{device}, s": seconds / epochs, f"{device}, RMSE": float(error)}
    return row | ({"times": row["cpu, s"] / row["cuda, s"]} if "cuda, s" in row else {})


def networks(*, rows: int = 1_000_000, batch_size: int = 32_768, epochs: int = 5) -> None:
    torch.set_num_threads(min(torch.get_num_threads(), CORES, len(os.sched_getaffinity(0))))
    plant = wide_plant(rows / 1440, "1min")
    record = mts.read(plant.sensors.iloc[:, :TAGS], plant.lab)
    dataset, seconds = timed(lambda: mts.LagDataset(record, plant.target, plant.lab_delay, fill=True))
    small = mts.LagDataset(record, plant.target, plant.lab_delay)
    shape = f"{len(dataset):,} rows of {len(dataset.lags)} lags and {len(dataset.tags)} tags"
    title = f"{shape}, made in {seconds:.1f} s; {torch.get_num_threads()} threads"
    stream((compare(name, dataset, small, batch_size, epochs) for name in BUILT_IN), title)
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "There is no CUDA device to compare with.")
