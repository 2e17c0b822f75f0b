import copy
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from mts_torch.training.curvature import LARGE, DenseCurvature
from mts_torch.training.levenberg_marquardt import LevenbergMarquardt

TIMES = torch.linspace(0, 3, 401, dtype=torch.float64)
VALUES = 2 * torch.exp(-1.5 * TIMES) + 0.05 * torch.randn(401, generator=torch.Generator().manual_seed(0))


class Decay:
    """Fits height * exp(-rate * t)."""

    def __init__(self, rows=slice(None), *, implicit=False):
        self.times, self.values, self.implicit = TIMES[rows], VALUES[rows], implicit

    def squared_error(self, parameters):
        return self.normal_equations(parameters)[2]

    def normal_equations(self, parameters):
        shape = torch.exp(-parameters[:, 1:] * self.times)
        rows = torch.stack([shape, -parameters[:, :1] * self.times * shape], -1)
        error, matrix = self.values - parameters[:, :1] * shape, rows.mT @ rows
        curvature = (lambda vector: (matrix @ vector.unsqueeze(-1)).squeeze(-1)) if self.implicit else matrix
        return curvature, (error.unsqueeze(1) @ rows).squeeze(1), error.square().sum(-1)


def optimiser(problem, **options):
    starts = torch.tensor([[1.0, 0.1], [5.0, 6.0], [-1.0, 1.0]], dtype=torch.float64)
    return LevenbergMarquardt(starts, problem, anchor=torch.zeros_like(starts), count=len(TIMES), **options)


def run(optimiser, steps=40):
    for _ in range(steps):
        optimiser.step()
    return optimiser.parameters


@pytest.mark.parametrize("implicit", [False, True])
def test_every_start_reaches_the_minimum_and_alpha_the_noise(implicit):
    lm = optimiser(Decay(implicit=implicit))
    torch.testing.assert_close(run(lm), torch.tensor([2, 1.5]).double().expand(3, 2), atol=0.03, rtol=0)
    assert lm.progress["alpha"].tolist() == pytest.approx([400] * 3, rel=0.15)
    assert lm.progress["freedom"].tolist() == pytest.approx([2] * 3, abs=0.01)


def test_fixed_precisions_give_the_penalised_minimum_and_never_rise():
    lm, objectives = optimiser(Decay(), alpha=2.0, beta=30.0, learn_precisions=False), []
    for _ in range(40):
        objectives.append(2 * lm.step() + 30 * lm.parameters.square().sum(-1))
    assert (torch.stack(objectives).diff(dim=0) <= 1e-9).all()
    torch.testing.assert_close(2 * Decay().normal_equations(lm.parameters)[1], 30 * lm.parameters, atol=1e-4, rtol=0)


def test_uneven_shards_that_add_their_sums_take_the_same_steps():
    barrier, parts = Barrier(2, timeout=20), [None, None]

    def train(rank):
        def all_reduce(total):
            parts[rank] = total
            barrier.wait()
            total = parts[0] + parts[1]
            barrier.wait()
            return total

        return run(optimiser(Decay(slice(rank, None, 2)), reduce=all_reduce), 8)

    with ThreadPoolExecutor(2) as pool:
        for parameters in pool.map(train, range(2)):
            torch.testing.assert_close(parameters, run(optimiser(Decay()), 8), atol=1e-6, rtol=0)


def test_state_carries_the_damping():
    first, second = optimiser(Decay()), optimiser(Decay())
    second.parameters.copy_(run(first, 4))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(run(second, 3), run(first, 3))


@pytest.mark.parametrize(("size", "tolerance"), [(LARGE - 1, 1e-9), (LARGE, 0.03)])
def test_freedom_is_exact_or_closely_estimated(size, tolerance):
    slopes = torch.randn(1, 300, size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    spectrum = torch.linalg.svdvals(slopes).square()
    freedom = DenseCurvature(slopes.mT @ slopes).freedom(slopes.new_tensor([200]))
    assert freedom.item() == pytest.approx((spectrum / (spectrum + 200)).sum().item(), rel=tolerance)
