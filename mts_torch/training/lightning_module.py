"""What every LightningModule of the package shares: stages as epochs, checkpoints, metrics and DDP."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins.precision import MixedPrecision
from torch import Tensor, nn
from torch.utils.data import DistributedSampler
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric

from mts_torch.errors import InputError
from mts_torch.numerics.nested import map_nested
from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.storage.migrations import FORMAT_VERSION, migrate_checkpoint
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan, Stage

MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class RootMeanSquaredError(MeanSquaredError):
    def __init__(self) -> None:
        super().__init__(squared=False)


class _Epochs(torch.optim.Optimizer):
    """Counts the epochs as steps, since Lightning writes a checkpoint only after a step. Stages bring their own."""

    def step(self, closure: Any = None) -> Any:
        return closure()


@torch.inference_mode(False)  # gloo's threads cannot write to an inference tensor
def _all_reduce(total: Tensor) -> Tensor:
    """The sum over the strategy's process group, perhaps in place. `Strategy.reduce` would add a barrier."""
    total = (total.clone() if total.is_inference() else total).contiguous()
    torch.distributed.all_reduce(total)
    return total


class StagedTraining(LightningModule):
    """Trains a model by its `stages`, and stops the Trainer after the last.

    The training loader gives the whole table as one batch, on every rank; the stages share out its rows. After each
    epoch the model is usable as far as it is trained, so it is validated, and every checkpoint can predict. A run that
    is stopped early leaves the model of its lowest `val_rmse`. A checkpoint holds every stage so far with its
    optimiser's state, so a resumed run ends where an unbroken one does, on any number of ranks.

    Attributes:
        finished: Whether the last stage is done.
    """

    METRICS: ClassVar[dict[str, type[Metric]]] = {"rmse": RootMeanSquaredError, "mae": MeanAbsoluteError}

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = model
        self.handle = nn.Parameter(torch.zeros((), device="cpu"))  # DDP refuses a module with nothing to train
        self.metrics = nn.ModuleDict()
        self.stage: Stage | None = None
        self.finished = self._usable = False
        self._plan: Plan[Any] | None = None
        self._states: list[dict[str, Any]] = []  # of the stages before this one; after a load, of this one too
        self._problem: dict[str, Any] = {}
        self._best: tuple[float, dict[str, Any] | None] = (math.inf, None)

    def plan(self, batch: Any) -> Plan[Any]:
        """The model's stages for the training batch."""
        x, y, *options = batch
        return self.model.stages(x, y, **dict(*options), ranks=self.ranks)

    def fingerprint(self, batch: Any) -> list[Any]:
        """Enough of the training batch to tell it from another."""
        tables = [self.model.as_tensor(table).detach() for table in batch[:2] if table is not None]
        return [[*table.shape, f"{table.nansum():.9g}"] for table in tables]

    def errors(self, batch: Any) -> dict[str, Tensor]:
        """For each of METRICS, the errors on this rank's share of a validation or test batch."""
        raise NotImplementedError

    @property
    def has_network(self) -> bool:
        """Whether a stage trains a float32 network, which alone can use mixed precision."""
        return False

    @property
    def ranks(self) -> Ranks:
        trainer = self.trainer
        return Ranks(trainer.global_rank, trainer.world_size, _all_reduce) if trainer.world_size > 1 else ALONE

    def own_share(self, rows: Tensor) -> Tensor:
        """This rank's rows; together the ranks have each row once."""
        return rows[self.trainer.global_rank :: self.trainer.world_size]

    def configure_optimizers(self) -> Any:
        return _Epochs([self.handle], {})

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """The model moves its data once, where Lightning would every epoch."""
        return batch

    def setup(self, stage: str) -> None:
        if (kind := self.trainer.strategy.root_device.type) not in ("cpu", "cuda"):
            raise InputError(f"The models compute in float64, which {kind} lacks. Give the accelerator cpu.")
        precision, plugin = self.trainer.precision, self.trainer.precision_plugin
        if precision not in ("32-true", "64-true", *(MIXED if self.has_network else ())):
            raise InputError(f"The models compute in float64. Leave out the precision {precision}.")
        if isinstance(plugin, MixedPrecision):
            plugin.scaler = None  # a stage scales its own gradients

    def on_train_start(self) -> None:
        self._refuse_padding(self.trainer.train_dataloader)
        if self.trainer.num_training_batches != 1:
            raise InputError("Training needs one batch that holds the whole table. Use WholeTable as the loader.")
        self._plan, self.finished = None, False

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._plan is not None:
            return
        problem = {} if self.trainer.barebones else {**self.model.config(), "data": self.fingerprint(batch)}
        if self.trainer.strategy.reduce_boolean_decision(problem != self.trainer.strategy.broadcast(problem), False):
            raise InputError("The ranks have different data or settings. Give every one the same files and config.")
        if self.trainer.ckpt_path is None:
            self._states, self._best = [], (math.inf, None)
        elif not self._problem or problem != self._problem:
            raise InputError(
                "The checkpoint comes from other data or settings, or from an earlier release. "
                "Resume with those, or start afresh."
            )
        saved, self._states, self.stage = self._states, [], None
        self._problem, self._plan = problem, self.plan(batch)
        self._next_stage()
        for state in saved:
            assert self.stage is not None
            self.stage.load_state_dict(state)
            if self.stage.done:
                self._next_stage()

    @numpy_on_one_thread()
    def training_step(self, batch: Any) -> None:
        self.optimizers().step()  # type: ignore[union-attr]
        with self._without_autocast():
            trained = [] if self.finished else self.train_epoch()
            self.trainer.should_stop, self._usable = self.finished, True
            if trained and not self.trainer.barebones:
                self.log_dict({name: v for stage in trained for name, v in stage.figures().items()}, prog_bar=True)
                if not self.finished:
                    with torch.no_grad():
                        trained[-1].preview(trained[-1])

    def train_epoch(self) -> list[Stage]:
        """Take an epoch's steps; returns the stages that took them."""
        stage = self.stage
        assert stage is not None
        for _ in range(stage.epoch_steps):
            stage.advance()
            if stage.done:
                self._next_stage()
                break
        return [stage]

    def on_train_end(self) -> None:
        if not self.finished and self._best[1] is not None:
            self.model.load_state_dict(self._best[1])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mts_format"] = FORMAT_VERSION
        checkpoint["stages"] = [*self._states, *([self.stage.state_dict()] if self.stage else [])]
        checkpoint["problem"], checkpoint["best"] = self._problem, (math.inf, None) if self.finished else self._best
        for key in ("state_dict", "problem", "best"):  # or the file would not load with weights_only
            checkpoint[key] = map_nested(np.generic, lambda number: number.item(), checkpoint[key])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint)
        self._states, self._problem = checkpoint.get("stages", []), checkpoint.get("problem", {})
        self._best, self.stage = checkpoint.get("best", (math.inf, None)), None
        checkpoint["optimizer_states"] = checkpoint["lr_schedulers"] = []  # the stages hold all there is

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        try:
            keys = super().load_state_dict({**state_dict, "handle": self.handle}, strict, assign)
        except (KeyError, RuntimeError) as error:
            kind = type(self.model).__name__
            raise InputError(f"The checkpoint is not from a run of this {kind}. Check its path.") from error
        self._usable = True
        return keys

    def forward(self, x: Any) -> Any:
        with self._without_autocast():
            return self.fitted_model()(x)

    def fitted_model(self) -> Any:
        if not self._usable:
            raise InputError("There is no fitted model to run. Give --ckpt_path a checkpoint of a fit.")
        return self.model

    def predict_step(self, batch: Any) -> Any:
        return self(batch[0] if isinstance(batch, tuple | list) else batch)

    def validation_step(self, batch: Any) -> None:
        if not self.trainer.sanity_checking:
            self._refuse_padding(self.trainer.val_dataloaders)
            self._score("val", batch)

    def test_step(self, batch: Any) -> None:
        self._refuse_padding(self.trainer.test_dataloaders)
        self._score("test", batch)

    def on_validation_end(self) -> None:
        error = float(self.trainer.callback_metrics.get("val_rmse", math.inf))
        if self.trainer.state.fn == "fit" and not self.finished and error < self._best[0]:
            self._best = error, copy.deepcopy(self.model.state_dict())

    def _score(self, part: str, batch: Any) -> None:
        with self._without_autocast():
            found = self.errors(batch)
        for kind, errors in found.items():
            name = f"{part}_{kind}"
            if name not in self.metrics:
                self.metrics[name] = self.METRICS[kind]().set_dtype(torch.float64).to(self.device)
            metric = self.metrics[name]
            assert isinstance(metric, Metric)
            metric.update(errors.flatten(), torch.zeros_like(errors).flatten())
            self.log(name, metric, batch_size=1, metric_attribute=f"metrics.{name}", prog_bar=kind == "rmse")

    @numpy_on_one_thread()
    def _next_stage(self) -> None:
        assert self._plan is not None
        if self.stage is not None and not self.trainer.barebones:
            self._states.append(self.stage.state_dict())
        self.stage = next(self._plan, None)
        self.finished = self.stage is None
        if self.stage is not None:
            self.stage.autocast = MIXED.get(self.trainer.precision)

    def _without_autocast(self) -> torch.autocast:
        """Lightning turns it on for a whole step. A stage does so only around its network."""
        return torch.autocast(self.device.type, enabled=False)

    @staticmethod
    def _refuse_padding(loader: Any) -> None:
        if isinstance(getattr(loader, "sampler", None), DistributedSampler):
            raise InputError(
                "A DistributedSampler repeats rows, and the module shares them out by itself. "
                "Give the Trainer use_distributed_sampler=False, or use WholeTable as the loader."
            )


class RegressionTraining(StagedTraining):
    """For a model of y, whose batches are (x, y) with NaN where y was not measured. Metrics are in y's units."""

    def estimates(self, x: Any, rows: Tensor, **options: Any) -> Tensor:
        """The model's output on those rows of x."""
        raise NotImplementedError

    def errors(self, batch: Any) -> dict[str, Tensor]:
        x, y, *options = batch
        y = self.fitted_model().as_tensor(y).reshape(len(x), -1)
        rows = self.own_share((~y.isnan().all(1)).nonzero().squeeze(1))
        errors = self.estimates(x, rows, **dict(*options)).reshape_as(y[rows]) - y[rows]
        return dict.fromkeys(self.METRICS, errors[~errors.isnan()])
