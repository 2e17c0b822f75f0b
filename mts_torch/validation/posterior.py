"""What the AANN's default training minimises, with its gradient written out.

On a selected training set, recording a graph for so small a network would cost as much as the arithmetic, and so would
making its views and work space anew for every step.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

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

    Attributes:
        scale: Multiplies the value and the gradient.
    """

    def __init__(self, network: AANN, inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
        self.parameters = list(zip(network.weights, network.biases, strict=True))
        layers = [torch.column_stack(pair).detach().double() for pair in self.parameters]
        self.start = torch.cat([layer.flatten() for layer in layers])
        self.vector, self.slopes, self.prior = (torch.zeros_like(self.start) for _ in range(3))
        self.matrices, self.matrix_slopes, priors = (
            [part.view_as(layer) for part, layer in zip(own.split([*map(torch.numel, layers)]), layers, strict=True)]
            for own in (self.vector, self.slopes, self.prior)
        )
        self.values, self.scale = targets.numel(), 1.0
        for prior in priors:
            prior[:, :-1] = 1 / self.values
        # Rows run along the last dimension, where the products and sums are quickest.
        self.targets, self.weights = targets.T.double().contiguous(), weights.double() / self.values
        self.fed = [self.start.new_ones(layer.shape[1], len(inputs)) for layer in layers]
        self.fed[0][:-1] = inputs.T
        self.outputs = [*(fed[:-1] for fed in self.fed[1:]), torch.empty_like(self.targets)]
        self.backs = [torch.empty_like(output) for output in self.outputs]
        self.fed_by_row, self.reversed = [fed.T for fed in self.fed], [own[:, :-1].T for own in self.matrices]
        self.flat_errors = self.outputs[-1].view(-1), self.backs[-1].view(-1)

    def __call__(self, vector: Tensor) -> tuple[float, Callable[[], Tensor]]:
        """The value, and a function for the gradient."""
        self.vector.copy_(vector)
        for layer in range(4):
            output = torch.mm(self.matrices[layer], self.fed[layer], out=self.outputs[layer])
            if not layer % 2:
                output.tanh_()
        torch.mul(output.sub_(self.targets), self.weights, out=self.backs[-1])
        self.error, self.pull = torch.dot(*self.flat_errors).item() + LEAST_ERROR, self.prior * vector
        return self.scale * (math.log(self.error) + self.pull.dot(vector).item()), self._gradient

    def write_back(self, vector: Tensor) -> None:
        """Give the network these parameters."""
        self.vector.copy_(vector)
        for (weight, bias), matrix in zip(self.parameters, self.matrices, strict=True):
            weight.copy_(matrix[:, :-1])
            bias.copy_(matrix[:, -1])

    def _gradient(self) -> Tensor:
        for layer in (3, 2, 1, 0):
            torch.mm(self.backs[layer], self.fed_by_row[layer], out=self.matrix_slopes[layer])
            if layer:
                back = torch.mm(self.reversed[layer], self.backs[layer], out=self.backs[layer - 1])
            if layer % 2:
                torch.ops.aten.tanh_backward.grad_input(back, self.outputs[layer - 1], grad_input=back)
        return self.pull.add(self.slopes, alpha=1 / self.error).mul_(2 * self.scale)
