"""Ending a fit with its best weights."""

import copy
import math
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device

from mts_torch.errors import InputError


class KeepBest(Callback):
    """Leaves the module with the weights of its lowest validation error; without validation, with its last.

    Args:
        monitor: The logged error.
        when: Asked at the end of the fit whether to go back to those weights. By default always, and then
            `monitor` must be logged.
    """

    def __init__(self, monitor: str = "val_rmse", when: Callable[[], bool] | None = None) -> None:
        self.monitor, self.when = monitor, when
        self.error, self.weights = math.inf, None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        logged = trainer.callback_metrics
        if self.monitor not in logged and self.when is None:
            raise InputError(f"KeepBest monitors {self.monitor!r}, which is not logged. Name one of {list(logged)}.")
        if (error := float(logged.get(self.monitor, math.inf))) < self.error:
            self.error, self.weights = error, copy.deepcopy(move_data_to_device(pl_module.state_dict(), "cpu"))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.weights is not None and (self.when is None or self.when()):
            pl_module.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {"error": self.error, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.error, self.weights = state_dict["error"], state_dict["weights"]
