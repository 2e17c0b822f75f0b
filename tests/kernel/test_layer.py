import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import mts_torch as mts
from tests.devices import strict_devices


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def rbf(a, b):
    return (-(a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1) / 2).exp()


def bordered(x, gamma, kernel):
    system = nn.functional.pad(kernel(x, x) + torch.eye(len(x), dtype=x.dtype) / gamma, (0, 1, 0, 1), value=1)
    system[-1, -1] = 0
    return system


def textbook(x, y, x_new, gamma=10.0, kernel=rbf):
    solution = torch.linalg.solve(bordered(x, gamma, kernel), nn.functional.pad(y, (0, 1)))
    return kernel(x_new, x) @ solution[:-1] + solution[-1]


class Polynomial(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.ones(()))

    def forward(self, a, b):
        return (self.offset + a @ b.mT) ** 2


X, Y, NEW = normal(2, 3, 9, 2), normal(2, 3, 9, seed=1), normal(4, 2, seed=2)


def answers(layer, x, y, new):
    return layer(x, y, new), layer.leave_one_out(x, y), layer.loss(x, y)


@pytest.mark.parametrize("kernel", [None, Polynomial()])
def test_it_is_the_textbook_model_of_each_table(kernel):
    layer, widths = mts.LSSVMLayer([1.5, 0.7], 30.0, kernel), torch.tensor([1.5, 0.7], dtype=torch.float64)
    with strict_devices():
        estimates, residuals, _ = answers(layer, X, Y, NEW)
    x, y, others = X[1, 2] / widths, Y[1, 2], torch.eye(9) == 0
    assert_close(estimates[1, 2], textbook(x, y, NEW / widths, 30.0, kernel or rbf))
    refits = [textbook(x[rows], y[rows], x[~rows], 30.0, kernel or rbf) for rows in others]
    assert_close(residuals[1, 2], y - torch.cat(refits))


def test_the_loss_is_the_likelihood_under_a_wide_prior_on_the_bias():
    wide = 1e7
    gaussian = torch.distributions.MultivariateNormal(torch.zeros(9).double(), rbf(X, X) + torch.eye(9) / 8 + wide)
    expected = (-gaussian.log_prob(Y) - math.log(2 * math.pi * wide) / 2).sum()
    assert_close(mts.LSSVMLayer(gamma=8.0).loss(X, Y), expected, atol=1e-5, rtol=0)


def test_derivatives_hold_to_the_third_order_at_coinciding_rows():
    x, y, layer = X[0, 0, :5].clone(), Y[0, 0, :5], mts.LSSVMLayer()
    x[1] = x[0]

    def third(model, derive):
        return derive(derive(derive(lambda x: model(x, y, x[:2]).square().sum())))(x)

    for derive in torch.func.jacrev, torch.func.jacfwd:
        assert_close(third(layer, derive), third(textbook, torch.func.jacrev))  # torch's solve is wrong forwards

    def of_parameters(log_width, log_gamma):
        return torch.func.functional_call(layer, {"log_width": log_width, "log_gamma": log_gamma}, (x, y, x))

    assert torch.autograd.gradgradcheck(of_parameters, (layer.log_width, layer.log_gamma))
    inputs = x.requires_grad_(), y.clone().requires_grad_()
    for check in torch.autograd.gradcheck, torch.autograd.gradgradcheck:
        assert check(lambda x, y: answers(layer, x, y, x), inputs, fast_mode=True)


@pytest.mark.filterwarnings("error")
def test_vmap_over_any_argument_equals_broadcasting():
    layer, arguments = mts.LSSVMLayer(), (X[0], Y[0], normal(3, 4, 2))
    for dims in (0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0):
        given = [part if dim == 0 else part[0] for part, dim in zip(arguments, dims, strict=True)]
        assert_close(torch.vmap(layer, dims)(*given), layer(*given))


def test_rows_with_nan_pad_a_table_and_leave_the_gradients_finite():
    layer, x, y, new = mts.LSSVMLayer(), X[0, 0].clone(), Y[0, 0].clone(), NEW.clone()
    x[7:, 0] = y[6] = y[8] = new[3] = torch.nan
    estimates, residuals, loss = answers(layer, x.requires_grad_(), y, new)
    assert_close((estimates[:3], residuals[:6], loss), answers(layer, x[:6], y[:6], new[:3]))
    assert torch.cat([estimates[3:], residuals[6:]]).isnan().all()
    slopes = torch.autograd.grad(estimates.square().nansum() + residuals.square().nansum(), [x, *layer.parameters()])
    assert all(slope.isfinite().all() for slope in slopes)


