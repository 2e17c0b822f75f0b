"""The LightningModule behind both `MultiRateFuzzy.fit` and `mts lightning`."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import MeanSquaredError

from mts_torch.errors import InputError
from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.fuzzy.stages import Stage
from mts_torch.training.whole_table import WholeTable

__all__ = ["FuzzyTraining", "WholeTable"]  # programs written for the first release import both from here

STEPS_PER_EPOCH = 10  # an epoch costs Lightning about as much as one small step


class FuzzyTraining(LightningModule):
    """Trains a `MultiRateFuzzy` stage by stage, and stops the Trainer after the last.

    The training loader gives the whole table as one batch, (x, y). An epoch is up to ten steps of one stage, and logs
    `train_rmse`, `alpha` and `beta` in standardised units. Validation and testing log `val_rmse` and `test_rmse` in
    the data's units, once the model is fitted. A checkpoint holds every stage so far with its optimiser's state, so a
    resumed run ends where an unbroken one does.

    Args:
        model: The model to fit.
    """

    def __init__(self, model: MultiRateFuzzy) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = model
        self.stage: Stage | None = None
        self.finished = False
        self._stages: Iterator[Stage] | None = None
        self._states: list[dict[str, Any]] = []  # of the stages before this one; after a load, of this one too
        self._problem: dict[str, Any] = {}

    def configure_optimizers(self) -> Any:
        """Each stage brings its own."""
        return []

    def on_train_start(self) -> None:
        if self.trainer.num_training_batches != 1 or self.trainer.world_size != 1:
            raise InputError("The fuzzy model trains on one device, from one batch that holds the whole table.")
        self._stages, self.finished = None, False

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._stages is not None:
            return
        x, y, *options = batch
        tables = [self.model.as_tensor(table).detach() for table in (x, y)]
        problem = {**self.model.config(), "data": [[*table.shape, f"{table.nansum():.9g}"] for table in tables]}
        if self.trainer.ckpt_path is None:
            self._states = []
        elif problem != self._problem:
            raise InputError("The checkpoint comes from other data or settings. Resume with those, or start afresh.")
        self._problem, self._stages = problem, self.model.stages(*tables, **(vars(options[0]) if options else {}))
        # Recipes are deterministic, so running one again over the saved stages restores everything between them.
        saved, self._states, self.stage = self._states, [], None
        self._next_stage()
        for state in saved:
            assert self.stage is not None
            self.stage.load_state_dict(state)
            if self.stage.done:
                self._next_stage()

    def training_step(self, batch: Any) -> None:
        stage, optimizer = self.stage, self.optimizers()
        if stage is None:
            self.trainer.should_stop = True
            return
        assert not isinstance(optimizer, list)
        for _ in range(STEPS_PER_EPOCH):
            stage.advance(optimizer.step)
            if stage.done:
                self._next_stage()
                break
        if not self.trainer.barebones:
            last = stage.history[-1]
            self.log_dict({"train_rmse": last["rmse"], "alpha": last["alpha"], "beta": last["beta"]}, prog_bar=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["stages"] = [*self._states, *([self.stage.state_dict()] if self.stage else [])]
        checkpoint["problem"], checkpoint["optimizer_states"] = self._problem, []

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "stages" not in checkpoint:
            raise InputError("The checkpoint is not from a fuzzy model's run. Check its path.")
        self._states, self._problem, self.stage = checkpoint["stages"], checkpoint["problem"], None

    def forward(self, x: Tensor) -> Tensor:
        if self.model.network is None:
            raise InputError("There is no fitted model to run. Give --ckpt_path the last checkpoint of a finished fit.")
        return self.model.predict(x)

    def predict_step(self, batch: Any) -> Tensor:
        return self(batch[0] if isinstance(batch, tuple | list) else batch)

    def validation_step(self, batch: Any) -> None:
        if self.finished or self.trainer.state.fn != "fit":
            self._score("val_rmse", *batch)

    def test_step(self, batch: Any) -> None:
        self._score("test_rmse", *batch)

    def _score(self, name: str, x: Tensor, y: Tensor) -> None:
        if not hasattr(self, "rmse"):
            self.rmse = MeanSquaredError(squared=False).set_dtype(torch.float64).to(self.device)
        prediction = self(x)
        y = self.model.as_tensor(y).reshape_as(prediction)
        self.rmse.update(prediction[~y.isnan()], y[~y.isnan()])
        self.log(name, self.rmse, batch_size=len(y), metric_attribute="rmse")

    def _next_stage(self) -> None:
        assert self._stages is not None
        if self.stage is not None:
            self._states.append(self.stage.state_dict())
        self.stage = next(self._stages, None)
        if self.stage is None:
            self.finished = self.trainer.should_stop = True
        else:
            self.trainer.optimizers = [self.stage.optimizer]
