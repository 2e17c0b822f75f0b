"""Each method on a GPU against two processor cores, and LSSVM against GPyTorch (the `peers` extra) on the GPU.

A job starts from arrays on the host and ends with its results there. Each device gets a process of its own, which
runs a small job first, so that times leave out imports and CUDA's start; `--sizes` reports that start too.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import torch

import mts_torch as mts
from mts_torch.simulate.hybrid import hybrid_record
from mts_torch.simulate.reactor import reactor
from mts_torch.simulate.turbine import turbine

CORES = 2
SMALL_ROWS = 3000
TEST_ROWS = 5000
REPEAT_UNDER = 3.0  # seconds; a quicker job is timed twice more
Work = Callable[[str], Any]  # takes a device, and returns a figure by which the devices can be compared


def friedman(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Noisy training rows of Friedman's first function, with five idle columns, and test rows without noise."""
    random = np.random.default_rng(0)
    x = random.random((rows + TEST_ROWS, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return x[:rows], y[:rows] + random.normal(size=rows), x[rows:], y[rows:]


def regimes(rows: int, columns: int = 30, missing: float = 0.0) -> np.ndarray:
    """Eight overlapping clouds of related columns."""
    random = np.random.default_rng(0)
    scores = random.standard_normal((rows, 5)) + 2 * random.normal(size=(8, 5))[random.integers(8, size=rows)]
    x = scores @ random.normal(size=(5, columns))
    x += random.random(x.shape, np.float32)
    if missing:
        x[random.random(x.shape, np.float32) < missing] = np.nan
    return x


def rmse(estimates: torch.Tensor, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((estimates.detach().cpu().numpy() - truth) ** 2)))


def regression(model: Callable[..., Any], rows: int, every: int = 1) -> Work:
    x, y, x_test, y_test = friedman(rows)
    y[np.arange(rows) % every > 0] = np.nan
    return lambda device: rmse(model(device=device).fit(x, y).predict(x_test), y_test)


def on_table(table: Callable[[int], np.ndarray], act: Callable[[np.ndarray, str], torch.Tensor], rows: int) -> Work:
    x = table(rows)
    return lambda device: act(x, device).detach().cpu()[-1000:].double().abs().nanmean()


def automaton(rows: int) -> Work:
    record = hybrid_record(samples=rows)
    return lambda device: len(mts.HybridAutomaton(device=device).fit(record.y, record.u).switches)


def sensor(rows: int) -> Work:
    plant = reactor(days=max(rows / 1440, 20), period="1min" if rows > 20 * 1440 else "10min")
    record, make = mts.read(plant.sensors, plant.lab), partial(mts.SoftSensor, plant.target, plant.lab_delay)
    return lambda device: make(device=device).fit(record).predict(record)["estimate"].mean()


def steps(rows: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return random.normal(size=rows) + 3 * random.normal(size=rows // 500 + 1).repeat(500)[:rows]


def readings(rows: int) -> np.ndarray:
    return turbine(rows=rows).x


def table_job(table: Callable[[int], np.ndarray]) -> Callable[..., Callable[[int], Work]]:
    return lambda act: partial(on_table, table, act)


@table_job(regimes)
def cluster(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.FuzzyCMeans(20, device=device).fit(x).centres


@table_job(partial(regimes, missing=0.2))
def impute(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.GaussianImputer(device=device).fit(x).transform(x)


@table_job(lambda rows: np.where(np.isnan(regimes(rows, 6, missing=0.2)), np.nan, readings(rows)))
def impute_series(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.GaussianImputer("auto", device=device).fit(x).transform(x)


@table_job(regimes)
def denoise(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.Denoiser(device=device).fit(x).score(x)


@table_job(regimes)
def autoassociate(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.AANN(x.shape[1], 5, 32, steps=100, device=device).fit(x).error(x[:1000])


@table_job(regimes)
def validate(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.SensorValidator(device=device).fit(x).check(x).faulty


@table_job(readings)
def select(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.SampleSelector(count=len(x) // 100, device=device).select(x).rows


@table_job(regimes)
def steadiness(x: np.ndarray, device: str) -> torch.Tensor:
    return mts.RStatistic(device=device).update(x)


@table_job(steps)
def switches(y: np.ndarray, device: str) -> torch.Tensor:
    return mts.find_switches(y, device=device).diff()


@table_job(steps)
def wavelets(y: np.ndarray, device: str) -> torch.Tensor:
    return mts.wavelet_transform(y, 2 ** np.arange(1, 9, 0.5), device=device).amax(-1)


class Job(NamedTuple):
    prepare: Callable[[int], Work]
    rows: int


JOBS = {
    "LSSVM": Job(partial(regression, mts.LSSVM), 1_000_000),
    "LSSVMEnsemble": Job(partial(regression, mts.LSSVMEnsemble), 20_000),
    "SVR": Job(partial(regression, mts.SVR), 50_000),
    "MultiRateFuzzy": Job(partial(regression, partial(mts.MultiRateFuzzy, 20), every=4), 400_000),
    "FuzzyCMeans": Job(cluster, 2_000_000),
    "GaussianImputer": Job(impute, 3_000_000),
    "GaussianImputer-lags": Job(impute_series, 1_000_000),
    "Denoiser": Job(denoise, 4_000_000),
    "AANN": Job(autoassociate, 300_000),
    "SensorValidator": Job(validate, 1_000_000),
    "SampleSelector": Job(select, 3_000_000),
    "RStatistic": Job(steadiness, 3_000_000),
    "find_switches": Job(switches, 1_000_000),
    "wavelet_transform": Job(wavelets, 8_000_000),
    "HybridAutomaton": Job(automaton, 200_000),
    "SoftSensor": Job(sensor, 200_000),
}


def gpytorch_regression(rows: int, inducing: int | None = None) -> Work:
    """As GPyTorch's tutorials do it: float32, an RBF kernel with a width per column, and 50 steps of Adam."""
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x: torch.Tensor, y: torch.Tensor) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1]))
            if inducing:
                kernel = gpytorch.kernels.InducingPointKernel(kernel, x[:inducing].clone(), self.likelihood)
            self.kernel = kernel

        def forward(self, x: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    x, y, x_test, y_test = friedman(rows)

    def work(device: str) -> float:
        tables = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std(), (x_test - x.mean(0)) / x.std(0)
        points, targets, queries = (torch.tensor(table, dtype=torch.float32, device=device) for table in tables)
        model = Model(points, targets).to(device).train()
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        for _ in range(50):
            optimiser.zero_grad()
            (-evidence(model(points), targets)).backward()
            optimiser.step()
        with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
            return rmse(model.eval()(queries).mean * y.std() + y.mean(), y_test)

    return work


RIVALS = {
    "LSSVM": partial(regression, mts.LSSVM),
    "GPyTorch, exact": gpytorch_regression,
    "GPyTorch, 512 inducing points": partial(gpytorch_regression, inducing=512),
}


def timed(work: Work, device: str) -> tuple[float, float]:
    """Seconds, and the job's figure. Reading that figure waits for the GPU."""
    start = time.perf_counter()
    figure = float(work(device))
    return time.perf_counter() - start, figure


def measure(prepare: Callable[[int], Work], device: str, sizes: list[int]) -> list[tuple[float, float]]:
    """For the first small job and then each size, the quickest run."""
    results = [timed(prepare(SMALL_ROWS), device)]
    for work in map(prepare, sizes):
        first = timed(work, device)
        results.append(min([first, *(timed(work, device) for _ in range(2 * (first[0] < REPEAT_UNDER)))]))
    return results


def measure_apart(name: str, device: str, sizes: list[int], cores: SimpleQueue) -> list[list[float]]:
    """`measure` in a new process that has two cores to itself."""
    own = cores.get()
    try:
        command = ["taskset", "-c", ",".join(map(str, own)), sys.executable, __file__, "--measure", name, device]
        environment = os.environ | {"OMP_NUM_THREADS": str(CORES)}
        run = subprocess.run([*command, *map(str, sizes)], env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(run.stdout)
    finally:
        cores.put(own)


def compare(names: list[str], shares: list[float], workers: int) -> None:
    """The GPU takes one job at a time, while `workers` pairs of other cores take the CPU's."""
    available, cores, own = sorted(os.sched_getaffinity(0)), SimpleQueue(), SimpleQueue()
    own.put(available[:CORES])
    for worker in range(1, workers + 1):
        cores.put(available[CORES * worker :][:CORES] or available[:CORES])
    sizes = {name: [max(int(share * JOBS[name].rows), 500) for share in shares] for name in names}
    print("| job | rows | CPU, s | GPU, s | times | CPU's figure | GPU's figure |\n|" + "---|" * 7)
    with ThreadPoolExecutor(workers) as pool:
        baselines = {name: pool.submit(measure_apart, name, "cpu", sizes[name], cores) for name in names}
        on_gpu = {name: measure_apart(name, "cuda", sizes[name], own) for name in names}
    for name in names:
        for rows, cpu, gpu in zip(["first call", *sizes[name]], baselines[name].result(), on_gpu[name], strict=True):
            times = f"{cpu[0]:.3f} | {gpu[0]:.3f} | {cpu[0] / gpu[0]:.1f}"
            print(f"| {name} | {rows} | {times} | {cpu[1]:.6g} | {gpu[1]:.6g} |")


def race(rows: int = 20_000) -> None:
    for name, prepare in RIVALS.items():
        seconds, error = measure(prepare, "cuda", [rows])[1]
        print(f"{name}, {rows:,} rows: {seconds:.3f} s, RMSE {error:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*JOBS, "GPyTorch"], default=[*JOBS, "GPyTorch"])
    parser.add_argument("--sizes", nargs="+", type=float, default=[1.0], help="shares of each job's usual rows")
    parser.add_argument("--workers", type=int, default=1, help="CPU jobs at a time, each on two cores of its own")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        name, device, *sizes = arguments.measure
        print(json.dumps(measure(JOBS[name].prepare, device, list(map(int, sizes)))))
    elif not torch.cuda.is_available():
        print("Skipped: there is no CUDA device to measure.")
    else:
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        compare([name for name in arguments.only if name in JOBS], arguments.sizes, arguments.workers)
        if "GPyTorch" in arguments.only:
            race()


if __name__ == "__main__":
    main()
