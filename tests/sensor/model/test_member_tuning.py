import copy
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from mts_torch.sensor.model.kernel import Points
from mts_torch.sensor.model.member_stack import MemberStack, Task, present_loss
from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.model.members import LabTensors, Member, WindowMember
from mts_torch.sensor.model.nonlinear_members import ProductsMember, ProfileMember
from mts_torch.sensor.model.posterior import tuning_batch
from mts_torch.sensor.model.tuning import tuning, tuning_as_misfit
from mts_torch.training.stages import run_directly
from tests.devices import strict_devices

KINDS = [Member, WindowMember, ProductsMember, ProfileMember]


def results(count, windows=4, noise=0.1):
    generator = torch.Generator().manual_seed(count)
    x, errors = (torch.randn(count, *shape, generator=generator, dtype=torch.float64) for shape in ((windows, 3), ()))
    time = torch.arange(count).double() + 0.2 * errors.flip(0)
    return LabTensors(x, time, 2.0 * (time > 20).double(), x[:, 1, 0] + noise * errors, 0 * time, 0 * time)


def untuned(kind, labs, signs=(0, 0, 0)):
    arguments = list(range(len(signs))), labs.lag_features.shape[1], kind is not WindowMember, list(signs)
    member = Member("lab") if kind is Member else kind("member", *arguments)
    member.before_tuning(labs)
    return member


def finish(stage):
    while not stage.done:
        stage.advance()


@torch.no_grad()
def plain_loss(member, labs, block):
    features, time, shift_variance, extra, value = tuning_batch(member, labs)
    kernel, transform = member.kernel(), member.transform()
    value, slopes = (value, torch.ones_like(value)) if transform is None else transform(value)
    loss = slopes.log().sum() + sum(parameter.square().sum() for parameter in member.parameters()) / 2
    for rows in torch.arange(len(time)).split(block):
        points = Points(features[rows], time[rows], shift_variance[rows])
        covariance = kernel(points, points) + torch.diag(kernel.noise + extra[rows])
        loss += (value[rows] @ torch.linalg.solve(covariance, value[rows]) + covariance.logdet()) / 2
    return loss


@pytest.mark.parametrize("kind", KINDS)
def test_a_padded_stack_gives_each_member_the_loss_and_gradient_of_its_own_blocks(kind, monkeypatch):
    monkeypatch.setattr(Member, "block_rows", 20)
    monkeypatch.setattr("mts_torch.sensor.model.member_stack.GRID", 2.0**-40)
    shapes = (results(40), (0, 1, 0)), (results(33, windows=3), (0, 0))
    tasks = [Task(untuned(kind, labs, signs), labs, 1, 1.0) for labs, signs in shapes]
    stack = MemberStack(tasks)
    stack.assign(0.5 * torch.randn(stack.start.shape, generator=torch.Generator().manual_seed(0)).double())
    points = MemberStack(tasks).start
    expected = torch.stack([plain_loss(task.member, task.labs, task.rows) for task in tasks])
    expected[1] += 7 * torch.tensor(1e6).double().log()  # the rows that pad it
    assert_close(stack.losses(points, [0, 1], torch.float64)[0], expected)
    assert_close(stack.losses(points[1:], [1], torch.float32)[0], expected[1:], atol=1e-2, rtol=0)
    assert torch.autograd.gradcheck(
        lambda own: stack.losses(own, [0, 1], torch.float64)[0], points.requires_grad_(), fast_mode=True
    )


def test_joined_stages_end_where_each_would_alone_and_a_hopeless_one_harms_no_other():
    spoilt = results(30)._replace(value=torch.full((30,), torch.nan).double())
    sensors = [(results(50), (0, 0, 0), 6), (results(41, windows=3), (0, 0), 3), (spoilt, (0,), 6)]
    together = [[untuned(kind, labs, signs) for kind in KINDS] for labs, signs, _ in sensors]
    alone = copy.deepcopy(together)

    def stages(members):
        pairs = zip(members, sensors, strict=True)
        return [MemberTuning.of(own, labs, steps=steps, tolerance=0.1) for own, (labs, _, steps) in pairs]

    parts = stages(together)
    with strict_devices():
        finish(MemberTuning.joined(parts))
    assert all(part.done for part in parts)
    for stage in stages(alone)[:2]:
        finish(stage)
    found, expected = ([[list(member.parameters()) for member in own] for own in each] for each in (together, alone))
    assert_close(found, expected, atol=5e-3, rtol=0)
    assert all(member.scalars.any() for own in together[:2] for member in own)


def test_nearly_noise_free_results_are_tuned_to_their_noise():
    labs = results(120, noise=1e-3)
    member = untuned(WindowMember, labs, (0,))
    finish(MemberTuning.of([member], labs, steps=45, tolerance=0.1))
    assert 1e-6 < member.kernel().noise < 2e-6


def test_a_member_whose_errors_grow_with_its_inputs_ends_with_them_as_misfit_and_a_noisy_one_is_left():
    labs = results(120, noise=0.0)
    errors = torch.randn(120, generator=torch.Generator().manual_seed(0)).double()
    labs = labs._replace(value=labs.value * (1 + 0.01 * errors))
    data, member = SimpleNamespace(tensors=lambda: labs), untuned(WindowMember, labs, (0,))
    assert not list(tuning_as_misfit(data, [member]))
    run_directly(tuning(data, [member], 45))
    member.scalars.data[[3, 6, 10]] = member.as_tensor([-4.0, -3.1, 1.0])  # slow gains, and 1e-4 of noise
    before = present_loss(member, labs)
    run_directly(tuning_as_misfit(data, [member]))
    assert present_loss(member, labs) < before - 5
    assert member.kernel().drifts[3] > 10 * member.kernel().noise


def test_the_last_digits_of_the_results_change_nothing():
    labs = results(50)
    members = [untuned(ProductsMember, labs) for _ in range(2)]
    for member, scale in zip(members, (1, 1 + 1e-12), strict=True):
        finish(MemberTuning.of([member], LabTensors(*(scale * part for part in labs)), steps=5, tolerance=0.1))
    assert_close(*(list(member.parameters()) for member in members), atol=0, rtol=0)
