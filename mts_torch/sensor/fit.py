"""The stages of a fit, from a record to a state."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from mts_torch.cleaning.denoiser import Denoiser
from mts_torch.numerics.spacing import spaced
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.model.fitting import MixtureFit
from mts_torch.sensor.model.network_member import Factories
from mts_torch.sensor.model.sisters import lent_member
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.sharing import shared
from mts_torch.sensor.state import SensorState
from mts_torch.sensor.training_data import TrainingData, prepare_training_data
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan, previewed

FEWEST_ROWS, MOST_ROWS = 100, 3000  # of the fast grid, for what the tags say of each other
RIDGE = 0.01
CLEARLY_ODD = 1.5  # rows just over the limit are mostly real upsets, which teach the most
ODD_WINDOWS = 8  # the longer ones average a bad row away


def fit_state(
    options: Mapping[str, Any],
    record: Record,
    until: int | None,
    sister: MixtureSnapshot | None,
    device: torch.device,
    progress: Progress,
    ranks: Ranks,
    show: Callable[[SensorState], None],
) -> Plan[SensorState]:
    """A sensor's state from what was known by `until`.

    Args:
        options: The arguments of `SoftSensor`.
        show: In a preview, it is given a usable state of the kernel members as far as they are tuned.
    """
    borrowed = [] if sister is None else [sister.config.tags[column] for column in lent_member(sister).tags]
    dead_times = {} if sister is None else sister.config.dead_times
    keep = {tag: dead_times.get(tag, 0) for tag in borrowed}
    data = prepare_training_data(options, record, until, keep, device, progress)
    progress("Tuning the members", 0.0)
    odd = _odd_results(data, data.config.seed, device)
    return (yield from fit_members(data, odd, device, options["networks"], sister, progress, ranks, show))


def fit_members(
    data: TrainingData,
    odd: Flags,
    device: torch.device,
    networks: Factories,
    sister: MixtureSnapshot | None = None,
    progress: Progress = quiet,
    ranks: Ranks = ALONE,
    show: Callable[[SensorState], None] = lambda _: None,
) -> Plan[SensorState]:
    """The second half of a fit, which a running sensor repeats when it takes up a tag.

    Args:
        odd: The stored results that were sampled on odd rows.
    """
    fit, model, seed = MixtureFit(data.config, data.labs, device, networks), data.config.model, data.config.seed

    def stages() -> Plan[SensorState]:
        yield from fit.fit_kernels(odd)
        progress("Tuning the members", 0.7)
        further = yield from fit.add_distilled(model, data.grid, seed, ranks)
        further |= yield from fit.add_factors()
        further |= {} if sister is None else (yield from fit.add_sister(sister, model))
        state = _concluded(data, fit, further, model in ("auto", "lssvm"), seed)
        progress("Tuning the members", 1.0)
        return state

    def preview(_: Any) -> None:
        only_read = {id(part): part for part in (data.grid, fit.networks)}
        show(_concluded(*deepcopy((data, fit), only_read), {}, True, seed))

    return (yield from previewed(stages(), preview))


def _odd_results(data: TrainingData, seed: int, device: torch.device) -> Flags:
    """The stored results that were sampled on or soon after a row that a Denoiser finds clearly odd."""
    lag_features = data.labs.table.lag_features
    if len(data.grid) < FEWEST_ROWS or not data.config.candidates:
        return np.zeros(len(lag_features), bool)
    whitening, denoiser = _denoiser(_spread_out(data.grid[:, 0]), seed, device)
    score, limit, _ = denoiser.assess(lag_features[:, :ODD_WINDOWS] @ whitening)
    return (score > CLEARLY_ODD * limit).any(1).cpu().numpy()


@shared()
def _denoiser(rows: Floats, seed: int, device: torch.device) -> tuple[Floats, Denoiser]:
    """Whitened, a reading that breaks with the other tags stands out although it lies within its own range."""
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(rows.T) + RIDGE * np.eye(rows.shape[1])))
    return whitening, Denoiser(seed=seed, device=device).fit(rows @ whitening)


def _concluded(data: TrainingData, fit: MixtureFit, further: Any, mix_kernels: bool, seed: int) -> SensorState:
    """Weigh the members, then learn what rests on the mixture: how to fill dead tags and to find faulty ones."""
    mixture, slopes, contributions = fit.mixture(further, mix_kernels=mix_kernels)
    labs = data.labs.table
    checked = labs.lag_features[labs.outlier_variance < HELD_BACK, 0]
    # Composites are narrower than the rows that went into them.
    data.inputs.start_checks(np.concatenate([checked, data.grid[:, 0]]) if data.config.composite else checked)
    whole = ~(data.dead & ~data.dead.all(0)).any(1)
    grid = _spread_out(data.grid[whole] if whole.sum() >= FEWEST_ROWS else data.grid)
    if len(grid) >= FEWEST_ROWS and grid.shape[2] >= 2:
        data.inputs.fit_cross_checks(grid, slopes, contributions, len(labs), seed)
    return SensorState.of(data.config, data.inputs, data.labs, mixture)


def _spread_out(grid: Floats) -> Floats:
    return grid[spaced(len(grid), MOST_ROWS, torch.device("cpu")).numpy()]
