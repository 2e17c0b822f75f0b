"""Conditions in which the unit ran but no lab sample was taken, so that nothing has checked the estimate there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from mts_torch.numerics.neighbours import nearest_neighbours
from mts_torch.records.clock import to_index
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Flags, Floats, Times
from mts_torch.sensor.backtest.baselines import current_inputs
from mts_torch.sensor.backtest.explanation import InputEffect
from mts_torch.sensor.config import FittedConfig

ROWS = 4_000  # looked at, evenly spread
LEAST_IMPORTANCE, MOST_TAGS, JOINT_TAGS = 0.03, 12, 4
MARGIN = 0.1  # of a tag's training range: a sample this near has checked the value
LEAST_SHARE = 0.005
FEWEST_EXPECTED = 6  # samples that an hour or a day would have had by chance


@dataclass(frozen=True)
class Unchecked:
    """One condition without a lab sample.

    Attributes:
        kind: "value" of one tag, from `low` to `high` (None for an open end); "combination" of `tags`, each of which
            has been checked alone; "hours" of the day (0 to 23) or "weekdays" (0 is Monday), listed in `when`.
        share: Of the running time after the split.
    """

    kind: str
    share: float
    tags: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    when: tuple[int, ...] = ()


def evenly_in_time(times: Times, durations: Times) -> Times:
    """ROWS of the rows' times, each as often as its duration deserves."""
    # Steps of the golden ratio, since even ones could keep to one phase of a cycle.
    moments = np.arange(ROWS) * 0.6180339887 % 1 * durations.sum()
    return times[durations.cumsum().searchsorted(moments, "right")] if len(times) else times


def unchecked_conditions(
    config: FittedConfig, record: Record, inputs: list[InputEffect], sampled: Times, running: Times
) -> tuple[list[Unchecked], float]:
    """The conditions, and the share of `running` times at which the main inputs were in one of them.

    Args:
        sampled: When every believed lab sample was taken.
        running: Times at which the unit ran, each standing for as long.
    """
    if not len(running):
        return [], 0.0
    main = [effect for effect in inputs[:MOST_TAGS] if effect.importance >= LEAST_IMPORTANCE]
    columns = [config.tags.index(effect.tag) for effect in main]
    checked, seen = np.split(
        current_inputs(config, record, columns, np.concatenate([sampled, running])), [len(sampled)]
    )
    found, anywhere = [], np.zeros(len(running), bool)
    for place, column in enumerate(columns):
        for condition, flags in _values(config, column, checked[:, place], seen[:, place]):
            found.append(condition)
            anywhere |= flags
    if len(main) > 1:
        weights = np.sqrt([effect.importance for effect in main[:JOINT_TAGS]])
        flags = _far_from_all(checked[:, :JOINT_TAGS] * weights, seen[:, :JOINT_TAGS] * weights) & ~anywhere
        if flags.mean() >= LEAST_SHARE:
            found.append(Unchecked("combination", float(flags.mean()), tuple(e.tag for e in main[:JOINT_TAGS])))
            anywhere |= flags
    found.sort(key=lambda condition: -condition.share)
    return [*found, *_times(to_index(sampled, record.zone), to_index(running, record.zone))], float(anywhere.mean())


def _values(config: FittedConfig, column: int, checked: Floats, seen: Floats) -> Iterator[tuple[Unchecked, Flags]]:
    """The stretches below, between and above the checked values that the tag was well inside."""
    statistics = config.statistics
    margin = MARGIN * (statistics.high[column] - statistics.low[column]) / statistics.scale[column]
    edges = np.concatenate([[-np.inf], np.unique(checked), [np.inf]])
    gaps = edges.searchsorted(seen) - 1
    inside = np.minimum(seen - edges[gaps], edges[gaps + 1] - seen) > margin
    for gap in np.unique(gaps[inside]):
        flags, ends = (
            inside & (gaps == gap),
            edges[gap : gap + 2] * statistics.scale[column] + statistics.centre[column],
        )
        if flags.mean() >= LEAST_SHARE:
            low, high = (float(end) if np.isfinite(end) else None for end in ends)
            yield Unchecked("value", float(flags.mean()), (statistics.tags[column],), low, high), flags


def _far_from_all(checked: Floats, seen: Floats) -> Flags:
    """Rows further from every sample than nearly any sample is from the next, with room for chance."""
    samples = torch.from_numpy(checked[:: -(-len(checked) // ROWS)])
    usual = nearest_neighbours(samples, 1).distances.quantile(0.99).clamp_min(4 * MARGIN)
    return (nearest_neighbours(samples, 1, torch.from_numpy(seen)).distances[:, 0] > 1.25 * usual).numpy()


def _times(sampled: pd.DatetimeIndex, rows: pd.DatetimeIndex) -> Iterator[Unchecked]:
    """Hours and weekdays without a sample, where that is the lab's habit rather than chance."""
    for kind, part in (("hours", "hour"), ("weekdays", "day_of_week")):
        values = getattr(rows, part)
        never = ~values.isin(getattr(sampled, part))
        if never.mean() * len(sampled) >= FEWEST_EXPECTED + values[never].nunique() / 2:
            yield Unchecked(kind, float(never.mean()), when=tuple(sorted(values[never].unique().tolist())))
