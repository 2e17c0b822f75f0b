"""The first half of a fit: from a record to what the fit fixes, screened inputs and stored lab results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from mts_torch.errors import InputError
from mts_torch.numerics.scaling import CONSTANT_SHARE
from mts_torch.records.clock import to_index
from mts_torch.records.conventions import Conventions
from mts_torch.records.labs.filling import ColumnHistory
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import (
    Arrivals,
    Flags,
    Floats,
    LabResult,
    Times,
    lab_results,
    last_reading,
    sensor_channels,
    sensor_times,
)
from mts_torch.sensor.composites import usual_period
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.lag_basis import LagBasis, choose_lags
from mts_torch.sensor.inputs.offer import TagOffer
from mts_torch.sensor.inputs.pipeline import InputPipeline
from mts_torch.sensor.inputs.running_ranges import tag_statistics
from mts_torch.sensor.inputs.statistics import FOREVER
from mts_torch.sensor.labs import outliers
from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.sensor.labs.retention import retained
from mts_torch.sensor.labs.standing import standing_results
from mts_torch.sensor.labs.store import CAPACITY, LabStore
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.dead_times import find_dead_times
from mts_torch.sensor.model.pool import best_candidates, too_many_candidates
from mts_torch.sensor.progress import Progress
from mts_torch.sensor.samples import as_lab_table
from mts_torch.sensor.tag_roles import TagRoles, assign_roles
from mts_torch.sensor.training_rows import training_rows

FEWEST_RESULTS = 10
MOST_CANDIDATES, CANDIDATE_VALUES = 3000, 2**22  # results from which the stored ones are chosen; their lag features
GRID_ROWS, GRID_READINGS = 6000, 600_000
HORIZON_ROWS = 20_000
SETTLING_ROWS = 16


class TrainingData(NamedTuple):
    """A state without members; then the lag features of a sample of the fast rows, and the tags dead on those."""

    config: FittedConfig
    inputs: InputPipeline
    labs: LabStore
    grid: Floats
    dead: Flags


class _Known(NamedTuple):
    """What was known at the end of training.

    Attributes:
        times: Of the tags' rows.
        seen, results: Every lab result; and those that stand and were sampled while the sensors logged.
    """

    times: Times
    inputs: dict[str, Arrivals]
    seen: list[LabResult]
    results: list[LabResult]


def prepare_training_data(
    options: Mapping[str, Any],
    record: Record,
    until: int | None,
    keep: Mapping[str, int],
    device: torch.device,
    progress: Progress,
    grid_rows: int = GRID_ROWS,
) -> TrainingData:
    """Look at what was known by `until` (by default, the time of the last row).

    Args:
        keep: Tags that stay watched, each with the dead time that it has at a sister unit, or 0.
    """
    roles = assign_roles(options, record, until)
    record, target = roles.record, roles.lab_tags[0]
    everything = lab_results(record, target, roles.lab_delay)
    times, sensors = sensor_times(record, roles.lab_tags, target), sensor_channels(record, roles.lab_tags, target)
    times = times[: times.searchsorted(last_reading(sensors, -FOREVER), "right")]
    if not len(times):
        raise InputError(f"The data has no channel but {target!r}. Give the file of tags too.")
    now = (
        int(times[-1]) if until is None else min(until, max(int(times[-1]), everything[-1].known if everything else 0))
    )
    seen = [result for result in everything if result.known <= now]
    results = _overlapping(record, target, everything, standing_results(seen), times, now)
    whole = roles.arrivals()
    inputs = {tag: whole[tag].between(None, now) for tag in roles.delays}
    known = _Known(times[: times.searchsorted(now, "right")], inputs, seen, results)

    def observed(config: FittedConfig) -> TrainingData:
        config = _watching_few(config, known, list(keep), device, progress)
        return _observed(config, known, config.horizon, grid_rows, device, progress)

    data = observed(config := _configured(options, roles, known))
    if dead_rows := _dead_rows(config, known, data, keep, roles.longest_lag):
        data = observed(replace(config, basis=replace(config.basis, dead_rows=dead_rows)))
    config = data.config
    data.inputs.take_offer(
        config.offer, [inputs[tag] for tag in config.offer.tags], data.labs.table.sampled, config.composite
    )
    data.inputs.wait_until(now)
    data.inputs.follow_parts(whole)
    data.labs.remember_columns(_column_histories(record, config, now))
    if until is None:
        data.labs.keep_until_known(everything[len(seen) :])
        data.inputs.due(whole, now)
    return data


def training_bounds(pipeline: InputPipeline) -> tuple[Floats, Floats]:
    """What each tag's lag features are kept within in training, in standard deviations."""
    ranges = pipeline.snapshot()
    return ranges.low - (ranges.high - ranges.low), ranges.high + (ranges.high - ranges.low)


