"""The method as Liu, Han & Yang (2023) publish it, repaired only where it cannot run; docs/fuzzy.md lists where."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy.interpolation import nearest_samples
from mts_torch.fuzzy.least_squares import CHUNK_NUMBERS, Rows, outputs_and_pull
from mts_torch.fuzzy.loss import TransferLoss
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.fuzzy.stages import Fitted, NetworkStage, Task
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan

CONSEQUENTS = "constant"
RULES = 20
CANDIDATES = 30
ITERATIONS = 1000
LEARNING_RATE = 0.1
BLOCK_ROWS = 8192  # each block of gaps has its own draws, so it does not matter which process fills it
BATCH_ROWS = 1024  # the paper's tables fit in one batch


def plan(task: Task) -> Plan[Fitted]:
    """The target on the slow grid, the reference on the filled fast grid, then the transfer."""
    if task.y[task.slow].isnan().all(0).any():
        raise InputError("The paper's recipe needs rows on which every channel was sampled. Use the default recipe.")
    if task.restarts not in (None, 1):
        raise InputError("The paper's recipe trains from one start. Leave out `restarts`, or use the default recipe.")
    slow = task.measured(task.shuffled(task.slow))
    if task.sister is not None:
        sister = FuzzyNetwork.from_vector(*task.sister)
        stage = DescentStage("transfer", sister, slow, TransferLoss(sister, slow.x, samples=slow.count))
        yield stage
        return stage.best()._replace(source="sister")

    layout = task.layout(task.rules or RULES)
    start = FuzzyNetwork.from_vector(layout, task.x.new_zeros(layout.size), seed=task.seed).initialise(slow.x, slow.y)
    stage = target = DescentStage("target", start, slow)
    yield target
    if task.transfer and (task.fill is not None or task.x.isnan().any()):
        y = task.y if task.fill is None else torch.where(task.y.isnan(), task.fill[0], task.y)
        fast = replace(task, x=filter_impute(task.x, y, target.network, task.seed, task.ranks), y=y)
        # The reference starts from the target, so that their rules correspond.
        reference = DescentStage("reference", target.network, fast.measured(fast.shuffled(fast.slow)))
        yield reference
        loss = TransferLoss(reference.network, slow.x, samples=slow.count)
        stage = DescentStage("transfer", target.network, slow, loss)
        yield stage
    return stage.best()


def fill(x: Tensor, y: Tensor, network: FuzzyNetwork, noise: float, seed: int) -> Tensor:
    """The table [x, y] with inputs from the filter. The paper has no slow outputs; the network fills those."""
    x = filter_impute(x, y, network, seed)
    return torch.cat([x, torch.where(y.isnan(), network.in_chunks(x).reshape_as(y), y)], 1)


@torch.no_grad()
def filter_impute(x: Tensor, y: Tensor, target: FuzzyNetwork, seed: int, ranks: Ranks = ALONE) -> Tensor:
    """Fill each gap of x with a weighted mean of random candidates around the previous sample.

    A candidate's weight is 1 - exp(-(D + M)^2), with validity M = exp(-(target(candidate) - y)^2) and stability
    D = exp(-cos(candidate, the mean of the samples before and after)). The weights are then normalised.
    """
    previous, middle, spread = x.clone(), x.clone(), x.new_zeros(x.shape[1])
    for column, series in enumerate(x.mT):
        before, after = nearest_samples(~series.isnan())
        before, after = torch.where(before < 0, after, before), torch.where(after == len(x), before, after)
        previous[:, column], middle[:, column] = series[before], (series[before] + series[after]) / 2
        # The paper does not size the offsets; these are as large as the steps between samples.
        spread[column] = series[~series.isnan()].diff().square().mean().sqrt().nan_to_num()
    gappy = x.isnan().any(1).nonzero().squeeze(1)
    step = CHUNK_NUMBERS // (CANDIDATES * target.layout.size) + 1

    def weighted_mean(draws: torch.Generator, rows: Tensor) -> Tensor:
        offsets = torch.randn(CANDIDATES, len(rows), x.shape[1], generator=draws, device="cpu").to(x)
        candidates = previous[rows] + x[rows].isnan() * spread * offsets
        errors = target(candidates).reshape(CANDIDATES, len(rows), y.shape[1]) - y[rows]
        validity = torch.exp(-errors.square().nansum(-1))
        stability = torch.exp(-torch.cosine_similarity(candidates, middle[rows].unsqueeze(0), dim=-1))
        weights = -torch.expm1(-(stability + validity).square()).unsqueeze(-1)
        return torch.where(x[rows].isnan(), (weights * candidates).sum(0) / weights.sum(0), x[rows])

    def filled(places: Tensor) -> Tensor:
        draws = torch.Generator().manual_seed((seed + int(places[:1].sum())) % 2**64)
        return ALONE.by_chunks(partial(weighted_mean, draws), gappy[places.to(x.device)], step)

    return x.index_copy(0, gappy, ranks.by_chunks(filled, torch.arange(len(gappy), device="cpu"), BLOCK_ROWS))


class DescentStage(NetworkStage):
    """Plain gradient descent from a copy of `start`, on the squared error or on a transfer loss."""

    epoch_steps = 100

    def __init__(self, name: str, start: FuzzyNetwork, rows: Rows, loss: TransferLoss | None = None) -> None:
        self.network = FuzzyNetwork.from_vector(start.layout, start.vector().detach())
        self.rows, self.loss = rows, loss
        super().__init__(name, [*self.network.parameters(), *(loss.parameters() if loss else ())], ITERATIONS)

    def advance(self) -> None:
        batches = -(-len(self.rows) // BATCH_ROWS)
        rows = self.rows[len(self.history) % batches :: batches]
        layout = self.network.layout
        with torch.no_grad():  # the written-out gradient is quicker than autograd through the network
            prediction, pull = outputs_and_pull(layout, self.network.vector(), rows.x)
            residuals = prediction - rows.y
            slopes = rows.weight * residuals / rows.weight.sum()
        alpha, beta, rate, by_prediction = 1.0, 0.0, LEARNING_RATE, slopes
        if self.loss is not None:
            alpha, beta = torch.stack([self.loss.alpha, self.loss.beta]).tolist()
            # The paper's weights sum to one. As precisions they grow, and the same rate would then diverge.
            rate /= alpha + beta / (self.loss.samples or 1)
            prediction = prediction.clone().requires_grad_()
            loss = self.loss(self.network, prediction, rows.y.masked_fill(rows.weight == 0, torch.nan))
            by_prediction, *by_parameters = torch.autograd.grad(loss, [prediction, *self.parameters])
            _descend(self.parameters[:3], by_parameters[:3], rate)
            _descend(self.parameters[3:], by_parameters[3:], LEARNING_RATE)
        _descend(self.parameters[:3], layout.split(pull(by_prediction)), rate)
        self.history.append({"rmse": (slopes * residuals).sum().item() ** 0.5, "alpha": alpha, "beta": beta})

    def best(self) -> Fitted:
        vector, last = self.network.vector().detach(), self.history[-1]
        anchor = vector if self.loss is None else self.loss.anchor
        return Fitted(self.name, self.network.layout, vector, anchor, last["alpha"], last["beta"], last["rmse"] ** 2)


@torch.no_grad()
def _descend(parameters: Sequence[Tensor], slopes: Sequence[Tensor], rate: float) -> None:
    for parameter, slope in zip(parameters, slopes, strict=True):
        parameter.sub_(slope, alpha=rate)
