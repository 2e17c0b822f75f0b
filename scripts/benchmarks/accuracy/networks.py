"""What the fill is worth to a network member, and what the built-in networks would be worth to the default mixture."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.harness.cases import Case, load_cases, load_peers, record_of, score, sensor_for
from benchmarks.harness.scores import geometric_mean
from benchmarks.harness.tables import stream
from mts_torch.networks.models import BUILT_IN
from mts_torch.networks.transfer import RATE
from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.model.network_fit import NetworkFit
from mts_torch.sensor.model.network_member import NetworkMember
from mts_torch.sensor.model.tuning import LATER_STEPS, tuning
from mts_torch.training.stages import Plan

DECAYS = (0.01, 0.5, 5.0)
CHECK_STEPS, MOST_CHECKS, PATIENCE = 5, 80, 12
BATCH_ROWS = 64


class LabRowsAlone(NetworkFit):
    """The same member, tags and screened results, but no fill.

    Each record chooses its own weight decay and number of steps on the held results; then all results are trained on.
    """

    def train(self, member: NetworkMember) -> Plan[Any]:
        with member.network.learning():
            return (yield from self._train(member))

    def _train(self, member: NetworkMember) -> Plan[Any]:
        rows, module = self.data.tensors(), member.network.module
        x, y, held = member.inputs(rows.lag_features).float(), rows.value.float(), torch.as_tensor(self.held)
        sound, first = rows.outlier_variance < HELD_BACK, copy.deepcopy(module.state_dict())
        best = (math.inf, DECAYS[0], 1, first)
        for decay in DECAYS:
            lowest = (math.inf, 0)
            for checks in descend(module, first, x[sound & ~held], y[sound & ~held], decay, self.seed):
                with torch.no_grad():
                    error = float((module(x[sound & held]) - y[sound & held]).var())  # the bias takes up the mean
                lowest = min(lowest, (error, checks))
                if error < best[0]:
                    best = error, decay, checks, copy.deepcopy(module.state_dict())
                if checks >= lowest[1] + PATIENCE:
                    break
        _, decay, wanted, weights = best
        module.load_state_dict(weights)
        yield from tuning(self.data, [member], 2 * LATER_STEPS)
        unseen = self.judge(member)
        for checks in descend(module, first, x[sound], y[sound], decay, self.seed):
            if checks == wanted:
                break
        yield from tuning(self.data, [member], 2 * LATER_STEPS)
        return self.with_earlier(unseen)


@torch.enable_grad()
def descend(module: nn.Module, first: dict[str, Any], x: Tensor, y: Tensor, decay: float, seed: int) -> Iterator[int]:
    """AdamW from the `first` weights, pausing every CHECK_STEPS steps."""
    module.load_state_dict(first)
    optimizer = torch.optim.AdamW(module.parameters(), RATE, weight_decay=decay, fused=True)
    draws = torch.Generator().manual_seed(seed)
    for checks in range(1, MOST_CHECKS + 1):
        for _ in range(CHECK_STEPS):
            batch = torch.randperm(len(x), generator=draws)[:BATCH_ROWS]
            optimizer.zero_grad()
            nn.functional.mse_loss(module(x[batch]), y[batch]).backward()
            optimizer.step()
        yield checks


def error(case: Case, record: Any, **options: Any) -> float:
    plant, split = case
    return score(sensor_for(plant, **options).fit(record, split).predict(record)[split:], plant.truth)["rmse"]


def lab_cases(cases: Path, on: Sequence[str]) -> Iterator[tuple[str, Case]]:
    peers = load_peers(cases)
    return load_cases(cases, on or list(peers.index[peers["kind"] == "lab"]))


def with_mean(rows: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    yield {"case": "geometric mean", **geometric_mean(pd.DataFrame(seen).set_index("case"))}


def networks(cases: Path, *, on: Sequence[str] = (), model: str = "gru", seeds: int = 3) -> None:
    """RMSE over the careful engineer's, as the mean over the seeds."""
    careful = load_peers(cases)["careful"]

    def row(name: str, case: Case) -> dict[str, Any]:
        record = record_of(case.plant)

        def mean() -> float:
            return sum(error(case, record, model=model, seed=seed) for seed in range(seeds)) / seeds / careful[name]

        taught = mean()
        with patch("mts_torch.sensor.model.fitting.NetworkFit", LabRowsAlone):
            alone = mean()
        return {"case": name, "with the fill": taught, "lab rows alone": alone, "ratio": taught / alone}

    stream(with_mean(row(*named) for named in lab_cases(cases, on)))


def joining(cases: Path, *, on: Sequence[str] = ()) -> None:
    """The default mixture with both networks over the one without: RMSE, and processor time to fit and predict."""

    def row(name: str, case: Case) -> dict[str, Any]:
        record, figures = record_of(case.plant), []
        for extra in BUILT_IN, {}:
            began = time.process_time()
            figures.append((error(case, record, networks=extra), time.process_time() - began))
        return {"case": name, "rmse": figures[0][0] / figures[1][0], "time": figures[0][1] / figures[1][1]}

    stream(with_mean(row(*named) for named in lab_cases(cases, on)))
