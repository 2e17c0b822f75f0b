import copy

import pytest
import torch
from torch import nn

from mts_torch.errors import NetworkError
from mts_torch.networks.network import Network
from mts_torch.networks.transfer import learn_reference, transfer
from mts_torch.training.ranks import ALONE
from mts_torch.training.stages import run_directly
from tests.devices import strict_devices

X = torch.randn(300, 2, 2, generator=torch.Generator().manual_seed(0))
Y = X[:, 1, 0] - X[:, 0, 1]
EVEN = torch.ones(len(X))


def linear(*more):
    return Network("mine", lambda tags: nn.Sequential(nn.Flatten(), *more, nn.Linear(4, 1)), 2, 2, 0, X.device)


def test_the_reference_weighs_each_row_by_its_variance():
    network = linear()
    with strict_devices():
        run_directly(
            learn_reference(network, X.repeat(2, 1, 1), torch.cat([Y, Y + 1]), torch.cat([EVEN, 4 * EVEN]), 0, ALONE)
        )
    torch.testing.assert_close(network(X), Y + 0.2, atol=0.04, rtol=0)


def finished(plan, autocast=None):
    stage = next(plan)
    stage.autocast = autocast
    while not stage.done:
        stage.advance()
    assert next(plan, None) is None
    return stage.figures()


def test_the_transfer_moves_as_far_as_the_results_bear_out():
    noise, moved, betas = 0.02 * torch.randn(len(X), generator=torch.Generator().manual_seed(1)), [], []
    for offset in 0, 0.01:
        network = linear()
        before = network(X)
        figures = finished(transfer(network, X, before + offset + noise - noise.mean(), 0, ALONE))
        assert figures["alpha"] == pytest.approx(0.02**-2, rel=0.3)
        moved.append(float((network(X) - before).mean()))
        betas.append(figures["beta"])
    assert abs(moved[0]) < 0.001 < 0.005 < moved[1]
    assert betas[1] < betas[0] / 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_reaches_the_layers_and_still_learns(dtype):
    network, seen = linear(), set()
    network.module.register_forward_hook(lambda module, _, y: seen.add(y.dtype) if module.training else None)
    finished(learn_reference(network, X, Y, EVEN, 0, ALONE), dtype)
    assert seen == {dtype}
    torch.testing.assert_close(network(X), Y, atol=0.05, rtol=0)


def test_a_stage_with_dropout_and_batch_norm_resumes_exactly():
    networks = [linear(nn.BatchNorm1d(4), nn.Dropout(0.2)) for _ in range(2)]
    plans = [learn_reference(network, X, Y, EVEN, 0, ALONE) for network in networks]
    whole, resumed = map(next, plans)
    whole.advance()
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    whole.advance()
    resumed.advance()
    assert torch.equal(networks[0](X), networks[1](X))


def test_frozen_layers_stay_as_they_are():
    frozen = nn.Linear(4, 4).requires_grad_(False)
    network = linear(frozen)
    run_directly(learn_reference(network, X, Y, EVEN, 0, ALONE))
    assert torch.equal(network.module[1].weight, frozen.weight)


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


class Untrainable(nn.Module):
    def forward(self, x):
        assert not self.training
        return x


@pytest.mark.parametrize(("layer", "fault"), [(Root(), "reached a loss of nan"), (Untrainable(), "AssertionError")])
def test_a_failure_in_training_names_the_network(layer, fault):
    with pytest.raises(NetworkError, match=f"'mine' .*{fault}"):
        run_directly(learn_reference(linear(layer), X, Y, EVEN, 0, ALONE))
