"""Fit on the earlier part of a record, replay the rest as if live, and score against lab results not yet seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.clock import Time, to_duration, to_index, to_nanoseconds
from mts_torch.records.record import Record
from mts_torch.sensor.baselines import baselines
from mts_torch.sensor.explanation import InputEffect, explain
from mts_torch.sensor.feed import Flags, Floats, LabResult, lab_results, sensor_times
from mts_torch.sensor.ledger import WILD_REASON, HeldBack, held_back_table, standing_results
from mts_torch.sensor.playback import Progress, check_record, play, quiet
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.soft_sensor import SoftSensor

TRAINING_SHARE = 0.6  # of the lab results, where no split is given
MASKED = ("unit down", "excluded period")


@dataclass(frozen=True)
class Backtest:
    """A backtest's results.

    Attributes:
        sensor: The sensor as fitted at the split.
        estimates: What `sensor.predict` gives, from the split on.
        comparison: By sample time: each scored lab result, the estimate and interval that stood when it was
            sampled, each baseline's estimate, and whether the result was held back as wild.
        metrics: The figures of metrics.json.
        held_back: Lab results that were not learnt: value, expected and reason, by sample time.
        masked: Shutdowns and excluded periods after the split: start, end and reason.
        inputs: What the sensor knew of each input at the end.
    """

    sensor: SoftSensor
    estimates: pd.DataFrame
    comparison: pd.DataFrame
    metrics: dict[str, Any]
    held_back: pd.DataFrame
    masked: pd.DataFrame
    inputs: list[InputEffect]


def backtest(
    sensor: SoftSensor,
    record: Record,
    split: Time | None = None,
    *,
    reference: SoftSensor | None = None,
    progress: Progress = quiet,
) -> Backtest:
    """Fit `sensor` until `split` and replay the rest. By default 60% of the lab results are known at the split."""
    check_record(record)
    target = record.find(sensor.target)
    everything = lab_results(record, target, None if sensor.lab_delay is None else to_duration(sensor.lab_delay))
    times = sensor_times(record, [target], target)
    if split is None:
        known = [result.known for result in everything if len(times) and times[0] <= result.sampled <= times[-1]]
        split = to_index(np.array([known[int(TRAINING_SHARE * (len(known) - 1))]]), record.zone)[0] if known else None
    if split is not None and len(times) and to_nanoseconds(split, record.zone) > times[-1]:
        end = to_index(times[-1:], record.zone)[0]
        raise InputError(f"The split {split} is after the last sensor row, {end}. Give an earlier --split.")
    state = sensor.fit(record, split, reference=reference, progress=progress).fitted_state()
    replay = Replay(sensor.copy().state, unaided={})
    estimates = play(replay, record, earlier_rows=False, progress=progress)
    held_back = replay.held_back()
    comparison = _compare(sensor, record, everything, estimates, held_back, replay.unaided or {})
    weights = zip(replay.learner.state.members, replay.learner.weights.tolist(), strict=True)
    inputs = explain(replay.learner)
    metrics = {
        "target": target,
        "split": to_index(np.array([state.memory.now]), record.zone)[0].isoformat(),
        **_scores(comparison),
        "status": estimates["status"].value_counts(normalize=True).to_dict(),
        "members": {member.name: weight for member, weight in weights},
        "inputs": {effect.tag: effect.importance for effect in inputs},
    }
    table = held_back_table(held_back, record.zone)
    return Backtest(sensor, estimates, comparison, metrics, table, _masked(estimates), inputs)


def _compare(
    sensor: SoftSensor,
    record: Record,
    results: list[LabResult],
    estimates: pd.DataFrame,
    held_back: list[HeldBack],
    unaided: dict[int, Floats],
) -> pd.DataFrame:
    facts, split, times = sensor.state.facts, sensor.state.memory.now, estimates.index.asi8
    reasons = {(held.sampled, held.value): held.reason for held in held_back}
    usable = [r for r in standing_results(results) if reasons.get((r.sampled, r.value), WILD_REASON) == WILD_REASON]
    # The baselines are spared the wild training results, as they would be by a careful user.
    taught = [r for r in usable if r.known > split or (r.sampled, r.value) not in reasons]
    trained = {result.sampled for result in results if result.known <= split}
    # A result sampled in a gap of the sensor rows had no estimate.
    oldest = min(facts.habits.stale.tolist(), default=facts.interval)
    candidates = sorted(
        (r for r in usable if r.sampled >= times[0] and r.sampled not in trained), key=lambda r: r.sampled
    )
    rows = times.searchsorted([result.sampled for result in candidates], "right") - 1
    scored = [(r, row) for r, row in zip(candidates, rows, strict=True) if r.sampled - times[row] <= oldest]
    sampled, at = np.array([(r.sampled, times[row]) for r, row in scored], np.int64).reshape(-1, 2).T
    issued = estimates.iloc[[row for _, row in scored], :3].to_numpy(copy=True)
    own_row = np.isin(sampled, list(unaided))
    issued[own_row] = np.reshape([unaided[time] for time in sampled[own_row].tolist()], (-1, 3))
    return pd.DataFrame(issued, to_index(sampled.copy(), record.zone), estimates.columns[:3]).assign(
        lab=[result.value for result, _ in scored],
        **baselines(facts, record, taught, split, at, at - own_row),
        held_back=np.array([(result.sampled, result.value) in reasons for result, _ in scored], bool),
    )


def _scores(comparison: pd.DataFrame) -> dict[str, Any]:
    lab: Floats = comparison["lab"].to_numpy()
    believed: Flags = ~comparison["held_back"].to_numpy()
    everything = np.ones_like(believed)

    def rmse(column: str, rows: Flags) -> float | None:
        return float(np.sqrt(np.square(comparison[column].to_numpy() - lab)[rows].mean())) if rows.any() else None

    names = ("last_lab", "mean_lab", "smoothed_lab", "linear")
    covered = comparison["lab"].between(comparison["lower"], comparison["upper"])
    return {
        "results": len(lab),
        "rmse": rmse("estimate", everything),
        "coverage": float(covered.mean()) if len(lab) else None,
        "baselines": {name: rmse(name, everything) for name in names},
        "held_back": int((~believed).sum()),
        "rmse_without_held_back": rmse("estimate", believed),
        "baselines_without_held_back": {name: rmse(name, believed) for name in names},
    }


def _masked(estimates: pd.DataFrame) -> pd.DataFrame:
    reasons = estimates["reason"]
    masked = reasons.str.startswith(MASKED).to_numpy(bool)
    starts, ends = np.flatnonzero(np.diff(masked, prepend=False, append=False)).reshape(-1, 2).T
    index = estimates.index
    return pd.DataFrame({"start": index[starts], "end": index[ends - 1], "reason": reasons.iloc[starts].to_numpy()})
