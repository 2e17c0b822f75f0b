import pytest
import torch
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from mts_torch.cleaning import conditional
from mts_torch.cleaning.conditional import Conditional, Gaps, conditional_gaussian
from mts_torch.cleaning.mixture import em_step, pairwise_start, split
from mts_torch.simulate.noisy_tables import chain, hide


def table(rows, columns, share):
    x, mean, covariance = chain(rows, columns)
    return torch.from_numpy(hide(x, share)[0]), torch.from_numpy(mean), torch.from_numpy(covariance)


@pytest.mark.parametrize(("rows", "columns", "share"), [(200, 9, 0.4), (300, 3, 0.5), (8, 40, 0.7)])
def test_all_patterns_at_once_equal_the_textbook_row_by_row(rows, columns, share):
    x, mean, covariance = table(rows, columns, share)
    filled, spread = conditional_gaussian(x, mean, covariance)
    given = Conditional(Gaps(x), mean[None], covariance[None])
    assert_close(given.variances()[0], spread.diagonal(dim1=1, dim2=2))
    assert_close(given.scatter(torch.ones(1, rows).double())[0], (filled - mean).T @ (filled - mean) + spread.sum(0))
    for row, values in enumerate(x):
        gap, seen = values.isnan(), ~values.isnan()
        slopes = torch.linalg.solve(covariance[seen][:, seen], covariance[seen][:, gap])
        assert_close(filled[row, gap], mean[gap] + (values - mean)[seen] @ slopes)
        assert_close(spread[row][gap][:, gap], covariance[gap][:, gap] - covariance[gap][:, seen] @ slopes)
        if seen.any():
            density = MultivariateNormal(mean[seen], covariance[seen][:, seen]).log_prob(values[seen])
            assert_close(given.log_density[0, row], density)


def test_draws_have_the_conditional_covariance():
    _, mean, covariance = table(1, 4, 0)
    x = torch.tensor([[0.5, torch.nan, torch.nan, 2.0]]).double().repeat(40_000, 1)
    given = Conditional(Gaps(x), mean[None], covariance[None])
    noise = torch.randn(1, *x.shape, generator=torch.Generator().manual_seed(0)).double()
    assert_close(given.deviations(noise)[0].T.cov(), given.covariances()[0, 0], atol=0.01, rtol=0)


def test_gradients_reach_the_rows_and_the_parameters():
    x, mean, covariance = table(6, 4, 0.4)

    def fill(values, mean, root):
        return conditional_gaussian(values.masked_fill(x.isnan(), torch.nan), mean, root @ root.T)

    inputs = x.nan_to_num(), mean, torch.linalg.cholesky(covariance)
    assert torch.autograd.gradcheck(fill, [part.requires_grad_() for part in inputs])


def test_em_never_lowers_the_likelihood_and_blocks_change_nothing(monkeypatch):
    x = table(500, 5, 0.3)[0]
    whole = split(x, 1)
    monkeypatch.setattr(conditional, "BLOCK_NUMBERS", 2000)
    parts, mixture, last = split(x, 1), pairwise_start(x), -torch.inf
    assert len(whole) == 1 < len(parts)
    for _ in range(5):
        assert_close(em_step(parts, mixture), em_step(whole, mixture))
        mixture, likelihood = em_step(whole, mixture)
        assert likelihood > last
        last = likelihood
