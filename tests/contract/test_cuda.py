"""Every public model, function and command gives on a GPU what it gives on the CPU."""

import copy
import inspect
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.cleaning.mixture import fit_em, pairwise_start
from mts_torch.cli.main import main
from mts_torch.numerics import jobs
from mts_torch.numerics.module import FittedModule
from mts_torch.numerics.transfer import PIECE_VALUES, to_host
from mts_torch.simulate.hybrid import hybrid_record
from mts_torch.simulate.switching import switching_record
from tests.contract.cases import CASES, TARGET, assert_alike, fitted, inputs, labs, plant, usual, with_gaps
from tests.devices import needs_cuda

TRAIN, LATER = plant()
SERIES, DRIVEN = switching_record().y, hybrid_record(samples=600)
FUNCTIONS = {
    "find_switches": [(SERIES, {}), (SERIES, {"recipe": "paper"}), (DRIVEN.y, {"u": DRIVEN.u})],
    "lipschitz_exponents": [(SERIES, {"switches": [100, 200, 300]})],
    "r_statistic": [(TRAIN.to_numpy(), {}), (with_gaps(TRAIN).to_numpy(), {"stride": 2})],
    "switch_kinds": [(SERIES, {"switches": [100, 200, 300]})],
    "wavelet_transform": [(SERIES, {"scales": [2, 8]}), (SERIES, {"scales": [4], "wavelet": "db4"})],
}
VARIANTS = [(name, options) for name, case in CASES.items() for options in ({}, *case.variants)]
SENSOR = ["sensors.csv", "lab.csv", "--target", TARGET, "--lab-delay", "0"]
COMMANDS = [
    ["backtest", *SENSOR],
    ["demo"],
    *([name, "table.csv"] for name in ("impute", "denoise", "select", "check")),
]
COMMANDS += [["modes", "table.csv", "--tags", TARGET]]
every_model = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def always_large(monkeypatch):
    monkeypatch.setattr(jobs, "_is_large", lambda name, data: True)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = plant(900)[0].rename_axis("time")
    for name, frame in ("sensors", inputs(table)), ("lab", labs(table)), ("table", with_gaps(table)):
        frame.to_csv(f"{name}.csv")


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def assert_same_file(path, expected):
    pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(expected), rtol=1e-4, atol=1e-4)


def test_every_function_that_takes_a_device_has_a_case():
    functions = {name: getattr(mts, name) for name in mts.__all__ if inspect.isfunction(getattr(mts, name))}
    placed = {name for name, function in functions.items() if "device" in inspect.signature(function).parameters}
    assert placed == {*FUNCTIONS, "load"}


@needs_cuda
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_a_fit_matches_the_cpu(name, options):
    expected = CASES[name].ask(fitted(name, TRAIN, **options), TRAIN, LATER)
    model = fitted(name, TRAIN, **options, device="cuda")
    answer = CASES[name].ask(model, TRAIN, LATER)
    assert answer.is_cuda
    assert all(tensor.is_cuda for tensor in (*model.buffers(), *model.parameters()))
    assert_alike(answer, expected, 1e-4)


@needs_cuda
@every_model
def test_a_model_moves_both_ways_in_memory_and_through_a_file(name, tmp_path):
    (model, expected), case = usual(name), CASES[name]
    mts.save(model, tmp_path / "cpu.mts")
    for moved in mts.load(tmp_path / "cpu.mts", device="cuda"), copy.deepcopy(model).to("cuda"):
        answer = (case.follow or case.ask)(moved, TRAIN, LATER)
        assert answer.is_cuda
        assert_alike(answer, expected)
        mts.save(moved, tmp_path / "cuda.mts")
        for back in mts.load(tmp_path / "cuda.mts"), moved.cpu():
            torch.testing.assert_close(case.ask(back, TRAIN, LATER), expected)


@needs_cuda
@every_model
def test_under_auto_the_model_and_its_answers_come_back_from_the_gpu(name, always_large):
    model = fitted(name, TRAIN, device="auto")
    answer = CASES[name].ask(model, TRAIN, LATER)
    assert all(tensor.is_cpu for tensor in (answer, *model.buffers(), *model.parameters()))
    assert_alike(answer, usual(name)[1], 1e-4)


