"""The autoassociative network (Kramer 1991): five layers that squeeze the sensors through a bottleneck."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.numerics.checks import (
    as_rows,
    as_table,
    check_choice,
    check_count,
    check_seed,
    column_names,
    complete_rows,
)
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.pca import principal_components
from mts_torch.numerics.scaling import Scaler
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan

RECIPES = ("default", "paper")
STEPS = 2500


class AANN(FittedModule):
    """xhat = W4 tanh(W3 h + b3) + b4, where h = W2 tanh(W1 x + b1) + b2, on standardised sensors.

    A plain module, which any loop can train; `fit` trains it on one full batch under Lightning. Its output keeps much
    of a sensor's bias, so correct readings with `SensorValidator`.

    Args:
        sensors: The number of columns.
        bottleneck: The width of h: about the number of things that move the plant independently.
        hidden: The width of the mapping and demapping layers.
        leading_only: `fit` shows the first layer only the leading principal components, as many as h is wide.
        steps: The most steps of `fit`.
        recipe: The default starts from principal components and runs L-BFGS until the fit stops improving by more
            than chance, or than 0.3% in 200 steps. "paper" starts at random and runs Adam at a rate of 0.015, until
            the RMSE is 0.05.
        seed: Of the first weights.
        device: Where to compute.

    Attributes:
        names: The columns of x if it was a DataFrame; later ones are then read by name.
    """

    def __init__(
        self,
        sensors: int,
        bottleneck: int = 2,
        hidden: int = 16,
        *,
        leading_only: bool = False,
        steps: int = STEPS,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.sensors, self.bottleneck = check_count("sensors", sensors, 2), check_count("bottleneck", bottleneck)
        if bottleneck >= sensors:
            raise InputError(f"A bottleneck of {bottleneck} would pass all {sensors} sensors. Give a narrower one.")
        self.hidden, self.steps = check_count("hidden", hidden, bottleneck), check_count("steps", steps)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.leading_only, self.scaler = bool(leading_only), Scaler(device)
        self.names: list[str] | None = None
        self.scaler.mean = torch.zeros(sensors, dtype=torch.float64, device=self.device)
        self.scaler.std = self.scaler.mean + 1
        weights, biases = self._random_start()
        self.weights, self.biases = nn.ParameterList(weights), nn.ParameterList(biases)

    @job
    @torch.inference_mode(False)
    def fit(self, x: Any, weights: Any = None) -> Self:
        """Learn to reproduce x, (rows, sensors), leaving out rows with gaps. `weights`, (rows,), weigh the loss."""
        from mts_torch.training.trainer import run_quietly
        from mts_torch.training.whole_table import WholeTable
        from mts_torch.validation.lightning_module import AANNTraining

        run_quietly(AANNTraining(self), WholeTable(x, weights), device=self.device)
        return self

    def stages(self, x: Any, weights: Any = None, *, ranks: Ranks = ALONE) -> Plan[None]:
        """The one stage of `fit`, which trains this network in place."""
        from mts_torch.validation.stages import AdamStage, PosteriorStage

        names, (x, weights) = column_names(x), self.training_set(x, weights)
        self.restart(x)
        self.names = names
        yield (AdamStage if self.recipe == "paper" else PosteriorStage)(self, self.scaler(x), weights, ranks)

    def forward(self, x: Any) -> Tensor:
        """The reconstruction of x, (..., sensors), in its units."""
        return self.scaler.inverse(self.reconstruct(self.scaler(as_rows(self, x, self.scaler.mean, self.names))))

    def reconstruct(self, z: Tensor) -> Tensor:
        """The reconstruction of standardised rows, standardised."""
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            z = nn.functional.linear(z, weight.to(z.dtype), bias.to(z.dtype))
            z = z if layer % 2 else z.tanh_()
        return z

    def linearise(self, z: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """`reconstruct(z)`, (rows, sensors), and its slopes along (rows, count, sensors) directions."""
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            weight = weight.to(z.dtype)
            z, directions = nn.functional.linear(z, weight, bias.to(z.dtype)), directions @ weight.T
            if not layer % 2:
                z = z.tanh()
                directions = directions * (1 - z.square()).unsqueeze(1)
        return z, directions

    def error(self, x: Any) -> Tensor:
        """Each row's RMSE over the sensors, in standard deviations of the training rows."""
        z = self.scaler(as_rows(self, x, self.scaler.mean, self.names))
        return (z - self.reconstruct(z)).square().mean(-1).sqrt()

    def training_set(self, x: Any, weights: Any = None) -> tuple[Tensor, Tensor]:
        """The complete rows of x, and their weights with a mean of 1."""
        x = as_rows(self, as_table(self, x), self.scaler.mean)
        weights = torch.ones_like(x[:, 0]) if weights is None else self.as_tensor(weights).detach()
        complete = complete_rows(x)
        if weights.shape != (len(x),) or not ((weights >= 0).all() and 0 < weights[complete].sum() < torch.inf):
            raise InputError(f"weights must be {len(x)} finite numbers, one a row: none negative, and some positive.")
        return x[complete], weights[complete] / weights[complete].mean()

    @torch.no_grad()
    def restart(self, x: Tensor) -> None:
        """Take the scaling from complete rows, and set the weights to the recipe's start."""
        z = self.scaler.fit(x)(x)
        weights, biases = self._random_start() if self.recipe == "paper" else self._principal_start(z)
        for parameter, value in zip([*self.weights, *self.biases], [*weights, *biases], strict=True):
            parameter.copy_(value)
        self.weights[0].copy_(self.visible(self.weights[0], z))

    def visible(self, rows: Tensor, z: Tensor) -> Tensor:
        """The part of standardised rows that the first layer sees, when it is trained on z.

        A first layer that starts within that part stays within it, so nothing need be hidden after training.
        """
        if not self.leading_only:
            return rows
        axes = principal_components(z).axes[:, : self.bottleneck]
        return rows @ axes @ axes.T

    @torch.no_grad()
    def reorder(self, columns: Tensor) -> None:
        """From now on take, and give, x[..., columns] in place of x."""
        for by_sensor in self.weights[0].T, self.weights[-1], self.biases[-1], self.scaler.mean, self.scaler.std:
            by_sensor.copy_(by_sensor[columns])
        self.names = self.names and [self.names[column] for column in columns.tolist()]

    def get_extra_state(self) -> Any:
        return {"names": self.names}

    def set_extra_state(self, state: Any) -> None:
        self.names = state["names"]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.setdefault(prefix + "_extra_state", {"names": None})  # format 2 has no names
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _random_start(self) -> tuple[list[Tensor], list[Tensor]]:
        widths = (self.sensors, self.hidden, self.bottleneck, self.hidden, self.sensors)
        generator = torch.Generator("cpu").manual_seed(self.seed)

        def draw(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu").to(self.device)

        weights = [draw(widths[layer + 1], widths[layer]) / math.sqrt(widths[layer]) for layer in range(4)]
        return weights, [0.5 * draw(width) for width in widths[1:]]

    def _principal_start(self, z: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Random features of the leading scores, with least squares for the two linear layers."""
        axes = principal_components(z).axes[:, : self.bottleneck]
        axes = axes / (z @ axes).std(0, correction=0).clamp_min(0.1)
        (_, _, spread, _), (first, _, third, _) = self._random_start()
        spread = 0.6 * spread
        second, middle = _regression((z @ axes @ spread.T + first).tanh(), z @ axes)
        fourth, last = _regression((z @ axes @ spread.T + third).tanh(), z)
        return [spread @ axes.T, second, spread, fourth], [first, middle, third, last]


def _regression(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    centred = features - features.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(1e-3 * len(features))
    weight = torch.linalg.solve(gram, centred.T @ targets).T
    return weight, targets.mean(0) - weight @ features.mean(0)
