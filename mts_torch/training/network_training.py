"""Any network under Lightning's automatic optimisation."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau
from torchmetrics import MeanSquaredError

import mts_torch
from mts_torch.errors import InputError, out_of_memory
from mts_torch.numerics.checks import check_positive, optional
from mts_torch.numerics.module import FittedModule

LEARNING_RATE = 0.01  # suits small networks on standardised data


class NetworkTraining(LightningModule):
    """Trains a network on batches of (x, y), or to reproduce batches of x alone.

    y is NaN where nothing was measured, and such values are left out. So is a row of x with a gap, if the network gives
    NaN for it. y is shaped like the network's output, but for dimensions of length 1.

    Logs `train_loss`, `val_loss`, `val_rmse`, `test_loss` and `test_rmse`, and a `TransferLoss`'s `alpha` and `beta`.

    Args:
        network: Any module.
        loss: `loss(prediction, y)`, or one such as `TransferLoss` whose first argument is named `network`. Its own
            parameters learn too. By default the mean squared error.
        optimizer: Makes the optimiser from the parameters. By default Adam, at a rate of 0.01.
        scheduler: Makes a scheduler from the optimiser. It steps each epoch; `OneCycleLR` and `CyclicLR` step each
            batch, and `ReduceLROnPlateau` watches `val_loss`, or without validation `train_loss`.
        lr: The learning rate, in place of the optimiser's own.
        complete: The batches have no NaN. None is then looked for, which would make a GPU wait at each step.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module | Callable[..., Tensor] | None = None,
        *,
        optimizer: Callable[[Any], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        lr: float | None = None,
        complete: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise InputError(f"The network must be a torch.nn.Module, not a {type(network).__name__}.")
        if loss is not None and (isinstance(loss, type) or not callable(loss)):
            raise InputError(f"The loss must be a module or a function, such as torch.nn.MSELoss(), not {loss!r}.")
        for name, make in ("optimizer", optimizer), ("scheduler", scheduler):
            if make is not None and not callable(make):
                raise InputError(f"The {name} is a {type(make).__name__}. Give its class, or a function that makes it.")
        self.network, self.loss = network, nn.MSELoss() if loss is None else loss
        self.make_optimizer, self.make_scheduler, self.lr = optimizer, scheduler, optional(check_positive, "lr", lr)
        self.complete = complete
        self.val_rmse, self.test_rmse = MeanSquaredError(squared=False), MeanSquaredError(squared=False)
        self._loss_takes_network = _first_argument(self.loss) == "network"
        self._measured_share: float | None = None  # of the training set's y, while the loss goes by our count

    def forward(self, x: Any) -> Any:
        return self.network(self._as_input(x))

    def compare(self, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        """The network's output for a batch, and the targets in its shape."""
        prediction = self(x)
        if not isinstance(prediction, Tensor):
            raise InputError(f"The network gives a {type(prediction).__name__}. Wrap it in one that gives a tensor.")
        if not self.complete and isinstance(x, Tensor) and x.ndim and x.shape[:1] == y.shape[:1]:
            gappy = _rows_with_nan(x)
            if gappy.any() and (unanswered := gappy & _rows_with_nan(prediction)).any():
                # Masking the output would not do: the weights' gradient is x times zero.
                prediction, y = self(x[~unanswered]), y[~unanswered]
        prediction = prediction.to(torch.promote_types(prediction.dtype, torch.float32))
        if y.squeeze().shape == prediction.squeeze().shape:
            return prediction, y.reshape_as(prediction).to(prediction.dtype)
        if isinstance(self.loss, nn.CrossEntropyLoss | nn.NLLLoss):  # y holds the classes' numbers
            return prediction, y
        raise InputError(f"y has shape {tuple(y.shape)}. Shape it like the prediction, {tuple(prediction.shape)}.")

    def objective(self, prediction: Tensor, y: Tensor) -> Tensor:
        """The loss on the measured values."""
        if self._loss_takes_network:
            return self.loss(self.network, prediction, y)
        if self.complete:
            return self.loss(prediction, y)
        measured = ~y.isnan()
        if not measured.any():  # zero, with the gradients that DDP waits for
            return 0 * sum((weight.sum() for weight in self.parameters()), prediction[measured].sum())
        if measured.all():
            return self.loss(prediction, y)
        whole_rows = ~_rows_with_nan(y)
        kept = whole_rows if y[whole_rows].numel() == measured.sum() else measured  # a loss may weigh the columns
        return self.loss(prediction[kept], y[kept])

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        prediction, y = self.compare(*self.split(batch))
        loss = self.objective(prediction, y)
        self.log_mean("train_loss", loss, y)
        for name in ("alpha", "beta"):
            if isinstance(value := getattr(self.loss, name, None), Tensor) and value.requires_grad and not value.ndim:
                self.log(name, value, prog_bar=True)
        if self._measured_share is None:
            return loss
        # Weighed so, an epoch's losses add up to the whole set's. Otherwise batches with no lab value only pull.
        return loss * (~y.isnan()).to(loss.dtype).mean().nan_to_num() / self._measured_share

    def validation_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._score("val", self.val_rmse, batch)

    def test_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._score("test", self.test_rmse, batch)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        return self(batch[0] if isinstance(batch, tuple | list) else batch)

    def configure_optimizers(self) -> Any:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not parameters:
            remedy = "Call its requires_grad_() first" if list(self.parameters()) else "Train a layer, or call its fit"
            raise InputError(f"The network has no parameter that takes a gradient. {remedy}.")
        make = self.make_optimizer
        optimizer = make(parameters) if make else torch.optim.Adam(parameters, LEARNING_RATE)
        for group in optimizer.param_groups if self.lr else ():
            group["lr"] = self.lr
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        schedule = {
            "scheduler": scheduler,
            "interval": "step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch",
        }
        if isinstance(scheduler, ReduceLROnPlateau):
            watched = "val_loss" if self.trainer.enable_validation else "train_loss"
            schedule["monitor"] = getattr(scheduler, "monitor", watched)
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def split(self, batch: Any) -> tuple[Any, Tensor]:
        """A batch's inputs and targets."""
        parts = [part for part in batch if part is not None] if isinstance(batch, tuple | list) else [batch]
        if len(parts) not in (1, 2) or isinstance(parts[-1], dict | tuple | list):
            raise InputError("A batch must be (x, y), or x alone. For another kind, override `split` in a subclass.")
        return self._as_tensor(parts[0]), self._as_tensor(parts[-1])

    def training_batches(self) -> Iterator[tuple[Any, Tensor]]:
        """One pass over the training set, before it is shared among the ranks. Nothing if it has no length."""
        loader = self.trainer.fit_loop._data_source.dataloader()
        with torch.random.fork_rng([]):  # a loader draws its order
            yield from map(self.split, loader if sized_len(loader) else ())

    def training_table(self) -> tuple[Tensor, Tensor]:
        """All of x and y, for a network that takes its scaling or its start from them."""
        if not (batches := list(self.training_batches())):
            raise InputError("The network starts from the whole training set. Give a loader that has a length.")
        x, y = zip(*batches, strict=True)
        return torch.cat(x), torch.cat(y)

    def log_mean(self, name: str, loss: Tensor, y: Tensor) -> None:
        """An epoch's mean, in which a batch counts for as many values as it has measured."""
        if loss.numel() != 1:
            raise InputError(f"The loss has shape {tuple(loss.shape)}. Reduce it to one number, such as its mean.")
        measured = y.numel() if self.complete else int((~y.isnan()).sum())
        self.log(name, loss, on_step=False, on_epoch=True, batch_size=measured, sync_dist=True, prog_bar=True)

    def on_fit_start(self) -> None:
        self._forget_count()  # the last fit may have failed
        if getattr(self.loss, "samples", 0) is None:  # each batch would get the whole set's pull
            counts = [(int((~y.isnan()).sum()), y.numel()) for _, y in self.training_batches()]
            if samples := sum(measured for measured, _ in counts):
                self.loss.samples = samples  # type: ignore[union-attr]
                self._measured_share = samples / sum(values for _, values in counts)

    def on_fit_end(self) -> None:
        self._forget_count()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        network = self.network
        if isinstance(network, FittedModule) and _is_exported(network):
            checkpoint["network"] = {"kind": type(network).__name__, "config": network.config()}
            checkpoint["transfer"] = _is_exported(self.loss)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not (isinstance(self.loss, nn.Module) and self.loss.state_dict()):  # predicting needs no loss
            saved = checkpoint["state_dict"]
            for key in [key for key in saved if key.startswith("loss.")]:
                del saved[key]

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        try:
            return super().load_state_dict(state_dict, strict, assign)
        except RuntimeError as error:
            if out_of_memory(error):
                raise
            cause = " ".join(str(error).split())
            raise InputError(f"The checkpoint is of another network or loss. Check its path. {cause}") from error

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's. Give it `network=` and `loss=`, built as for the fit, since a checkpoint holds no code.

        A network of this package is rebuilt without that, and so is a `FuzzyNetwork`'s `TransferLoss`.
        """
        if "network" in inspect.signature(cls).parameters and "network" not in kwargs:
            kwargs = _rebuilt(checkpoint_path, kwargs.get("weights_only") is not False) | kwargs
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def _forget_count(self) -> None:
        if self._measured_share is not None:  # the next fit may have other data
            self.loss.samples = self._measured_share = None  # type: ignore[union-attr]

    def _score(self, part: str, rmse: MeanSquaredError, batch: Any) -> None:
        prediction, y = self.compare(*self.split(batch))
        self.log_mean(f"{part}_loss", self.objective(prediction, y), y)
        if y.shape == prediction.shape:
            measured = ~y.isnan()
            rmse.update(prediction[measured], y[measured])
            self.log(f"{part}_rmse", rmse, batch_size=1, prog_bar=True)

    def _as_tensor(self, values: Any) -> Any:
        """Arrays and DataFrames, which Lightning leaves where they are, as tensors on this device."""
        if isinstance(values, Tensor) or not hasattr(values, "__array__"):
            return values
        return torch.tensor(np.ascontiguousarray(values), device=self.device)

    def _as_input(self, x: Any) -> Any:
        """In the network's precision, since tables come as float64. The package's own networks see to that."""
        x = self._as_tensor(x)
        weight = next(self.network.parameters(), None)
        if isinstance(self.network, FittedModule) or weight is None or not isinstance(x, Tensor):
            return x
        return x.to(weight.dtype) if x.is_floating_point() else x


def _rows_with_nan(values: Tensor) -> Tensor:
    return values.isnan().unsqueeze(-1).flatten(1).any(1)


def _first_argument(loss: Any) -> str | None:
    try:
        return next(iter(inspect.signature(getattr(loss, "forward", loss)).parameters), None)
    except ValueError:  # a built-in function
        return None


def _is_exported(module: Any) -> bool:
    name = type(module).__name__
    return name in mts_torch.__all__ and getattr(mts_torch, name) is type(module)


def _rebuilt(path: Any, weights_only: bool) -> dict[str, Any]:
    """The constructor's arguments that a checkpoint describes."""
    saved = torch.load(path, "cpu", weights_only=weights_only) if isinstance(path, str | PathLike) else {}
    if "network" in saved.get("hyper_parameters", ()):  # a subclass has saved them
        return {}
    kind = saved.get("network", {}).get("kind")
    if kind not in mts_torch.__all__ or not issubclass(getattr(mts_torch, kind), FittedModule):
        raise InputError("A checkpoint holds weights, not code. Give network= too, built as it was for the fit.")
    network = getattr(mts_torch, kind)(**saved["network"]["config"])
    transfer = saved["transfer"] and kind == "FuzzyNetwork"
    return {"network": network} | ({"loss": mts_torch.TransferLoss(network)} if transfer else {})
