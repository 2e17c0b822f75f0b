import copy

import pytest
import torch
from torch import nn

from mts_torch.errors import NetworkError
from mts_torch.networks.models import GRU, TCN
from mts_torch.networks.network import Network
from tests.devices import strict_devices

CPU = torch.device("cpu")


class Around(nn.Module):
    def __init__(self, layer, forward):
        super().__init__()
        self.layer, self.function = layer, forward

    def forward(self, x):
        return self.function(self.layer, x)


def lstm(tags, batch_first=True):
    return Around(nn.LSTM(tags, 9, batch_first=batch_first), lambda layer, x: layer(x)[0][:, -1].sum(1))


def rows(count, lags=13):
    return torch.randn(count, lags, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("factory", [GRU, TCN, lstm])
def test_a_row_gets_the_same_number_in_any_batch(factory):
    network, x = Network("mine", factory, 13, 5, 0, CPU), rows(150)
    with strict_devices():
        whole = network(x)
    assert torch.equal(whole, torch.cat([network(part) for part in x.split([1, 1, 0, 7, 70, 71])]))
    with torch.autocast("cpu"):
        assert torch.equal(whole, network(x))


@pytest.mark.parametrize("factory", [GRU, TCN])
@pytest.mark.parametrize("lags", [1, 4, 19, 32])
def test_ours_read_every_lag(factory, lags):
    x = rows(3, lags).requires_grad_()
    (slopes,) = torch.autograd.grad(Network("ours", factory, lags, 5, 0, CPU)(x).sum(), x)
    assert slopes.ne(0).all()


def test_the_seed_alone_sets_the_weights():
    before = torch.get_rng_state()
    first, again, other = (Network("gru", GRU, 13, 5, seed, CPU)(rows(3)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_a_module_that_is_handed_out_twice_is_not_shared():
    module = GRU(5)
    assert Network("mine", lambda _: module, 13, 5, 0, CPU).module.head.weight is not module.head.weight
    assert module.head.weight.requires_grad


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_one_with_weight_norm_can_be_copied_after_its_slopes_are_taken():
    def factory(tags):
        return nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(13 * tags, 1)))

    network = Network("mine", factory, 13, 5, 0, CPU)
    output = network(rows(3).requires_grad_())
    assert torch.equal(copy.deepcopy(network)(rows(3)), output)


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        (lambda tags: nn.Linear(tags, 1), r"gives the shape \(37, 13, 1\)"),
        (lambda tags: nn.GRU(tags, 1, batch_first=True), "gives a tuple"),
        (lambda tags: nn.Linear(tags + 1, 1), "cannot take"),
        (lambda: None, "could not be made for 5 tags: TypeError"),
        (lambda tags: None, "is a NoneType"),
        (lambda tags: lstm(tags).requires_grad_(False), "has no parameter"),
        (lambda tags: lstm(tags, batch_first=False), "depends on the other rows"),
        (lambda tags: Around(lstm(tags), lambda layer, x: layer(nn.functional.dropout(x))), "is random"),
    ],
)
def test_one_that_cannot_be_used_is_named(factory, fault):
    with pytest.raises(NetworkError, match=f"'mine' .*{fault}"):
        Network("mine", factory, 13, 5, 0, CPU).check(CPU)
