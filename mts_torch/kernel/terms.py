"""The terms that the LSSVM's, the SVR's and the soft sensor's kernels are made of.

Each is a function of the distance r between rows that are divided by their length scales. Their first and second
derivatives hold where rows coincide too.
"""

import torch
from torch import Tensor

from mts_torch.numerics.derivatives import needs_derivative
from mts_torch.numerics.distances import floor_, lifted, squared_distances

# Beyond this the terms are nothing, and exp and the factorisation slow down on subnormal numbers.
LARGEST_EXPONENT = 60.0
ROUNDING_EXPONENTS = {torch.float32: 17.0, torch.float64: 40.0}  # at which they are about the rounding error
LEAST_SQUARE = 1e-14  # about the rounding of r^2, whose root has no slope at 0
MATERN_TERM = 1


def exponential_(exponents: Tensor, largest: float = LARGEST_EXPONENT) -> Tensor:
    """exp in place, and no less than exp(-largest): the RBF kernel from -r^2/2, and the exponential one from -r."""
    return floor_(exponents, -largest).exp_()


def matern32(distance: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The Matern 3/2 kernel, (1 + r) exp(-r), and its derivative by -r^2/2. Bound r first, or exp slows down."""
    decay = distance.neg().exp_()
    return torch.addcmul(decay, distance, decay, out=out), decay


def rbf(a: Tensor, b: Tensor) -> Tensor:
    """exp(-r^2/2) between the rows of a and b, (..., rows of a, rows of b). Centre the rows first."""
    return exponential_(torch.matmul(*lifted(a, b)))


def gaussian_kernel(a: Tensor, b: Tensor, gamma: Tensor) -> Tensor:
    """The RBF as an SVR has it, exp(-gamma |a_i - b_j|^2), for gamma of shape (...). The gammas share the distances."""
    return exponential_(squared_distances(a, b) * -gamma[..., None, None], ROUNDING_EXPONENTS[a.dtype])


def radial_terms(a: Tensor, b: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each term's kernel and its derivative by -r^2/2, from each term's scaled rows, (..., terms, rows, columns).

    The second term is the Matern 3/2, (1 + r) exp(-r), and the others are RBFs.
    """
    pairs = zip(*(side.unbind(-3) for side in lifted(a, b)), strict=True)
    return [(_matern_term if term == MATERN_TERM else _rbf_term)(*pair) for term, pair in enumerate(pairs)]


def weighted_sum(terms: list[tuple[Tensor, Tensor]], amplitudes: Tensor) -> Tensor:
    """The kernel from `radial_terms` and their amplitudes, (..., terms)."""
    first, *others = amplitudes[..., None, None].unbind(-3)
    gram = terms[0][0] * first
    for (values, _), amplitude in zip(terms[1:], others, strict=True):
        gram = torch.addcmul(gram, values, amplitude, out=_spare(gram))
    return gram


def _spare(matrix: Tensor) -> Tensor | None:
    """The matrix to write over, unless a derivative may need it. Fresh memory costs as much as a pass."""
    return None if needs_derivative(matrix) else matrix


def _rbf_term(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    values = exponential_(left @ right)
    return values, values


def _matern_term(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    squares = floor_(-2 * left @ right, LEAST_SQUARE)
    squares.detach().clamp_max_(LARGEST_EXPONENT**2)  # unseen by autograd, which would keep a copy
    return matern32(squares.sqrt_(), _spare(squares))
