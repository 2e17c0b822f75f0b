"""The part of a fit that learns from the tags alone: which rows are odd, and how the tags vouch for each other."""

import numpy as np
import torch

from mts_torch.cleaning.denoiser import Denoiser
from mts_torch.numerics.spacing import spaced
from mts_torch.sensor.faults import learn_watch
from mts_torch.sensor.feed import Flags, Floats
from mts_torch.sensor.stand_ins import learn_stand_ins
from mts_torch.sensor.survey import Survey
from mts_torch.validation.validator import SensorValidator

FEWEST_ROWS, MOST_ROWS, VALIDATED_ROWS = 100, 3000, 1000
RIDGE = 0.01
CLEARLY = 1.5  # rows just over the limit are mostly real upsets, which teach the most
ODD_WINDOWS = 8  # the longer ones average a bad row away


def odd_results(found: Survey, seed: int) -> Flags:
    """The stored results that were sampled on or soon after a row that a Denoiser finds clearly odd."""
    state, windows = found.state, found.state.memory.labs.windows
    if len(found.grid) < FEWEST_ROWS or not state.facts.candidates:
        return np.zeros(len(windows), bool)
    rows = _spread_out(found.grid)[:, 0]
    # Whitened, a reading that breaks with the other tags stands out although it lies within its own range.
    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(rows.T) + RIDGE * np.eye(rows.shape[1])))
    denoiser = Denoiser(seed=seed, device=state.device).fit(rows @ whitening)
    score, limit, _ = denoiser.assess(windows[:, :ODD_WINDOWS] @ whitening)
    return (score > CLEARLY * limit).any(1).cpu().numpy()


def learn_cross_checks(found: Survey, slopes: Floats, seed: int) -> None:
    """Give the state its stand-ins for dead tags and its watch for faulty ones, where the tags allow."""
    state, memory = found.state, found.state.memory
    whole = ~(found.dead & ~found.dead.all(0)).any(1)
    grid = _spread_out(found.grid[whole] if whole.sum() >= FEWEST_ROWS else found.grid)
    if len(grid) < FEWEST_ROWS or grid.shape[2] < 2:
        return
    memory.stand_ins = learn_stand_ins(grid, slopes, memory.effects)
    validator = SensorValidator(steps=0, regions=1, rows=VALIDATED_ROWS, seed=seed, device=state.device)
    memory.watch = learn_watch(validator, grid, memory.history.lags, len(memory.labs))
    state.validator = None if memory.watch is None else validator


def _spread_out(grid: Floats) -> Floats:
    return grid[spaced(len(grid), MOST_ROWS, torch.device("cpu")).numpy()]
