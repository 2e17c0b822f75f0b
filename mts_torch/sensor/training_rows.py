"""A fit's pass over the tags' rows. It knows no lab result, so the sensors of a group can share it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, LabResult, Times, row_pieces, union
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.lag_basis import LagBasis
from mts_torch.sensor.inputs.pipeline import InputPipeline, Samples
from mts_torch.sensor.inputs.screen import RUNNING
from mts_torch.sensor.inputs.statistics import TagStatistics
from mts_torch.sensor.progress import Progress
from mts_torch.sensor.samples import at_samples
from mts_torch.sensor.sharing import shared

GRID_STARTS = 16  # the grid starts at one of so many places, so that targets with other sample times get the same one


class TrainingRows(NamedTuple):
    """The pipeline after the last row; the lag features of a sample of the running rows, and the tags dead on those.

    Attributes:
        samples: The inputs at the results.
    """

    pipeline: InputPipeline
    grid: Floats
    dead: Flags
    samples: Samples


def training_rows(
    config: FittedConfig,
    times: Times,
    inputs: Mapping[str, Arrivals],
    results: list[LabResult],
    *,
    horizon: int,
    grid_rows: int,
    device: torch.device,
    progress: Progress,
) -> TrainingRows:
    """Push the rows at `times` over the span of the results, which are in time order, and over the last `horizon`."""
    statistics, basis = config.statistics, config.basis
    sampled, periods = np.array([result.sampled for result in results]), config.periods(results)
    lead_in = max(basis.span, int(statistics.frozen[np.isfinite(statistics.scale)].max(initial=0)))
    horizon = max(horizon, longest := int(periods.max()))
    start = max(min(int(sampled[0]) - longest, int(times[-1]) - horizon) - lead_in, int(times[0]))
    own = {tag: inputs[tag].between(start if start > times[0] else None, None) for tag in config.tags}
    events = union([times[times.searchsorted(start) :], *(channel.times for channel in own.values())])
    first = int(events.searchsorted(sampled[0]))
    wanted = events[first - first % max(len(events) // GRID_STARTS, 1) if start == times[0] else first :]
    wanted = wanted[np.unique(np.linspace(0, len(wanted) - 1, grid_rows).astype(int))] if len(wanted) else wanted
    # The pipeline ends with the rows of the later results, so those are no part of what is shared.
    early = int(sampled.searchsorted(events[-1] - horizon + longest))
    settings = (statistics, basis, config.settling, horizon, device)
    pipeline, grid, dead, parts = _pushed(
        settings, own, events, wanted, sampled[:early], periods[:early], progress=progress
    )
    progress("Reading the training rows", 1.0)
    parts += [at_samples(pipeline, sampled[early:], periods[early:], basis.period)] if early < len(sampled) else []
    return TrainingRows(pipeline, grid, dead, Samples(*map(np.concatenate, zip(*parts, strict=True))))


@shared()
def _pushed(
    settings: tuple[TagStatistics, LagBasis, int, int, torch.device],
    inputs: Mapping[str, Arrivals],
    events: Times,
    wanted: Times,
    sampled: Times,
    periods: Times,
    *,
    progress: Progress,
) -> tuple[InputPipeline, Floats, Flags, list[Samples]]:
    pipeline, row_period = InputPipeline(*settings), settings[1].period
    grid, dead, samples, done = list[Floats](), list[Flags](), list[Samples](), 0
    for piece, raw, _ in row_pieces(inputs, events):
        rows, places = pipeline.push(piece, raw)
        due = int(sampled.searchsorted(piece[-1], "right")) if piece[-1] < events[-1] else len(sampled)
        if due > done:
            samples.append(at_samples(pipeline, sampled[done:due], periods[done:due], row_period))
        done, taken = due, np.isin(piece, wanted) & (rows.phase == RUNNING) & ~(rows.dead.all(1) & bool(inputs))
        grid.append(pipeline.lag_features(places[taken]))
        dead.append(pipeline.acting(rows, places).dead[taken])
        progress("Reading the training rows", int(events.searchsorted(piece[-1], "right")) / len(events))
    return pipeline, np.concatenate(grid), np.concatenate(dead), samples
