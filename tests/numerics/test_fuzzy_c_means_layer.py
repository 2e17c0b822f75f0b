import pytest
import torch
from torch.func import functional_call, hessian
from torch.testing import assert_close

import mts_torch as mts

CENTRES = torch.tensor([[0.3, 1.1], [2.3, 1.1], [-1.7, -2.9]], dtype=torch.float64)
ROWS = torch.randn(2, 5, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def layer_at(centres, fuzziness=2.0):
    layer = mts.FuzzyCMeansLayer(centres.shape[1], len(centres), fuzziness).double()
    layer.load_state_dict({"centres": centres})
    return layer


@pytest.mark.parametrize("fuzziness", [1.3, 1.5, 2.0, 3.0])
def test_it_gives_the_textbook_memberships_and_objective(fuzziness):
    layer, squares = layer_at(CENTRES, fuzziness), (ROWS.unsqueeze(-2) - CENTRES).square().sum(-1)
    u = (-squares.log() / (fuzziness - 1)).softmax(-1)
    assert_close(layer(ROWS), u)
    assert_close(layer(ROWS[0, 0]), u[0, 0])
    assert_close(layer.loss(ROWS), (u**fuzziness * squares).sum())


def test_derivatives_are_right_on_a_centre_and_midway_between_two():
    def by_products(x):  # for m = 2, with no division by a distance
        a, b, c = (x - CENTRES).square().sum(-1)
        return torch.stack([b * c, a * c, a * b]) / (b * c + a * c + a * b)

    layer = layer_at(CENTRES)
    for row in *CENTRES, CENTRES[0] + 1e-9, CENTRES[:2].mean(0):
        assert_close(hessian(layer)(row), hessian(by_products)(row))
    x, centres = torch.cat([CENTRES, ROWS[0, :2]]).requires_grad_(), CENTRES.clone().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x, v: functional_call(layer, {"centres": v}, x), (x, centres))
    assert torch.autograd.gradgradcheck(layer.loss, x)


@pytest.mark.parametrize("fuzziness", [1.5, 1.7, 2.0, 3.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_on_centres_that_coincide_have_finite_derivatives_of_every_order(fuzziness, dtype):
    layer, x = layer_at(CENTRES[[0, 0, 1, 2]], fuzziness), CENTRES.to(dtype).clone().requires_grad_()
    assert_close(layer(x)[0], torch.tensor([0.5, 0.5, 0, 0], dtype=dtype), atol=1e-3, rtol=0)
    value = layer(x)[:, 0].sum() + layer.loss(x)
    for _ in range(4):
        value = sum(slope.sum() for slope in torch.autograd.grad(value, [x, layer.centres], create_graph=True))
        assert value.isfinite()


def test_a_row_with_a_gap_takes_no_part():
    layer, x = layer_at(CENTRES), ROWS[0].clone()
    x[0, 1] = torch.nan
    x.requires_grad_()
    assert layer(x)[0].isnan().all()
    losses = [layer(rows).square().nansum() + layer.loss(rows) for rows in (x, x[1:])]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, [x, layer.centres]) for loss in losses))


def test_offsets_and_autocast_cost_no_accuracy():
    expected, layer = layer_at(CENTRES)(ROWS).float(), layer_at(CENTRES + 1000)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer((ROWS + 1000).float()), expected, atol=1e-3, rtol=0)
    assert layer(ROWS.bfloat16()).dtype == torch.bfloat16


def test_descent_on_its_loss_finds_the_centres_of_the_fitted_model():
    x = CENTRES.repeat(30, 1) + 0.3 * torch.randn(90, 2, generator=torch.Generator().manual_seed(0))
    layer, fitted = layer_at(CENTRES + 0.5), layer_at(CENTRES).initialise(x)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        layer.loss(x).backward()
        optimizer.step()
    assert torch.cdist(layer.centres, fitted.centres).amin(1).max() < 1e-4


def test_a_wrong_width_is_named():
    with pytest.raises(mts.InputError, match=r"\(2, 5, 2\).*\(\.\.\., 3\)"):
        mts.FuzzyCMeansLayer(3, 2)(ROWS)


def test_an_array_is_refused_by_name():
    with pytest.raises(mts.InputError, match="x is a ndarray"):
        mts.FuzzyCMeansLayer(2, 2).loss(ROWS.numpy())
