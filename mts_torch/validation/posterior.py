"""What the AANN's default training minimises, with its gradient written out.

On a selected training set, recording a graph for so small a network would cost as much as the arithmetic.
"""

from typing import Any

import torch
from torch import Tensor

LEAST_ERROR = 1e-8


class Posterior:
    """ln(mean squared error) + |weights|^2 / values, as a function of one vector of all the parameters.

    That is the negative log posterior times 2 / values, for Gaussian noise of unknown size and a standard normal prior.

    Args:
        inputs, targets: (rows, sensors).
        weights: Of the rows, with a mean of 1.
        shapes: Of the four weight matrices and then the four biases, in the order of the vector.
    """

    def __init__(self, inputs: Tensor, targets: Tensor, weights: Tensor, shapes: list[torch.Size]) -> None:
        # Rows run along the last dimension, where the products and sums are quickest.
        self.inputs, self.targets = inputs.T.contiguous(), targets.T.contiguous()
        self.values, self.weights = targets.numel(), weights / targets.numel()
        self.shapes, self.sizes = shapes, [shape.numel() for shape in shapes]

    def __call__(self, vector: Tensor) -> Tensor:
        return _WithGradient.apply(vector, self)

    def split(self, vector: Tensor) -> list[Tensor]:
        return [part.view(shape) for part, shape in zip(vector.split(self.sizes), self.shapes, strict=True)]

    def evaluate(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the gradient."""
        parts, gradient, layers = self.split(vector), torch.empty_like(vector), [self.inputs]
        for layer in range(4):
            output = torch.addmm(parts[4 + layer].unsqueeze(1), parts[layer], layers[-1])
            layers.append(output if layer % 2 else output.tanh_())
        errors = layers.pop().sub_(self.targets)
        back, slopes = errors * self.weights, self.split(gradient)
        error = torch.dot(back.flatten(), errors.flatten()) + LEAST_ERROR
        for layer in (3, 2, 1, 0):
            torch.mm(back, layers[layer].T, out=slopes[layer])
            torch.sum(back, 1, out=slopes[4 + layer])
            if layer:
                back = parts[layer].T @ back
            if layer % 2:
                back.addcmul_(back, layers[layer].square_(), value=-1)
        matrices = vector[: sum(self.sizes[:4])]
        gradient.mul_(2 / error)[: len(matrices)].add_(matrices, alpha=2 / self.values)
        return error.log() + matrices.dot(matrices) / self.values, gradient


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vector: Tensor, posterior: Posterior) -> Tensor:
        value, context.gradient = posterior.evaluate(vector)
        return value

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None]:
        return outer * context.gradient, None
