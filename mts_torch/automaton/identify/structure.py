"""Choosing what tells a record's modes apart: dynamics, curves of the dwell time, or operating levels."""

import math

from torch import Tensor

from mts_torch.automaton.identify.clock import TRIAL_ROWS, by_clock
from mts_torch.automaton.identify.dynamics import by_dynamics
from mts_torch.automaton.identify.identified import Identified
from mts_torch.automaton.identify.lags import inputs_matter
from mts_torch.automaton.identify.levels import by_levels
from mts_torch.automaton.regressors import LaggedRows
from mts_torch.numerics.spacing import spaced

WANDER_LAG, WANDER_GROWTH = 16, 3.0  # wandering: its squared change over so many rows is so many times a row's


def identify(
    rows: LaggedRows, columns: int, lags: int | None, mode_count: int | None, seed: int, *, dynamic: bool
) -> Identified:
    """The first search that explains the record. `dynamic` says that it has inputs that move, or was given `lags`."""
    if dynamic and (lags is not None or mode_count or inputs_matter(rows, columns)):
        return by_dynamics(rows, columns, lags, mode_count, seed)
    levels = by_levels(rows, mode_count, seed)
    # Segmenting many wandering channels is slow and finds nothing.
    if not dynamic and rows.y.shape[1] > 2 and _wanders_within_modes(rows, levels):
        return levels
    found = by_clock(rows, levels.segments.modes)
    if found is not None and found.segments.mode_count <= (mode_count or math.inf):
        return found
    return by_dynamics(rows, columns, lags, mode_count, seed) if dynamic else levels


def _wanders_within_modes(rows: LaggedRows, found: Identified) -> bool:
    """Whether most outputs stray slowly from their levels, and differently in each segment: no clock explains that."""
    segments = found.segments
    if segments.mode_count < 2 or len(rows.y) < 4 * WANDER_LAG:
        return False
    residuals = found.models.residuals(rows, segments)
    longest = segments.starts.new_zeros(segments.mode_count).scatter_reduce_(
        0, segments.labels, segments.lengths, "amax"
    )
    phases = (longest.cumsum(0) - longest)[segments.modes] + segments.dwell_times
    totals, counts = (
        part.new_zeros(int(longest.sum()), part.shape[1]).index_add_(0, phases, part)
        for part in (residuals.nan_to_num(0), (~residuals.isnan()).double())
    )
    repeated = totals / counts

    def change(lag: int, *, unrepeated: bool = True) -> Tensor:
        at = spaced(len(residuals) - lag, TRIAL_ROWS // 10, residuals.device)
        later, earlier = (residuals[row] - (repeated[phases[row]] if unrepeated else 0) for row in (at + lag, at))
        return (later - earlier).square().nanmedian(0).values

    far = change(WANDER_LAG)
    wandering = (far > WANDER_GROWTH * change(1)) & (2 * far > change(WANDER_LAG, unrepeated=False))
    return bool(wandering.double().mean() > 0.5)
