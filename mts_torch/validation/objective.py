"""What the training of an AANN minimises, for a batch of tables, as functions that autograd differentiates."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from mts_torch.numerics.chunks import chunk_rows
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.validation.layers import Layers, propagate

LEAST_ERROR = 1e-8
SHARED_FROM = 8192  # rows; the network is so small that fewer cost less than an exchange
LAYER_VALUES = 2**18  # in the widest layer of the tables that are evaluated together


class Objective:
    """Each table's network is one vector, of all its weights and then all its biases.

    The functions take vectors, (networks, size), and the places of their tables in the batch, in rising order.

    Args:
        layers: The parameters to train.
        z: (batch, rows, tags), standardised. Rows of NaN pad the tables.
        weights: (batch, rows), with a mean of 1 over each table's rows, and 0 on its padding.
        visible: As `AANN.visible`.
        ranks: The processes that share the rows.

    Attributes:
        values: (batch,), the readings in each table.
        at_once: How many networks to evaluate together.
    """

    def __init__(
        self,
        layers: Layers,
        z: Tensor,
        weights: Tensor,
        visible: Callable[[Tensor, Tensor], Tensor],
        ranks: Ranks = ALONE,
    ) -> None:
        matrices, biases = layers
        self.parameters, self.z, self.shards = [*matrices, *biases], z, ranks.shards(z.shape[1], SHARED_FROM)
        self.shapes = [matrix.shape[-2:] for matrix in matrices] + [torch.Size([bias.shape[-1], 1]) for bias in biases]
        self.at_once = chunk_rows(LAYER_VALUES, z.shape[1] * max(self.shapes[0]), z.device)
        self.sizes = [shape.numel() for shape in self.shapes]
        self.is_weight = (torch.arange(sum(self.sizes), device=z.device) < sum(self.sizes[:4])).to(z.dtype)
        self.values, z = (~z.isnan()).sum((1, 2), dtype=z.dtype), z.nan_to_num()
        tables = visible(z, z).mT, z.mT, (weights / self.values.unsqueeze(1)).unsqueeze(1)
        self.parts = [[table[..., span].contiguous() for table in tables] for span in self.shards.spans(z.shape[1])]

    def vectors(self) -> Tensor:
        """The network's present parameters, in float64."""
        return torch.cat([part.detach().reshape(len(self.values), -1) for part in self.parameters], 1).double()

    @torch.no_grad()
    def assign(self, vectors: Tensor) -> None:
        """Give the network these parameters."""
        for parameter, values in zip(self.parameters, vectors.split(self.sizes, 1), strict=True):
            parameter.copy_(values.reshape_as(parameter))

    def squared_error(self, vectors: Tensor, places: Tensor) -> Tensor:
        """The weighted mean over each table's readings. With several processes, each gets the whole gradient."""
        if len(self.shards.own) == self.shards.count:
            return self._own_error(vectors, places)
        vectors = vectors.view_as(vectors)
        if vectors.requires_grad and torch.is_grad_enabled():
            vectors.register_hook(lambda gradient: self.shards.all_reduce(gradient.clone()))
        own = self._own_error(vectors, places)
        return self.shards.all_reduce(own.detach().clone()) + (own - own.detach())

    def posterior(self, vectors: Tensor, places: Tensor) -> Tensor:
        """ln(mean squared error) + |weights|^2 / values.

        That is the negative log posterior times 2 / values, for Gaussian noise of unknown size and a standard normal
        prior.
        """
        prior = vectors.square().mv(self.is_weight)
        return (self.squared_error(vectors, places) + LEAST_ERROR).log().addcdiv(prior, self.values[places])

    def mean_rmse(self, vectors: Tensor) -> float:
        """The mean over every table's rows of their RMSE, unweighted."""
        layers, parts = self._layers(vectors), (self.z[:, span].mT for span in self.shards.spans(self.z.shape[1]))
        total = self.shards.total((z - propagate(z, *layers)).square().mean(1).sqrt().nansum() for z in parts)
        return float(total * self.z.shape[2] / self.values.sum())

    def _layers(self, vectors: Tensor) -> Layers:
        parts = [part.view(-1, *shape) for part, shape in zip(vectors.split(self.sizes, 1), self.shapes, strict=True)]
        return parts[:4], parts[4:]

    def _own_error(self, vectors: Tensor, places: Tensor) -> Tensor:
        layers = self._layers(vectors)

        def error(part: list[Tensor]) -> Tensor:
            inputs, targets, weights = part if len(places) == len(self.values) else (table[places] for table in part)
            return (mse_loss(propagate(inputs, *layers), targets, reduction="none") * weights).sum((1, 2))

        return reduce(torch.add, map(error, self.parts))
