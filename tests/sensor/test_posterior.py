import pytest
import torch

from mts_torch.sensor.covariance import Points
from mts_torch.sensor.members import LabRows, WindowMember
from mts_torch.sensor.posterior import Posterior, tuning_batch


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    member = WindowMember("nonlinear", [0, 2], 4, True, [0, 0])
    for parameter in member.parameters():
        parameter.data = 0.5 * random(*parameter.shape)
    time = random(30) * 5
    return member, LabRows(random(30, 4, 3), time, 2.0 * (time > 1).double(), random(30), random(30).abs(), 0 * time)


def part(labs, rows):
    return LabRows(*(column[rows] for column in labs))


@torch.no_grad()
def plain(member, labs, asked):
    """Mean and variance by a dense solve."""
    kernel = member.kernel()
    stored, new = (Points(*tuning_batch(member, rows)[:3]) for rows in (labs, asked))
    cross = kernel(new, stored)
    solved = torch.linalg.solve(kernel(stored, stored) + torch.diag(kernel.noise + labs.doubt), cross.T)
    return labs.value @ solved, (kernel(new, new) - cross @ solved).diagonal() + kernel.noise


@torch.no_grad()
def test_appending_and_the_fast_forecast_match_a_dense_solve(problem, monkeypatch):
    monkeypatch.setattr("mts_torch.sensor.posterior.ROOM", 4)
    member, labs = problem
    posterior = Posterior(member, part(labs, slice(20)))
    for row in range(20, 30):
        lab = part(labs, [row])
        expected = torch.cat([*plain(member, part(labs, slice(row)), lab), *plain(member, part(labs, slice(7)), lab)])
        torch.testing.assert_close(posterior.compare(lab, 7), expected)
        posterior.append(lab)
    ahead = labs._replace(time=labs.time.max() + labs.time.abs(), shifted=2 + 0 * labs.time)
    mean, variance = plain(member, labs, ahead)
    torch.testing.assert_close(posterior.distribution(*ahead[:3]), (mean, variance))
    torch.testing.assert_close(posterior.forecast(*ahead[:2]), mean)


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