def _configured(options: Mapping[str, Any], roles: TagRoles, known: _Known) -> FittedConfig:
    """With every tag watched, and the target not yet standardised."""
    record, times, results = roles.record, known.times, known.results
    sampled = np.unique([result.sampled for result in results])
    interval, long_gap = _usual_gap(sampled), int(np.quantile(np.diff(sampled), 0.95, method="lower"))
    statistics = tag_statistics(known.inputs, times, sampled, roles.condition, roles.excluded)
    usable, columns = np.isfinite(statistics.scale), {tag: column for column, tag in enumerate(statistics.tags)}
    for tag in roles.named:
        if not usable[columns[tag]]:
            raise InputError(f"The input {tag!r} is empty or constant in the training rows. Leave it out of --inputs.")
    period = min([int(np.median(np.diff(times))) if len(times) > 1 else interval, interval])
    period = min(max(period, int(statistics.period[usable].min()) if usable.any() else 0), interval)
    stored_interval = _usual_gap(sampled[retained(sampled, CAPACITY)])
    lateness = max(result.known - result.sampled for result in results[-CAPACITY:])
    composite = usual_period(options["composite"], results, int(times[-1] - times[0]))
    candidates = [columns[tag] for tag in roles.candidates if usable[columns[tag]]]
    delays, signs = list(roles.delays.values()), [roles.signs.get(tag, 0) for tag in statistics.tags]
    offered = [columns[tag] for tag in roles.candidates if not np.isnan(known.inputs[tag].values).all()]
    lags = choose_lags(period, stored_interval, int(times[-1] - times[0]), roles.longest_lag)
    return FittedConfig(
        lab_tags=roles.lab_tags,
        conventions=Conventions.of(record, roles.lab_tags, roles.unreported),
        zone=record.zone,
        lab_delay=roles.lab_delay,
        delays=delays,
        leaks=roles.leaks,
        interval=stored_interval,
        composite=composite,
        horizon=max(3 * (lateness + composite), HORIZON_ROWS * period),
        patience=max(5 * interval, 2 * long_gap) + int(np.median([r.known - r.sampled for r in results])),
        settling=max(min(interval, SETTLING_ROWS * period), 3 * period),
        mean=0.0,
        std=1.0,
        limits=options["limits"],
        statistics=statistics,
        basis=LagBasis(int(times[0]), period, lags),
        candidates=candidates,
        pool=len(candidates) if options["inputs"] is None else 0,
        signs=signs,
        offer=TagOffer(statistics, delays, signs, offered, 0, roles.calculations),
        model=options["model"],
        seed=options["seed"],
    )


def _usual_gap(sampled: Times) -> int:
    """A mean without the outages. A median would miss the pauses between bursts."""
    gaps = np.diff(sampled)
    return int(np.minimum(gaps, np.quantile(gaps, 0.9)).mean())