def test_a_table_too_short_for_an_answer_gives_nan_and_adds_no_loss():
    layer, y = mts.LSSVMLayer(), Y[0].clone()
    y[1], y[2, 1:] = torch.nan, torch.nan
    estimates, residuals, loss = answers(layer, X[0], y, NEW)
    assert estimates[1].isnan().all()
    assert residuals[1:].isnan().all()
    assert_close(estimates[2], y[2, 0].expand(4))
    assert_close(loss, layer.loss(X[0, 0], y[0]))
    slopes = torch.autograd.grad(estimates.nansum() + residuals.nansum() + loss, [*layer.parameters()])
    assert all(slope.isfinite() for slope in slopes)


@pytest.mark.parametrize("kernel", [None, Polynomial()])
def test_float32_stays_float32_and_autocast_costs_no_digits(kernel):
    layer, given = mts.LSSVMLayer(kernel=kernel), (X.float(), Y.float(), NEW.float())
    exact = tuple(answer.float() for answer in answers(layer, X, Y, NEW))
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(answers(layer.float(), *given), exact, atol=2e-3, rtol=1e-4)
        assert layer.loss(X.bfloat16(), Y.float()).dtype == torch.float32


def test_an_offset_costs_no_digits():
    assert_close(mts.LSSVMLayer()(X + 1e7, Y, NEW + 1e7), mts.LSSVMLayer()(X, Y, NEW), atol=1e-6, rtol=0)


def test_a_linear_encoder_learns_as_well_as_through_a_plain_solve():
    x, direction = normal(360, 8), normal(8, seed=1) / 2
    y = (x @ direction).sin() + 0.1 * normal(360, seed=2)

    def plain(z, y):
        inverse = torch.linalg.inv(bordered(z, 10.0, rbf))[:-1, :-1]
        return inverse @ y / inverse.diagonal()

    def error_after(steps, leave_one_out):
        encoder = (normal(8, 2, seed=3) / 3).requires_grad_()
        for _ in range(steps):
            (slope,) = torch.autograd.grad(leave_one_out(x[:60] @ encoder, y[:60]).square().mean(), encoder)
            encoder = encoder - 0.03 * slope / slope.norm()
        return (textbook(x[:60] @ encoder, y[:60], x[60:] @ encoder) - y[60:]).square().mean().sqrt().item()

    through_the_layer = error_after(120, mts.LSSVMLayer().leave_one_out)
    assert through_the_layer <= 1.01 * error_after(120, plain)
    assert through_the_layer < 0.5 * error_after(0, plain)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda layer: layer.loss(X, Y.unsqueeze(-1)), r"\(2, 3, 9, 2\) and y has \(2, 3, 9, 1\)"),
        (lambda layer: layer.leave_one_out(X, Y[:, :2]), r"y has \(2, 2, 9\)"),
        (lambda layer: layer(X, Y, NEW[:, :1]), r"x_new has shape \(4, 1\)"),
        (lambda layer: layer(X, Y, normal(5, 4, 2)), r"x_new has shape \(5, 4, 2\)"),
        (lambda _: mts.LSSVMLayer([1, 2, 3]).loss(X, Y), "3 widths"),
        (lambda layer: layer.loss(X, Y.numpy()), "y is a ndarray"),
        (lambda _: mts.LSSVMLayer(gamma=0), "gamma must be"),
        (lambda _: mts.LSSVMLayer(kernel="rbf"), "kernel must be a module"),
        (lambda _: mts.LSSVMLayer(kernel=Polynomial), "kernel must be a module"),
        (lambda _: mts.LSSVMLayer(kernel=torch.linalg.vecdot).loss(X, Y), r"gives \(2, 3, 9\) for 9 and 9 rows"),
        (lambda _: mts.LSSVMLayer(kernel=torch.cdist).loss(X, Y), "not positive semidefinite"),
        (lambda layer: layer.loss(X / 0, Y), "infinite value"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(mts.InputError, match=message):
        act(mts.LSSVMLayer())
