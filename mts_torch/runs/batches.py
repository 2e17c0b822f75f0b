"""A plant's own files as mini-batches, for `NetworkTraining`."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, TensorDataset

from mts_torch.errors import InputError
from mts_torch.kernel.deep import DeepKernelLSSVM
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.numerics.checks import check_count, check_seed
from mts_torch.records.read import read
from mts_torch.records.record import Record
from mts_torch.runs.plant import PlantData
from mts_torch.simulate.turbine import TAGS, turbine
from mts_torch.training.lightning_module import StagedTraining
from mts_torch.training.whole_table import WholeTable
from mts_torch.validation.aann import AANN

SCORED_ROWS = 4096  # in a batch that takes no gradient
TURBINE_ROWS, BLENDER_ROWS, FEEDS = 20_000, 2000, 12


class PlantBatches(PlantData):
    """`PlantData`'s parts as batches of (x, y) in float64 and the tags' own units; for an AANN, of x alone.

    Only rows with every input and a lab result are given, but prediction has all. A checkpoint keeps the tags, so
    that later files are read by name. With no files, the data are a simulated blender's, or a turbine's for an AANN.

    Args:
        batch_size: Rows in a training batch.
        seed: Of the batches' order.
    """

    def __init__(self, batch_size: int = 128, seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.batch_size, self.seed = check_count("batch_size", batch_size), check_seed(seed)
        self.owner: Any = None

    def attach(self, module: Any) -> None:
        """Read the files, and give an AANN or a deep kernel its number of inputs."""
        if self.owner is module:
            return
        check_takes_batches(module)
        self.owner, network = module, getattr(module, "network", None)
        tabulated_for = SimpleNamespace(model=network if isinstance(network, AANN) else LSSVM())
        super().attach(tabulated_for)
        if not self.files:
            self.record, defaults = _simulated(network)
            self.options |= defaults | self.given
        if isinstance(network, AANN):
            module.network = tabulated_for.model
            module.network.names = module.network.names or self.tags
        elif isinstance(network, DeepKernelLSSVM) and network.inputs != len(self.tags):
            module.network = type(network)(**network.config() | {"inputs": len(self.tags)}, device=network.device)

    def train_dataloader(self) -> Any:
        if not (rows := _complete_rows(super().train_dataloader())):
            raise InputError("No training row has every input. Leave the tags with long gaps out of data.inputs.")
        return DataLoader(
            rows, batch_size=self.batch_size, shuffle=True, generator=torch.Generator().manual_seed(self.seed)
        )

    def val_dataloader(self) -> Any:
        return _in_order(super().val_dataloader())

    def test_dataloader(self) -> Any:
        return _in_order(super().test_dataloader())

    def predict_dataloader(self) -> Any:
        """Every row, in batches of the training ones' form, with NaN for y."""
        x = torch.tensor(self.table.to_numpy(float))
        tables = [x] if isinstance(self.module.model, AANN) else [x, x.new_full((len(x),), torch.nan)]
        parts: Any = list(zip(*(table.split(SCORED_ROWS) for table in tables), strict=True))
        return DataLoader(parts, batch_size=None)

    def predicted_rows(self, batch_idx: int) -> pd.DataFrame:
        """A batch of `predict_dataloader`, with its times and tags."""
        return self.table.iloc[batch_idx * SCORED_ROWS :].iloc[:SCORED_ROWS]

    def state_dict(self) -> dict[str, Any]:
        return {"tags": list(self.table.columns)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tags = state_dict["tags"]
        self.__dict__.pop("table", None)


def check_takes_batches(module: Any) -> None:
    if isinstance(module, StagedTraining):
        raise InputError("This module trains on the whole table. Name mts_torch.runs.plant.PlantData as its data.")


def _simulated(network: Any) -> tuple[Record, dict[str, Any]]:
    """A record without drift, whose training part covers the rest; and its target and delay."""
    if isinstance(network, AANN):
        record = turbine(rows=TURBINE_ROWS)
        return read(_by_minute(record.x[~record.transient], list(TAGS))), {}
    # The quality peaks at one blend of all the feeds, so no single tag tells much.
    draws = np.random.default_rng(0)
    moves, shares = draws.standard_normal((BLENDER_ROWS, FEEDS)), draws.standard_normal(FEEDS)
    blend = moves @ shares / np.linalg.norm(shares)
    quality = 90 + 5 * np.cos(1.5 * blend - 0.5) + 0.2 * draws.standard_normal(BLENDER_ROWS)
    feeds = _by_minute(100 + 10 * moves, [f"feed_{feed}" for feed in range(FEEDS)])
    return read(feeds, _by_minute(quality, ["quality"])[::4]), {"target": "quality", "lab_delay": 0}


def _by_minute(values: Any, tags: list[str]) -> pd.DataFrame:
    return pd.DataFrame(values, pd.date_range("2024-01-01", periods=len(values), freq="1min", name="time"), tags)


def _complete_rows(part: WholeTable) -> TensorDataset:
    tables = [torch.tensor(pd.DataFrame(table).to_numpy(float)) for table in part.batch if table is not None]
    complete = ~torch.cat(tables, 1).isnan().any(1)
    x, *y = (table[complete] for table in tables)
    return TensorDataset(x, *(column.squeeze(1) for column in y))


def _in_order(part: Any) -> Any:
    return DataLoader(rows, batch_size=SCORED_ROWS) if part and (rows := _complete_rows(part)) else []
