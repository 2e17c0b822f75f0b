"""The stock LightningCLI, which after `fit` also saves the model and tests it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, ProgressBar, RichProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, instantiate_class
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.model_helpers import is_overridden

from mts_torch.errors import InputError
from mts_torch.files import destination
from mts_torch.runs.best import KeepBest
from mts_torch.runs.config_files import ConfigParser
from mts_torch.runs.interruptions import StopOnSigterm, resume_own_requeue_only
from mts_torch.runs.plant import PlantData
from mts_torch.runs.site import SiteData, SiteTraining, WriteSite
from mts_torch.runs.writing import WholeCheckpoints, WriteConfig, WriteModel, WritePredictions, holds_model
from mts_torch.training.lightning_module import StagedTraining
from mts_torch.training.network_training import NetworkTraining
from mts_torch.training.trainer import TERMINATED, exiting_on_sigterm

TRAINER = {"devices": 1, "log_every_n_steps": 1, "num_sanity_val_steps": 0, "enable_model_summary": False}


class EpochCount(RichProgressBar):
    """The stages stop by themselves, so no total is known. The stock bar would show "Epoch 3/-2"."""

    def _get_train_description(self, current_epoch: int) -> str:
        return super()._get_train_description(current_epoch).replace("/-2", "   ")


class CommandLine(LightningCLI):
    """Runs any LightningModule: the package's, or the user's own.

    Args:
        words: The subcommand and its arguments.
        protect: Given a run's input and output paths, refuses any that is both.
        note: Shows what was decided in reading and splitting the files.
    """

    def __init__(
        self, words: list[str], protect: Callable[[list[Any], list[Any]], None], note: Callable[[list[str]], None]
    ) -> None:
        self.words, self.protect, self.note = words, protect, note
        self.sigterm = StopOnSigterm()
        with exiting_on_sigterm(lambda: self.trainer.received_sigterm):
            super().__init__(
                args=words,
                seed_everything_default=False,
                trainer_defaults=TRAINER,
                parser_kwargs={"prog": "mts lightning", "exit_on_error": False},
                save_config_callback=WriteConfig,
                parser_class=ConfigParser,
            )

    @property
    def options(self) -> Any:
        return self.config[self.config.subcommand]

    @property
    def out(self) -> Path | None:
        return Path(self.options.out) if self.options.out else None

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that is named, since building each one's parser takes as long as a small fit."""
        every = super().subcommands()
        return {name: every[name] for name in self.words[:1] if name in every} or every

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        purpose = "Where fit writes the model (model.mts in the log folder), or predict its table (predictions.csv)."
        parser.add_argument("--out", type=str | None, default=None, help=purpose)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        path = self.options.get("ckpt_path")
        self.saved: dict[str, Any] = {}  # the checkpoint, without its weights
        if path is None or path == "last" or "://" in str(path):
            return
        if not Path(path).is_file():
            raise InputError(f"There is no checkpoint {path}. Look under checkpoints/ in the run's log folder.")
        try:
            self.saved = torch.load(path, map_location="cpu", weights_only=True)
            del self.saved["state_dict"]
        except Exception as error:  # torch has many kinds, for as many ways of not being a checkpoint
            raise InputError(f"{path} is damaged, or is not a Lightning checkpoint. Give a .ckpt file.") from error

    def instantiate_classes(self) -> None:
        self.auto_configure_optimizers = False  # the data may yet resize the model: see `_give_optimizer`
        try:
            with _seeded(self.options.model, self.options.seed_everything):
                super().instantiate_classes()
        except (TypeError, ValueError) as error:
            cause: BaseException = error
            while not isinstance(cause, InputError) and cause.__cause__ is not None:
                cause = cause.__cause__  # jsonargparse wraps it in a page of type checks
            raise InputError(f"The configuration cannot be built: {' '.join(str(cause).split())}") from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init[self.config.subcommand].trainer
        if given.logger is None:  # Lightning's own choice depends on whether TensorBoard is installed
            kwargs["logger"] = CSVLogger(given.default_root_dir or Path.cwd())
        staged = isinstance(self.model, StagedTraining)
        if staged and given.max_epochs is None:
            kwargs["max_epochs"] = -1
        own_writer = any(isinstance(callback, BasePredictionWriter) for callback in _as_list(given.callbacks))
        if staged or (self.subcommand == "predict" and not own_writer):
            kwargs["use_distributed_sampler"] = False  # stages share out the rows; the table of predictions has all
        plugins = _as_list(given.plugins)
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins = [*plugins, WholeCheckpoints()]
        stock_bar = not any(isinstance(callback, ProgressBar) for callback in _as_list(given.callbacks))
        trainer = super().instantiate_trainer(**kwargs, plugins=plugins)
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if type(bar := trainer.progress_bar_callback) is RichProgressBar and stock_bar:
            callbacks[callbacks.index(bar)] = EpochCount()
        self.writer = WriteSite(self.out) if isinstance(self.model, SiteTraining) else WriteModel(self.out)
        callbacks += [self.sigterm, self.writer, *([] if own_writer else [WritePredictions(self.out)])]
        if isinstance(self.model, NetworkTraining) and not any(isinstance(given, KeepBest) for given in callbacks):
            callbacks.append(KeepBest(when=self.sigterm.stopped))
        resume_own_requeue_only(trainer, self.words)
        return trainer

    def after_instantiate_classes(self) -> None:
        """Refuse bad input before there is a log folder, or a second process to repeat the message."""
        data, out = self.datamodule, self.out
        if self.options.ckpt_path is None and self.subcommand != "fit":
            if isinstance(self.model, StagedTraining):
                raise InputError("There is no fitted model to run. Give --ckpt_path a checkpoint of a fit.")
            self.note(["Without --ckpt_path, the module runs with the weights that it was built with."])
        site = isinstance(self.model, SiteTraining)
        if site and self.subcommand not in ("fit", "test"):
            raise InputError("A site is only fitted and tested here. Run its model files with `mts predict FOLDER`.")
        outputs = [] if not out else WriteSite.checked_outputs(out, self.model) if site else [destination(out)]
        if out and self.subcommand == "predict" and holds_model(out):
            raise InputError(f"{out} holds a model, which the table would replace. Give --out the name of a CSV file.")
        configs = [config.absolute for config in self.options.config or () if config]
        inputs = [*(data.files if isinstance(data, PlantData) else ()), *configs, self.options.ckpt_path]
        self.protect(inputs, outputs if site else [out])
        if isinstance(data, PlantData):
            self._read(data)
        self._give_optimizer()

    def _read(self, data: PlantData) -> None:
        if not isinstance(self.model, StagedTraining) and type(data) is PlantData:
            raise InputError(
                "PlantData gives whole tables. For mini-batches, name mts_torch.runs.batches.PlantBatches."
            )
        if isinstance(self.model, SiteTraining) and not isinstance(data, SiteData):
            raise InputError("A site's files need their own class. Name mts_torch.runs.site.SiteData.")
        data.attach(self.model)
        if state := self.saved.get(type(data).__qualname__):  # new files may have too few results to start from
            data.load_state_dict(state)
        loader = {"fit": "train", "validate": "val"}.get(self.config.subcommand, self.subcommand)
        if not getattr(data, f"{loader}_dataloader")():
            raise InputError(f"Nothing is left to {self.subcommand} on. Give an earlier data.until or data.test_from.")
        self.note([*data.record.notes, *([data.describe()] if self.subcommand != "predict" else [])])

    def _give_optimizer(self) -> None:
        given = [key for key in ("optimizer", "lr_scheduler") if self.options.get(key)]
        if given and isinstance(self.model, StagedTraining):
            raise InputError(f"Each stage of a fit brings its own optimiser. Leave out {given[0]}.")
        if given == ["lr_scheduler"]:  # the stock command line would ignore it
            if type(self.model).configure_optimizers is not NetworkTraining.configure_optimizers:
                raise InputError("lr_scheduler needs an optimizer beside it. Add one, such as --optimizer Adam.")
            scheduler = self.config_init[self.config.subcommand].lr_scheduler
            self.model.make_scheduler = partial(instantiate_class, init=scheduler)
        self.auto_configure_optimizers = True
        self._add_configure_optimizers_method_to_model(self.subcommand)

    def after_fit(self) -> None:
        if self.sigterm.received or self.trainer.received_sigterm:
            raise SystemExit(TERMINATED)
        source = self.datamodule or self.model
        if isinstance(self.model, SiteTraining):
            if source.test_dataloader():
                self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
        elif is_overridden("test_dataloader", source) and is_overridden("test_step", self.model):
            for scores in self.trainer.test(self.model, datamodule=self.datamodule, verbose=False):
                shown = {"test RMSE": scores["test_rmse"]} if "test_rmse" in scores else scores
                for name, score in shown.items() if self.trainer.is_global_zero else ():
                    print(f"{name} {score:.4g}")

    def site_report(self) -> tuple[list[str], Mapping[str, Exception]]:
        """What to tell of a site's run, and its targets that failed. Only the first rank has anything to tell."""
        if not isinstance(self.writer, WriteSite) or not self.trainer.is_global_zero:
            return [], {}
        return self.writer.describe(self.model), self.model.failures


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]


@contextmanager
def _seeded(model: Any, seed: int | bool) -> Iterator[None]:
    """Give `seed_everything` to each `seed` of the model's settings that is 0, since models use no global generator.

    Only while the model is built: the logged config then takes another `--seed_everything` too.
    """
    keys = [key for key, value in model.items() if key.endswith(".seed") and value == 0 and seed is not False]
    for key in keys:
        model[key] = seed
    yield
    for key in keys:
        model[key] = 0