@needs_cuda
@pytest.mark.parametrize(("name", "call"), [(name, call) for name, calls in FUNCTIONS.items() for call in calls])
def test_a_function_matches_the_cpu_and_answers_where_its_data_is(name, call, always_large):
    function, (values, options) = getattr(mts, name), call
    expected = function(values, **options)
    on_gpu = function(values, **options, device="cuda"), function(torch.tensor(values, device="cuda"), **options)
    before = allocations()
    automatic = function(values, **options, device="auto")
    assert allocations() > before
    if isinstance(expected, list):
        assert [*on_gpu, automatic] == 3 * [expected]
    else:
        torch.testing.assert_close([*on_gpu, automatic], [expected.cuda(), expected.cuda(), expected], equal_nan=True)


@needs_cuda
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", ["LSSVM", "LSSVMEnsemble", "MultiRateFuzzy", "SVR"])
def test_cuda_tensors_go_in_and_gradients_come_back_to_them(name, device):
    x, y = (torch.tensor(table.to_numpy(), device="cuda").float() for table in (inputs(TRAIN), TRAIN[TARGET]))
    model = getattr(mts, name)(**CASES[name].options, device=device).fit(x, y)
    estimates = model.predict(x.requires_grad_())
    assert estimates.device.type == device
    assert (estimates.cuda() - y).std() < 0.3 * y.std()
    assert torch.autograd.grad(estimates.sum(), x)[0].abs().sum() > 0


@needs_cuda
@pytest.mark.parametrize(("name", "options"), [("LSSVM", {}), ("LSSVM", {"inducing": 80}), ("LSSVMEnsemble", {})])
def test_updates_match_the_cpu(name, options):
    models = [fitted(name, TRAIN, **options, device=device) for device in ("cpu", "cuda")]
    expected, answer = (model.update(inputs(LATER), LATER[TARGET]).predict(inputs(TRAIN)) for model in models)
    assert_alike(answer, expected, 1e-4)


@needs_cuda
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_command_matches_the_cpu(command, files, tmp_path):
    assert main([*command, "--out", "cpu"]) == 0
    before = allocations()
    assert main([*command, "--out", "cuda", "--device", "cuda"]) == 0
    assert allocations() > before
    tables = sorted((tmp_path / "cpu").glob("*.csv"))
    assert tables
    if command[0] == "check":
        # Hundreds of steps of an AANN magnify rounding, so a verdict near its limit may go either way.
        suspects = [pd.read_csv(f"{device}/result.csv")["suspect"].fillna("") for device in ("cpu", "cuda")]
        assert (suspects[0] == suspects[1]).mean() > 0.99
    else:
        for table in tables:
            assert_same_file(tmp_path / "cuda" / table.name, table)


@needs_cuda
def test_a_sensor_fitted_on_one_device_predicts_on_the_other(files):
    for fitting, predicting in ("cpu", "cuda"), ("cuda", "cpu"):
        assert main(["fit", *SENSOR, "--until", "2024-01-07", "--out", "model.mts", "--device", fitting]) == 0
        assert main(["predict", "model.mts", *SENSOR[:2], "--out", f"{predicting}.csv", "--device", predicting]) == 0
    assert_same_file("cuda.csv", "cpu.csv")


@needs_cuda
def test_small_jobs_under_auto_never_start_cuda(files):
    code = f"""if True:
        import torch
        from mts_torch.cli.main import main
        for command in {COMMANDS[:1] + COMMANDS[2:]}:
            assert main([*command, "--out", "out", "--device", "auto"]) == 0
            assert not torch.cuda.is_initialized(), command
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_cuda
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, pd.DataFrame, torch.tensor, lambda x: x[::-1, ::2]])
def test_a_large_table_of_any_layout_travels_both_ways_unchanged(layout):
    table = layout(np.random.default_rng(0).random((2 * PIECE_VALUES // 3 + 1, 7), np.float32))
    on_gpu = FittedModule("cuda").as_tensor(table)
    assert on_gpu.is_cuda
    assert torch.equal(to_host(on_gpu), FittedModule().as_tensor(table))
    assert torch.equal(to_host(on_gpu > 0.5), on_gpu.cpu() > 0.5)


def stalls(work):
    """How often the host waits for the GPU."""
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)


@needs_cuda
@pytest.mark.parametrize("method", ["fuzzy c-means", "EM"])
def test_the_host_does_not_wait_at_every_round(method):
    x = torch.tensor(np.array(with_gaps(TRAIN)), device="cuda")
    work = {
        "fuzzy c-means": lambda rounds: mts.FuzzyCMeans(2, rounds, tol=0, device="cuda").fit(TRAIN),
        "EM": lambda rounds: fit_em(x, pairwise_start(x), max_iter=rounds, tol=-1),
    }[method]
    assert 0 < stalls(lambda: work(120)) - stalls(lambda: work(20)) < 50
