"""The autoassociative network (Kramer 1991): five layers that squeeze the tags through a bottleneck."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.numerics.batches import as_batch_rows, as_tables
from mts_torch.numerics.checks import (
    as_rows,
    check_choice,
    check_count,
    check_positive,
    check_seed,
    column_names,
    optional,
)
from mts_torch.numerics.derivatives import not_differentiable
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.pca import principal_components
from mts_torch.numerics.precision import layer_dtype, without_autocast
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.tables import complete_tables
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan
from mts_torch.validation.layers import Layers, principal_start, propagate, random_start
from mts_torch.validation.objective import Objective
from mts_torch.validation.stages import AdamStage, PosteriorStage

RECIPES = ("default", "paper")
STEPS = 2500
ENCODER, DECODER, WHOLE = range(2), range(2, 4), range(4)


class AANN(FittedModule):
    """xhat = W4 tanh(W3 h + b3) + b4, where h = W2 tanh(W1 x + b1) + b2, on standardised tags.

    Until `fit` it is a layer, which any loop can train: it leaves the tags unscaled, and answers in its input's dtype.
    `fit` trains it on whole tables under Lightning: one table, or a batch of them that gets a network each. A row with
    a gap gives NaN and passes no gradient. The output keeps much of a tag's bias, so correct readings with
    `SensorValidator`.

    Args:
        sensors: The number of columns.
        bottleneck: The width of h: about the number of things that move the plant independently.
        hidden: The width of the mapping and demapping layers.
        leading_only: `fit` shows the first layer only the leading principal components, as many as h is wide.
        steps: The most steps of `fit`.
        learning_rate: Of the paper's recipe; 0.015 by default.
        target_rmse: At which the paper's recipe stops, in standard deviations; 0.05 by default.
        recipe: The default starts from principal components and runs L-BFGS until the fit stops improving by more
            than chance, or than 0.3% in 200 steps. "paper" starts at random and runs Adam.
        seed: Of the first weights.
        device: Where to compute.

    Attributes:
        names: The columns of x if it was a DataFrame; later ones are then read by name.
        scaled: Whether it has taken its scaling from a training set, and so answers in its own `dtype`.
    """

    def __init__(
        self,
        sensors: int,
        bottleneck: int = 2,
        hidden: int = 16,
        *,
        leading_only: bool = False,
        steps: int = STEPS,
        learning_rate: float | None = None,
        target_rmse: float | None = None,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.sensors, self.bottleneck = check_count("sensors", sensors, 2), check_count("bottleneck", bottleneck)
        if bottleneck >= sensors:
            raise InputError(f"A bottleneck of {bottleneck} would pass all {sensors} columns. Give a narrower one.")
        self.hidden, self.steps = check_count("hidden", hidden, bottleneck), check_count("steps", steps)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        self.learning_rate = optional(check_positive, "learning_rate", learning_rate)
        self.target_rmse = 0.0 if target_rmse == 0 else optional(check_positive, "target_rmse", target_rmse)
        if recipe != "paper" and (learning_rate, target_rmse) != (None, None):
            raise InputError("learning_rate and target_rmse belong to the paper's recipe. Add recipe='paper'.")
        self.leading_only, self.scaler = bool(leading_only), Scaler(device)
        self.names: list[str] | None = None
        self.scaled = False
        self.scaler.mean = torch.zeros(sensors, dtype=torch.float64, device=self.device)
        self.scaler.std = self.scaler.mean + 1
        self.weights, self.biases = map(nn.ParameterList, self._random_start())

    @property
    def batch(self) -> int | None:
        """How many tables it was fitted to, if they came as a batch."""
        return len(self.weights[0]) if self.weights[0].ndim == 3 else None

    @not_differentiable
    @job
    @torch.inference_mode(False)
    def fit(self, x: Any, weights: Any = None) -> Self:
        """Learn to reproduce x, (rows, tags) or (batch, rows, tags), leaving out rows with gaps.

        `weights`, (rows,) or (batch, rows), weigh the loss.
        """
        from mts_torch.training.trainer import fit_quietly

        fit_quietly(self, x, weights)
        return self

    def stages(self, x: Any, weights: Any = None, *, ranks: Ranks = ALONE) -> Plan[None]:
        """The one stage of `fit`, which trains this network in place."""
        names, (x, weights) = column_names(x), self.training_set(x, weights)
        self.restart(x)
        self.names = names
        z = self.scaler(x).reshape(-1, *x.shape[-2:])
        layers = list(self.weights), list(self.biases)
        objective = Objective(layers, z, weights.view(z.shape[:2]), self.visible, ranks)
        if self.recipe == "paper":
            yield AdamStage(objective, self.steps, self.learning_rate, self.target_rmse)
        else:
            yield PosteriorStage(objective, self.steps)

    def forward(self, x: Any) -> Tensor:
        """The reconstruction of x, (..., tags), in its units.

        A batch of networks takes (batch, ..., tags), or one table for them all; so do the other methods.
        """
        return self._by_row(x, lambda z: self.scaler.inverse(self.reconstruct(z)))

    def encode(self, x: Any) -> Tensor:
        """The values h of the bottleneck for x, (..., tags), as (..., bottleneck)."""
        return self._by_row(x, lambda z: self._through(ENCODER, z))

    def decode(self, h: Any) -> Tensor:
        """The tags, in their units, that values of the bottleneck stand for: (..., bottleneck) to (..., tags)."""
        h = h if isinstance(h, Tensor) else self.as_tensor(h)
        if h.shape[-1:] != (self.bottleneck,):
            raise InputError(f"h has shape {tuple(h.shape)}. Give (..., {self.bottleneck}), as encode does.")
        return self._by_row(h, lambda rows: self.scaler.inverse(self._through(DECODER, rows)), layer=2)

    def error(self, x: Any) -> Tensor:
        """Each row's RMSE over the tags, in standard deviations of the training rows."""

        def rmse(z: Tensor) -> Tensor:
            return torch.linalg.vector_norm(z - self.reconstruct(z), dim=-1, keepdim=True) / math.sqrt(self.sensors)

        return self._by_row(x, rmse).squeeze(-1)

    def reconstruct(self, z: Tensor) -> Tensor:
        """The reconstruction of standardised rows, standardised."""
        return self._through(WHOLE, z)

    def linearise(self, z: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """One network's `reconstruct(z)`, (rows, tags), and its slopes along (rows, count, tags) directions."""
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            weight = weight.to(z.dtype)
            z, directions = nn.functional.linear(z, weight, bias.to(z.dtype)), directions @ weight.T
            if not layer % 2:
                z = z.tanh()
                directions = directions * (1 - z.square()).unsqueeze(1)
        return z, directions

    def training_set(self, x: Any, weights: Any = None) -> tuple[Tensor, Tensor]:
        """The complete rows of x, and their weights with a mean of 1. In a batch, NaN rows of weight 0 pad them."""
        x = as_tables(self, x)
        if x.shape[-1] != self.sensors:
            raise InputError(f"x has shape {tuple(x.shape)}, but this AANN has {self.sensors} columns. Give that many.")
        weights = torch.ones_like(x[..., 0]) if weights is None else self.as_tensor(weights).detach()
        if weights.shape != x.shape[:-1]:
            raise InputError(
                f"weights have shape {tuple(weights.shape)}. Give {tuple(x.shape[:-1])}, one for each row."
            )
        tables, _, kept = complete_tables(x)
        weights = weights.reshape(len(tables), -1)[:, kept]
        present = ~tables[..., 0].isnan()
        weights = weights.where(present, 0)
        means = weights.sum(1, keepdim=True) / present.sum(1, keepdim=True)
        if not ((weights >= 0) & (means > 0) & means.isfinite()).all():
            raise InputError("weights must be finite and not negative, and some in each table must be positive.")
        return (tables, weights / means) if x.ndim == 3 else (tables[0], (weights / means)[0])

    @torch.no_grad()
    def restart(self, x: Tensor) -> None:
        """Take the scaling from a `training_set`, and set the weights to the recipe's start."""
        z, start = self.scaler.fit(x)(x), self._random_start()
        weights, biases = start if self.recipe == "paper" else principal_start(z, start)
        self._resize(x.shape[:-2])
        self.scaled = True
        for parameter, value in zip([*self.weights, *self.biases], [*weights, *biases], strict=True):
            parameter.copy_(value)
        self.weights[0].copy_(self.visible(weights[0], z.nan_to_num()))

    def visible(self, rows: Tensor, z: Tensor) -> Tensor:
        """The part of standardised rows that the first layer sees, when it is trained on z.

        A first layer that starts within that part stays within it, so nothing need be hidden after training.
        """
        if not self.leading_only:
            return rows
        axes = principal_components(z).first(self.bottleneck).axes
        return rows @ axes @ axes.mT

    @torch.no_grad()
    def reorder(self, columns: Tensor) -> None:
        """From now on take, and give, x[..., columns] in place of x."""
        for by_tag in self.weights[0].T, self.weights[-1], self.biases[-1], self.scaler.mean, self.scaler.std:
            by_tag.copy_(by_tag[columns])
        self.names = self.names and [self.names[column] for column in columns.tolist()]

    def get_extra_state(self) -> Any:
        return {"names": self.names, "scaled": self.scaled}

    def set_extra_state(self, state: Any) -> None:
        self.names, self.scaled = state["names"], state.get("scaled", True)  # a state_dict of 0.3.0 does not say

    def _before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        if (saved := state_dict.get(prefix + "weights.0")) is not None:
            self._resize(saved.shape[:-2])
        super()._before_loading(state_dict, prefix)

    def _resize(self, batch: torch.Size) -> None:
        """Make room for (batch,) networks, or () for one. Where there is room, an optimiser's parameters stay."""
        before = self.weights[0].shape[:-2]
        if batch != before or (self.weights[0].is_inference() and not torch.is_inference_mode_enabled()):
            for parameters in self.weights, self.biases:
                for layer, old in enumerate(parameters):
                    parameters[layer] = nn.Parameter(old.new_zeros(batch + old.shape[len(before) :]), old.requires_grad)

    def _by_row(self, x: Any, function: Callable[[Tensor], Tensor], layer: int = 0) -> Tensor:
        """`function`, which takes and gives (batch, rows, width), on a layer's inputs: for the first, standardised.

        It never sees a gap, since a NaN would spoil the gradient of every weight even where the loss masks it.
        """
        dtype = layer_dtype(x) if isinstance(x, Tensor) and not self.scaled else self.dtype
        batch, like, names = self.batch, self.weights[layer], None if layer else self.names
        x = as_batch_rows(self, x, like, batch, names) if batch else as_rows(self, x, like, names)
        rows = x.reshape(batch or 1, -1, x.shape[-1])
        gaps = rows.isnan().any(2, keepdim=True)
        rows = rows.masked_fill(gaps, 0)
        with without_autocast(self.device):  # offsets need float64, and the layers only the answer's dtype
            result = function((rows if layer else self.scaler(rows)).to(dtype)).masked_fill(gaps, torch.nan)
        return result.view(*x.shape[:-1], result.shape[2]).to(dtype)

    def _through(self, layers: range, z: Tensor) -> Tensor:
        count = self.batch or 1
        weights = [self.weights[layer].to(z.dtype).view(count, -1, self.weights[layer].shape[-1]) for layer in layers]
        biases = [self.biases[layer].to(z.dtype).view(count, -1, 1) for layer in layers]
        result = propagate(z.reshape(count, -1, z.shape[-1]).mT, weights, biases).mT
        return result.contiguous().view(*z.shape[:-1], result.shape[2])

    def _random_start(self) -> Layers:
        widths = (self.sensors, self.hidden, self.bottleneck, self.hidden, self.sensors)
        return random_start(widths, self.seed, self.device)
