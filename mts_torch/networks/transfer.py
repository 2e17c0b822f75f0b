"""The paper's two stages for any network: a reference on the filled fast rows, then its transfer to the results."""

import math
from functools import partial

import torch
from torch import Tensor

from mts_torch.errors import NetworkError
from mts_torch.fuzzy.loss import TransferLoss
from mts_torch.networks.descent import MiniBatchStage
from mts_torch.networks.network import Network
from mts_torch.numerics.spacing import spaced
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

REFERENCE_STEPS, TRANSFER_STEPS = 350, 50
RATE, SMALL_NETWORK = 0.01, 20_000  # with more parameters, a step moves the output further, so the rate falls
TRANSFER_SLOWDOWN = 30  # the transfer stays near the reference, so needs short steps
SPECTRUM_ROWS, CHECKED_ROWS = 48, 1000
FIRST_CHANGE = 0.1  # the variance that the transfer is first expected to add, as a share of the errors'


def learn_reference(network: Network, x: Tensor, fill: Tensor, variance: Tensor, seed: int, ranks: Ranks) -> Plan[None]:
    """Train on the fill, each row weighted by the inverse of its variance."""
    weight = variance.reciprocal()
    table, rate = (x.float(), fill.float(), (weight / weight.mean()).float()), _rate(network)
    with network.learning():
        stage = MiniBatchStage("reference", network, table, _weighted_error, REFERENCE_STEPS, rate, seed, ranks)
        yield stage
    _check(stage, network, x)


def transfer(network: Network, x: Tensor, y: Tensor, seed: int, ranks: Ranks) -> Plan[None]:
    """Train on measured rows under `TransferLoss`, with the network as it stands for the reference."""
    x, y, rate = x.float(), y.float(), _rate(network) / TRANSFER_SLOWDOWN
    with network.learning():
        loss = _transfer_loss(network, x, y)
        objective = partial(loss, network.module)
        stage = MiniBatchStage("transfer", network, (x, y), objective, TRANSFER_STEPS, rate, seed, ranks, loss)
        yield stage
    _check(stage, network, x)


@torch.no_grad()
def _transfer_loss(network: Network, x: Tensor, y: Tensor) -> TransferLoss:
    """Its alpha and beta start at the scale of this network and its errors."""
    noise = (network(x) - y).square().mean().clamp_min(1e-8)
    with network.blamed("cannot be transferred"):
        loss = TransferLoss(network.module, x[spaced(len(x), SPECTRUM_ROWS, x.device)], samples=len(x))
    loss.log_alpha.copy_(-noise.log())
    loss.log_beta.copy_((loss.spectrum.sum().clamp_min(1e-8) / (FIRST_CHANGE * noise)).log())
    return loss


def _weighted_error(prediction: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return (weight * (prediction - y).square()).mean()


def _rate(network: Network) -> float:
    return RATE / math.sqrt(max(sum(weight.numel() for weight in network.parameters()) / SMALL_NETWORK, 1))


@torch.no_grad()
def _check(stage: MiniBatchStage, network: Network, x: Tensor) -> None:
    if stage.failure is not None:
        raise stage.failure
    if not network(x[spaced(len(x), CHECKED_ROWS, x.device)]).isfinite().all():
        raise NetworkError(network.name, "gives NaN or infinity on its training rows, in evaluation mode.")
