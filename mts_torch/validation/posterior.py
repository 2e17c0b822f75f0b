"""What the AANN's default training minimises, with its gradient written out.

On a selected training set, recording a graph for so small a network would cost as much as the arithmetic, and so would
making its views and work space anew for every step.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mts_torch.training.ranks import WHOLE, Shards
from mts_torch.validation.aann import AANN

LEAST_ERROR = 1e-8


class Posterior:
    """ln(mean squared error) + |weights|^2 / values, as a function of one vector of all the parameters.

    That is the negative log posterior times 2 / values, for Gaussian noise of unknown size and a standard normal prior.
    The vector holds each layer's matrix with its bias as a last column, which meets a row of ones.

    Args:
        network: Gives the start.
        inputs, targets: (rows, sensors).
        weights: Of the rows, with a mean of 1.
        shards: The rows that this process sums over.

    Attributes:
        scale: Multiplies the value and the gradient.
    """

    def __init__(self, network: AANN, inputs: Tensor, targets: Tensor, weights: Tensor, shards: Shards = WHOLE) -> None:
        self.parameters = list(zip(network.weights, network.biases, strict=True))
        layers = [torch.column_stack(pair).detach().double() for pair in self.parameters]
        self.start = torch.cat([layer.flatten() for layer in layers])
        self.vector, self.prior = torch.zeros_like(self.start), torch.zeros_like(self.start)
        self.matrices = _views(self.vector, layers)
        self.values, self.scale, self.shards = targets.numel(), 1.0, shards
        for prior in _views(self.prior, layers):
            prior[:, :-1] = 1 / self.values
        self.parts = [
            _SquaredError(self.matrices, inputs[span], targets[span], weights[span].double() / self.values)
            for span in shards.spans(len(inputs))
        ]

    def __call__(self, vector: Tensor) -> tuple[float, Callable[[], Tensor]]:
        """The value, and a function for the gradient."""
        self.vector.copy_(vector)
        self.pull = self.prior * vector
        self.error = self.shards.total(part.value() for part in self.parts).item() + LEAST_ERROR
        return self.scale * (math.log(self.error) + self.pull.dot(vector).item()), self._gradient

    def write_back(self, vector: Tensor) -> None:
        """Give the network these parameters."""
        self.vector.copy_(vector)
        for (weight, bias), matrix in zip(self.parameters, self.matrices, strict=True):
            weight.copy_(matrix[:, :-1])
            bias.copy_(matrix[:, -1])

    def _gradient(self) -> Tensor:
        slopes = self.shards.total(part.half_gradient() for part in self.parts)
        return self.pull.add(slopes, alpha=1 / self.error).mul_(2 * self.scale)


class _SquaredError:
    """The weighted sum over some rows, for whatever the layers' matrices then hold."""

    def __init__(self, matrices: list[Tensor], inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
        self.matrices, self.slopes = matrices, weights.new_zeros(sum(map(torch.numel, matrices)))
        self.matrix_slopes = _views(self.slopes, matrices)
        # Rows run along the last dimension, where the products and sums are quickest.
        self.targets, self.weights = targets.T.double().contiguous(), weights
        self.fed = [weights.new_ones(matrix.shape[1], len(inputs)) for matrix in matrices]
        self.fed[0][:-1] = inputs.T
        self.outputs = [*(fed[:-1] for fed in self.fed[1:]), torch.empty_like(self.targets)]
        self.backs = [torch.empty_like(output) for output in self.outputs]
        self.fed_by_row, self.reversed = [fed.T for fed in self.fed], [own[:, :-1].T for own in matrices]
        self.flat_errors = self.outputs[-1].view(-1), self.backs[-1].view(-1)

    def value(self) -> Tensor:
        for layer in range(4):
            output = torch.mm(self.matrices[layer], self.fed[layer], out=self.outputs[layer])
            if not layer % 2:
                output.tanh_()
        torch.mul(output.sub_(self.targets), self.weights, out=self.backs[-1])
        return torch.dot(*self.flat_errors)

    def half_gradient(self) -> Tensor:
        """At the last `value`."""
        for layer in (3, 2, 1, 0):
            torch.mm(self.backs[layer], self.fed_by_row[layer], out=self.matrix_slopes[layer])
            if layer:
                back = torch.mm(self.reversed[layer], self.backs[layer], out=self.backs[layer - 1])
            if layer % 2:
                torch.ops.aten.tanh_backward.grad_input(back, self.outputs[layer - 1], grad_input=back)
        return self.slopes


def _views(vector: Tensor, layers: list[Tensor]) -> list[Tensor]:
    parts = vector.split([*map(torch.numel, layers)])
    return [part.view_as(layer) for part, layer in zip(parts, layers, strict=True)]
