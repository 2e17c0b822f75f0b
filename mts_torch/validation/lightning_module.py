"""The LightningModule behind both `AANN.fit` and `mts lightning`."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import MeanMetric

from mts_torch.errors import InputError
from mts_torch.training.lbfgs import descend
from mts_torch.validation.aann import AANN
from mts_torch.validation.posterior import Posterior

STEPS_PER_EPOCH = 200  # L-BFGS starts each epoch with no memory, and takes dozens of steps to regain its pace
LEARNING_RATE, TARGET_RMSE = 0.015, 0.05  # the paper's
MEMORY = 60  # a network is ill-conditioned: this costs a tenth more a step than 20, and saves a third of the steps
LEAST_GAIN = 0.15  # in log posterior, for each step of an epoch


class _Rounds(torch.optim.Optimizer):
    """Counts the rounds of `descend`, since Lightning writes a checkpoint only after an optimiser's step."""

    def step(self, closure: Any = None) -> Any:
        return closure()


class AANNTraining(LightningModule):
    """Trains an `AANN`, and stops the Trainer when it is done.

    The training loader gives the whole table as one batch, (x, weights). An epoch is up to 200 steps and logs
    `train_rmse`. That, `val_rmse` and `test_rmse` are means of the rows' RMSE, in standard deviations.

    Args:
        model: The network to fit.
    """

    def __init__(self, model: AANN) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = model
        self.steps_taken, self.finished = 0, False
        self._problem: dict[str, Any] = {}
        self._table: tuple[Tensor, Tensor, Tensor] | None = None

    def configure_optimizers(self) -> Any:
        if self.model.recipe == "paper":
            return torch.optim.Adam(self.parameters(), LEARNING_RATE)
        return _Rounds(self.parameters(), {})

    def on_train_start(self) -> None:
        if self.trainer.num_training_batches != 1 or self.trainer.world_size != 1:
            raise InputError("The AANN trains on one device, from one batch that holds the whole table.")
        self._table = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._table is not None:
            return
        x, weights = self.model.training_set(*batch)
        problem = {**self.model.config(), "data": [*x.shape, f"{(weights @ x).sum():.9g}"]}
        if self.trainer.ckpt_path is None:
            self.model.restart(x)
            self.steps_taken, self.finished = 0, False
        elif problem != self._problem:
            raise InputError("The checkpoint comes from other data or settings. Resume with those, or start afresh.")
        z = self.model.scaler(x)
        self._problem, self._table = problem, (self.model.visible(z, z), z, weights)

    def training_step(self, batch: Any) -> None:
        if not self.finished:
            total = self.model.steps
            steps = min(STEPS_PER_EPOCH, total - self.steps_taken)
            converged = self._adam(steps, total) if self.model.recipe == "paper" else self._lbfgs(steps)
            self.steps_taken += steps
            self.finished = converged or self.steps_taken >= total
        self.trainer.should_stop = self.finished
        if not self.trainer.barebones:
            self.log("train_rmse", self.model.error(batch[0]).nanmean(), prog_bar=True, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["aann"] = [self.steps_taken, self.finished, self._problem]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "aann" not in checkpoint:
            raise InputError("The checkpoint is not from an AANN's run. Check its path.")
        self.steps_taken, self.finished, self._problem = checkpoint["aann"]

    def forward(self, x: Tensor) -> Tensor:
        if not self.steps_taken:
            raise InputError("There is no fitted model to run. Give --ckpt_path a checkpoint of a fit.")
        return self.model(x)

    def predict_step(self, batch: Any) -> Tensor:
        return self(batch[0] if isinstance(batch, tuple | list) else batch)

    def validation_step(self, batch: Any) -> None:
        if not self.trainer.sanity_checking:
            self._score("val_rmse", batch[0])

    def test_step(self, batch: Any) -> None:
        self._score("test_rmse", batch[0])

    def _score(self, name: str, x: Tensor) -> None:
        if not hasattr(self, "rmse"):
            self.rmse = MeanMetric(nan_strategy="ignore").set_dtype(torch.float64).to(self.device)
        scaler = self.model.scaler
        self.rmse.update((scaler(self(x)) - scaler(x)).square().mean(-1).sqrt())
        self.log(name, self.rmse, batch_size=len(x), metric_attribute="rmse")

    def _optimizer(self) -> Any:
        return self.optimizers()

    def _lbfgs(self, steps: int) -> bool:
        assert self._table is not None
        with torch.inference_mode():
            posterior = Posterior(self.model, *self._table)
            before = posterior(posterior.start)[0]
            posterior.scale = math.exp(before / 2)  # about the RMSE, so that the first move is short enough
            vector, _ = descend(posterior, posterior.start, steps=steps, tolerance=0, memory=MEMORY)
            gain = (before - posterior(vector)[0] / posterior.scale) * posterior.values / 2
            posterior.write_back(vector)
        self._optimizer().step()
        return gain < LEAST_GAIN * steps

    def _adam(self, steps: int, total: int) -> bool:
        assert self._table is not None
        optimizer, (inputs, z, weights) = self._optimizer(), self._table
        for step in range(self.steps_taken, self.steps_taken + steps):
            error = (weights @ (self.model.reconstruct(inputs) - z).square()).sum() / z.numel()
            if error <= TARGET_RMSE**2:
                return True
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 + math.cos(math.pi * step / total)) / 2
            optimizer.zero_grad()
            self.manual_backward(error)
            optimizer.step()
        return False
