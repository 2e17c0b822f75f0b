"""The transfer loss, with learnable alpha and beta."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.fuzzy.least_squares import jacobian
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.fuzzy.spectrum import MOST_VALUES, SPECTRUM_ROWS, gram_eigenvalues, module_jacobian
from mts_torch.numerics.checks import check_count, check_positive, optional
from mts_torch.numerics.module import FittedModule


class TransferLoss(nn.Module):
    """Squared error plus a pull towards a reference network's parameters, with the weight of each learnt.

    Liu, Han & Yang (2023) descend on alpha e^2 + beta |theta - theta_ref|^2, which only drives alpha and beta below
    zero. Here they are precisions, and the loss is the negative log evidence for each of the n measured values:

        (alpha SSE + beta |theta - theta_ref|^2 - n ln alpha + sum_i ln(1 + n lambda_i alpha / beta)) / 2n

    The lambda_i are the eigenvalues of J'J per value at the reference. The minimum is at alpha = (n - g) / SSE and
    beta = g / |theta - theta_ref|^2, where g is the effective number of parameters. Give the optimiser this module's
    parameters as well as the network's.

    Args:
        reference: Any module from (rows, ...) to (rows,) or (rows, outputs). Its parameters are copied and get no
            gradient; the module itself is left as it is.
        x: Typical inputs, at which J is taken. For a `FuzzyNetwork` they may be left out, and are drawn from its rules.
        samples: With mini-batches, the number of measured values in the whole training set.
        alpha: The first precision of the errors.
        beta: The first precision of the pull.
    """

    anchor: Tensor
    spectrum: Tensor

    def __init__(
        self,
        reference: nn.Module,
        x: Any = None,
        *,
        samples: int | None = None,
        alpha: float = 0.95,
        beta: float = 0.05,
    ) -> None:
        super().__init__()
        if not isinstance(reference, nn.Module) or next(reference.parameters(), None) is None:
            raise InputError(f"The reference must be a torch module with parameters, not a {type(reference).__name__}.")
        alpha, beta = check_positive("alpha", alpha), check_positive("beta", beta)
        self.architecture = _architecture(reference)
        self.samples = optional(check_count, "samples", samples)
        anchor = _vector(reference).detach()
        anchor = anchor.to(torch.promote_types(anchor.dtype, torch.float32))
        self.register_buffer("anchor", anchor)
        self.register_buffer("spectrum", _spectrum(reference, x, len(anchor)).to(anchor))
        self.log_alpha = nn.Parameter(anchor.new_tensor(math.log(alpha)))
        self.log_beta = nn.Parameter(anchor.new_tensor(math.log(beta)))

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.exp()

    @property
    def beta(self) -> Tensor:
        return self.log_beta.exp()

    def forward(self, network: nn.Module, prediction: Tensor, y: Any) -> Tensor:
        """The loss for `prediction`, which `network` made. y is shaped like it, with NaN where nothing was measured."""
        if not isinstance(network, nn.Module):
            raise InputError(f"The network is a {type(network).__name__}. Call loss(network, network(x), y).")
        if (own := _architecture(network)) != self.architecture:
            raise InputError(f"The network has {own}, but the reference has {self.architecture}. Build them alike.")
        y = y if isinstance(y, Tensor) else FittedModule(prediction.device).as_tensor(y)
        if y.squeeze().shape != prediction.squeeze().shape:
            raise InputError(f"y has shape {tuple(y.shape)}. Shape it like the prediction, {tuple(prediction.shape)}.")
        # Under autocast the prediction has too few digits for a sum of squares.
        prediction = prediction.to(torch.promote_types(prediction.dtype, self.anchor.dtype))
        y = y.reshape_as(prediction)
        # A NaN prediction is a row with a gap. NaN parameters still show, through the pull.
        measured = ~(y.isnan() | prediction.isnan())
        error = torch.where(measured, prediction - y, 0).square().sum()
        here = measured.sum().to(error.dtype)
        count = here if self.samples is None else torch.full_like(here, self.samples)
        distance = (_vector(network) - self.anchor).square().sum()
        return negative_log_evidence(error, here, distance, count, self.spectrum, self.log_alpha, self.log_beta)


def negative_log_evidence(
    error: Tensor, here: Tensor, distance: Tensor, count: Tensor, spectrum: Tensor, log_alpha: Tensor, log_beta: Tensor
) -> Tensor:
    """The formula of `TransferLoss`, for any leading dimensions.

    Args:
        error: The sum of squared errors in this mini-batch.
        here: The number of its measured values. With none, it says nothing of alpha.
        distance: |theta - theta_ref|^2.
        count: The number of measured values in all.
        spectrum: (..., eigenvalues), largest first.
        log_alpha, log_beta: The precisions.
    """
    fit = (log_alpha.exp() * error - here * log_alpha) / here.clamp_min(1)
    ranked = spectrum * (torch.arange(spectrum.shape[-1], device=count.device) < count[..., None])  # n values, rank n
    complexity = torch.log1p(ranked * (count * torch.exp(log_alpha - log_beta))[..., None]).sum(-1)
    return (fit + (log_beta.exp() * distance + complexity) / count.clamp_min(1)) / 2


def _architecture(network: nn.Module) -> str:
    if isinstance(network, FuzzyNetwork):
        return str(network.layout)
    return f"parameters of shapes {[tuple(parameter.shape) for parameter in network.parameters()]}"


def _vector(network: nn.Module) -> Tensor:
    if isinstance(network, FuzzyNetwork):
        return network.vector()
    return torch.cat([parameter.flatten() for parameter in network.parameters()])


@torch.no_grad()
def _spectrum(reference: nn.Module, x: Any, size: int) -> Tensor:
    """The eigenvalues of J'J per value. Their number does not depend on x, so that any saved state loads."""
    x = _typical_rows(reference, x)
    if isinstance(reference, FuzzyNetwork):
        ones = x.new_ones(1, len(x), reference.layout.outputs)
        slopes = jacobian(reference.layout, reference.vector().double().unsqueeze(0), x.unsqueeze(0), ones)[0]
    else:
        slopes = module_jacobian(reference, x)
    eigenvalues = gram_eigenvalues(slopes) / len(slopes)
    return nn.functional.pad(eigenvalues, (0, min(size, MOST_VALUES) - len(eigenvalues)))


