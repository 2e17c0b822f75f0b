"""The stock LightningCLI, which after `fit` also tests the model and saves it for `mts.load`."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.model_helpers import is_overridden

from mts_torch.errors import InputError
from mts_torch.files import replacing
from mts_torch.storage.model_file import save


class CommandLine(LightningCLI):
    """Runs any of the package's LightningModules: those keep their `model`, and say when it is `finished`."""

    def __init__(self, words: list[str]) -> None:
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            args=words,
            seed_everything_default=False,  # models and data take their own seeds
            trainer_defaults={"devices": 1, "max_epochs": -1, "log_every_n_steps": 1, "enable_model_summary": False},
            parser_kwargs={"prog": "mts lightning", "exit_on_error": False},
            save_config_kwargs={"overwrite": True},
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        purpose = "Where fit writes the model (model.mts in the log folder), or predict its table (predictions.csv)."
        parser.add_argument("--out", type=str | None, default=None, help=purpose)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        path = self.config[self.config.subcommand].get("ckpt_path")
        if path is None or path in ("best", "last"):
            return
        if not Path(path).is_file():
            raise InputError(f"There is no checkpoint {path}. Look under checkpoints/ in the run's log folder.")
        try:
            torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
        except Exception as error:  # torch has many kinds, for as many ways of not being a checkpoint
            raise InputError(f"{path} is damaged, or is not a Lightning checkpoint. Give a .ckpt file.") from error

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (TypeError, ValueError) as error:
            cause: BaseException = error
            while not isinstance(cause, InputError) and cause.__cause__ is not None:
                cause = cause.__cause__  # jsonargparse wraps it in a page of type checks
            raise InputError(f"The configuration cannot be built: {' '.join(str(cause).split())}") from error

    def after_fit(self) -> None:
        if not self.model.finished:
            print("Stopped before the last stage, so there is no model yet. Carry on with --ckpt_path.")
            return
        path = self._destination("model.mts")
        save(self.model.model, path)
        if is_overridden("test_dataloader", self.datamodule):
            (scores,) = self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
            print(f"test RMSE {scores['test_rmse']:.4g}")
        print(f"Saved {path}")

    def before_predict(self) -> None:
        self.trainer.callbacks.append(_WritePredictions(self._destination("predictions.csv")))  # type: ignore[attr-defined]

    def _destination(self, name: str) -> Path:
        assert self.subcommand is not None
        return Path(self.config[self.subcommand].out or Path(self.trainer.log_dir or ".") / name)


class _WritePredictions(Callback):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.batches: list[torch.Tensor] = []

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self.batches.append(outputs.reshape(len(outputs), -1).cpu())

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        table = pd.DataFrame(torch.cat(self.batches).numpy()).add_prefix("y")
        with replacing(self.path) as (draft,):
            table.to_csv(draft, index=False)
        print(f"Saved {self.path}")
