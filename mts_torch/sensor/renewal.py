"""A degraded sensor looks again at all tags on offer, and is fitted anew if one of them has started to matter.

The new fit is of the stored results, by the stages of the first. So the members, the imputer and the fault detector
are all made for the new tags, and none needs a way to change its inputs.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from mts_torch.errors import InputError
from mts_torch.sensor.arrivals import Flags, Floats
from mts_torch.sensor.fit import fit_members
from mts_torch.sensor.inputs.carrying import with_columns
from mts_torch.sensor.inputs.offer import VOUCHING_RESULTS, described_anew
from mts_torch.sensor.inputs.statistics import FOREVER, TagStatistics
from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.pool import telling_rivals
from mts_torch.sensor.model.roles import Role
from mts_torch.sensor.state import Look, SensorState
from mts_torch.sensor.training_data import TrainingData, standardised
from mts_torch.training.stages import run_directly

SHORTEST_WAIT, LONGEST_WAIT = 5, 40  # lab results between two looks; it doubles while they find nothing
FURTHER_FITS = (15, 30)  # results until each, after a tag gets a new scale: the first fit has seen few of its moves
RECENT_RESULTS = 10
GRID_ROWS = 3000
NO_LOOK = Look(-FOREVER, 0, [])


class Woken(NamedTuple):
    """Tags that have started to matter.

    Attributes:
        columns: In the offer.
        statistics: Theirs, as the stored results show them.
        lag_features, dead: Theirs at the stored results.
        outgrown: The columns of those that have a new scale.
    """

    columns: list[int]
    statistics: TagStatistics
    lag_features: Floats
    dead: Flags
    outgrown: list[int]


def look_is_due(state: SensorState) -> bool:
    """The sensor has degraded, or has lately taken up tags on a few results; and enough results have come since."""
    last, table = state.last_look or NO_LOOK, state.labs.table
    troubled = last.taken or state.mixture.snapshot().degraded or _surprised(table)
    return bool(troubled and np.count_nonzero(table.sampled > last.sampled) >= last.wait)


def look_again(state: SensorState) -> Woken | None:
    """The tags to take up, if a look is due."""
    if not look_is_due(state):
        return None
    last, sampled = state.last_look or NO_LOOK, state.labs.table.sampled
    woken, since = _woken(state, last.taken), np.count_nonzero(sampled > last.sampled)
    taken = [] if woken is None else [column for column in woken.outgrown if column not in last.taken]
    wait = min(2 * last.wait, LONGEST_WAIT) if since < 2 * last.wait and woken is None else SHORTEST_WAIT
    if taken:
        taken, wait = last.taken + taken, FURTHER_FITS[0]
    elif last.taken and last.wait == FURTHER_FITS[0]:
        taken, wait = last.taken, FURTHER_FITS[1]
    state.last_look = Look(int(sampled.max()), wait, taken)
    return woken


@torch.inference_mode(False)
@torch.enable_grad()
def take_up(state: SensorState, woken: Woken, pushed: int | None = None) -> None:
    """Give the state new owners, which watch the woken tags too and are fitted to its stored results.

    Args:
        pushed: How many rows of the pipeline's last push came before the look; None for all.
    """
    config, table = state.config.taking_up(woken.columns, woken.statistics), state.labs.table
    places = [config.tags.index(tag) for tag in woken.statistics.tags]
    lag_features = with_columns(table.lag_features, places, woken.lag_features)
    dead = with_columns(table.dead, places, woken.dead)
    config, table = standardised(config, _unjudged(replace(table, lag_features=lag_features, dead=dead)))

    labs = LabStore.unpacked(config, state.labs.packed())
    labs.revise(**vars(table))
    table = table[labs.thin()]
    inputs = state.inputs.watching(config.statistics, places, pushed)
    start, rows, dead = inputs.latest_rows(GRID_ROWS)
    earlier = table[np.argsort(table.sampled, kind="stable")]
    earlier = earlier[earlier.sampled < start]  # they stand in for the rows that are no longer kept
    grid = np.concatenate(
        [earlier.lag_features, rows.clip(table.lag_features.min((0, 1)), table.lag_features.max((0, 1)))]
    )
    data = TrainingData(config, inputs, labs, grid, np.concatenate([earlier.dead, dead]))
    try:
        renewed = run_directly(fit_members(data, np.zeros(len(table), bool), state.device, state.networks))
    except InputError as error:  # such as from a user's network of a fixed width
        warnings.warn(f"{error} The sensor carries on with the tags that it had.", stacklevel=1)
        return
    renewed.mixture.inherit_health(state.mixture.snapshot())
    state.take_over(renewed)


def _surprised(table: LabTable) -> bool:
    """Large moves of an unknown input pass for shifts or outliers, which the test of health is slow to count."""
    shifts, outliers = table.shift_variance[-RECENT_RESULTS:], table.outlier_variance[-RECENT_RESULTS:]
    return bool(shifts[-1] > shifts[0] or np.count_nonzero(outliers >= HELD_BACK) >= VOUCHING_RESULTS)


def _woken(state: SensorState, taken: list[int]) -> Woken | None:
    """The inputs compete as they are stored, and every other tag as the offer's history has it. Those `taken` stay."""
    config, table, offer, members = state.config, state.labs.table, state.config.offer, state.mixture.snapshot().members
    watched, readings = offer.columns(config.tags), _at_results(state)
    before = offer.statistics.joined(config.statistics)
    statistics = described_anew(before, readings[:, 0])
    inputs = (
        members[Role.LINEAR].tags if Role.LINEAR in members else sorted({t for m in members.values() for t in m.tags})
    )
    settled = {watched[tag] for tag in inputs if statistics.scale[watched[tag]] == before.scale[watched[tag]]}
    settled.difference_update(taken)
    if (detector := state.inputs.snapshot().detector) is not None:  # a fault is no new range, and wants mending
        settled.update(watched[tag] for tag in np.flatnonzero(detector.results))
    rivals = [column for column in offer.candidates if np.isfinite(statistics.scale[column]) and column not in settled]
    if not rivals:
        return None
    outgrown, statistics = statistics.scale != before.scale, statistics.subset(rivals)
    margin, readings = (statistics.high - statistics.low) / 2, readings[:, :, rivals]
    dead = np.isnan(readings[:, 0])
    readings = np.nan_to_num(readings.clip(statistics.low - margin, statistics.high + margin) - statistics.centre)
    usual = readings[:, 0].sum(0) / np.maximum((~dead).sum(0), 1)  # or a tag would step where its readings begin
    features = np.where(dead[:, None], usual, readings) / statistics.scale

    # Outliers and shifts are judged afresh, since that is what the moves of an unknown input were taken for.
    both = replace(table, lag_features=np.concatenate([table.lag_features[:, :, inputs], features], axis=2))
    found = telling_rivals(*standardised(config, _unjudged(both)), len(inputs), state.device)
    if not (found := sorted({*found, *np.flatnonzero(np.isin(rivals, taken)).tolist()})):
        return None
    columns = [rivals[place] for place in found]
    parts = statistics.subset(found), features[:, :, found], dead[:, found]
    return Woken(columns, *parts, [column for column in columns if outgrown[column]])


def _at_results(state: SensorState) -> Floats:
    """The offer's lag features in plant units. For a result that its history lacks, the watched tags' are stored."""
    table, statistics, watched = (
        state.labs.table,
        state.config.statistics,
        state.config.offer.columns(state.config.tags),
    )
    readings = state.inputs.offered.noted(table.sampled)
    stored = table.lag_features * np.nan_to_num(statistics.scale, posinf=0) + statistics.centre
    own = readings[:, :, watched]
    readings[:, :, watched] = np.where(np.isnan(own) & ~table.dead[:, None], stored, own)
    return readings


def _unjudged(table: LabTable) -> LabTable:
    """The results in time order, as a fit would get them."""
    table = table[np.argsort(table.sampled, kind="stable")]
    return LabTable.of(table.sampled, table.known, table.reading, table.value, table.lag_features, table.dead)