def _typical_rows(reference: nn.Module, x: Any) -> Tensor:
    """Up to SPECTRUM_ROWS complete rows, where the reference's parameters are and, if real, in their dtype."""
    like = next(reference.parameters())
    if isinstance(reference, FuzzyNetwork):
        x = reference.complete_rows(_drawn_from_rules(reference) if x is None else x)
        return x[:: -(-len(x) // SPECTRUM_ROWS)]
    if x is None:
        raise InputError(f"A {type(reference).__name__} as the reference needs typical inputs. Give them as x.")
    x = x.detach() if isinstance(x, Tensor) else FittedModule().as_tensor(x)
    if x.ndim == 0 or not x.numel():
        raise InputError(f"x has shape {tuple(x.shape)}. Give rows as the reference takes them.")
    complete = x.isfinite().reshape(len(x), -1).all(1).nonzero().squeeze(1)
    if not len(complete):
        raise InputError("x has no complete row. Fill its gaps first.")
    x = x[complete[:: -(-len(complete) // SPECTRUM_ROWS)]]
    return x.to(like if x.is_floating_point() else like.device)


def _drawn_from_rules(network: FuzzyNetwork) -> Tensor:
    draws = torch.Generator().manual_seed(network.seed)
    noise = torch.randn(SPECTRUM_ROWS, network.inputs, generator=draws, device="cpu").to(network.device)
    rule = torch.arange(SPECTRUM_ROWS, device=network.device) % network.rules
    return network.centres[rule] + noise * network.log_widths[rule].exp() / 2
