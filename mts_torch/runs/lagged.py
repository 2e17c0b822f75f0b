"""A plant's own files as mini-batches of lag features, for `NetworkTraining`."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import pandas as pd
from torch.utils.data import DataLoader

from mts_torch.numerics.checks import check_count, check_seed
from mts_torch.numerics.packing import pack, unpack
from mts_torch.runs.batches import SCORED_ROWS, check_takes_batches
from mts_torch.runs.plant import LAST, PlantData
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.dataset import LagDataset, every_row, held_out
from mts_torch.sensor.soft_sensor import SoftSensor


class LagBatches(PlantData):
    """`PlantData`'s parts as batches of a `LagDataset`: (rows, lags, tags) and (rows,), both standardised.

    The tags, the scales, the screen's ranges and the fill come from the training part alone. A checkpoint keeps them,
    so later files are read alike. With no files, the data are a simulated reactor's.

    Args:
        fill: Train on the fast grid, drawing each row as often as its fill is sure. Scores are on true results.
        batch_size: Rows in a training batch.
        seed: Of the batches' order.
        sensor: Further options of `SoftSensor` that say how to read the plant, such as running and delays.
    """

    def __init__(
        self,
        fill: bool = False,
        batch_size: int = 128,
        seed: int = 0,
        sensor: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.fill, self.batch_size, self.seed = fill, check_count("batch_size", batch_size), check_seed(seed)
        arguments: dict[str, Any] = {"target": "", **(sensor or {})}
        self._reader = SimpleNamespace(model=SoftSensor(**arguments))

    def attach(self, module: Any = None) -> None:
        """Read the files. The module's network must already suit the number of tags."""
        check_takes_batches(module)
        super().attach(self._reader)

    def setup(self, stage: str) -> None:
        self.attach(self.trainer and self.trainer.lightning_module)

    @cached_property
    def training(self) -> LagDataset:
        """The training part. Its `tags` say how wide a network must be."""
        self.attach()
        until = None if self.cuts[0] == LAST else self._show(self.cuts[0])
        return LagDataset(self.record, until=until, fill=self.fill, **self.options)

    @cached_property
    def config(self) -> FittedConfig:
        return self.training.config

    def train_dataloader(self) -> Any:
        self.config = self.training.config  # a checkpoint's may be of other files
        device = self.trainer.strategy.root_device if self.trainer else None
        device = device if device and device.type == "cuda" else None  # other accelerators lack float64
        return self.training.batches(self.batch_size, device=device, seed=self.seed)

    def predict_dataloader(self) -> Any:
        self._predicted = every_row(self.config, self.record)
        return DataLoader(self._predicted, batch_size=SCORED_ROWS)

    def estimates(self, outputs: pd.DataFrame) -> pd.DataFrame:
        """A network's outputs for `predict_dataloader`, at their times and in the target's units."""
        rows = self._predicted
        table = outputs.set_axis(rows.times[: len(outputs)]).astype(float) * rows.target_std + rows.target_mean
        return table.set_axis(["estimate"], axis=1) if table.shape[1] == 1 else table

    def describe(self) -> str:
        config = self.config
        shape = f"{config.basis.window_count} lags of {len(config.candidates)} tags"
        return f"{super().describe()} A row has {shape}: {', '.join(config.tags[tag] for tag in config.candidates)}."

    def state_dict(self) -> dict[str, Any]:
        return {"config": pack(self.config)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.config = unpack(FittedConfig, state_dict["config"])

    def _part(self, start: int, end: int) -> Any:
        if start < end and len(rows := held_out(self.config, self.record, start, None if end == LAST else end)):
            return DataLoader(rows, batch_size=SCORED_ROWS)
        return None
