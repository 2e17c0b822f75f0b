"""The stock LightningCLI, which after `fit` also saves the model for `mts predict` and tests it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.model_helpers import is_overridden

from mts_torch.errors import InputError
from mts_torch.files import destination
from mts_torch.runs.plant import PlantData
from mts_torch.runs.writing import WholeCheckpoints, WriteConfig, WriteResults, holds_model

TRAINER = {
    "devices": 1,
    "max_epochs": -1,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,  # it pads; the modules share out the rows themselves
}


class EpochCount(RichProgressBar):
    """The stages stop by themselves, so no total is known. The stock bar would show "Epoch 3/-2"."""

    def _get_train_description(self, current_epoch: int) -> str:
        return super()._get_train_description(current_epoch).replace("/-2", "   ")


class CommandLine(LightningCLI):
    """Runs any of the package's LightningModules.

    Args:
        words: The subcommand and its arguments.
        protect: Given a run's input and output paths, refuses any that is both.
        note: Shows what was decided in reading and splitting the files.
    """

    def __init__(
        self, words: list[str], protect: Callable[[list[Any], list[Any]], None], note: Callable[[list[str]], None]
    ) -> None:
        self.words, self.protect, self.note = words, protect, note
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            args=words,
            seed_everything_default=False,  # models and data take their own seeds
            trainer_defaults=TRAINER,
            parser_kwargs={"prog": "mts lightning", "exit_on_error": False},
            save_config_callback=WriteConfig,
            load_from_checkpoint_support=False,
        )

    @property
    def options(self) -> Any:
        return self.config[self.config.subcommand]

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that is named, since building each one's parser takes as long as a small fit."""
        every = super().subcommands()
        return {name: every[name] for name in self.words[:1] if name in every} or every

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        purpose = "Where fit writes the model (model.mts in the log folder), or predict its table (predictions.csv)."
        parser.add_argument("--out", type=str | None, default=None, help=purpose)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        if stray := [key for key in ("optimizer", "lr_scheduler") if self.options.get(key)]:
            raise InputError(f"Each stage of a fit brings its own optimiser. Leave out {stray[0]}.")
        path = self.options.get("ckpt_path")
        if path is None and self.config.subcommand != "fit":
            raise InputError("There is no fitted model to run. Give --ckpt_path a checkpoint of a fit.")
        if path is None or path == "last" or "://" in str(path):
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

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self._get(self.config_init, "trainer")
        if given.logger is None:  # Lightning's own choice depends on whether TensorBoard is installed
            kwargs["logger"] = CSVLogger(given.default_root_dir or Path.cwd())
        plugins = given.plugins or []
        plugins = plugins if isinstance(plugins, list) else [plugins]
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins = [*plugins, WholeCheckpoints()]
        trainer = super().instantiate_trainer(**kwargs, plugins=plugins)
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if type(bar := trainer.progress_bar_callback) is RichProgressBar and not given.callbacks:
            callbacks[callbacks.index(bar)] = EpochCount()
        callbacks.append(WriteResults(self.options.out and Path(self.options.out)))
        return trainer

    def after_instantiate_classes(self) -> None:
        """Refuse bad input before there is a log folder, or a second process to repeat the message."""
        data, out = self.datamodule, self.options.out and Path(self.options.out)
        if out:
            destination(out)
        if out and self.subcommand == "predict" and holds_model(out):
            raise InputError(f"{out} holds a model, which the table would replace. Give --out the name of a CSV file.")
        configs = [config.absolute for config in self.options.config or ()]
        self.protect([*getattr(data, "files", ()), *configs, self.options.ckpt_path], [out])
        if not isinstance(data, PlantData):
            return
        data.attach(self.model)
        loader = {"fit": "train", "validate": "val"}.get(self.config.subcommand, self.subcommand)
        if not getattr(data, f"{loader}_dataloader")():
            raise InputError(f"Nothing is left to {self.subcommand} on. Give an earlier data.until or data.test_from.")
        self.note([*data.record.notes, *([data.describe()] if self.subcommand != "predict" else [])])

    def after_fit(self) -> None:
        if is_overridden("test_dataloader", self.datamodule):
            for scores in self.trainer.test(self.model, datamodule=self.datamodule, verbose=False):
                if self.trainer.is_global_zero:
                    print(f"test RMSE {scores['test_rmse']:.4g}")