def _dead_rows(
    config: FittedConfig, known: _Known, data: TrainingData, lent: Mapping[str, int], cap: int | None
) -> dict[str, int]:
    """The long dead times that the results show, or else that a sister unit's have shown."""
    period, cap = config.basis.period, FOREVER if cap is None else cap
    longest = min(int(known.times[-1] - known.times[0]) // 4, cap) // period
    hers = {tag: time // period for tag, time in lent.items() if period <= time <= cap}
    return hers | find_dead_times(config, known.inputs, data.config, data.labs.table, longest)


def _watching_few(
    config: FittedConfig, known: _Known, keep: list[str], device: torch.device, progress: Progress
) -> FittedConfig:
    """With only the best candidates watched, or all if they count together; and those to `keep` or for shutdowns.

    The others stay on offer. Of too many, a constant tag goes before one that the results have shown to be idle.
    """
    statistics, candidates, odds = config.statistics, config.candidates, np.zeros(len(config.tags))
    together: list[int] = []
    if lacking := [tag for tag in keep if tag not in config.tags]:
        raise InputError(
            f"The reference reads {', '.join(map(repr, lacking))}, which this unit's inputs lack. Give the tags the "
            "same names in both units, or fit the reference with --inputs that both have."
        )
    if too_many_candidates(config):
        first = _observed(config, known, 0, 0, device, progress)
        candidates, together, odds = best_candidates(first.config, first.labs.table, device)
    needed = [config.tags.index(tag) for tag in (*keep, *(comparison.tag for comparison in statistics.condition))]
    columns = sorted({*needed, *np.flatnonzero(statistics.shutdown_indicator).tolist(), *candidates, *together})
    spare = sorted(set(config.offer.candidates).difference(columns), key=lambda column: (-odds[column], column))
    lateness = int(np.quantile([result.known - result.sampled for result in known.results[-CAPACITY:]], 0.9))
    return replace(
        config,
        offer=config.offer.trimmed(columns, spare, config.basis, lateness + config.composite),
        statistics=statistics.subset(columns),
        delays=[config.delays[column] for column in columns],
        signs=[config.signs[column] for column in columns],
        candidates=[columns.index(column) for column in candidates],
    )


def _observed(
    config: FittedConfig, known: _Known, horizon: int, grid_rows: int, device: torch.device, progress: Progress
) -> TrainingData:
    """Push the rows over the span of the results, and take the lag features at each."""
    statistics, times = config.statistics, known.times
    chosen = retained(np.array([result.sampled for result in known.results]), _candidate_count(config))
    results = sorted((known.results[place] for place in chosen), key=lambda result: result.sampled)
    grid_rows = min(grid_rows, GRID_READINGS // max(len(statistics.tags), 1))
    pipeline, grid, dead, samples = training_rows(
        config, times, known.inputs, results, horizon=horizon, grid_rows=grid_rows, device=device, progress=progress
    )
    labs, reasons = as_lab_table(config, results, samples)
    refused = [HeldBack(r.sampled, r.value, None, why) for r, why in zip(results, reasons, strict=True) if why]
    labs = labs[[not reason for reason in reasons]]
    if len(labs) < FEWEST_RESULTS:
        raise InputError(
            f"Too few lab results: {len(labs)} of {config.target!r} can be used, and a fit needs {FEWEST_RESULTS}. "
            f"{len(refused)} more were {refused[0].reason}. Check --running, --exclude and --limits."
        )
    config, labs = standardised(config, labs)
    bounds = training_bounds(pipeline)
    labs = replace(labs, lag_features=labs.lag_features.clip(*bounds))
    stored = labs[retained(labs.sampled, CAPACITY, labs.lag_features)]
    store = LabStore.of_training(config, stored, refused, known.seen, len(known.results))
    return TrainingData(config, pipeline, store, grid.clip(*bounds, out=grid), dead)


def _candidate_count(config: FittedConfig) -> int:
    """From how many results the stored ones are chosen. Some may turn out to be refused."""
    affordable = CANDIDATE_VALUES // (config.basis.window_count * max(len(config.tags), 1))
    return max(min(affordable, MOST_CANDIDATES), CAPACITY * 3 // 2)


def standardised(config: FittedConfig, labs: LabTable) -> tuple[FittedConfig, LabTable]:
    """The results in order of arrival, on a scale that gross errors do not stretch. `labs` is in time order."""
    gross = outliers.gross_errors(labs.sampled, labs.reading)
    order = np.argsort(labs.known, kind="stable")
    labs, gross = labs[order], gross[order]
    mean, std = float(labs.reading[~gross].mean()), float(labs.reading[~gross].std())
    if std <= CONSTANT_SHARE * abs(mean):
        raise InputError(
            f"Every result of {config.target!r} is {mean:g}, so there is nothing to learn. Check --target."
        )
    value = ((labs.reading - mean) / std).clip(-outliers.FARTHEST, outliers.FARTHEST)
    # The first results come before any reading of a tag with a dead time has acted.
    late = config.basis.shifts(config.tags) > 0
    unseen = labs.dead[:, late].sum(1) / max(late.sum(), 1)
    return replace(config, mean=mean, std=std), replace(
        labs,
        value=value,
        outlier_variance=np.where(gross, outliers.outlier_variances(value, np.zeros(len(labs))), 0),
        missing_input_variance=np.where(labs.dead.all(1), float(bool(config.candidates)), unseen),
    )


def _column_histories(record: Record, config: FittedConfig, now: int) -> dict[str, ColumnHistory]:
    histories = {}
    for name in (config.target, *config.offer.measured):
        filling, whole = config.conventions.tags[name].filling, record.channels[name]
        if filling is not None and filling.kind != "listed":
            results = record.results(name)
            column = (whole.times, whole.values if whole.exported is None else whole.exported)
            shown = (results.times + record.held_delay, results.values)
            histories[name] = ColumnHistory.empty().continued(filling, column, shown, now)
    return histories


def _overlapping(
    record: Record, target: str, everything: list[LabResult], known: list[LabResult], times: Times, now: int
) -> list[LabResult]:
    """The known results that were sampled while the sensors logged; an error if they are too few."""

    def show(*moments: int) -> str:
        return " to ".join(map(str, to_index(np.array(moments, np.int64), record.zone)))

    sampled = [result.sampled for result in everything]
    if sampled and (max(sampled) < times[0] or min(sampled) > times[-1]):
        raise InputError(
            f"The tags ({show(times[0], times[-1])}) and the results of {target!r} "
            f"({show(min(sampled), max(sampled))}) do not overlap in time. Export the same period for both."
        )
    results = [result for result in known if times[0] <= result.sampled <= times[-1]]
    count = len({result.sampled for result in results})
    if count < FEWEST_RESULTS:
        raise InputError(
            f"Too few lab results: {count} of {target!r} were sampled while the tags were logged and known by "
            f"{show(now)}, and a fit needs {FEWEST_RESULTS}. Give a longer record, or a later --until or --split."
        )
    return results
