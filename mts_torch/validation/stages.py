"""Training an AANN, in rounds of many steps."""

import math

import torch
from torch import Tensor

from mts_torch.training.lbfgs import descend
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Stage
from mts_torch.validation.aann import AANN
from mts_torch.validation.posterior import Posterior

ROUND_STEPS = 200  # L-BFGS starts each round with no memory, and takes dozens of steps to regain its pace
LEARNING_RATE, TARGET_RMSE = 0.015, 0.05  # the paper's
MEMORY = 60  # a network is ill-conditioned: this costs a tenth more a step than 20, and saves a third of the steps
LEAST_GAIN = 0.5  # in log posterior, for each step of a round
LEAST_SHARE = 1 / 300  # of the RMSE, in a round: on many rows, a gain that is more than chance can still be too small
SHARED_FROM = 8192  # rows; the network is so small that fewer cost less than an exchange


class _Rounds(Stage):
    """A step of the stage is a round. z is the standardised table, and `weights` have a mean of 1."""

    epoch_steps = 1

    def __init__(self, network: AANN, z: Tensor, weights: Tensor, ranks: Ranks) -> None:
        super().__init__("aann", list(network.parameters()), math.ceil(network.steps / ROUND_STEPS))
        self.network, self.shards = network, ranks.shards(len(z), SHARED_FROM)
        self.inputs, self.z, self.weights = network.visible(z, z), z, weights

    @property
    def done(self) -> bool:
        return super().done or any(own["converged"] for own in self.history)

    def advance(self) -> None:
        first = len(self.history) * ROUND_STEPS
        self.history.append({"converged": self.descend(range(first, min(first + ROUND_STEPS, self.network.steps)))})

    def descend(self, steps: range) -> bool:
        """Take those steps, and say whether training has converged."""
        raise NotImplementedError

    @torch.no_grad()
    def figures(self) -> dict[str, float]:
        parts = (self.z[span] for span in self.shards.spans(len(self.z)))
        total = self.shards.total((z - self.network.reconstruct(z)).square().mean(1).sqrt().sum() for z in parts)
        return {"train_rmse": float(total) / len(self.z)}


class PosteriorStage(_Rounds):
    """L-BFGS until the fit stops improving by more than chance, or by enough to matter."""

    @torch.inference_mode()
    def descend(self, steps: range) -> bool:
        posterior = Posterior(self.network, self.inputs, self.z, self.weights, self.shards)
        before = posterior(posterior.start)[0]
        posterior.scale = math.exp(before / 2)  # about the RMSE, so that the first move is short enough
        vector, _ = descend(posterior, posterior.start, steps=len(steps), tolerance=0, memory=MEMORY)
        gain = (before - posterior(vector)[0] / posterior.scale) * posterior.values / 2
        posterior.write_back(vector)
        return gain < len(steps) * max(LEAST_GAIN, LEAST_SHARE * posterior.values / ROUND_STEPS)


class AdamStage(_Rounds):
    """The paper's: Adam until the RMSE is 0.05."""

    optimizer: torch.optim.Adam

    def __init__(self, network: AANN, z: Tensor, weights: Tensor, ranks: Ranks) -> None:
        super().__init__(network, z, weights, ranks)
        self.optimizer = torch.optim.Adam(self.parameters, LEARNING_RATE)

    def descend(self, steps: range) -> bool:
        for step in steps:
            total = self.shards.total(map(self._error_and_gradient, self.shards.spans(len(self.z))))
            error, *slopes = total.split([1, *map(torch.numel, self.parameters)])
            if error <= TARGET_RMSE**2:
                return True
            for parameter, slope in zip(self.parameters, slopes, strict=True):
                parameter.grad = slope.view_as(parameter).to(parameter.dtype)
            share = (1 + math.cos(math.pi * step / self.network.steps)) / 2
            self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * share
            with torch.device("cpu"):  # torch 2.11 makes its step counter on the default device
                self.optimizer.step()
        return False

    def _error_and_gradient(self, span: slice) -> Tensor:
        squares = (self.network.reconstruct(self.inputs[span]) - self.z[span]).square()
        error = (self.weights[span] @ squares).sum() / self.z.numel()
        return torch.cat([part.flatten() for part in (error.detach(), *torch.autograd.grad(error, self.parameters))])
