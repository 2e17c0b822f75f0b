"""Fuzzy c-means as a layer, whose centres are learnt by gradient descent."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.numerics.checks import check_count, check_positive, check_tensors
from mts_torch.numerics.fuzzy_c_means import FuzzyCMeans
from mts_torch.numerics.memberships import memberships, row_costs
from mts_torch.numerics.precision import layer_dtype, without_autocast


class FuzzyCMeansLayer(nn.Module):
    """The memberships of rows in clusters with learnable centres, in the dtype and on the device of the input.

    Distances are plain Euclidean ones, so standardise the inputs or learn their scale. Autocast leaves them in float32.
    A row with a gap has NaN memberships, adds nothing to the loss and passes no gradient.

    Args:
        inputs: The number of columns.
        clusters: The number of centres.
        fuzziness: The exponent m > 1.

    Attributes:
        centres: (clusters, inputs). Standard normal at first, from torch's global generator; see `initialise`.
    """

    def __init__(self, inputs: int, clusters: int, fuzziness: float = 2.0) -> None:
        super().__init__()
        self.inputs, self.clusters = check_count("inputs", inputs), check_count("clusters", clusters)
        self.fuzziness = check_positive("fuzziness", fuzziness, above=1)
        self.centres = nn.Parameter(torch.randn(self.clusters, self.inputs))

    def forward(self, x: Tensor) -> Tensor:
        """The memberships of x, (..., inputs), as (..., clusters). Each row's sum to one."""
        return self._apply_to_rows(memberships, x).reshape(*x.shape[:-1], self.clusters)

    def loss(self, x: Tensor) -> Tensor:
        """The objective of fuzzy c-means: u^m d^2, summed over the clusters and over every row of x, (..., inputs)."""
        return self._apply_to_rows(row_costs, x).sum()

    @torch.no_grad()
    def initialise(self, x: Tensor, seed: int = 0) -> Self:
        """Put the centres where `FuzzyCMeans` finds them for the rows of x, (..., inputs). No gradient passes."""
        model = FuzzyCMeans(
            self.clusters, fuzziness=self.fuzziness, weights=[1] * self.inputs, seed=seed, device=x.device
        )
        self.centres.copy_(model.fit(self._rows(x)).centres)
        return self

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, clusters={self.clusters}, fuzziness={self.fuzziness}"

    def _rows(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.inputs,):
            raise InputError(f"x has shape {tuple(x.shape)}. Give (..., {self.inputs}): the layer's inputs come last.")
        return x.reshape(-1, self.inputs)

    def _apply_to_rows(self, function: Callable[[Tensor, Tensor, float], Tensor], x: Tensor) -> Tensor:
        check_tensors(x=x)
        dtype = torch.promote_types(x.dtype, torch.float32)  # a distance is a small difference of large products
        answer = layer_dtype(x)
        centres = self.centres.to(x.device, dtype)
        middle = centres.detach().mean(0)
        with without_autocast(x.device):
            return function(self._rows(x).to(dtype) - middle, centres - middle, self.fuzziness).to(answer)
