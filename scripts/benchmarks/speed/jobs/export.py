"""Models outside the package: as ONNX, and in a scikit-learn pipeline. No peer exports a whole soft sensor."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mts_torch as mts
from benchmarks import peers
from benchmarks.harness.scores import rmse
from benchmarks.speed.jobs.regression import FRESH, fresh_error, friedman
from benchmarks.speed.racing import Bench, Job, Race
from mts_torch.simulate.noisy_tables import hide

ESTIMATES, BATCH = 160_000, 1000


def _models(rows: int, bench: Bench) -> tuple[Any, Any]:
    """Our LSSVM and scikit-learn's Gaussian process: those that an earlier job saved, if one did."""
    ours, theirs = bench.folder / f"kernel {rows}.mts", bench.folder / f"kernel {rows}.pickle"
    if not theirs.exists():
        x, y, _ = friedman(rows, bench.seed, 5)
        mts.save(mts.LSSVM(device=bench.device).fit(x, y), ours)
        theirs.write_bytes(pickle.dumps(peers.gaussian_process(x, y).fit(x, y)))
    return mts.load(ours), pickle.loads(theirs.read_bytes())


def _writers(rows: int, bench: Bench) -> list[Callable[[], Path]]:
    def write(exporter: Callable[[Any, Path], Any], model: Any, path: Path) -> Path:
        exporter(model, path)
        return path

    ours, theirs = _models(rows, bench)
    return [
        partial(write, mts.export_onnx, ours, bench.folder / "ours.onnx"),
        partial(write, peers.to_onnx, theirs, bench.folder / "theirs.onnx"),
    ]


def _estimates(path: Path, x: np.ndarray) -> np.ndarray:
    """Open the file in onnxruntime, and give it the rows in batches."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    batches = np.split(x.astype(np.float32 if given.type == "tensor(float)" else float), len(x) // BATCH)
    return np.concatenate([session.run(None, {given.name: batch})[0] for batch in batches])


def write_onnx(rows: int, bench: Bench) -> Race:
    x, _, clean = friedman(FRESH, bench.seed + 1, 5)
    return Race(*_writers(rows, bench), lambda path: rmse(_estimates(path, x), clean))


def run_onnx(rows: int, bench: Bench) -> Race:
    x, _, clean = friedman(ESTIMATES, bench.seed + 1, 5)
    return Race(*(partial(_estimates, write(), x) for write in _writers(rows, bench)), partial(rmse, truth=clean))


def pipeline(rows: int, bench: Bench) -> Race:
    """Fill gaps, then tune and fit a kernel regressor."""
    from sklearn.impute import IterativeImputer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVR

    from mts_torch.export.sklearn import GaussianImputerTransformer, LSSVMRegressor

    x, y, _ = friedman(rows, bench.seed, 5)
    x, device = hide(x, 0.02, seed=bench.seed)[0], bench.device
    search = GridSearchCV(SVR(), {"C": [1, 10], "gamma": [0.3, 1.5]}, cv=3)
    return Race(
        lambda: make_pipeline(GaussianImputerTransformer(device=device), LSSVMRegressor(device=device)).fit(x, y),
        lambda: make_pipeline(IterativeImputer(), search).fit(x, y),
        partial(fresh_error, seed=bench.seed, columns=5),
    )


JOBS = [
    Job("ONNX: write", 2000, "skl2onnx", "RMSE", write_onnx),
    Job(f"ONNX: {ESTIMATES:,} estimates", 2000, "skl2onnx", "RMSE", run_onnx),
    Job("scikit-learn pipeline", 2000, "IterativeImputer, SVR", "RMSE", pipeline),
]
