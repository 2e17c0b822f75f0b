"""Running out of memory leads to smaller chunks, then to the CPU or one clear message."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import mts_torch as mts
from mts_torch.numerics import jobs
from tests.contract.cases import CASES, assert_alike, fitted, plant, usual
from tests.devices import needs_cuda

CHUNKED = ["Denoiser", "GaussianImputer", "LSSVM", "LSSVMEnsemble", "MultiRateFuzzy", "SensorValidator", "SVR"]


class FailingOnce(TorchDispatchMode):
    """Runs out of memory at the first product of matrices."""

    failed = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not self.failed and func.overloadpacket.__name__ in ("mm", "bmm", "addmm", "matmul"):
            self.failed = True
            raise torch.OutOfMemoryError
        return func(*args, **(kwargs or {}))


class SmallMemory(TorchDispatchMode):
    """Runs out of memory at any result of more than `most` values."""

    def __init__(self, most):
        super().__init__()
        self.most, self.refusals = most, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, torch.Tensor) and leaf.numel() > self.most for leaf in tree_leaves(result)):
            self.refusals += 1
            raise torch.OutOfMemoryError
        return result


@contextmanager
def gpu_of(megabytes):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + megabytes * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def refusals():
    return torch.cuda.memory_stats().get("num_ooms", 0)


@pytest.mark.parametrize("name", CHUNKED)
def test_an_answer_in_smaller_chunks_is_the_same(name):
    model, (train, _), later = usual(name)[0], plant(), plant(asked=3000)[1]
    with FailingOnce() as memory:
        answer = CASES[name].ask(model, train, later)
    assert memory.failed
    assert_alike(answer, CASES[name].ask(model, train, later), 1e-9)


def test_chunks_shrink_until_they_fit_and_then_one_message_says_that_none_do():
    (model, expected), (train, later) = usual("LSSVM"), plant()
    with SmallMemory(5000) as memory:
        assert_alike(CASES["LSSVM"].ask(model, train, later), expected, 1e-9)
    assert memory.refusals > 1
    with SmallMemory(100), pytest.raises(mts.InputError, match="too little free memory"):
        CASES["LSSVM"].ask(model, train, later)


@needs_cuda
@pytest.mark.parametrize("name", CHUNKED)
def test_a_small_gpu_gives_the_same_answer(name):
    model, (train, later) = fitted(name, plant()[0], device="cuda"), plant(asked=1_000_000)
    start = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    expected = CASES[name].ask(model, train, later).cpu()
    needed, before = (torch.cuda.max_memory_allocated() - start) / 2**20, refusals()
    with gpu_of(0.8 * needed):
        assert_alike(CASES[name].ask(model, train, later), expected, 1e-8)
    assert refusals() > before


@needs_cuda
def test_a_fit_on_a_small_gpu_is_the_same():
    train, later = plant(200_000)
    expected, before = CASES["LSSVM"].ask(fitted("LSSVM", train, device="cuda"), train, later).cpu(), refusals()
    with gpu_of(300):
        assert_alike(CASES["LSSVM"].ask(fitted("LSSVM", train, device="cuda"), train, later), expected, 1e-4)
    assert refusals() > before


@needs_cuda
def test_a_table_too_large_for_the_gpu_is_refused_or_under_auto_stays_on_the_cpu(monkeypatch):
    monkeypatch.setitem(jobs.CROSSOVERS, "FuzzyCMeans.fit", jobs.Crossover(0, 0))
    train = plant(2_000_000)[0]
    expected, before = mts.FuzzyCMeans(2).fit(train).centres, refusals()
    with gpu_of(20):
        torch.testing.assert_close(mts.FuzzyCMeans(2, device="auto").fit(train).centres, expected)
        assert refusals() > before
        with pytest.raises(mts.InputError, match="too little free memory"):
            mts.FuzzyCMeans(2, device="cuda").fit(train)
