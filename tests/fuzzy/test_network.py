import copy
import math

import pytest
import torch
from torch.func import functional_call

import mts_torch as mts
from tests.devices import strict_devices


def rows(count, columns, seed=0):
    return torch.randn(count, columns, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_output_is_the_papers_formula():
    net, x = mts.FuzzyNetwork(3, 5).double(), rows(20, 3)
    memberships = torch.exp(-((x[:, None] - net.centres) ** 2) / (2 * net.log_widths.exp() ** 2)).prod(-1)
    torch.testing.assert_close(net(x), memberships @ net.weights[:, 0, 0] / memberships.sum(1))


def test_linear_consequents_take_batches_and_several_outputs():
    net, x = mts.FuzzyNetwork(3, 4, outputs=2, consequents="linear").double(), rows(20, 3)
    local = net.weights[:, 0] + torch.einsum("nm,kmo->nko", x, net.weights[:, 1:])
    expected = (net.firing_strengths(x).unsqueeze(-1) * local).sum(1)
    torch.testing.assert_close(net(x.reshape(4, 5, 3)), expected.reshape(4, 5, 2))


@pytest.mark.parametrize("inputs", [30, 300])
@pytest.mark.parametrize("widths_away", [3, 1e30])
def test_far_rows_with_many_inputs_stay_finite_in_float32(inputs, widths_away):
    net = mts.FuzzyNetwork(inputs, 10)
    x = (net.centres + widths_away * net.log_widths.exp()).amax(0, keepdim=True).detach()
    assert x.dtype == torch.float32
    assert net.firing_strengths(x).sum().item() == pytest.approx(1)
    net(x).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.parametrize("consequents", ["constant", "linear"])
def test_gradcheck_of_network_and_loss(consequents):
    class Objective(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = mts.FuzzyNetwork(2, 3, consequents=consequents)
            self.loss = mts.TransferLoss(mts.FuzzyNetwork(2, 3, consequents=consequents, seed=1))

        def forward(self, x, y):
            return self.net(x), self.loss(self.net, self.net(x), y)

    objective, x, y = Objective().double(), rows(8, 2).requires_grad_(), rows(8, 1, seed=1)[:, 0]
    y[2] = math.nan
    names, values = zip(*objective.named_parameters(), strict=True)
    assert {"loss.log_alpha", "loss.log_beta"} < set(names)
    assert torch.autograd.gradcheck(
        lambda x, *values: functional_call(objective, dict(zip(names, values, strict=True)), (x, y)), (x, *values)
    )


def test_initialise_follows_the_units_of_the_data():
    x, y = rows(200, 2), rows(200, 1, seed=1)[:, 0]
    scale, shift = torch.tensor([1e-6, 50.0], dtype=torch.float64), torch.tensor([0.0, 101325.0])
    plain = mts.FuzzyNetwork(2, 5).double().initialise(x, y)
    other = mts.FuzzyNetwork(2, 5).double().initialise(x * scale + shift, y + 100)
    torch.testing.assert_close(other.firing_strengths(x * scale + shift), plain.firing_strengths(x))
    torch.testing.assert_close(other(x * scale + shift), (y.mean() + 100).expand(200))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_network_saves_and_loads(tmp_path, dtype):
    x = rows(30, 2).to(dtype)
    net = mts.FuzzyNetwork(2, 3, outputs=2, consequents="linear").to(dtype).initialise(x)
    mts.save(net, tmp_path / "net.mts")
    assert torch.equal(mts.load(tmp_path / "net.mts")(x), net(x))


def train_transfer(reference, x, y):
    net = copy.deepcopy(reference)
    loss = mts.TransferLoss(reference, x)
    optimiser = torch.optim.Adam([{"params": net.parameters()}, {"params": loss.parameters(), "lr": 0.1}], lr=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        loss(net, net(x), y).backward()
        optimiser.step()
    return loss


def test_alpha_finds_the_noise_and_beta_judges_the_reference():
    reference, x, noise = mts.FuzzyNetwork(2, 4).double(), rows(200, 2), 0.1 * rows(200, 1, seed=1)[:, 0]
    right = train_transfer(reference, x, reference(x).detach() + noise)
    wrong = train_transfer(reference, x, x[:, 0].tanh() + noise)
    assert right.alpha.item() == pytest.approx(100, rel=0.3)
    assert 0 < 30 * wrong.beta < right.beta
    assert all(parameter.grad is None for parameter in reference.parameters())


@pytest.mark.parametrize("samples", [None, 50])
def test_a_batch_with_no_lab_value_has_finite_loss_and_gradients(samples):
    net, loss = mts.FuzzyNetwork(2, 3), mts.TransferLoss(mts.FuzzyNetwork(2, 3, seed=1), samples=samples)
    value = loss(net, net(rows(5, 2).float()), torch.full((5,), math.nan))
    value.backward()
    assert value.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in (*net.parameters(), *loss.parameters()))


def test_mini_batches_average_to_the_whole_loss():
    net, reference, x, y = mts.FuzzyNetwork(2, 3), mts.FuzzyNetwork(2, 3, seed=1), rows(40, 2), rows(40, 1, seed=1)
    loss = mts.TransferLoss(reference, samples=40)
    halves = [loss(net, net(part), target) for part, target in zip(x.split(20), y.split(20), strict=True)]
    torch.testing.assert_close(sum(halves) / 2, mts.TransferLoss(reference)(net, net(x), y[:, 0]))


def test_own_loop_names_its_devices_and_leaves_the_global_generator():
    x, y, state = rows(10, 2), rows(10, 1)[:, 0], torch.get_rng_state()
    with strict_devices() as watch:
        net = mts.FuzzyNetwork(2, 3).initialise(x, y)
        loss = mts.TransferLoss(net)
        reads = watch.host_reads
        loss(net, net(x), y).backward()
    assert watch.host_reads == reads
    assert torch.equal(state, torch.get_rng_state())


def test_shapes_that_do_not_fit_are_named():
    net, x = mts.FuzzyNetwork(2, 3), rows(6, 2)
    with pytest.raises(mts.InputError, match=r"\(6, 4\).*\(rows, 2\)"):
        net(rows(6, 4))
    with pytest.raises(mts.InputError, match=r"2 inputs.*reference has 5 inputs"):
        mts.TransferLoss(mts.FuzzyNetwork(5, 3))(net, net(x), x[:, 0])
    with pytest.raises(mts.InputError, match="like the prediction"):
        mts.TransferLoss(net)(net, net(x), x)
    with pytest.raises(mts.InputError, match="Build them alike"):
        net.load_state_dict(mts.FuzzyNetwork(2, 4).state_dict())
    with pytest.raises(mts.InputError, match="rules must be"):
        mts.FuzzyNetwork(2, 0)


def test_a_row_with_a_gap_in_x_is_left_out_of_the_loss():
    x = torch.randn(6, 2, generator=torch.Generator().manual_seed(0))
    x[0, 1] = torch.nan
    net, reference = (mts.FuzzyNetwork(2, 3, consequents="linear", seed=seed) for seed in (0, 1))
    loss = mts.TransferLoss(reference)
    whole, rest = (torch.autograd.grad(loss(net, net(rows), rows[:, 0]), net.parameters()) for rows in (x, x[1:]))
    assert net(x).isnan().tolist() == [True] + 5 * [False]
    torch.testing.assert_close(whole, rest)
    with pytest.raises(mts.InputError, match="y has shape"):
        net.initialise(x, x)


def test_printing_a_network_shows_its_size():
    assert repr(mts.FuzzyNetwork(5, 3)) == "FuzzyNetwork(inputs=5, rules=3, outputs=None, consequents='constant')"
