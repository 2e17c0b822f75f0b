"""The transfer loss, with learnable alpha and beta."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.fuzzy.least_squares import jacobian
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.numerics.checks import check_count, check_positive, optional

SPECTRUM_ROWS = 512


class TransferLoss(nn.Module):
    """Squared error plus a pull towards a reference network's parameters, with the weight of each learnt.

    Liu, Han & Yang (2023) descend on alpha e^2 + beta |theta - theta_ref|^2, which only drives alpha and beta below
    zero. Here they are precisions, and the loss is the negative log evidence for each of the n measured values:

        (alpha SSE + beta |theta - theta_ref|^2 - n ln alpha + sum_i ln(1 + n lambda_i alpha / beta)) / 2n

    The lambda_i are the eigenvalues of J'J per value at the reference. The minimum is at alpha = (n - g) / SSE and
    beta = g / |theta - theta_ref|^2, where g is the effective number of parameters. Give the optimiser this module's
    parameters as well as the network's.

    Args:
        reference: The network to stay near; its parameters are copied, and get no gradient.
        x: Typical inputs, at which J is taken. By default they are drawn from the reference's own rules.
        samples: With mini-batches, the number of measured values in the whole training set.
        alpha: The first precision of the errors.
        beta: The first precision of the pull.
    """

    anchor: Tensor
    spectrum: Tensor

    def __init__(
        self,
        reference: FuzzyNetwork,
        x: Any = None,
        *,
        samples: int | None = None,
        alpha: float = 0.95,
        beta: float = 0.05,
    ) -> None:
        super().__init__()
        if not isinstance(reference, FuzzyNetwork):
            raise InputError(f"The reference must be a FuzzyNetwork, not a {type(reference).__name__}.")
        alpha, beta = check_positive("alpha", alpha), check_positive("beta", beta)
        self.layout = reference.layout
        self.samples = optional(check_count, "samples", samples)
        anchor = reference.vector().detach()
        self.register_buffer("anchor", anchor)
        self.register_buffer("spectrum", _spectrum(reference, x).to(anchor))
        self.log_alpha = nn.Parameter(anchor.new_tensor(math.log(alpha)))
        self.log_beta = nn.Parameter(anchor.new_tensor(math.log(beta)))

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.exp()

    @property
    def beta(self) -> Tensor:
        return self.log_beta.exp()

    def forward(self, network: FuzzyNetwork, prediction: Tensor, y: Any) -> Tensor:
        """The loss for `prediction`, which `network` made. y is shaped like it, with NaN where nothing was measured."""
        if network.layout != self.layout:
            raise InputError(
                f"The network has {network.layout}, but the reference has {self.layout}. Build them alike."
            )
        y = y if isinstance(y, Tensor) else network.as_tensor(y)
        if y.squeeze().shape != prediction.squeeze().shape:
            raise InputError(f"y has shape {tuple(y.shape)}. Shape it like the prediction, {tuple(prediction.shape)}.")
        y = y.reshape_as(prediction)
        # A NaN prediction is a row with a gap. NaN parameters still show, through the pull.
        measured = ~(y.isnan() | prediction.isnan())
        error = torch.where(measured, prediction - y, 0).square().sum()
        here = measured.sum().to(error.dtype)
        count = here if self.samples is None else torch.full_like(here, self.samples)
        # A batch with no measured value says nothing of alpha.
        fit = (self.alpha * error - here * self.log_alpha) / here.clamp_min(1)
        pull = self.beta * (network.vector() - self.anchor).square().sum()
        spectrum = self.spectrum * (torch.arange(len(self.spectrum), device=y.device) < count)  # n values, rank n
        complexity = torch.log1p(count * spectrum * torch.exp(self.log_alpha - self.log_beta)).sum()
        return (fit + (pull + complexity) / count.clamp_min(1)) / 2


@torch.no_grad()
def _spectrum(reference: FuzzyNetwork, x: Any) -> Tensor:
    """The eigenvalues of J'J per value, largest first."""
    if x is None:
        draws = torch.Generator().manual_seed(reference.seed)
        noise = torch.randn(SPECTRUM_ROWS, reference.inputs, generator=draws, device="cpu").to(reference.device)
        rule = torch.arange(SPECTRUM_ROWS, device=reference.device) % reference.rules
        x = reference.centres[rule] + noise * reference.log_widths[rule].exp() / 2
    x = reference.complete_rows(x)
    x = x[:: -(-len(x) // SPECTRUM_ROWS)]
    rows = jacobian(reference.layout, reference.vector().double().unsqueeze(0), x)[0].flatten(0, 1)
    gram = rows.mT @ rows if len(rows) > rows.shape[1] else rows @ rows.mT
    return torch.linalg.eigvalsh(gram).flip(0).clamp_min(0) / len(rows)
