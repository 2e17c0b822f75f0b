"""Adam on mini-batches, as a stage of a plan."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor

from mts_torch.errors import NetworkError
from mts_torch.fuzzy.loss import TransferLoss
from mts_torch.fuzzy.spectrum import evaluating
from mts_torch.networks.network import Network, seeded
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Stage

BATCH_ROWS = 128
FEWEST_ROWS_A_RANK = 4  # batch norm needs several
STEPS_A_ROUND = 25  # the host waits for the device once a round
WARM_UP = 0.1  # of the steps
LONGEST_GRADIENT = 1.0
PRECISIONS_RATE = 0.1  # alpha and beta are logarithms, and may have decades to go


class MiniBatchStage(Stage):
    """Rounds of Adam steps, at a rate that rises and then falls to zero. The ranks share each batch.

    Args:
        table: The inputs in float32, then the columns that the loss takes.
        loss: Of the prediction and a batch of each of those columns.
        rate: The highest learning rate.
        precisions: Its alpha and beta learn too. With one, dropout is off and batch norm keeps its statistics, since
            the evidence is that of the network as it will predict.

    Attributes:
        failure: Why it ended early. The plan raises it, so that it may carry on without this network.
    """

    epoch_steps = 4

    def __init__(
        self,
        name: str,
        network: Network,
        table: Sequence[Tensor],
        loss: Callable[..., Tensor],
        steps: int,
        rate: float,
        seed: int,
        ranks: Ranks,
        precisions: TransferLoss | None = None,
    ) -> None:
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        extra = [] if precisions is None else list(precisions.parameters())
        super().__init__(name, [*weights, *extra, *network.buffers()], math.ceil(steps / STEPS_A_ROUND))
        groups = [{"params": weights, "peak": rate}, {"params": extra, "peak": PRECISIONS_RATE}]
        self._learnt, self._device = [*weights, *extra], table[0].device
        self.optimizer: torch.optim.Optimizer = torch.optim.Adam(
            groups, betas=(0.9, 0.99), fused=all(weight.is_floating_point() for weight in weights)
        )
        self._network, self._table, self._loss, self._precisions = network, table, loss, precisions
        self._seed, self._ranks = seed, ranks
        self._error: NetworkError | None = None

    @property
    def failure(self) -> NetworkError | None:
        if self._error is None and self.history and not math.isfinite(loss := self.history[-1]["train_loss"]):
            fault = f"reached a loss of {loss} in its {self.name} stage. Look for a division, root or logarithm in it."
            return NetworkError(self._network.name, fault)
        return self._error

    @property
    def done(self) -> bool:
        return super().done or self.failure is not None

    def advance(self) -> None:
        try:
            with self._network.blamed("failed in training"):
                loss = self._round(len(self.history))
        except NetworkError as error:
            self._error, loss = error, math.nan
        finally:
            self._network.eval()
            self.optimizer.zero_grad()
        learnt = {} if self._precisions is None else {"alpha": self._precisions.alpha, "beta": self._precisions.beta}
        self.history.append({"train_loss": loss} | {name: value.item() for name, value in learnt.items()})

    def figures(self) -> dict[str, float]:
        return self.history[-1]

    @cached_property
    def _scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self._device.type, enabled=self.autocast is torch.float16)

    @torch.enable_grad()
    def _round(self, number: int) -> float:
        """The mean loss. A round draws from its own seed, so a resumed run repeats an unbroken one."""
        ranks, module, rows = self._ranks, self._network.module, len(self._table[0])
        draws = torch.Generator().manual_seed(self._seed + number)
        size = min(rows, BATCH_ROWS)
        passes = [torch.randperm(rows, generator=draws, device="cpu") for _ in range(-(-STEPS_A_ROUND * size // rows))]
        batches = torch.cat(passes)[: STEPS_A_ROUND * size].view(STEPS_A_ROUND, size).to(self._device)
        share = 1 / ranks.count
        if size >= FEWEST_ROWS_A_RANK * ranks.count:
            batches = batches[:, ranks.rank :: ranks.count]
            share = batches.shape[1] / size
        module.train()
        layer_seed = int(torch.randint(2**62, (), generator=draws, device="cpu")) + ranks.rank
        with seeded(layer_seed, self._device), nullcontext() if self._precisions is None else evaluating(module):
            losses = [self._step(number * STEPS_A_ROUND + step, batch, share) for step, batch in enumerate(batches)]
        with torch.no_grad():
            for statistic in module.buffers() if ranks.count > 1 else ():
                if statistic.is_floating_point():
                    statistic.copy_(ranks.all_reduce(statistic.double() / ranks.count))
        return float(ranks.all_reduce(torch.stack(losses).mean()))

    def _step(self, step: int, batch: Tensor, share: float) -> Tensor:
        progress = (step + 0.5) / (self.steps * STEPS_A_ROUND)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        x, *columns = (part[batch] for part in self._table)
        with torch.autocast(self._device.type, self.autocast, enabled=self.autocast is not None):
            prediction = self._network.answer(x)
        loss = share * self._loss(prediction.float(), *columns)
        gradients = torch.autograd.grad(self._scaler.scale(loss), self._learnt, materialize_grads=True)
        total = self._ranks.all_reduce(torch.cat([gradient.flatten() for gradient in gradients]))
        for weight, part in zip(self._learnt, total.split([own.numel() for own in self._learnt]), strict=True):
            weight.grad = part.view_as(weight)
        self._scaler.unscale_(self.optimizer)
        total.div_((total.norm() / LONGEST_GRADIENT).clamp_min(1))
        self._scaler.step(self.optimizer)
        self._scaler.update()
        return loss.detach()
