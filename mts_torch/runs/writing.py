"""What a run writes. Only rank 0 does, and a failed write leaves the earlier file whole."""

import io
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mts_torch.errors import InputError
from mts_torch.files import replacing
from mts_torch.report.csv_file import write_csv
from mts_torch.runs.tables import output_table
from mts_torch.storage.model_file import load, save


def holds_model(path: Path) -> bool:
    try:
        load(path)
    except InputError:
        return False
    return True


class WholeCheckpoints(TorchCheckpointIO):
    """The stock one drafts in the system's temporary folder, and may then copy over the earlier file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        contents = io.BytesIO()  # on a full disk, torch.save would not raise an OSError
        torch.save(checkpoint, contents)
        with replacing(Path(path)) as (draft,):
            draft.write_bytes(contents.getbuffer())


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


class WriteResults(Callback):
    """Saves the model after `fit` and the table after `predict`, at `out` or else in the log folder."""

    def __init__(self, out: Path | None) -> None:
        self.out = out
        self.tables: list[pd.DataFrame] = []

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        path = self._destination(trainer, "model.mts")
        if trainer.is_global_zero:
            save(pl_module.fitted_model(), path)
            if not pl_module.finished:
                print("Stopped before the last stage, so this is the best model so far. Carry on with --ckpt_path.")
            print(f"Saved {path}")

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        x = batch[0] if isinstance(batch, tuple | list) else batch
        self.tables.append(outputs if isinstance(outputs, pd.DataFrame) else output_table(pl_module.model, x, outputs))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        path = self._destination(trainer, "predictions.csv")
        if trainer.is_global_zero:
            with replacing(path) as (draft,):
                write_csv(pd.concat(self.tables), draft)
            print(f"Saved {path}")

    def _destination(self, trainer: Trainer, name: str) -> Path:
        return self.out or Path(trainer.log_dir or ".") / name
