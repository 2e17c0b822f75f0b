from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from mts_torch.sensor.model.block_update import BlockUpdate
from mts_torch.sensor.model.kernel import Points
from mts_torch.sensor.model.members import PRIORS, LabTensors, WindowMember
from mts_torch.sensor.model.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.model.posterior import Posterior, tuning_batch
from mts_torch.sensor.model.training_set import lab_tensors


@pytest.fixture(params=[WindowMember, ProductsMember, ProfileMember])
def problem(request):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    member = request.param("nonlinear", [0, 2], 4, True, [0, 0])
    for parameter in member.parameters():
        parameter.data = 0.5 * random(*parameter.shape)
    time = random(30) * 5
    labs = LabTensors(random(30, 4, 3), time, 2.0 * (time > 1).double(), random(30), random(30).abs() / 4, 0 * time)
    member.before_tuning(part(labs, slice(10)))  # so that some results lie beyond the bend
    return member, labs


def part(labs, rows):
    return LabTensors(*(column[rows] for column in labs))


@torch.no_grad()
def plain(member, labs, asked):
    """Mean and variance by a dense solve."""
    kernel = member.kernel()
    stored, new = (Points(*tuning_batch(member, rows)[:3]) for rows in (labs, asked))
    cross = kernel(new, stored)
    solved = torch.linalg.solve(kernel(stored, stored) + torch.diag(kernel.noise + labs.outlier_variance), cross.T)
    variance, transform = (kernel(new, new) - cross @ solved).diagonal() + kernel.noise, member.transform()
    if transform is None:
        return labs.value @ solved, variance
    mean, slope = transform.fixed().back(transform(labs.value)[0] @ solved)
    return mean, variance * slope**2


@torch.no_grad()
def test_the_fast_forms_match_a_dense_solve_for_any_count_of_known_results(problem):
    member, labs = problem
    posterior, counts = Posterior(member, labs), np.arange(1, 31).clip(9, 27)
    latest = labs.time.cummax(0).values[counts - 1]
    ahead = labs._replace(time=latest + labs.time.abs(), shift_variance=2 + 0 * labs.time)
    each = [plain(member, part(labs, slice(count)), part(ahead, [row])) for row, count in enumerate(counts)]
    mean, variance = map(torch.cat, zip(*each, strict=True))
    torch.testing.assert_close(posterior.predict(*ahead[:3], counts), (mean, variance))
    torch.testing.assert_close(posterior.predict_mean(*ahead[:2], counts), mean)
    torch.testing.assert_close(posterior.predict(*part(ahead, slice(9))[:3], 9), (mean[:9], variance[:9]))
    torch.testing.assert_close(posterior.predict_mean(*part(ahead, slice(9))[:2], 9), mean[:9])
    torch.testing.assert_close(posterior.predict_in_sample(*labs[:3]), plain(member, labs, labs))


@torch.no_grad()
def test_a_run_with_skipped_and_doubted_results_matches_fresh_factors(sensor, monkeypatch):
    monkeypatch.setattr("mts_torch.sensor.model.posterior.ROOM", 4)
    members, labs = list(sensor.state.copy().mixture.members.values()), sensor.state.labs.table
    tensors = partial(lab_tensors, config=sensor.state.config, device=torch.device("cpu"))
    labs, expected = labs[:-20], labs[-20:]
    posteriors = [Posterior(member, tensors(labs)) for member in members]
    block = BlockUpdate(posteriors, expected, tensors(expected))
    for place in (0, 1, 2, 5, 6, 7, 8, 9, 10, 12, 19):
        lab = replace(expected[[place]], outlier_variance=np.r_[place % 3.0], missing_input_variance=np.r_[place % 2.0])
        fresh = [
            [torch.cat(Posterior(member, tensors(labs[:n])).predict_in_sample(*tensors(lab)[:3])) for member in members]
            for n in (None, 30)
        ]
        assert block.turn_to(lab)
        np.testing.assert_allclose(block.compare(30), np.transpose(fresh, (0, 2, 1)).reshape(4, -1), atol=1e-9)
        block.learn(lab)
        labs += lab
        if place % 5 == 4 or place == 1:
            block.write_back()
    for member, posterior in zip(members, posteriors, strict=True):
        places = np.delete(np.arange(len(labs)), [0, 3, 4, 17, 33])
        some = tensors(labs[places])
        for found, rows in (posterior, tensors(labs)), (posterior.kept(some, places), some):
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


@torch.no_grad()
def test_a_wide_kernel_of_huge_variance_can_be_factorised(problem):
    """Tuning goes there on a target that is an exact smooth function of the tags."""
    member, labs = problem
    member.scalars[:] = -10
    member.scalars[list(PRIORS).index("radial")], member.scalars[list(PRIORS).index("radial_rate")] = 12, -20
    assert Posterior(member, labs._replace(outlier_variance=0 * labs.time)).whitened.isfinite().all()
