"""A fitted sensor replayed as if live, and each later lab result beside what it and the baselines had estimated.

A composite sample stands beside the mean of those estimates over its period.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.numerics.threads import numpy_on_one_thread
from mts_torch.records.clock import to_index
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Times
from mts_torch.sensor.backtest.baselines import INFERENTIAL, NAMES, RIVAL_INSTANTS, baselines
from mts_torch.sensor.backtest.inferential import Inferential
from mts_torch.sensor.backtest.members import MemberEstimates
from mts_torch.sensor.backtest.sampling import CompositeIntervals, EstimatedTimes, own_rows, periods_of
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.estimates import as_table, published
from mts_torch.sensor.labs.held_back import OUTLIER_REASON, HeldBack, held_back_table
from mts_torch.sensor.labs.standing import standing_results
from mts_torch.sensor.periods import longest_hold
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.samples import with_inputs
from mts_torch.sensor.serving.delivery import Delivery, as_export, deliver
from mts_torch.sensor.serving.playback import play
from mts_torch.sensor.snapshot import SensorSnapshot
from mts_torch.sensor.soft_sensor import SoftSensor

NEAR = 0.5  # of the sensor's error: a baseline this near bears a held-back result out


class Rehearsal(NamedTuple):
    """What a replay showed.

    Attributes:
        delivery: The record as the sensor took it; None for estimates that were issued live.
        end: The sensor at the end, once the results that were still unreported then have come.
        masked: Which estimates fall in a shutdown or an excluded period.
        believed: Every result, from before the split too, that was learnt or could have been.
        comparison, judged, left_out: See `Backtest`.
        spared: `judged` with the outliers still in it.
    """

    delivery: Delivery | None
    end: SensorSnapshot
    estimates: pd.DataFrame
    masked: Flags
    believed: list[LabResult]
    comparison: pd.DataFrame
    spared: pd.DataFrame
    judged: pd.DataFrame
    left_out: pd.DataFrame
    inferential: Inferential | None


def compare_fitted(sensor: SoftSensor, record: Record, *, progress: Progress = quiet) -> pd.DataFrame:
    """`Backtest.comparison` for a sensor that is fitted already. The baselines are NaN without training results."""
    return rehearse(sensor, record, progress).comparison


@numpy_on_one_thread()
def rehearse(
    sensor: SoftSensor,
    record: Record,
    progress: Progress,
    inferential: Inferential | None = None,
    *,
    members: bool = False,
) -> Rehearsal:
    """Replay a copy of the sensor from the end of its training. With `members`, each of those is compared too."""
    state = sensor.fitted_state().copy()
    config, split, export = state.config, state.now, as_export(state.config, record)
    delivery = deliver(config, state.labs.columns, export)
    record, results, unaided, stopped = delivery.record, delivery.results, dict[int, Floats](), list[Times]()
    alone = MemberEstimates(delivery.times, periods_of(config, results if members else []).times)
    intervals = CompositeIntervals(
        config, delivery.times, results, lambda own: with_inputs(state.config, state.inputs, own)[0]
    )
    replay = Replay(state, unaided=unaided, stopped=stopped, watches=(alone, intervals))
    issued = play(replay, delivery, earlier_rows=False, progress=progress)
    # A result is screened only when it is reported, and the last ones must be screened like the others.
    replay.learn_waiting(state.now + longest_hold(config))
    estimates, end = as_table(issued, config.limits, sensor.spec, export.zone), state.snapshot()
    times, held_back = estimates.index.asi8, end.held_back
    reasons = {(held.sampled, held.value): held.reason for held in held_back}
    standing = standing_results(results)
    usable = [r for r in standing if reasons.get((r.sampled, r.value), OUTLIER_REASON) == OUTLIER_REASON]
    believed = [result for result in usable if (result.sampled, result.value) not in reasons]
    trained = {result.sampled for result in results if result.known <= split}
    masked = _among(times, np.concatenate([times[:0], *stopped]))
    unseen = sorted((result for result in usable if result.sampled not in trained), key=lambda result: result.sampled)
    estimated = EstimatedTimes(config, times, masked)
    scored = estimated.scored(unseen)

    sampled = np.array([result.sampled for result in scored], np.int64)
    columns = estimates.select_dtypes("number").columns
    periods, rows = estimated.over(scored, None)
    numbers, own_row = estimates.iloc[rows][columns].to_numpy(copy=True), own_rows(periods, sampled, unaided)
    before_own = np.reshape([unaided[time] for time in periods.times[own_row].tolist()], (-1, 3))
    numbers[own_row] = published(before_own.T, config.limits, sensor.spec).T
    numbers, composite = periods.mean(numbers), config.periods(scored) > 0
    numbers[composite] = published(intervals.narrowed(scored, numbers.T[:3]), config.limits, sensor.spec).T[composite]
    periods, rows = estimated.over(scored, RIVAL_INSTANTS)

    def means(rivals: dict[str, Floats]) -> dict[str, Floats]:
        return {name: periods.mean(values) for name, values in rivals.items()}

    def rivals(known: list[LabResult]) -> dict[str, Floats]:
        knowing = times[rows] - own_rows(periods, sampled, unaided)
        return means(baselines(config, record, known, split, times[rows], knowing))

    # The baselines are spared the outliers of training, as they would be by a careful user.
    taught = [r for r in usable if r.known > split or (r.sampled, r.value) not in reasons]
    comparison = pd.DataFrame(numbers, to_index(sampled, record.zone), columns).assign(
        lab=np.array([result.value for result in scored], float),
        **rivals(taught),
        held_back=np.array([(result.sampled, result.value) in reasons for result in scored], bool),
        status=estimates["status"].iloc[times.searchsorted(sampled, "right") - 1].to_numpy(object),
        **means(alone.columns(times[rows])),
        **means({} if inferential is None else {INFERENTIAL: inferential.at(periods.times)}),
    )
    spared = comparison if taught == believed else comparison.assign(**rivals(believed))
    judged = without_outliers(spared)
    unscored = set(standing).difference(scored)
    later = [r for r in standing if r in unscored and r.sampled >= split and r.sampled not in trained]
    left_out = _left_out(config, later, reasons, split, int(delivery.times[-1]), record.zone)
    return Rehearsal(delivery, end, estimates, masked, believed, comparison, spared, judged, left_out, inferential)


def _left_out(
    config: FittedConfig,
    results: list[LabResult],
    reasons: dict[tuple[int, float], str],
    split: int,
    last: int,
    zone: str | None,
) -> pd.DataFrame:
    """value and reason, by sample time. A result that the sensor did not refuse had no estimate to be scored."""

    def why(result: LabResult) -> str:
        if (reason := reasons.get((result.sampled, result.value), OUTLIER_REASON)) != OUTLIER_REASON:
            return reason
        if result.sampled - config.periods([result]).item() < split:
            return "collected partly before the split"
        return "sampled after the last sensor row" if result.sampled > last else "sampled in a gap of the sensor rows"

    refused = [HeldBack(result.sampled, result.value, None, why(result)) for result in results]
    return held_back_table(refused, zone).drop(columns="expected")


def without_outliers(comparison: pd.DataFrame) -> pd.DataFrame:
    """A held-back result is left out only if no rival came near it, or the sensor could excuse its own misses."""
    misses = comparison.filter(["estimate", *NAMES, INFERENTIAL]).sub(comparison["lab"], axis=0).abs()
    borne_out = misses.drop(columns="estimate").min(axis=1) <= NEAR * misses["estimate"]
    return comparison[~comparison["held_back"] | borne_out]


def _among(times: Times, chosen: Times) -> Flags:
    """Whether each of the sorted times is chosen."""
    flags, places = np.zeros(len(times), bool), times.searchsorted(chosen)
    flags[places[times.searchsorted(chosen, "right") > places]] = True
    return flags
