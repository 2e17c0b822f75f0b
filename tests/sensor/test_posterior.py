import numpy as np
import pytest
import torch

from mts_torch.sensor.covariance import Points
from mts_torch.sensor.lookahead import Lookahead
from mts_torch.sensor.members import LabRows, WindowMember
from mts_torch.sensor.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.posterior import Posterior, tuning_batch


@pytest.fixture(params=[WindowMember, ProductsMember, ProfileMember])
def problem(request):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    member = request.param("nonlinear", [0, 2], 4, True, [0, 0])
    for parameter in member.parameters():
        parameter.data = 0.5 * random(*parameter.shape)
    time = random(30) * 5
    labs = LabRows(random(30, 4, 3), time, 2.0 * (time > 1).double(), random(30), random(30).abs() / 4, 0 * time)
    member.before_tuning(part(labs, slice(10)))  # so that some results lie beyond the bend
    return member, labs


def part(labs, rows):
    return LabRows(*(column[rows] for column in labs))


@torch.no_grad()
def plain(member, labs, asked):
    """Mean and variance by a dense solve."""
    kernel = member.kernel()
    stored, new = (Points(*tuning_batch(member, rows)[:3]) for rows in (labs, asked))
    cross = kernel(new, stored)
    solved = torch.linalg.solve(kernel(stored, stored) + torch.diag(kernel.noise + labs.doubt), cross.T)
    variance, warp = (kernel(new, new) - cross @ solved).diagonal() + kernel.noise, member.warp()
    if warp is None:
        return labs.value @ solved, variance
    mean, slope = warp.fixed().back(warp(labs.value)[0] @ solved)
    return mean, variance * slope**2


@torch.no_grad()
def test_the_fast_forms_match_a_dense_solve_for_any_count_of_known_results(problem):
    member, labs = problem
    posterior, counts = Posterior(member, labs), np.arange(1, 31).clip(9, 27)
    latest = labs.time.cummax(0).values[counts - 1]
    ahead = labs._replace(time=latest + labs.time.abs(), shifted=2 + 0 * labs.time)
    each = [plain(member, part(labs, slice(count)), part(ahead, [row])) for row, count in enumerate(counts)]
    mean, variance = map(torch.cat, zip(*each, strict=True))
    torch.testing.assert_close(posterior.foresee(*ahead[:3], counts), (mean, variance))
    torch.testing.assert_close(posterior.forecast(*ahead[:2], counts), mean)
    torch.testing.assert_close(posterior.foresee(*part(ahead, slice(9))[:3], 9), (mean[:9], variance[:9]))
    torch.testing.assert_close(posterior.forecast(*part(ahead, slice(9))[:2], 9), mean[:9])
    torch.testing.assert_close(posterior.distribution(*labs[:3]), plain(member, labs, labs))


@torch.no_grad()
def test_a_run_with_skipped_and_doubted_results_matches_fresh_factors(sensor, monkeypatch):
    monkeypatch.setattr("mts_torch.sensor.posterior.ROOM", 4)
    state = sensor.copy().state
    state.memory.labs, expected = state.memory.labs[:-20], state.memory.labs[-20:]
    lookahead = Lookahead(state, [Posterior(member, state.rows()) for member in state.members], expected)
    for place in (0, 1, 2, 5, 6, 7, 8, 9, 10, 12, 19):
        lab = expected[[place]]
        lab.doubt, lab.blind, rows = lab.doubt + place % 3, lab.blind + place % 2, state.rows(lab)
        fresh = [
            [torch.cat(Posterior(m, part(state.rows(), slice(n))).distribution(*rows[:3])) for m in state.members]
            for n in (None, 30)
        ]
        assert lookahead.turn_to(lab)
        np.testing.assert_allclose(lookahead.compare(30), np.transpose(fresh, (0, 2, 1)).reshape(4, -1), atol=1e-9)
        state.memory.labs = lookahead.learn(lab)
        if place % 5 == 4 or place == 1:
            lookahead.hand_over()
    for member, posterior in zip(state.members, lookahead.posteriors, strict=True):
        for found, rows in ((posterior, state.rows()), (posterior.kept(r := part(state.rows(), slice(7, None))), r)):
            fresh = Posterior(member, rows)
            torch.testing.assert_close((found.factor, found.whitened), (fresh.factor, fresh.whitened))


@torch.no_grad()
def test_left_out_and_issued_errors_match_refits(problem):
    member, labs = problem
    posterior, lab = Posterior(member, labs), part(labs, [12])
    for found, rows in (
        (posterior.left_out_errors(), torch.arange(30) != 12),
        (posterior.issued_errors((torch.arange(30) - 2).clamp_min(0)), slice(10)),
    ):
        mean, variance = plain(member, part(labs, rows), lab)
        torch.testing.assert_close([found[0][12:13], found[1][12:13]], [lab.value - mean, variance])


def test_the_tuning_loss_has_the_right_gradient(problem):
    member, labs = problem
    names = [name for name, _ in member.named_parameters()]

    def loss(*values):
        return torch.func.functional_call(member, dict(zip(names, values, strict=True)), tuning_batch(member, labs))

    assert torch.autograd.gradcheck(loss, tuple(member.parameters()))
