"""What a run writes. Only rank 0 does, and a failed write leaves the earlier file whole."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from mts_torch.errors import InputError, NetworkError
from mts_torch.files import replacing
from mts_torch.report.csv_file import write_csv
from mts_torch.runs.batches import PlantBatches
from mts_torch.runs.lagged import LagBatches
from mts_torch.runs.tables import output_table
from mts_torch.storage.model_file import kind_of, load, save
from mts_torch.training.lightning_module import StagedTraining
from mts_torch.training.network_training import NetworkTraining


def holds_model(path: Path) -> bool:
    """Whether the file is a model file or a checkpoint."""
    with suppress(Exception):  # torch has many kinds, for as many ways of not being a checkpoint
        return "state_dict" in torch.load(path, map_location="cpu", weights_only=True)
    try:
        load(path)
    except InputError as error:
        return isinstance(error, NetworkError)
    return True


class WholeCheckpoints(TorchCheckpointIO):
    """The stock one drafts in the system's temporary folder, and may then copy over the earlier file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with replacing(Path(path)) as (draft,):
            draft.write_bytes(_pickled(checkpoint))


class WriteConfig(SaveConfigCallback):
    """Keeps the settings beside the logs. Without a logger, the stock one would write over ./config.yaml.

    `out` is left out, or a later command with these settings would write over this one's result.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = trainer.log_dir  # every rank must ask
        if trainer.loggers and trainer.is_global_zero and folder and not self.already_saved:
            settings = self.config.clone()
            settings.out = None
            with replacing(Path(folder) / self.config_filename) as (draft,):
                draft.write_text(self.parser.dump(settings, skip_none=False), encoding="utf-8")
        self.already_saved = True


class WriteModel(Callback):
    """Saves the result of `fit`, at `out` or else in the log folder. What no model file can hold is a checkpoint."""

    def __init__(self, out: Path | None) -> None:
        self.out = out

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run and not self.out:  # type: ignore[attr-defined]
            return  # a trial has no log folder, and must not replace a ./model.mts
        model = _model_of(pl_module)
        if kind_of(model):
            path, remark = _destination(self.out, trainer, "model.mts"), ""
            if trainer.is_global_zero:
                save(model, path)
        else:
            path, remark = _destination(self.out, trainer, "model.ckpt"), ", a Lightning checkpoint for --ckpt_path"
            trainer.save_checkpoint(path, weights_only=False)
        if trainer.is_global_zero:
            if isinstance(pl_module, StagedTraining) and not pl_module.finished:
                print("Stopped before the last stage, so this is the best model so far. Carry on with --ckpt_path.")
            print(f"Saved {path}{remark}")


class WritePredictions(Callback):
    """Saves the result of `predict`, at `out` or else in the log folder: a table, or what fits none by `torch.save`."""

    def __init__(self, out: Path | None) -> None:
        self.out = out
        self.results: list[Any] = []

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if isinstance(outputs, Tensor) and outputs.ndim:
            x = batch[0] if isinstance(batch, tuple | list) else batch
            if isinstance(data := trainer.datamodule, PlantBatches):  # type: ignore[attr-defined]
                x = data.predicted_rows(batch_idx)
            outputs = output_table(_model_of(pl_module), x, outputs)
        if outputs is not None:
            self.results.append(move_data_to_device(outputs, "cpu"))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        tabular = all(isinstance(result, pd.DataFrame) for result in self.results)
        path = _destination(self.out, trainer, "predictions.csv" if tabular else "predictions.pt")
        if trainer.is_global_zero and self.results:
            with replacing(path) as (draft,):
                if tabular:
                    table, data = pd.concat(self.results), trainer.datamodule  # type: ignore[attr-defined]
                    write_csv(data.estimates(table) if isinstance(data, LagBatches) else table, draft)
                else:
                    draft.write_bytes(_pickled(self.results))
            print(f"Saved {path}{'' if tabular else ', a list of the batches for torch.load'}")


def _model_of(module: LightningModule) -> Any:
    if isinstance(module, StagedTraining):
        return module.fitted_model()
    return module.network if isinstance(module, NetworkTraining) else module


def _destination(out: Path | None, trainer: Trainer, name: str) -> Path:
    return out or Path(trainer.log_dir or ".") / name


def _pickled(value: Any) -> memoryview:
    contents = io.BytesIO()  # on a full disk, torch.save would not raise an OSError
    torch.save(value, contents)
    return contents.getbuffer()
