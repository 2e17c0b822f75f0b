"""No derivative is silently wrong. A new public name or member fails here until calls.py says how it behaves."""

import copy
import re

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import mts_torch as mts
from tests.contract.calls import (
    DIFFERENTIABLE,
    DISCRETE,
    LATER,
    LAYERS,
    REFUSING,
    TRAIN,
    VARIANTS,
    WITHOUT_TENSORS,
    Caller,
    module_of,
)
from tests.devices import strict_devices
from tests.manual.examples import PAGES

TABLES = torch.tensor(LATER.to_numpy()[:16]).view(2, 8, 5)
KINDS = DIFFERENTIABLE, REFUSING, DISCRETE


def each(kind):
    cases = [(name, member) for name in kind for member in kind[name]]
    return pytest.mark.parametrize(("name", "member"), cases)


@pytest.fixture(
    params=[(name, options) for name in DIFFERENTIABLE for options in ({}, *VARIANTS.get(name, ()))],
    ids=lambda case: " ".join([case[0], *case[1]]),
)
def callers(request):
    name, options = request.param
    return {member: Caller(module_of(name, **options), call) for member, call in DIFFERENTIABLE[name].items()}


def test_every_public_name_is_accounted_for():
    others = [name for names in WITHOUT_TENSORS.values() for name in names.split()]
    assert sorted([*{name for kind in KINDS for name in kind}, *others]) == sorted(mts.__all__)


@pytest.mark.parametrize("name", sorted({name for kind in KINDS for name in kind}))
def test_every_member_that_takes_rows_in_the_manual_is_accounted_for(name):
    section = PAGES["docs/reference/api.md"].partition(f"### {name}\n")[2].partition("\n#")[0]
    members = {member for row in re.findall(r"(?m)^\|[^|]*", section) for member in re.findall(r"`(\w+)\([xyu]\b", row)}
    assert members <= {member for kind in KINDS for member in kind.get(name, ())}


def test_first_and_second_derivatives_in_the_rows_and_parameters_match_differences(callers):
    for member, caller in callers.items():
        learnt = {name: weight for name, weight in caller.named_parameters() if weight.requires_grad}

        def answer(rows, *weights, caller=caller, names=tuple(learnt)):
            return torch.func.functional_call(caller, dict(zip(names, weights, strict=True)), rows)

        given = TABLES[0].clone().requires_grad_(), *learnt.values()
        assert torch.autograd.grad(answer(*given).square().sum(), given[0])[0].any(), member
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            assert gradcheck(answer, given, fast_mode=True, check_forward_ad=True), member
            assert gradgradcheck(answer, given, fast_mode=True), member


def test_gradients_are_finite_at_the_training_rows(callers):
    for member, caller in callers.items():
        rows = torch.tensor(TRAIN.to_numpy()[[0, 1, 1, *range(294, 300)]], requires_grad=True)
        assert torch.autograd.grad(caller(rows).sum(), rows)[0].isfinite().all(), member


def test_torch_func_agrees_with_autograd_and_vmap_with_a_loop(callers):
    for member, caller in callers.items():

        def total(rows, caller=caller):
            return caller(rows).sin().sum()

        def moved(step, total=total):
            return total(TABLES[0] + step * TABLES[1])

        slopes, rest = torch.stack([jacobian(total, rows) for rows in TABLES]), TABLES.new_zeros(())
        assert_close(torch.func.jacrev(total)(TABLES[0]), slopes[0])
        assert_close(torch.func.hessian(moved)(rest), hessian(moved, rest))
        if member == "fit":
            with pytest.raises(mts.InputError, match="vmap"):
                torch.vmap(caller)(TABLES)
        else:
            assert_close(torch.vmap(caller)(TABLES), torch.stack([caller(rows) for rows in TABLES]))
            assert_close(torch.vmap(torch.func.jacrev(total))(TABLES), slopes)


def test_after_a_parents_float_it_takes_and_gives_float32_and_works_under_autocast(callers):
    for member, caller in callers.items():
        rows = TABLES[0].float().requires_grad_()
        expected = caller(rows.double())
        answer = caller.float()(rows)
        assert answer.dtype == torch.float32, member
        assert_close(answer.double(), expected, rtol=1e-3, atol=1e-4)
        with torch.autocast("cpu", torch.bfloat16):
            rough = caller(rows @ torch.eye(5))
        assert (rough - expected).norm() < 0.1 * expected.norm(), member
        assert torch.autograd.grad(rough.sum(), rows)[0].isfinite().all(), member


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_compiles_whole_with_its_gradients(name):
    caller, rows = Caller(module_of(name), *DIFFERENTIABLE[name].values()).float(), TABLES[0].float().requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(caller, fullgraph=True, backend="aot_eager")  # which needs no C++ compiler
    answers = compiled(rows), caller(rows)
    assert_close(*answers)
    assert_close(*(torch.autograd.grad(answer.square().sum(), [rows, *caller.parameters()]) for answer in answers))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_answers_on_the_device_of_its_input(name):
    caller = Caller(module_of(name), *DIFFERENTIABLE[name].values())
    with strict_devices():
        assert caller(TABLES[0]).is_cpu
    assert caller.to("meta")(TABLES[0].to("meta")).is_meta


@each(REFUSING)
def test_what_cannot_carry_a_gradient_says_so(name, member):
    rows = torch.tensor(TRAIN.to_numpy(), requires_grad=True)
    with pytest.raises(mts.InputError, match="cannot carry a gradient"):
        REFUSING[name][member](copy.deepcopy(module_of(name)), rows)


@each({name: sorted(set(calls) - {"fit"}) for name, calls in REFUSING.items() if name[0].isupper()})
def test_without_grad_mode_it_answers_and_after_float_in_float32(name, member):
    rows, model = torch.tensor(TRAIN.to_numpy()).float().requires_grad_(), copy.deepcopy(module_of(name)).float()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        answer = REFUSING[name][member](model, rows[:12] if member == "update" else rows)
    answer = answer[0] if member == "filter" else answer  # its state stays exact
    tensors = [leaf for leaf in tree_leaves(answer) if isinstance(leaf, torch.Tensor)]
    assert answer is model or {leaf.dtype for leaf in tensors if leaf.is_floating_point()} == {torch.float32}
    assert not any(tensor.requires_grad for tensor in (*tensors, *model.buffers()))


@each(DISCRETE)
def test_a_discrete_answer_takes_rows_that_need_a_gradient(name, member):
    answer = DISCRETE[name][member](copy.deepcopy(module_of(name)), TABLES.flatten(0, 1).clone().requires_grad_())
    assert not (isinstance(answer, torch.Tensor) and answer.is_floating_point())
